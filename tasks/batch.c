#include "tasks/batch.h"

#include "base/numbers.h"
#include "base/random.h"

static qt_status empty_with_room(qt_ids *ids, int64_t room, qt_error *err) {
    ids->count = 0;
    return qt_ids_reserve(ids, (size_t)room, err);
}

static qt_status clear(qt_batch *batch, const qt_split *split, qt_error *err) {
    const qt_batch_plan *plan = &split->plan;
    int64_t tokens = plan->most_tokens[QT_TARGET];
    int64_t sequences = plan->most_samples * qt_max(split->examples.embedded.texts, 1);
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++) {
        QT_TRY(empty_with_room(&batch->ids[side], plan->most_tokens[side], err));
        QT_TRY(empty_with_room(&batch->offsets[side], sequences + 1, err));
        qt_batch_push(&batch->offsets[side], 0);
    }
    QT_TRY(empty_with_room(&batch->segments, split->examples.segments.count ? tokens : 0, err));
    QT_TRY(empty_with_room(&batch->scored, tokens, err));
    QT_TRY(empty_with_room(&batch->labels, qt_max(tokens, 2 * plan->most_samples), err)); // a span has two
    qt_buffer_truncate(&batch->numbers, 0);
    qt_buffer_truncate(&batch->series, 0);
    qt_buffer_truncate(&batch->words, 0);
    batch->input = (qt_model_input){.unlabelled = split->examples.unlabelled};
    batch->predictions = 0;
    return QT_OK;
}

static void add_side(qt_batch *batch, const qt_examples *examples, qt_side side, qt_range range) {
    qt_ids *offsets = &batch->offsets[side];
    qt_unpack_ids(&examples->sides[side].ids, range, &batch->ids[side]);
    qt_batch_push(offsets, offsets->items[offsets->count - 1] + range.length);
}

void qt_batch_add(qt_batch *batch, const qt_split *split, qt_pick pick) {
    const qt_examples *examples = &split->examples;
    qt_range range = pick.range;
    add_side(batch, examples, QT_SOURCE, qt_example_range(&examples->sides[QT_SOURCE], pick.sample));
    add_side(batch, examples, QT_TARGET, range);
    qt_unpack_ids(&examples->segments, range, &batch->segments);
    if (examples->series)
        qt_buffer_append(&batch->series, examples->series + range.start * examples->channels,
                         (size_t)(range.length * examples->channels) * sizeof(float));
    for (int64_t i = 0; examples->spellings.count && i < range.length; i++) {
        int32_t spelling = qt_packed_id(&examples->spellings, range.start + i);
        const char *word = examples->lexicon.symbols.items[spelling].text;
        qt_buffer_append(&batch->words, (const void *)&word, sizeof word);
    }
    split->task->kind->label(split, pick, batch);
}

static void gather_examples(const qt_split *split, const qt_epoch_order *order, int64_t index,
                            qt_batch *batch) {
    const qt_batch_plan *plan = &split->plan;
    if (order->batches)
        index = order->batches[index];
    batch->samples = (order->samples ? order->samples : plan->samples) + plan->starts[index];
    uint64_t key = qt_random_key(qt_random_key_named(split->seed, "masked words"),
                                 split->for_training ? (uint64_t)order->epoch : 0);
    for (int64_t i = 0; i < plan->starts[index + 1] - plan->starts[index]; i++) {
        uint32_t sample = batch->samples[i];
        qt_range range = qt_example_range(&split->examples.sides[QT_TARGET], sample);
        qt_batch_add(batch, split, (qt_pick){sample, range, qt_random_key(key, sample)});
    }
}

static qt_sequences sequences_of(const qt_batch *batch, qt_side side) {
    const qt_ids *ids = &batch->ids[side];
    return (qt_sequences){(int32_t)batch->offsets[side].count - 1, ids->count ? ids->items : NULL,
                          batch->offsets[side].items};
}

static qt_status point_input_at_storage(qt_batch *batch, qt_error *err) {
    qt_model_input *input = &batch->input;
    if (batch->ids[QT_SOURCE].count)
        input->source = sequences_of(batch, QT_SOURCE);
    input->target = sequences_of(batch, QT_TARGET);
    input->segments = batch->segments.count ? batch->segments.items : NULL;
    input->labels = batch->labels.items;
    input->numbers = batch->numbers.size ? (const void *)batch->numbers.data : NULL;
    input->series = (const void *)batch->series.data;
    input->words = (const void *)batch->words.data;
    int32_t scored = (int32_t)batch->scored.count;
    if (scored && scored < qt_token_count(input->target)) {
        input->scored = batch->scored.items;
        input->scored_count = scored;
    }
    if (!batch->predictions)
        batch->predictions = scored ? scored : input->target.count;
    batch->tokens = scored ? scored : qt_token_count(input->target);
    QT_TRY(qt_buffer_check(&batch->numbers, err));
    QT_TRY(qt_buffer_check(&batch->series, err));
    return qt_buffer_check(&batch->words, err);
}

static qt_status fill(qt_batch *batch, const qt_split *split, qt_epoch_order *order, int64_t epoch,
                      int64_t index, qt_error *err) {
    const qt_batching *batching = split->plan.batching;
    if (order->epoch != epoch) {
        order->epoch = epoch;
        QT_TRY(batching->arrange(split, order, err));
    }
    QT_TRY(clear(batch, split, err));
    if (batching->gather)
        batching->gather(split, order, index, batch);
    else
        gather_examples(split, order, index, batch);
    batch->head = split->task->head;
    return point_input_at_storage(batch, err);
}

qt_status qt_batch_fill(qt_batch *batch, const qt_split *split, int64_t epoch, int64_t index, qt_error *err) {
    qt_epoch_order *order = &batch->order;
    if (!split->part_count)
        return fill(batch, split, order, epoch, index, err);
    // The batches of all parts are numbered in a row, and shuffled together.
    if (!batch->part_orders)
        QT_TRY(QT_NEW(&order->arena, batch->part_orders, split->part_count, err));
    batch->part_count = split->part_count;
    if (order->epoch != epoch) {
        order->epoch = epoch;
        QT_TRY(qt_shuffle_batches(split, order, err));
    }
    size_t part = 0;
    for (index = order->batches[index]; index >= split->parts[part].plan.batches; part++)
        index -= split->parts[part].plan.batches;
    return fill(batch, &split->parts[part], &batch->part_orders[part], epoch, index, err);
}

void qt_batch_release(qt_batch *batch) {
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++) {
        qt_ids_release(&batch->ids[side]);
        qt_ids_release(&batch->offsets[side]);
    }
    qt_ids_release(&batch->segments);
    qt_ids_release(&batch->scored);
    qt_ids_release(&batch->labels);
    qt_buffer_release(&batch->numbers);
    qt_buffer_release(&batch->series);
    qt_buffer_release(&batch->words);
    for (size_t i = 0; i < batch->part_count; i++)
        qt_arena_release(&batch->part_orders[i].arena);
    qt_arena_release(&batch->order.arena);
    *batch = (qt_batch){0};
}
