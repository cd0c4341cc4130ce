// Self-calibration (Williams et al., 2024): without data, a model calibrates on text that it samples from its
// own distribution, which messages call "the model's own text". A language model writes many short texts side
// by side, which costs about one pass over them. A translator is given source words drawn by Zipf's law.
#include "base/json.h"
#include "base/numbers.h"
#include "base/random.h"
#include "model/codec.h"
#include "model/decoding/search.h"
#include "model/recurrent/recurrent.h"
#include "quantize/calibration/samples.h"
#include "quantize/pieces.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { SHORTEST_TEXT = 32, LONGEST_TEXT = 128, SHORTEST_SOURCE = 4, LONGEST_SOURCE = 30 };
enum { SMALL_MODEL_WEIGHTS = 1 << 25, SMALL_MODEL_BATCHES = 32 };

bool qt_model_generates_text(const qt_model *model) {
    return model->head_kind == QT_HEAD_NEXT_TOKEN && model->body.tokens && model->body.max_positions > 1 &&
           !(model->recurrent && model->recurrent->reads_spelling) &&
           !(model->has_encoder && model->encoder.tokens->rows <= QT_SPECIAL_SYMBOLS);
}

// The weights in float32, a tied table twice, and the keys and values of a batch.
size_t qt_writing_bytes(const qt_model *model) {
    const qt_stack *body = &model->body;
    int64_t texts = QT_DEFAULT_SEARCH_BATCH;
    int64_t floats = texts * (qt_model_classes(model) +
                              LONGEST_TEXT * body->layers * 2 * body->key_heads * body->head_width);
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        floats += weight->rows * weight->columns * (weight->looked_up && weight->multiplied ? 2 : 1);
    }
    return (size_t)floats * sizeof(float);
}

// ---- Writing. The script is a list of ids, in which END closes each text: a source and its translation in
// turn, or a language model's texts. Each target text opens with the token that the model starts from.

enum { END = -1 };

// A codec that qtool cannot read leaves the choice to config.json.
static qt_status find_special_ids(const qt_model *model, qt_special_ids *special, qt_error *err) {
    QT_AUTO(qt_codec) codec = {0};
    qt_status status = qt_model_open_codec(model, &codec, err);
    if (status == QT_ERR_MEMORY)
        return status;
    if (model->has_encoder) {
        *special = status == QT_OK ? qt_model_special_ids(model, &codec) : QT_FAIRSEQ_SPECIAL_IDS;
        if (special->end == QT_NO_ID)
            *special = QT_FAIRSEQ_SPECIAL_IDS;
        return QT_OK;
    }
    int64_t last = model->body.tokens->rows - 1;
    int64_t id = QT_EOS;
    if (status == QT_OK)
        id = qt_model_is_pretrained(model) ? qt_codec_marks(&codec).start : qt_codec_marks(&codec).boundary;
    else if (!qt_json_get_integer(model->dict->architecture, "bos_token_id", 0, last, &id))
        qt_json_get_integer(model->dict->architecture, "eos_token_id", 0, last, &id);
    // The end of one text is the start of the next, so nothing stops the writing.
    *special = (qt_special_ids){.start = id < 0 || id > last ? 0 : (int32_t)id,
                                .end = QT_NO_ID,
                                .pad = QT_NO_ID,
                                .unknown = QT_NO_ID};
    return QT_OK;
}

// A dictionary is in the order of frequency, and the word of rank r comes in proportion to 1 / r.
static qt_status draw_source(const qt_searcher *searcher, uint64_t key, qt_arena *arena,
                             qt_search_input *source, qt_error *err) {
    const qt_model *model = searcher->model;
    qt_random draws = {.key = qt_random_key_named(key, "source")};
    int64_t words = model->encoder.tokens->rows - QT_SPECIAL_SYMBOLS;
    int64_t length = SHORTEST_SOURCE + (int64_t)qt_random_below(&draws, LONGEST_SOURCE - SHORTEST_SOURCE + 1);
    length = qt_min(length, model->encoder.max_positions);
    int32_t *ids = NULL;
    QT_TRY(QT_NEW(arena, ids, length, err));
    for (int64_t i = 0; i + 1 < length; i++) {
        int64_t rank = (int64_t)pow((double)words + 1, qt_random_uniform(&draws));
        ids[i] = (int32_t)(QT_SPECIAL_SYMBOLS + qt_min(rank, words) - 1);
    }
    ids[length - 1] = searcher->special.end;
    *source = (qt_search_input){ids, (int32_t)length, key};
    return QT_OK;
}

static qt_status record(qt_ids *script, const qt_searcher *searcher, const qt_search_input *input,
                        const qt_search_output *output, qt_error *err) {
    bool translates = searcher->model->has_encoder;
    if (translates) {
        QT_TRY(qt_ids_append(script, (qt_id_run){input->ids, (size_t)input->length}, err));
        QT_TRY(qt_ids_push(script, END, err));
    }
    QT_TRY(qt_ids_push(script, searcher->special.start, err));
    QT_TRY(qt_ids_append(script, (qt_id_run){output->ids, (size_t)output->length}, err));
    if (translates)
        QT_TRY(qt_ids_push(script, searcher->special.end, err));
    return qt_ids_push(script, END, err);
}

static int64_t window_of(const qt_model *model, const qt_sample_order *order) {
    int64_t asked = order->task->tokens_per_sample;
    return qt_min(asked ? asked : QT_SAMPLE_BATCH_TOKENS, model->body.max_positions);
}

// One round of texts, in pieces. A piece's result is its script, and then how many tokens that counts for.
typedef struct writer {
    qt_model *model;
    bool is_loaded;
    qt_searcher searcher;
    QT_VECTOR(qt_search_input) inputs;
    int64_t piece_texts;
    qt_ids *script;
    int64_t left;
} writer;

static qt_status write_piece(void *user, int64_t index, qt_buffer *result, qt_error *err) {
    writer *w = user;
    if (!w->is_loaded)
        QT_TRY(qt_weights_load_for_inference(&w->model->weights, err));
    w->is_loaded = true;
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_ids) script = {0};
    const qt_search_input *inputs = w->inputs.items + index * w->piece_texts;
    int64_t count = qt_min(w->piece_texts, (int64_t)w->inputs.count - index * w->piece_texts);
    qt_search_output *outputs = NULL;
    int32_t tokens = 0;
    QT_TRY(QT_NEW(&scratch, outputs, count, err));
    QT_TRY(qt_search(&w->searcher, inputs, (size_t)count, &scratch, outputs, err));
    for (int64_t i = 0; i < count; i++) {
        QT_TRY(record(&script, &w->searcher, &inputs[i], &outputs[i], err));
        tokens += (int32_t)qt_max(outputs[i].length + w->model->has_encoder, 1);
    }
    qt_buffer_append(result, script.items, script.count * sizeof *script.items);
    qt_buffer_append(result, &tokens, sizeof tokens);
    return QT_OK;
}

static qt_status add_piece(void *user, int64_t index, const qt_bytes *result, qt_error *err) {
    (void)index;
    writer *w = user;
    const int32_t *ids = (const void *)result->data;
    int64_t count = qt_max((int64_t)(result->size / sizeof *ids), 1);
    QT_TRY(qt_check_piece(result, (size_t)count * sizeof *ids, err));
    w->left -= qt_max(ids[count - 1], 1);
    return qt_ids_append(w->script, (qt_id_run){ids, (size_t)count - 1}, err);
}

static qt_status write_round(writer *w, uint64_t key, qt_spool *spool, qt_error *err) {
    const qt_searcher *searcher = &w->searcher;
    QT_AUTO(qt_arena) scratch = {0};
    w->inputs.count = w->inputs.capacity = 0;
    for (int64_t planned = 0; planned < w->left;) {
        qt_search_input input = {&searcher->special.start, 0, qt_random_key(key, w->inputs.count)};
        if (w->model->has_encoder)
            QT_TRY(draw_source(searcher, input.number, &scratch, &input, err));
        QT_TRY(QT_PUSH(&scratch, &w->inputs, input, err));
        planned += w->model->has_encoder ? input.length : searcher->options.max_len_b;
    }
    char name[64];
    snprintf(name, sizeof name, "own text/%" PRIx64 "/%" PRId64, key, w->left);
    qt_pieces pieces = {name,
                        qt_ceil_div((int64_t)w->inputs.count, w->piece_texts),
                        write_piece,
                        add_piece,
                        w,
                        searcher->reporter,
                        "writing text"};
    return qt_work_through(&pieces, spool, err);
}

static qt_status write_script(writer *w, const qt_sample_order *order, int64_t tokens, uint64_t key,
                              qt_spool *spool, qt_error *err) {
    const qt_model *model = w->model;
    qt_searcher searcher = {
        .model = model, .tape = w->searcher.tape, .options = QT_SEARCH_DEFAULTS, .reporter = order->reporter};
    QT_TRY(find_special_ids(model, &searcher.special, err));
    searcher.options.sampling = searcher.options.stops_at_limit = true;
    // A step reads all the weights however few texts share it, so they are short enough to fill a batch.
    int64_t length = qt_min(qt_max(tokens / QT_DEFAULT_SEARCH_BATCH, SHORTEST_TEXT), LONGEST_TEXT);
    length = qt_min(qt_min(length, tokens), qt_max(window_of(model, order) - 1, 1));
    if (model->has_encoder) {
        searcher.options.max_len_a = 1.5;
        searcher.options.max_len_b = 1;
    } else {
        searcher.options.max_len_b = (int)length;
    }
    w->searcher = searcher;
    // A small model's threads each take whole batches.
    bool is_small = qt_state_dict_parameters(model->dict) < SMALL_MODEL_WEIGHTS;
    w->piece_texts = (int64_t)QT_DEFAULT_SEARCH_BATCH * (is_small ? SMALL_MODEL_BATCHES : 1);
    // Translations may be shorter than their sources, and then take a further round.
    for (w->left = tokens; w->left > 0; key = qt_random_key_named(key, "next round"))
        QT_TRY(write_round(w, key, spool, err));
    return QT_OK;
}

// ---- From a script to batches

typedef struct batch {
    qt_ids source, source_offsets, target, target_offsets, labels;
} batch;

static void batch_release(batch *b) {
    qt_ids_release(&b->source);
    qt_ids_release(&b->source_offsets);
    qt_ids_release(&b->target);
    qt_ids_release(&b->target_offsets);
    qt_ids_release(&b->labels);
}

// The length of the text at `*at`, which moves past its END; -1 if the model cannot take it.
static int64_t next_text(const qt_ids *script, size_t *at, const qt_stack *stack, int least) {
    size_t start = *at;
    while (*at < script->count && script->items[*at] >= 0 && script->items[*at] < stack->tokens->rows)
        ++*at;
    int64_t length = (int64_t)(*at - start);
    bool is_closed = *at < script->count && script->items[(*at)++] == END;
    return is_closed && length >= least && length - least < stack->max_positions ? length : -1;
}

// A language model's texts are put end to end, as in its training, so that late positions get their turn.
static qt_status fill_batch(batch *b, const qt_model *model, int64_t window, const qt_ids *script, size_t *at,
                            qt_error *err) {
    while (*at < script->count && b->target.count < QT_SAMPLE_BATCH_TOKENS) {
        const int32_t *source = script->items + *at;
        int64_t source_length = model->has_encoder ? next_text(script, at, &model->encoder, 1) : 0;
        const int32_t *text = script->items + *at;
        int64_t length = next_text(script, at, &model->body, 2) - 1;
        if (source_length < 0 || length < 0)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "the text that an earlier run kept does not fit the model; remove its file");
        qt_ids *starts = &b->target_offsets;
        if (model->has_encoder || !starts->count ||
            (int64_t)b->target.count - starts->items[starts->count - 1] + length > window) {
            QT_TRY(qt_ids_push(starts, (int32_t)b->target.count, err));
            QT_TRY(qt_ids_push(&b->source_offsets, (int32_t)b->source.count, err));
        }
        QT_TRY(qt_ids_append(&b->source, (qt_id_run){source, (size_t)source_length}, err));
        QT_TRY(qt_ids_append(&b->target, (qt_id_run){text, (size_t)length}, err));
        QT_TRY(qt_ids_append(&b->labels, (qt_id_run){text + 1, (size_t)length}, err));
    }
    QT_TRY(qt_ids_push(&b->source_offsets, (int32_t)b->source.count, err));
    return qt_ids_push(&b->target_offsets, (int32_t)b->target.count, err);
}

static qt_status add_script(qt_samples *samples, qt_batches *batches, const qt_model *model, int64_t window,
                            const qt_attachment *note, qt_error *err) {
    QT_AUTO(qt_ids) script = {0};
    size_t count = note->source.size / sizeof *script.items;
    QT_TRY(qt_ids_reserve(&script, count, err));
    QT_TRY(qt_attachment_read(note, script.items, count * sizeof *script.items, err));
    script.count = count;
    batches->origin = "the model's own text";
    batches->is_own_text = true;
    for (size_t at = 0; at < script.count;) {
        QT_AUTO(batch) b = {0};
        QT_TRY(fill_batch(&b, model, window, &script, &at, err));
        int32_t sequences = (int32_t)b.target_offsets.count - 1;
        qt_model_input input = {.target = {sequences, b.target.items, b.target_offsets.items},
                                .labels = b.labels.items};
        if (model->has_encoder)
            input.source = (qt_sequences){sequences, b.source.items, b.source_offsets.items};
        QT_TRY(qt_samples_add(samples, batches, model, &input, err));
    }
    return QT_OK;
}

qt_status qt_samples_generate(qt_samples *samples, const qt_state_dict *dict, qt_backend *backend,
                              const qt_sample_order *order, qt_spool *spool, qt_error *err) {
    const struct {
        const char *purpose;
        int64_t tokens;
        qt_batches *batches;
    } parts[] = {{"calibration", order->calibration, &samples->batches},
                 {"held out", order->held_out, &samples->held_out}};
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_model_bind(&model, dict, backend, err));
    QT_AUTO(qt_tape) tape = {.backend = backend};
    writer w = {&model, .searcher.tape = &tape};
    for (size_t i = 0; i < QT_COUNT(parts); i++) {
        if (!parts[i].tokens)
            continue;
        char name[64];
        snprintf(name, sizeof name, "own text/%s/%" PRId64, parts[i].purpose, parts[i].tokens);
        if (!qt_spool_find(spool, name)) {
            QT_AUTO(qt_ids) script = {0};
            w.script = &script;
            QT_TRY(write_script(&w, order, parts[i].tokens,
                                qt_random_key_named(order->seed, parts[i].purpose), spool, err));
            QT_TRY(qt_spool_put(spool, name, script.items, script.count * sizeof *script.items, err));
        }
        QT_TRY(add_script(samples, parts[i].batches, &model, window_of(&model, order),
                          qt_spool_find(spool, name), err));
    }
    return QT_OK;
}
