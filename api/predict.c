#include "api/predict.h"

#include "model/architectures/recurrent/settings.h"
#include "train/evaluate.h"
#include "train/pretrained/labels.h"

#include <inttypes.h>

typedef struct predictor {
    const qt_predict_options *options;
    qt_backend backend;
    qt_state_dict dict;
    qt_model model;
    qt_task task;
    qt_split split;
    qt_classes classes;
    qt_feed feed;
    qt_tape tape;
} predictor;

static void predictor_release(predictor *p) {
    qt_tape_release(&p->tape);
    qt_feed_release(&p->feed);
    qt_classes_release(&p->classes);
    qt_split_release(&p->split);
    qt_task_release(&p->task);
    qt_model_release(&p->model);
    qt_state_dict_release(&p->dict);
    qt_backend_release(&p->backend);
}

static qt_status open_all(predictor *p, qt_error *err) {
    const qt_predict_options *options = p->options;
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    QT_TRY(qt_backend_open_for(&p->backend, &options->compute, err));
    QT_TRY(qt_open_checkpoint(&p->dict, options->checkpoint, &opening, err));
    QT_TRY(qt_choose_head(&p->dict, options->task.head, err));
    QT_TRY(qt_model_bind(&p->model, &p->dict, &p->backend, err));
    qt_head_kind head = p->model.head_kind;
    if (head != QT_HEAD_CLASSES && head != QT_HEAD_NUMBER)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: %s, and predict is for classes and numbers; use `qtool %s`",
                       options->checkpoint, qt_head_purpose(head),
                       head == QT_HEAD_NEXT_TOKEN ? "generate"
                       : head == QT_HEAD_NONE     ? "train --finetune-from-model"
                                                  : "eval");
    qt_task_options task = options->task;
    task.unlabelled = true;
    QT_TRY(qt_task_open(&p->task, options->data, &task, &p->model, options->reporter, err));
    QT_TRY(qt_split_load_for_evaluation(&p->split, &p->task, &p->model, options->split, err));
    if (head == QT_HEAD_CLASSES)
        QT_TRY(qt_classes_of_model(&p->classes, &p->model, err));
    p->tape.backend = &p->backend;
    return qt_weights_load_for_inference(&p->model.weights, err);
}

// `outputs` holds a number, or the classes' log-probabilities, which become probabilities.
static qt_status answer(const predictor *p, uint32_t sample, float *outputs, qt_error *err) {
    const qt_examples *examples = &p->split.examples;
    qt_standard standard = qt_model_number_standard(&p->model);
    qt_names classes = {p->classes.names.items, p->classes.names.count, 0};
    qt_prediction prediction = {.row = sample + 1,
                                .sequence = examples->names.count ? examples->names.items[sample] : NULL,
                                .classes = &classes,
                                .probabilities = outputs,
                                .number = standard.mean + standard.deviation * outputs[0]};
    if (isnan(outputs[0]) || (!classes.count && isinf(outputs[0])))
        return QT_FAIL(err, QT_ERR_NUMERIC,
                       "%s: its prediction for row %" PRId64
                       " is not finite; look for NaN or huge weights with "
                       "`qtool inspect --stats`",
                       p->options->checkpoint, prediction.row);
    for (int32_t i = 0; i < (int32_t)classes.count; i++) {
        outputs[i] = expf(outputs[i]);
        if (outputs[i] > outputs[prediction.choice])
            prediction.choice = i;
    }
    return p->options->answer(p->options->user, &prediction, err);
}

qt_status qt_predict(const qt_predict_options *options, qt_error *err) {
    QT_AUTO(predictor) p = {.options = options};
    QT_TRY(open_all(&p, err));
    for (int64_t index = 0; index < p.split.plan.batches; index++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        QT_TRY(qt_split_fill(&p.split, 1, index, &p.feed, err));
        qt_tape_start(&p.tape, (qt_pass){0});
        qt_value *logits =
            qt_model_logits(&p.model, &p.tape, qt_model_features(&p.model, &p.tape, &p.feed.input));
        QT_TRY(qt_tape_check(&p.tape, err));
        if (p.model.head_kind == QT_HEAD_CLASSES)
            QT_RUN(&p.backend, log_softmax, logits->rows, logits->width, 1, logits->data);
        float *outputs = NULL;
        QT_TRY(qt_download_value(&p.tape, logits, &outputs, err));
        for (int64_t row = 0; row < logits->rows; row++)
            QT_TRY(answer(&p, p.feed.samples[row], outputs + row * logits->width, err));
        qt_report_progress(options->reporter, "predicting", index + 1, p.split.plan.batches, "batches");
    }
    return QT_OK;
}
