// One step of decoding: the KV cache or the recurrent states, and which rows each hypothesis attends to.
#include "model/decoding/decoder.h"

#include "base/numbers.h"
#include "model/recurrent/recurrent.h"

#include <string.h>

enum { LEAST_SPARE_ROWS = 256 };
// Prompts go through the model this many tokens at a time, which bounds its work space.
enum { HOST_PASS_ROWS = 256, DEVICE_PASS_ROWS = 4096 };

static qt_status allocate(qt_backend *backend, size_t bytes, void **memory, qt_error *err) {
    *memory = QT_RUN(backend, allocate, bytes);
    return *memory
               ? QT_OK
               : QT_FAIL(err, QT_ERR_MEMORY, "out of memory for the search; lower --beam or --batch-size");
}

static void deallocate(qt_backend *backend, void *memory) {
    if (backend && memory)
        QT_RUN(backend, deallocate, memory);
}

static size_t row_bytes(const qt_value *value, int64_t rows) {
    return (size_t)(rows * value->width) * sizeof(float);
}

// Gives a value room for that many rows, and keeps none of them.
static qt_status reserve_rows(qt_backend *backend, qt_value *value, int64_t rows, int64_t width,
                              qt_error *err) {
    if (value->rows >= rows)
        return QT_OK;
    deallocate(backend, value->data);
    *value = (qt_value){.width = width};
    void *memory = NULL;
    QT_TRY(allocate(backend, row_bytes(value, rows), &memory, err));
    *value = (qt_value){.rows = rows, .width = width, .data = memory};
    return QT_OK;
}

// Gives a layer room for `rows` rows, and keeps its first `kept`.
static qt_status grow_cache(qt_backend *backend, qt_kv_cache *cache, int64_t rows, int64_t kept,
                            qt_error *err) {
    if (cache->capacity >= rows)
        return QT_OK;
    qt_kv_cache grown = *cache;
    grown.capacity = rows + qt_max(kept / 8, LEAST_SPARE_ROWS);
    QT_TRY(allocate(backend, 2 * qt_kv_cache_bytes(&grown, grown.capacity), &grown.k, err));
    grown.v = (char *)grown.k + qt_kv_cache_bytes(&grown, grown.capacity);
    if (kept) {
        QT_RUN(backend, copy, grown.k, cache->k, qt_kv_cache_bytes(&grown, kept));
        QT_RUN(backend, copy, grown.v, cache->v, qt_kv_cache_bytes(&grown, kept));
    }
    deallocate(backend, cache->k);
    *cache = grown;
    return QT_OK;
}

bool qt_caches_halves(const qt_model *model) {
    for (size_t i = 0; !model->recurrent && i < model->weights.all.count; i++) {
        qt_coded_kind kind = model->weights.all.items[i]->coded.kind;
        if (kind != QT_CODED_NONE && kind != QT_CODED_FLOATS)
            return true;
    }
    return false;
}

static qt_status make_caches(qt_incremental_decoder *decoder, qt_error *err) {
    const qt_stack *stack = &decoder->model->body;
    qt_kv_cache empty = {.width = stack->key_heads * stack->head_width,
                         .halves = qt_caches_halves(decoder->model)};
    QT_TRY(QT_NEW(&decoder->arena, decoder->cache, 2 * stack->layers, err));
    for (int64_t i = 0; i < 2 * stack->layers; i++)
        decoder->cache[i] = empty;
    decoder->memory = decoder->cache + stack->layers;
    return QT_OK;
}

static qt_status encode(qt_incremental_decoder *decoder, qt_sequences sources, qt_error *err) {
    const qt_model *model = decoder->model;
    qt_tape *tape = decoder->tape;
    for (int64_t i = 0; i < model->body.layers; i++)
        QT_TRY(grow_cache(tape->backend, &decoder->memory[i], qt_token_count(sources), 0, err));
    qt_tape_start(tape, (qt_pass){0});
    qt_stack_input input = qt_stack_input_of(tape, &model->encoder, sources);
    qt_value *encoded = qt_stack_forward(tape, &model->encoder, &input);
    int64_t mark = qt_tape_mark(tape);
    for (int64_t i = 0; i < model->body.layers; i++) {
        qt_keys_and_values made = qt_project_keys_and_values(tape, &model->body.blocks[i].cross, encoded);
        qt_op_cache(tape, &decoder->memory[i], NULL, made.k, made.v);
        qt_tape_forget(tape, mark, NULL);
    }
    return qt_tape_check(tape, err);
}

qt_status qt_incremental_decoder_start(qt_incremental_decoder *decoder, const qt_model *model, qt_tape *tape,
                                       qt_sequences sources, qt_error *err) {
    decoder->model = model;
    decoder->tape = tape;
    decoder->source_offsets = sources.offsets;
    memset(decoder->cached_rows, 0, sizeof decoder->cached_rows);
    if (!decoder->cache)
        QT_TRY(make_caches(decoder, err));
    return model->has_encoder ? encode(decoder, sources, err) : QT_OK;
}

static void release_histories(qt_histories *histories) {
    qt_ids_release(&histories->offsets);
    qt_ids_release(&histories->tokens);
    for (int kind = 0; kind < QT_CACHE_KINDS; kind++)
        qt_ids_release(&histories->rows[kind]);
}

void qt_incremental_decoder_release(qt_incremental_decoder *decoder) {
    qt_backend *backend = decoder->tape ? decoder->tape->backend : NULL;
    for (int64_t i = 0; decoder->cache && i < 2 * decoder->model->body.layers; i++)
        deallocate(backend, decoder->cache[i].k);
    for (size_t i = 0; i < QT_COUNT(decoder->states); i++)
        deallocate(backend, decoder->states[i].data);
    deallocate(backend, decoder->features.data);
    qt_ids_release(&decoder->is_listed);
    release_histories(&decoder->histories);
    release_histories(&decoder->spare);
    qt_arena_release(&decoder->arena);
    *decoder = (qt_incremental_decoder){0};
}

static qt_status append_ids(qt_ids *ids, const int32_t *more, int32_t count, qt_error *err) {
    QT_TRY(qt_ids_reserve(ids, (size_t)count, err));
    memcpy(ids->items + ids->count, more, (size_t)count * sizeof *more);
    ids->count += (size_t)count;
    return QT_OK;
}

static int32_t most_pass_rows(const qt_incremental_decoder *decoder) {
    return decoder->tape->backend->kernels->host_memory ? HOST_PASS_ROWS : DEVICE_PASS_ROWS;
}

// Finds the rows that the hypotheses of this step inherit, and that their next token may see.
static qt_status mark_listed_rows(qt_incremental_decoder *decoder, int kind, const qt_step_input *steps,
                                  int32_t count, qt_error *err) {
    const qt_histories *past = &decoder->spare;
    qt_ids *is_listed = &decoder->is_listed;
    is_listed->count = 0;
    QT_TRY(qt_ids_reserve(is_listed, (size_t)decoder->cached_rows[kind] + 1, err));
    is_listed->count = (size_t)decoder->cached_rows[kind];
    memset(is_listed->items, 0, is_listed->count * sizeof *is_listed->items);
    for (const qt_step_input *step = steps; step < steps + count; step++) {
        if (step->parent == QT_NO_PARENT)
            continue;
        int64_t first = past->offsets.items[step->parent];
        int64_t end = past->offsets.items[step->parent + 1];
        if (kind == QT_SLIDING_LAYERS)
            first = qt_max(first, end - (decoder->model->body.window - 1));
        for (int64_t i = first; i < end; i++)
            is_listed->items[past->rows[kind].items[i]] = true;
    }
    return QT_OK;
}

// The first from `row` on.
static int32_t free_row(qt_incremental_decoder *decoder, int kind, int32_t row) {
    while ((size_t)row < decoder->is_listed.count && decoder->is_listed.items[row])
        row++;
    decoder->cached_rows[kind] = qt_max(decoder->cached_rows[kind], row + 1);
    return row;
}

// Appends a hypothesis's part of one list of the past.
static qt_status inherit(qt_ids *next, const qt_histories *past, const qt_ids *list, int32_t parent,
                         qt_error *err) {
    if (parent == QT_NO_PARENT)
        return QT_OK;
    int32_t start = past->offsets.items[parent];
    return append_ids(next, list->items + start, past->offsets.items[parent + 1] - start, err);
}

// The new tokens get the cache's free rows, in order. In layers that slide, a long prompt goes round a ring
// that holds a window and one pass.
static qt_status give_rows(qt_incremental_decoder *decoder, int kind, const qt_step_input *steps,
                           int32_t count, qt_error *err) {
    QT_TRY(mark_listed_rows(decoder, kind, steps, count, err));
    qt_ids *rows = &decoder->histories.rows[kind];
    rows->count = 0;
    int64_t ring =
        kind == QT_SLIDING_LAYERS ? decoder->model->body.window - 1 + most_pass_rows(decoder) : INT64_MAX;
    int32_t fresh = -1;
    for (const qt_step_input *step = steps; step < steps + count; step++) {
        QT_TRY(inherit(rows, &decoder->spare, &decoder->spare.rows[kind], step->parent, err));
        for (int32_t i = 0; i < step->length; i++) {
            if (i < ring)
                fresh = free_row(decoder, kind, fresh + 1);
            QT_TRY(qt_ids_push(rows, i < ring ? fresh : rows->items[rows->count - (size_t)ring], err));
        }
    }
    return QT_OK;
}

// The histories of the step before become the spare ones.
static qt_status extend_histories(qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                                  qt_error *err) {
    qt_histories past = decoder->histories;
    qt_histories *next = &decoder->histories;
    *next = decoder->spare;
    decoder->spare = past;
    next->offsets.count = next->tokens.count = 0;
    QT_TRY(qt_ids_push(&next->offsets, 0, err));
    for (const qt_step_input *step = steps; step < steps + count; step++) {
        QT_TRY(inherit(&next->tokens, &past, &past.tokens, step->parent, err));
        QT_TRY(append_ids(&next->tokens, step->tokens, step->length, err));
        QT_TRY(qt_ids_push(&next->offsets, (int32_t)next->tokens.count, err));
    }
    return QT_OK;
}

static qt_status make_room(qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                           qt_error *err) {
    const qt_stack *stack = &decoder->model->body;
    for (int kind = 0; kind < (stack->window ? QT_CACHE_KINDS : 1); kind++) {
        int64_t kept = decoder->cached_rows[kind];
        QT_TRY(give_rows(decoder, kind, steps, count, err));
        for (int64_t i = 0; i < stack->layers; i++)
            if (stack->blocks[i].self.slides == (kind == QT_SLIDING_LAYERS))
                QT_TRY(grow_cache(decoder->tape->backend, &decoder->cache[i], decoder->cached_rows[kind],
                                  kept, err));
    }
    return QT_OK;
}

// LongRoPE turns all of a long sequence by other frequencies, so a hypothesis that has just become long is
// read again from its start. Gives the steps with that change.
static qt_status restart_long_ones(const qt_incremental_decoder *decoder, qt_arena *arena,
                                   const qt_step_input **steps, int32_t count, qt_error *err) {
    int64_t longest_short = decoder->model->body.longest_short;
    if (!longest_short)
        return QT_OK;
    qt_sequences whole = qt_incremental_decoder_hypotheses(decoder);
    qt_step_input *changed = NULL;
    QT_TRY(QT_NEW(arena, changed, count, err));
    for (int32_t h = 0; h < count; h++) {
        int32_t length = whole.offsets[h + 1] - whole.offsets[h];
        changed[h] = (*steps)[h];
        if (length > longest_short && length - changed[h].length <= longest_short)
            changed[h] =
                (qt_step_input){changed[h].source, QT_NO_PARENT, whole.ids + whole.offsets[h], length};
    }
    *steps = changed;
    return QT_OK;
}

// What one pass through the model takes: the new tokens of `count` hypotheses from `first` on. A long prompt
// is cut into pieces, at places that do not depend on the other prompts.
typedef struct pass {
    int32_t first, count;
    int32_t skipped; // of the first one's new tokens, which earlier passes took
    int32_t left;    // of the last one's, for later passes
    int32_t rows;
} pass;

static pass pass_after(pass before, const qt_step_input *steps, int32_t count, int32_t most_rows) {
    pass p = {.first = before.first + before.count - (before.left ? 1 : 0)};
    p.skipped = before.left ? steps[p.first].length - before.left : 0;
    for (int32_t h = p.first; h < count && !p.left; h++, p.count++) {
        int32_t length = steps[h].length - (h == p.first ? p.skipped : 0);
        if (p.count && p.rows + length > most_rows)
            break;
        p.left = (int32_t)qt_max(length - most_rows, 0);
        p.rows += length - p.left;
    }
    return p;
}

// rows[entries]
static const int32_t *upload_places(qt_tape *tape, const qt_ids *rows, const int32_t *entries,
                                    int32_t count) {
    int32_t *places = qt_tape_integers(tape, count);
    for (int32_t i = 0; places && i < count; i++)
        places[i] = rows->items[entries[i]];
    return qt_tape_upload(tape, places, count);
}

// Each hypothesis attends to its own history.
static void lay_out_self(const qt_incremental_decoder *decoder, const qt_step_input *steps, pass p,
                         qt_stack_input *input) {
    qt_tape *tape = decoder->tape;
    const qt_histories *histories = &decoder->histories;
    const qt_stack *stack = &decoder->model->body;
    const int32_t *starts = histories->offsets.items + p.first;
    int32_t *ids = qt_tape_integers(tape, p.rows);
    int32_t *positions = qt_tape_integers(tape, p.rows);
    int32_t *entries = qt_tape_integers(tape, p.rows);
    int32_t *is_long = qt_tape_integers(tape, p.rows);
    int32_t *queries = qt_tape_integers(tape, p.count + 1);
    int32_t *keys = qt_tape_integers(tape, p.count + 1);
    if (tape->failed)
        return;
    for (int32_t h = 0; h < p.count; h++) {
        int32_t begin = starts[h + 1] - steps[p.first + h].length + (h == 0 ? p.skipped : 0);
        int32_t end = starts[h + 1] - (h == p.count - 1 ? p.left : 0);
        for (int32_t i = begin; i < end; i++) {
            ids[queries[h] + i - begin] = histories->tokens.items[i];
            entries[queries[h] + i - begin] = i;
            is_long[queries[h] + i - begin] = starts[h + 1] - starts[h] > stack->longest_short;
            positions[queries[h] + i - begin] = stack->first_position + i - starts[h];
        }
        queries[h + 1] = queries[h] + end - begin;
        keys[h + 1] = end - starts[0];
        input->self.max_queries = qt_max(input->self.max_queries, end - begin);
        input->self.max_keys = qt_max(input->self.max_keys, end - starts[h]);
    }
    input->ids = qt_tape_upload(tape, ids, p.rows);
    input->positions = qt_tape_upload(tape, positions, p.rows);
    input->is_long = stack->longest_short ? qt_tape_upload(tape, is_long, p.rows) : NULL;
    input->cache_places = upload_places(tape, &histories->rows[QT_FULL_LAYERS], entries, p.rows);
    input->self.sequences = p.count;
    input->self.query_offsets = qt_tape_upload(tape, queries, p.count + 1);
    input->self.key_starts = qt_tape_upload(tape, keys, p.count + 1);
    input->self.key_ends = input->self.key_starts ? input->self.key_starts + 1 : NULL;
    input->self.key_rows =
        qt_tape_upload(tape, histories->rows[QT_FULL_LAYERS].items + starts[0], keys[p.count]);
    if (stack->window) {
        const qt_ids *rows = &histories->rows[QT_SLIDING_LAYERS];
        input->window_places = upload_places(tape, rows, entries, p.rows);
        input->window_rows = qt_tape_upload(tape, rows->items + starts[0], keys[p.count]);
    }
    if (p.rows == p.count)
        return;
    for (int32_t h = 0; h <= p.count; h++) {
        queries[h]--;
        keys[h] = h;
    }
    input->last_rows = qt_tape_upload(tape, queries + 1, p.count);
    input->counting = qt_tape_upload(tape, keys, p.count + 1);
}

// Neighbouring hypotheses of one source attend to it together.
static void lay_out_cross(const qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                          qt_attention *cross) {
    qt_tape *tape = decoder->tape;
    int32_t *queries = qt_tape_integers(tape, count + 1);
    int32_t *starts = qt_tape_integers(tape, count);
    int32_t *ends = qt_tape_integers(tape, count);
    if (tape->failed)
        return;
    int32_t groups = 0;
    for (int32_t h = 0; h < count; h++) {
        if (h == 0 || steps[h].source != steps[h - 1].source) {
            starts[groups] = decoder->source_offsets[steps[h].source];
            ends[groups] = decoder->source_offsets[steps[h].source + 1];
            cross->max_keys = qt_max(cross->max_keys, ends[groups] - starts[groups]);
            groups++;
        }
        queries[groups] = h + 1;
        cross->max_queries = qt_max(cross->max_queries, h + 1 - queries[groups - 1]);
    }
    cross->sequences = groups;
    cross->query_offsets = qt_tape_upload(tape, queries, groups + 1);
    cross->key_starts = qt_tape_upload(tape, starts, groups);
    cross->key_ends = qt_tape_upload(tape, ends, groups);
}

static qt_value *last_rows(qt_tape *tape, qt_value *features, const qt_step_input *steps, int32_t count) {
    int32_t *rows = qt_tape_integers(tape, count);
    for (int32_t h = 0; rows && h < count; h++)
        rows[h] = (h ? rows[h - 1] : -1) + steps[h].length;
    return qt_op_select(tape, features, qt_tape_upload(tape, rows, count), count);
}

// Each hypothesis starts from a copy of its parent's state.
static qt_status inherit_states(qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                                qt_error *err) {
    qt_backend *backend = decoder->tape->backend;
    qt_value past = decoder->states[0];
    qt_value *next = &decoder->states[0];
    *next = decoder->states[1];
    decoder->states[1] = past;
    QT_TRY(reserve_rows(backend, next, count, decoder->model->recurrent->state_width, err));
    for (int32_t h = 0; h < count; h++)
        if (steps[h].parent == QT_NO_PARENT)
            QT_RUN(backend, zero, next->data + h * next->width, row_bytes(next, 1));
        else
            QT_RUN(backend, copy, next->data + h * next->width, past.data + steps[h].parent * past.width,
                   row_bytes(next, 1));
    return QT_OK;
}

static qt_status step_recurrent(qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                                int32_t rows, qt_value **logits, qt_error *err) {
    qt_tape *tape = decoder->tape;
    QT_TRY(inherit_states(decoder, steps, count, err));
    qt_tape_start(tape, (qt_pass){0});
    int32_t *ids = qt_tape_integers(tape, rows);
    int32_t *offsets = qt_tape_integers(tape, count + 1);
    QT_TRY(qt_tape_check(tape, err));
    for (int32_t h = 0; h < count; h++) {
        memcpy(ids + offsets[h], steps[h].tokens, (size_t)steps[h].length * sizeof *ids);
        offsets[h + 1] = offsets[h] + steps[h].length;
    }
    qt_model_input input = {.target = {count, ids, offsets}, .state = decoder->states[0].data};
    qt_value *features = qt_model_features(decoder->model, tape, &input);
    *logits = qt_model_logits(decoder->model, tape, last_rows(tape, features, steps, count));
    return qt_tape_check(tape, err);
}

// Restarts the tape, and gives the features of each hypothesis's last token in the pass.
static qt_value *run_pass(qt_incremental_decoder *decoder, const qt_step_input *steps, pass p) {
    qt_tape_start(decoder->tape, (qt_pass){0});
    qt_stack_input input = {.rows = p.rows, .projected_memory = decoder->memory, .cache = decoder->cache};
    lay_out_self(decoder, steps, p, &input);
    if (decoder->model->has_encoder)
        lay_out_cross(decoder, steps + p.first, p.count, &input.cross);
    return qt_stack_forward(decoder->tape, &decoder->model->body, &input);
}

// Leaves a row of the decoder's `features` for each.
static qt_status read_prompts(qt_incremental_decoder *decoder, const qt_step_input *steps, int32_t count,
                              qt_error *err) {
    qt_backend *backend = decoder->tape->backend;
    int32_t most_rows = most_pass_rows(decoder);
    for (pass p = pass_after((pass){0}, steps, count, most_rows); p.count;
         p = pass_after(p, steps, count, most_rows)) {
        const qt_value *last = run_pass(decoder, steps, p);
        QT_TRY(qt_tape_check(decoder->tape, err));
        QT_TRY(reserve_rows(backend, &decoder->features, count, last->width, err));
        QT_RUN(backend, copy, decoder->features.data + p.first * last->width, last->data,
               row_bytes(last, p.count));
    }
    return QT_OK;
}

qt_status qt_incremental_decoder_step(qt_incremental_decoder *decoder, const qt_step_input *steps,
                                      int32_t count, qt_value **logits, qt_error *err) {
    const qt_model *model = decoder->model;
    qt_tape *tape = decoder->tape;
    QT_AUTO(qt_arena) scratch = {0};
    QT_TRY(extend_histories(decoder, steps, count, err));
    QT_TRY(restart_long_ones(decoder, &scratch, &steps, count, err));
    int32_t rows = 0;
    for (int32_t h = 0; h < count; h++)
        rows += steps[h].length;
    if (model->recurrent)
        return step_recurrent(decoder, steps, count, rows, logits, err);
    QT_TRY(make_room(decoder, steps, count, err));
    if (rows == count) {
        *logits =
            qt_model_logits(model, tape, run_pass(decoder, steps, (pass){.count = count, .rows = rows}));
    } else {
        QT_TRY(read_prompts(decoder, steps, count, err));
        qt_tape_start(tape, (qt_pass){0});
        qt_value features = {count, decoder->features.width, .data = decoder->features.data};
        *logits = qt_model_logits(model, tape, &features);
    }
    return qt_tape_check(tape, err);
}

qt_sequences qt_incremental_decoder_hypotheses(const qt_incremental_decoder *decoder) {
    const qt_histories *histories = &decoder->histories;
    return (qt_sequences){(int32_t)histories->offsets.count - 1, histories->tokens.items,
                          histories->offsets.items};
}
