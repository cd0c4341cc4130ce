#include "api/eval.h"

#include "convert/formats.h"
#include "train/divergence.h"

#include <inttypes.h>
#include <math.h>

// A checkpoint, and DATA as it sees it.
typedef struct subject {
    qt_state_dict dict;
    qt_model model;
    qt_task task;
} subject;

static void subject_release(subject *s) {
    qt_task_release(&s->task);
    qt_model_release(&s->model);
    qt_state_dict_release(&s->dict);
}

static qt_status bind_checkpoint(subject *s, const char *path, qt_backend *backend,
                                 const qt_eval_options *options, qt_error *err) {
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    if (path != options->checkpoint)
        opening.select = NULL; // it speaks of the model that is scored
    QT_TRY(qt_open_checkpoint(&s->dict, path, &opening, err));
    return qt_model_bind(&s->model, &s->dict, backend, err);
}

static qt_status choose_smoothing(const qt_eval_options *options, const qt_state_dict *dict,
                                  double *smoothing, qt_error *err) {
    *smoothing = options->label_smoothing;
    if (*smoothing != QT_SMOOTHING_AS_TRAINED)
        return QT_OK;
    const json_t *recorded = json_object_get(dict->architecture, "label_smoothing");
    *smoothing = json_number_value(recorded);
    bool readable = !recorded || json_is_null(recorded) || json_is_number(recorded);
    if (readable && *smoothing >= 0 && *smoothing <= 1)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: its label_smoothing is not a number from 0 to 1; give one with --label-smoothing",
                   options->checkpoint);
}

static qt_status check_same_words(const qt_eval_options *options, const qt_vocabulary *a,
                                  const qt_vocabulary *b, const char *side, qt_error *err) {
    int32_t id = qt_vocabulary_first_difference(a, b);
    if (id < 0)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: its %s vocabulary differs from that of %s at id %d; --against needs two models with "
                   "the same vocabularies",
                   options->against, side, options->checkpoint, id);
}

static qt_status check_positions(const qt_eval_options *options, const qt_stack *stack, int64_t longest,
                                 qt_error *err) {
    if (longest <= stack->max_positions)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: takes %" PRId64 " tokens, but a sample has %" PRId64 "; swap the two checkpoints, or "
                   "for a language model lower --tokens-per-sample",
                   options->against, stack->max_positions, longest);
}

static qt_status open_original(subject *original, const subject *scored, const qt_split *split,
                               const qt_eval_options *options, qt_error *err) {
    const qt_model *model = &original->model;
    QT_TRY(bind_checkpoint(original, options->against, scored->model.weights.backend, options, err));
    if (model->has_encoder != scored->model.has_encoder)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s and %s: one translates and the other is a language model; --against needs two of "
                       "a kind",
                       options->checkpoint, options->against);
    qt_task_options task = options->task;
    task.dataset.source_language = scored->task.dataset.languages[QT_SOURCE];
    task.dataset.target_language = scored->task.dataset.languages[QT_TARGET];
    QT_TRY(qt_task_open(&original->task, options->data, &task, model, NULL, err));
    const qt_vocabularies *ours = &scored->task.vocabularies;
    const qt_vocabularies *theirs = &original->task.vocabularies;
    QT_TRY(check_same_words(options, &ours->source, &theirs->source, "source", err));
    QT_TRY(check_same_words(options, &ours->target, &theirs->target, "target", err));
    QT_TRY(check_positions(options, &model->encoder, split->plan.longest[QT_SOURCE], err));
    QT_TRY(check_positions(options, &model->body, split->plan.longest[QT_TARGET], err));
    return qt_weights_load_for_inference(&original->model.weights, err);
}

static qt_status check_finite(double score, const char *path, qt_error *err) {
    if (isfinite(score))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_NUMERIC,
                   "%s: its predictions are not finite; look for NaN or huge weights with `qtool inspect "
                   "--stats`",
                   path);
}

static qt_status score(const subject *scored, const subject *original, const qt_split *split,
                       const qt_eval_options *options, qt_eval_result *result, qt_error *err) {
    const qt_model *model = &scored->model;
    QT_AUTO(qt_tape) tape = {.backend = model->weights.backend};
    qt_loss_scores losses;
    QT_TRY(qt_evaluate_loss(model, &tape, split, (float)result->label_smoothing, options->reporter, &losses,
                            err));
    QT_TRY(check_finite(losses.loss, options->checkpoint, err));
    result->tokens = losses.tokens;
    result->loss = losses.loss;
    result->nll_loss = losses.nll_loss;
    result->perplexity = exp2(losses.nll_loss);
    result->has_kl = options->against != NULL;
    if (result->has_kl) {
        QT_TRY(qt_evaluate_divergence(model, &original->model, &tape, split, options->reporter, &result->kl,
                                      err));
        QT_TRY(check_finite(result->kl, options->against, err));
    }
    result->has_bleu = model->has_encoder && !options->skip_bleu;
    if (!result->has_bleu)
        return QT_OK;
    qt_bleu_options bleu = options->bleu;
    if (!bleu.detokenizer.language)
        bleu.detokenizer.language = scored->task.dataset.languages[QT_TARGET];
    return qt_evaluate_bleu(model, &tape, split, &bleu, options->reporter, &result->bleu, err);
}

qt_status qt_eval(const qt_eval_options *options, qt_eval_result *result, qt_error *err) {
    double started = qt_seconds();
    *result = (qt_eval_result){0};
    QT_TRY(qt_search_options_check(&options->bleu.search, err));
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open(&backend, options->threads, err));
    QT_AUTO(subject) scored = {0};
    QT_TRY(bind_checkpoint(&scored, options->checkpoint, &backend, options, err));
    QT_TRY(choose_smoothing(options, &scored.dict, &result->label_smoothing, err));
    QT_TRY(qt_task_open(&scored.task, options->data, &options->task, &scored.model, options->reporter, err));
    QT_AUTO(qt_split) split = {0};
    QT_TRY(qt_split_load_for_evaluation(&split, &scored.task, &scored.model, options->split, err));
    result->skipped = split.plan.skipped;
    result->samples = split.corpus.samples - result->skipped;
    QT_AUTO(subject) original = {0};
    if (options->against)
        QT_TRY(open_original(&original, &scored, &split, options, err));
    QT_TRY(qt_weights_load_for_inference(&scored.model.weights, err));
    QT_TRY(score(&scored, &original, &split, options, result, err));
    result->seconds = qt_seconds() - started;
    return QT_OK;
}
