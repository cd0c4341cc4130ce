#include "jobs/predict.h"

#include "base/json.h"
#include "families/recurrent/settings.h"
#include "model/embedding.h"
#include "tasks/evaluate.h"
#include "tasks/labelled/labels.h"

#include <inttypes.h>

typedef struct predictor {
    const qt_predict_options *options;
    const qt_model *model;
    qt_task task;
    qt_split split;
    qt_classes classes;
    qt_names names; // of those
    qt_batch batch;
    // For a token classifier.
    qt_tag_scheme scheme;
    int32_t *tags; // of each word
    float *probabilities;
    size_t words_done, texts_done;
} predictor;

static void predictor_release(predictor *p) {
    qt_batch_release(&p->batch);
    qt_classes_release(&p->classes);
    qt_split_release(&p->split);
    qt_task_release(&p->task);
}

static qt_status open_data(predictor *p, qt_error *err) {
    const qt_predict_options *options = p->options;
    qt_head_kind head = p->model->head_kind;
    const qt_task_kind *kind = qt_task_kind_of(p->model);
    const char *other_verb = head == QT_HEAD_NEXT_TOKEN ? "generate" : "eval";
    if (!kind || !kind->answers)
        return QT_FAIL(
            err, QT_ERR_USAGE, "%s: %s, and predict is for classes, numbers and embeddings; use `qtool %s`",
            options->checkpoint, qt_head_purpose(head), kind ? other_verb : "train --finetune-from-model");
    qt_task_options task = options->task;
    task.unlabelled = true;
    QT_TRY(qt_task_open(&p->task, options->data, &task, p->model, options->reporter, err));
    p->split.task = &p->task;
    QT_TRY(qt_split_load(&p->split, p->model, options->split, err));
    if (qt_head_has_classes(head))
        QT_TRY(qt_classes_of_model(&p->classes, p->model, err));
    p->names = (qt_names){p->classes.names.items, p->classes.names.count, 0};
    if (head != QT_HEAD_TAGS)
        return QT_OK;
    size_t words = p->split.examples.tagged.words.count;
    QT_TRY(QT_NEW(&p->classes.arena, p->tags, words, err));
    QT_TRY(QT_NEW(&p->classes.arena, p->probabilities, words, err));
    return qt_tag_scheme_of(&p->scheme, &p->classes, err);
}

static qt_status check_finite(const predictor *p, int64_t row, const float *outputs, int64_t count,
                              qt_error *err) {
    for (int64_t i = 0; i < count; i++)
        if (isnan(outputs[i]) || (!p->names.count && isinf(outputs[i])))
            return QT_FAIL(err, QT_ERR_NUMERIC,
                           "%s: its prediction for row %" PRId64
                           " is not finite; look for NaN or huge weights with `qtool inspect --stats`",
                           p->options->checkpoint, row);
    return QT_OK;
}

// From log-probabilities, or the logits of several labels. Gives the likeliest.
static int32_t to_probabilities(const predictor *p, float *outputs) {
    int32_t choice = 0;
    for (int32_t i = 0; i < (int32_t)p->names.count; i++) {
        outputs[i] = p->model->head_kind == QT_HEAD_LABELS ? 1 / (1 + expf(-outputs[i])) : expf(outputs[i]);
        if (outputs[i] > outputs[choice])
            choice = i;
    }
    return choice;
}

// `outputs` holds a number, an example's embeddings, or what to_probabilities takes.
static qt_status answer(const predictor *p, uint32_t sample, float *outputs, int64_t width, qt_error *err) {
    const qt_examples *examples = &p->split.examples;
    qt_standard standard = qt_model_number_standard(p->model);
    qt_prediction prediction = {p->model->head_kind,
                                .row = sample + 1,
                                .sequence = examples->names.count ? examples->names.items[sample] : NULL,
                                .classes = &p->names,
                                .probabilities = outputs,
                                .number = standard.mean + standard.deviation * outputs[0],
                                .embedding = outputs,
                                .width = width};
    QT_TRY(check_finite(p, prediction.row, outputs, width, err));
    prediction.choice = to_probabilities(p, outputs);
    if (examples->embedded.texts == 2) {
        prediction.kind = QT_HEAD_NUMBER;
        prediction.number = qt_embedding_similarity(p->model->embedding, outputs, outputs + width / 2);
    }
    return p->options->answer(p->options->user, &prediction, err);
}

// A long text's words may lie in several batches, and a text may have none.
static qt_status answer_whole_texts(predictor *p, qt_error *err) {
    const qt_tagged_file *file = &p->split.examples.tagged;
    for (; p->texts_done < file->texts.count; p->texts_done++) {
        const qt_tagged_text *text = &file->texts.items[p->texts_done];
        size_t first = text->first_word;
        if (first + text->word_count > p->words_done)
            break;
        qt_prediction prediction = {QT_HEAD_TAGS, (int64_t)p->texts_done + 1, .classes = &p->names,
                                    .tagging = {text->text, file->words.items + first, text->word_count,
                                                p->tags + first, p->probabilities + first, &p->scheme}};
        QT_TRY(p->options->answer(p->options->user, &prediction, err));
    }
    return QT_OK;
}

static qt_status tag_word(predictor *p, float *outputs, qt_error *err) {
    QT_TRY(check_finite(p, (int64_t)p->texts_done + 1, outputs, (int64_t)p->names.count, err));
    int32_t tag = p->tags[p->words_done] = to_probabilities(p, outputs);
    p->probabilities[p->words_done++] = outputs[tag];
    return answer_whole_texts(p, err);
}

static qt_status answer_all(predictor *p, qt_tape *tape, qt_error *err) {
    const qt_predict_options *options = p->options;
    const qt_model *model = p->model;
    qt_head_kind head = model->head_kind;
    for (int64_t index = 0; index < p->split.plan.batches; index++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        QT_TRY(qt_batch_fill(&p->batch, &p->split, 1, index, err));
        qt_tape_start(tape, (qt_pass){0});
        qt_value *features = qt_model_features(model, tape, &p->batch.input);
        qt_value *values = model->embedding ? features : qt_model_logits(model, tape, features);
        QT_TRY(qt_tape_check(tape, err));
        if (head == QT_HEAD_CLASSES || head == QT_HEAD_TAGS)
            QT_RUN(tape->backend, log_softmax, values->rows, values->width, 1, values->data);
        float *outputs = NULL;
        QT_TRY(qt_download_value(tape, values, &outputs, err));
        int64_t rows = model->embedding ? p->batch.predictions : values->rows;
        int64_t width = values->rows / rows * values->width;
        for (int64_t row = 0; row < rows; row++)
            QT_TRY(head == QT_HEAD_TAGS
                       ? tag_word(p, outputs + row * width, err)
                       : answer(p, p->batch.samples[row], outputs + row * width, width, err));
        qt_report_progress(options->reporter, "predicting", index + 1, p->split.plan.batches, "batches");
    }
    return QT_OK;
}

qt_status qt_predict_with(const qt_model *model, qt_tape *tape, const qt_predict_options *options,
                          qt_error *err) {
    QT_AUTO(predictor) p = {options, .model = model};
    QT_TRY(open_data(&p, err));
    return answer_all(&p, tape, err);
}

qt_status qt_predict(const qt_predict_options *options, qt_error *err) {
    QT_AUTO(qt_backend) backend = {0};
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_tape) tape = {.backend = &backend};
    QT_AUTO(predictor) p = {options, .model = &model};
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    QT_TRY(qt_backend_open_for(&backend, &options->compute, err));
    QT_TRY(qt_open_to_run(&dict, options->checkpoint, &opening, err));
    QT_TRY(qt_choose_head(&dict, options->task.head, err));
    QT_TRY(qt_model_bind(&model, &dict, &backend, err));
    QT_TRY(open_data(&p, err));
    QT_TRY(qt_weights_load_for_inference(&model.weights, err));
    return answer_all(&p, &tape, err);
}
