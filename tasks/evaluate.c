#include "tasks/evaluate.h"

#include "model/recurrent/recurrent.h"
#include "tasks/scoring.h"

#include <math.h>

static void qt_scoring_release(qt_scoring *s) {
    qt_batch_release(&s->batch);
    qt_arena_release(&s->arena);
}

qt_status qt_download_value(qt_tape *tape, const qt_value *value, float **host, qt_error *err) {
    QT_TRY(qt_tape_check(tape, err));
    size_t bytes = (size_t)(value->rows * value->width) * sizeof(float);
    *host = qt_tape_host(tape, bytes);
    QT_TRY(qt_tape_check(tape, err));
    QT_RUN(tape->backend, download, *host, value->data, bytes);
    return QT_OK;
}

qt_status qt_add_losses(qt_scoring *s, const qt_value *losses, qt_error *err) {
    float *host = NULL;
    QT_TRY(qt_download_value(s->tape, losses, &host, err));
    for (int64_t row = 0; row < losses->rows; row++) {
        s->loss += host[2 * row];
        s->nll_loss += host[2 * row + 1];
    }
    return QT_OK;
}

qt_status qt_download_both_logits(qt_scoring *s, float *logits[2], qt_error *err) {
    const qt_model *models[] = {s->original, s->model};
    for (int i = 0; i < 2; i++) {
        qt_value *features = qt_model_features(models[i], s->tape, &s->batch.input);
        QT_TRY(qt_download_value(s->tape, qt_model_logits(models[i], s->tape, features), &logits[i], err));
    }
    return QT_OK;
}

double qt_loss_unit(const qt_model *model) {
    return model->head_kind == QT_HEAD_NUMBER ? pow(qt_model_number_standard(model).deviation, -2) : M_LN2;
}

qt_status qt_settle_smoothing(const qt_model *model, double *smoothing, const qt_reporter *reporter,
                              qt_error *err) {
    if (*smoothing < 0) {
        const json_t *recorded = json_object_get(model->dict->architecture, "label_smoothing");
        *smoothing = json_number_value(recorded);
        bool readable = !recorded || json_is_null(recorded) || json_is_number(recorded);
        if (!readable || *smoothing < 0 || *smoothing > 1)
            return QT_FAIL(
                err, QT_ERR_INPUT,
                "%s: its label_smoothing is not a number from 0 to 1; give one with --label-smoothing",
                qt_model_path(model));
    }
    const qt_task_kind *kind = qt_task_kind_of(model);
    if (*smoothing > 0 && kind && !kind->scorer->smooths) {
        qt_report(reporter, QT_LEVEL_NOTICE, "--label-smoothing has no effect on a model that %s",
                  qt_head_purpose(model->head_kind));
        *smoothing = 0;
    }
    return QT_OK;
}

void qt_set_losses(qt_scores *scores, const qt_model *model, double loss, double nll_loss) {
    scores->of[QT_METRIC_LOSS] = loss;
    scores->of[QT_METRIC_NLL_LOSS] = nll_loss;
    if (qt_model_has_metric(model, QT_METRIC_PERPLEXITY))
        scores->of[QT_METRIC_PERPLEXITY] = exp2(nll_loss);
}

static qt_status score_batches(qt_scoring *s, qt_batch_scorer *score, const char *activity,
                               const qt_reporter *reporter, qt_error *err) {
    for (int64_t index = 0; index < s->split->plan.batches; index++) {
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(qt_batch_fill(&s->batch, s->split, 1, index, err));
        qt_tape_start(s->tape, (qt_pass){0});
        QT_TRY(score(s, err));
        s->predictions += s->batch.predictions;
        s->tokens += s->batch.tokens;
        qt_report_progress(reporter, activity, index + 1, s->split->plan.batches, "batches");
    }
    return QT_OK;
}

qt_status qt_evaluate_divergence(const qt_model *model, const qt_model *original, qt_tape *tape,
                                 const qt_split *split, const qt_reporter *reporter, double *bits,
                                 qt_error *err) {
    QT_AUTO(qt_scoring) s = {.model = model, .original = original, .tape = tape, .split = split};
    QT_TRY(score_batches(&s, qt_task_kind_of(model)->scorer->compare, "comparing", reporter, err));
    *bits = s.divergence / ((double)s.predictions * M_LN2);
    return QT_OK;
}

static qt_status evaluate_one(const qt_model *model, qt_tape *tape, const qt_split *split, float smoothing,
                              const qt_reporter *reporter, qt_scores *scores, qt_error *err) {
    const qt_scorer *scorer = qt_task_kind_of(model)->scorer;
    QT_AUTO(qt_scoring) s = {.model = model, .tape = tape, .split = split, .smoothing = smoothing};
    *scores = qt_no_scores();
    scores->tokens = split->plan.tokens[QT_TARGET];
    if (split->examples.unlabelled)
        return QT_OK;
    QT_TRY(score_batches(&s, scorer->add, "scoring", reporter, err));
    scores->tokens = s.tokens;
    double divisor = (double)s.predictions * qt_loss_unit(model);
    qt_set_losses(scores, model, s.loss / divisor, s.nll_loss / divisor);
    return scorer->finish ? scorer->finish(&s, scores, err) : QT_OK;
}

static void report_part(const qt_model *head, const qt_scores *scores, const qt_reporter *reporter) {
    QT_AUTO(qt_buffer) line = {0};
    for (qt_metric metric = QT_METRIC_ACCURACY; metric < QT_METRICS; metric++)
        if (!isnan(scores->of[metric]))
            qt_buffer_format(&line, "  %s %.4g", qt_metric_name(metric), scores->of[metric]);
    qt_report(reporter, QT_LEVEL_INFO, "%s: loss %.3f%s", head->recurrent->heads[head->head_index].name,
              scores->of[QT_METRIC_LOSS], qt_buffer_text(&line));
}

// Each score is the mean over the tasks that have it. A number's loss counts in standard units, as in
// training.
qt_status qt_evaluate(const qt_model *model, qt_tape *tape, const qt_split *split, float smoothing,
                      const qt_reporter *reporter, qt_scores *scores, qt_error *err) {
    if (!split->part_count)
        return evaluate_one(model, tape, split, smoothing, reporter, scores, err);
    int counts[QT_METRICS] = {0};
    *scores = (qt_scores){0};
    for (const qt_split *part = split->parts; part < split->parts + split->part_count; part++) {
        qt_model head = qt_model_with_head(model, part->task->head);
        qt_scores own;
        QT_TRY(evaluate_one(&head, tape, part, smoothing, reporter, &own, err));
        report_part(&head, &own, reporter);
        scores->tokens += own.tokens;
        for (qt_metric metric = 0; metric < QT_METRICS; metric++) {
            if (isnan(own.of[metric]) && metric > QT_METRIC_NLL_LOSS)
                continue;
            scores->of[metric] +=
                own.of[metric] * (metric <= QT_METRIC_NLL_LOSS ? qt_loss_unit(&head) / M_LN2 : 1);
            counts[metric]++;
        }
    }
    for (qt_metric metric = 0; metric < QT_METRICS; metric++)
        scores->of[metric] = counts[metric] ? scores->of[metric] / counts[metric] : NAN;
    return QT_OK;
}
