// Has the dense and the quantized model answer a few samples, for a report.
#include "quantize/calibration/quality.h"

#include "base/numbers.h"
#include "model/codec.h"
#include "model/decoding/search.h"
#include "tasks/labelled/labels.h"

#include <math.h>

enum { PROMPT_TOKENS = 24, ANSWER_TOKENS = 48, MASKED_TOKENS = 64, SHOWN_VALUES = 6 };

typedef struct speaker {
    qt_model model;
    qt_tape tape;
    qt_codec codec;
    qt_arena arena;
} speaker;

static void speaker_release(speaker *s) {
    qt_codec_release(&s->codec);
    qt_tape_release(&s->tape);
    qt_model_release(&s->model);
    qt_arena_release(&s->arena);
}

static void spell(const speaker *s, qt_side side, const int32_t *ids, int64_t count, qt_buffer *text) {
    qt_codec_spell(&s->codec, side, (qt_id_run){ids, (size_t)count}, text);
}

static qt_status continue_text(speaker *s, const qt_model_input *sample, qt_buffer *input, qt_buffer *answer,
                               qt_error *err) {
    qt_searcher searcher = {&s->model, &s->tape, QT_SEARCH_DEFAULTS,
                            .special = qt_model_special_ids(&s->model, &s->codec)};
    qt_search_input prompt = {sample->source.ids, (int32_t)qt_token_count(sample->source), 0};
    if (!s->model.has_encoder) {
        int64_t length =
            qt_min(qt_token_count(sample->target), qt_min(PROMPT_TOKENS, s->model.body.max_positions / 2));
        prompt = (qt_search_input){sample->target.ids, (int32_t)qt_max(length, 1), 0};
        searcher.special = (qt_special_ids){QT_NO_ID, QT_NO_ID, QT_NO_ID, .unknown = QT_NO_ID};
        searcher.options.beam = 1;
        searcher.options.max_len_b = ANSWER_TOKENS;
        searcher.options.stops_at_limit = true;
    }
    qt_search_output output;
    QT_TRY(qt_search(&searcher, &prompt, 1, &s->arena, &output, err));
    spell(s, s->model.has_encoder ? QT_SOURCE : QT_TARGET, prompt.ids, prompt.length, input);
    spell(s, QT_TARGET, output.ids, output.length, answer);
    return QT_OK;
}

static int32_t largest(const float *values, int64_t count, int64_t stride) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++)
        best = values[i * stride] > values[best * stride] ? i : best;
    return best;
}

static qt_status name_class(const speaker *s, const qt_value *logits, qt_buffer *answer, qt_error *err) {
    QT_AUTO(qt_classes) classes = {0};
    QT_TRY(qt_classes_of_model(&classes, &s->model, err));
    int32_t best = largest(logits->data, logits->width, 1);
    double sum = 0;
    for (int64_t i = 0; i < logits->width; i++)
        sum += exp((double)logits->data[i] - logits->data[best]);
    qt_buffer_format(answer, "%s (%.1f%%)", classes.names.items[best], 100 / sum);
    return QT_OK;
}

// The labels that apply, or each token's tag.
static qt_status list_classes(const speaker *s, const qt_value *logits, qt_buffer *answer, qt_error *err) {
    QT_AUTO(qt_classes) classes = {0};
    QT_TRY(qt_classes_of_model(&classes, &s->model, err));
    for (int64_t row = 0; row < qt_min(logits->rows, MASKED_TOKENS); row++) {
        const float *own = logits->data + row * logits->width;
        int32_t best = largest(own, logits->width, 1);
        for (int32_t i = 0; i < logits->width; i++)
            if (s->model.head_kind == QT_HEAD_TAGS ? i == best : own[i] > 0)
                qt_buffer_format(answer, "%s%s", answer->size ? " | " : "", classes.names.items[i]);
    }
    return QT_OK;
}

static qt_status read_head(speaker *s, const qt_model_input *sample, qt_buffer *input, qt_buffer *answer,
                           qt_error *err) {
    qt_tape_start(&s->tape, (qt_pass){0});
    const qt_value *logits =
        qt_model_logits(&s->model, &s->tape, qt_model_features(&s->model, &s->tape, sample));
    QT_TRY(qt_tape_check(&s->tape, err));
    int64_t shown = qt_token_count(sample->target);
    spell(s, QT_TARGET, sample->target.ids, sample->scored ? qt_min(shown, MASKED_TOKENS) : shown, input);
    if (s->model.head_kind == QT_HEAD_CLASSES)
        return name_class(s, logits, answer, err);
    if (qt_head_has_classes(s->model.head_kind))
        return list_classes(s, logits, answer, err);
    for (int64_t i = 0; s->model.embedding && i < qt_min(logits->width, SHOWN_VALUES); i++)
        qt_buffer_format(answer, "%.3f %s", logits->data[i], i + 1 == SHOWN_VALUES ? "..." : "");
    if (s->model.head_kind == QT_HEAD_NUMBER)
        qt_buffer_format(answer, "%.4g",
                         qt_model_number_standard(&s->model).mean +
                             qt_model_number_standard(&s->model).deviation * logits->data[0]);
    if (s->model.head_kind == QT_HEAD_SPAN) {
        int32_t start = largest(logits->data, logits->rows, logits->width);
        const float *ends = logits->data + (start + 1) * logits->width - 1;
        int32_t length = 1 + largest(ends, qt_min(logits->rows - start, ANSWER_TOKENS), logits->width);
        spell(s, QT_TARGET, sample->target.ids + start, length, answer);
    }
    for (int64_t row = 0; sample->scored && row < logits->rows && sample->scored[row] < MASKED_TOKENS;
         row++) {
        int32_t id = largest(logits->data + row * logits->width, logits->width, 1);
        qt_buffer_append_text(answer, row ? " | " : "");
        spell(s, QT_TARGET, &id, 1, answer);
    }
    return QT_OK;
}

// The batch's first sequence alone.
static qt_model_input first_of(qt_model_input batch) {
    batch.source.count = (int32_t)qt_min(batch.source.count, 1);
    batch.target.count = 1;
    while (batch.scored && batch.scored_count > 0 &&
           batch.scored[batch.scored_count - 1] >= batch.target.offsets[1])
        batch.scored_count--;
    return batch;
}

static qt_status answer_all(qt_example_list *examples, int which, const qt_state_dict *dict,
                            const qt_samples *samples, qt_backend *backend, qt_arena *arena, qt_error *err) {
    QT_AUTO(speaker) s = {.tape.backend = backend};
    QT_TRY(qt_model_open(&s.model, dict, backend, err));
    qt_status status = qt_model_open_codec(&s.model, &s.codec, err);
    if (status != QT_OK)
        return status == QT_ERR_MEMORY ? status : QT_OK;
    const qt_model_input *batches =
        samples->held_out.count ? samples->held_out.items : samples->batches.items;
    size_t count = samples->held_out.count ? samples->held_out.count : samples->batches.count;
    bool can_spell = qt_codec_size(&s.codec, QT_TARGET) > 0;
    examples->count = 0;
    for (size_t i = 0; can_spell && i < count && examples->count < QT_MAX_EXAMPLES; i++) {
        QT_AUTO(qt_buffer) input = {0};
        QT_AUTO(qt_buffer) answer = {0};
        qt_model_input sample = first_of(batches[i]);
        if (sample.scored && !sample.scored_count)
            continue;
        if (s.model.head_kind == QT_HEAD_NEXT_TOKEN)
            QT_TRY(continue_text(&s, &sample, &input, &answer, err));
        else
            QT_TRY(read_head(&s, &sample, &input, &answer, err));
        qt_answer_pair *example = &examples->items[examples->count++];
        example->input = qt_arena_string(arena, qt_buffer_text(&input));
        example->answers[which] = qt_arena_string(arena, qt_buffer_text(&answer));
        if (!example->input || !example->answers[which])
            return QT_FAIL_MEMORY(err);
    }
    return QT_OK;
}

qt_status qt_make_examples(qt_example_list *examples, const qt_state_dict *dense,
                           const qt_state_dict *quantized, const qt_samples *samples, qt_backend *backend,
                           qt_arena *arena, qt_error *err) {
    QT_TRY(answer_all(examples, 0, dense, samples, backend, arena, err));
    return answer_all(examples, 1, quantized, samples, backend, arena, err);
}
