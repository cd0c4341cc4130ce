// Calibration text that a language model draws from its own distribution.
#include "base/numbers.h"
#include "model/decoding/search.h"
#include "model/tokenizer.h"
#include "quantize/calibration/samples.h"
#include "text/word_list.h"

#include <string.h>

static const double MOST_CACHE_BYTES = 1e9;

bool qt_model_writes_samples(const qt_model *model) {
    return model->head_kind == QT_HEAD_NEXT_TOKEN && !model->has_encoder;
}

// The end of one text is the start of the next, so nothing stops the writing.
static qt_status find_start(const qt_model *model, qt_arena *arena, int32_t *start, qt_error *err) {
    *start = QT_EOS;
    if (model->recurrent) {
        QT_AUTO(qt_vocabulary) words = {0};
        QT_TRY(qt_word_list_of(model->dict, &words, err));
        *start = qt_word_list_marks(&words).start;
        *start = *start < 0 || *start >= model->body.tokens->rows ? 0 : *start;
    }
    if (!qt_has_tokenizer(model->dict))
        return QT_OK;
    qt_tokenizer *tokenizer = NULL;
    QT_TRY(qt_model_open_tokenizer(model, arena, NULL, &tokenizer, err));
    const qt_tokenizer_facts *facts = qt_tokenizer_facts_of(tokenizer);
    *start = facts->bos != QT_NO_TOKEN ? facts->bos : facts->eos;
    if (*start < 0 || *start >= model->body.tokens->rows)
        *start = 0;
    return QT_OK;
}

static int batch_size(const qt_stack *body, int64_t length) {
    double cache_bytes =
        2.0 * sizeof(float) * (double)(body->layers * body->key_heads * body->head_width * length);
    return (int)qt_max(1, qt_min(QT_DEFAULT_SEARCH_BATCH, (int64_t)(MOST_CACHE_BYTES / (cache_bytes + 1))));
}

static qt_status offer_text(qt_samples *samples, const qt_model *model, int32_t start,
                            const qt_search_output *text, int64_t tokens, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    int32_t *ids = NULL;
    QT_TRY(QT_NEW(&scratch, ids, text->length + 1, err));
    ids[0] = start;
    memcpy(ids + 1, text->ids, (size_t)text->length * sizeof *ids);
    qt_model_input input = {.target = {1, ids, (const int32_t[]){0, text->length}}, .labels = text->ids};
    return qt_samples_offer(samples, model, &input, tokens, err);
}

qt_status qt_samples_generate(qt_samples *samples, const qt_model *model, int64_t context, int64_t tokens,
                              uint64_t seed, const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_model) writer = {0};
    QT_AUTO(qt_tape) tape = {.backend = model->weights.backend};
    int32_t start = 0;
    QT_TRY(find_start(model, &scratch, &start, err));
    QT_TRY(qt_model_open(&writer, model->dict, tape.backend, err));
    int64_t length =
        qt_min(qt_min(context ? context : QT_SAMPLE_BATCH_TOKENS, tokens), model->body.max_positions);
    length = qt_max(length - (length == model->body.max_positions), 1);
    int64_t count = qt_ceil_div(tokens, length);
    count += qt_ceil_div(count, QT_HELD_OUT_SHARE);
    qt_searcher searcher = {&writer,
                            &tape,
                            QT_SEARCH_DEFAULTS,
                            {start, QT_NO_ID, QT_NO_ID, QT_NO_ID, {0}, 0},
                            reporter,
                            {"writing calibration text", 0, count}};
    searcher.options.sampling = searcher.options.stops_at_limit = true;
    searcher.options.max_len_b = (int)length;
    searcher.options.seed = seed;
    searcher.options.batch_size = batch_size(&model->body, length);
    qt_search_input *prompts = NULL;
    qt_search_output *texts = NULL;
    QT_TRY(QT_NEW(&scratch, prompts, count, err));
    QT_TRY(QT_NEW(&scratch, texts, count, err));
    for (int64_t i = 0; i < count; i++)
        prompts[i] = (qt_search_input){&start, 0, (uint64_t)i};
    QT_TRY(qt_search(&searcher, prompts, (size_t)count, &scratch, texts, err));
    QT_TRY(qt_samples_start(samples, model, err));
    samples->origin = "the model's own text";
    for (int64_t i = 0; i < count; i++)
        QT_TRY(offer_text(samples, model, start, &texts[i], tokens, err));
    return QT_OK;
}
