#include "tasks/examples.h"

#include "base/numbers.h"

#include <string.h>

// In place, from the last id down.
static void widen(qt_packed_ids *packed) {
    if (!qt_buffer_extend(&packed->bytes, (size_t)packed->count * sizeof(uint16_t)))
        return;
    for (size_t i = (size_t)packed->count; i-- > 0;) {
        uint16_t narrow;
        memcpy(&narrow, packed->bytes.data + i * sizeof narrow, sizeof narrow);
        int32_t wide = narrow;
        memcpy(packed->bytes.data + i * sizeof wide, &wide, sizeof wide);
    }
}

qt_status qt_pack_ids(qt_packed_ids *packed, const int32_t *ids, size_t count, qt_error *err) {
    size_t width_before = qt_bytes_per_id(packed);
    for (size_t i = 0; i < count; i++)
        packed->limit = qt_max(packed->limit, (int64_t)ids[i] + 1);
    size_t width = qt_bytes_per_id(packed);
    if (width != width_before)
        widen(packed);
    void *stored = qt_buffer_extend(&packed->bytes, count * width);
    if (!stored)
        return QT_FAIL_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        if (width == sizeof(uint16_t))
            ((uint16_t *)stored)[i] = (uint16_t)ids[i];
        else
            ((int32_t *)stored)[i] = ids[i];
    packed->count += (int64_t)count;
    return QT_OK;
}

void qt_packed_ids_truncate(qt_packed_ids *packed, int64_t count) {
    packed->count = qt_min(packed->count, count);
    qt_buffer_truncate(&packed->bytes, (size_t)packed->count * qt_bytes_per_id(packed));
}

void qt_unpack_ids(const qt_packed_ids *packed, qt_range range, qt_ids *ids) {
    for (int64_t i = 0; packed->count && i < range.length; i++)
        ids->items[ids->count++] = qt_packed_id(packed, range.start + i);
}

qt_range qt_example_range(const qt_example_side *side, int64_t index) {
    if (!side->count)
        return (qt_range){0};
    const int64_t *ends = qt_positions(&side->ends);
    int64_t start = index ? ends[index - 1] : 0;
    if (side->starts.size)
        start = qt_positions(&side->starts)[index];
    return (qt_range){start, ends[index] - start};
}

qt_status qt_end_example(qt_example_side *side, int64_t end, qt_error *err) {
    qt_buffer_append(&side->ends, &end, sizeof end);
    side->count++;
    return qt_buffer_check(&side->ends, err);
}

qt_status qt_add_range(qt_example_side *side, qt_range range, qt_error *err) {
    qt_buffer_append(&side->starts, &range.start, sizeof range.start);
    QT_TRY(qt_buffer_check(&side->starts, err));
    return qt_end_example(side, range.start + range.length, err);
}

qt_status qt_add_target_pair(qt_examples *examples, int32_t first, int32_t second, qt_error *err) {
    const qt_label_target pair[] = {{.label = first}, {.label = second}};
    qt_buffer_append(&examples->targets, pair, sizeof pair);
    return qt_buffer_check(&examples->targets, err);
}

qt_status qt_label_examples(qt_examples *examples, const qt_model *model, const qt_table *table, int column,
                            const uint32_t *rows, size_t count, qt_error *err) {
    qt_label_target *targets = qt_buffer_extend(&examples->targets, count * sizeof *targets);
    if (!targets)
        return QT_FAIL_MEMORY(err);
    memset(targets, 0, count * sizeof *targets);
    examples->number_scale = qt_model_number_standard(model).deviation;
    return table ? qt_read_targets(model, table, column, rows, count, targets, err) : QT_OK;
}

void qt_examples_release(qt_examples *examples) {
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++) {
        qt_buffer_release(&examples->sides[side].ids.bytes);
        qt_buffer_release(&examples->sides[side].starts);
        qt_buffer_release(&examples->sides[side].ends);
    }
    qt_buffer_release(&examples->segments.bytes);
    qt_buffer_release(&examples->spellings.bytes);
    qt_buffer_release(&examples->tags.bytes);
    qt_buffer_release(&examples->targets);
    qt_buffer_release(&examples->line_ends);
    qt_buffer_release(&examples->reference_text);
    qt_ids_release(&examples->spans);
    qt_vocabulary_release(&examples->lexicon);
    qt_squad_release(&examples->squad);
    qt_arena_release(&examples->arena);
    *examples = (qt_examples){0};
}
