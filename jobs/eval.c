#include "jobs/eval.h"

#include "base/numbers.h"
#include "convert/formats.h"
#include "convert/standardisation.h"
#include "families/recurrent/settings.h"
#include "model/embedding.h"
#include "model/recurrent/recurrent.h"
#include "tasks/labelled/labels.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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

static qt_status open_checkpoint(qt_state_dict *dict, const char *path, const qt_eval_options *options,
                                 qt_error *err) {
    qt_open_options opening = qt_task_opening(&options->task, options->reporter);
    if (path != options->checkpoint)
        opening.select = NULL; // it speaks of the model that is scored
    QT_TRY(qt_open_to_run(dict, path, &opening, err));
    // An exported model and its original must read the same batches, and have weights in the same units.
    return options->against || options->take.count ? qt_unfold_standardisation(dict, err) : QT_OK;
}

static qt_status bind_checkpoint(subject *s, const char *path, qt_backend *backend,
                                 const qt_eval_options *options, qt_error *err) {
    QT_TRY(open_checkpoint(&s->dict, path, options, err));
    QT_TRY(qt_choose_head(&s->dict, options->task.head, err));
    return qt_model_bind(&s->model, &s->dict, backend, err);
}

static qt_status check_same_tokens(const qt_eval_options *options, const qt_task *ours, const qt_task *theirs,
                                   qt_error *err) {
    if (!ours->codec.tokenizer != !theirs->codec.tokenizer)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s and %s: one has a tokenizer and the other a dictionary; --against needs two of a kind",
            options->checkpoint, options->against);
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++) {
        int32_t id = qt_codec_first_difference(&ours->codec, &theirs->codec, side);
        if (id >= 0 && !ours->codec.tokenizer)
            return QT_FAIL(
                err, QT_ERR_INPUT,
                "%s: its %s vocabulary differs from that of %s at id %d; --against needs two models "
                "with the same vocabularies",
                options->against, side == QT_SOURCE ? "source" : "target", options->checkpoint, id);
        int64_t shared = id >= 0 ? qt_min(id, theirs->usable_ids) : theirs->usable_ids;
        if (shared < ours->usable_ids)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: its tokenizer differs from that of %s at id %" PRId64
                           "; --against needs two models with the same tokens",
                           options->against, options->checkpoint, shared);
    }
    return QT_OK;
}

static qt_status check_same_outputs(const qt_eval_options *options, const qt_model *ours,
                                    const qt_model *theirs, qt_error *err) {
    if (qt_model_classes(ours) != qt_model_classes(theirs) ||
        (ours->embedding && ours->embedding->settings.width != theirs->embedding->settings.width) ||
        (ours->body.segment_count > 1 && theirs->body.segment_count < ours->body.segment_count))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s and %s: differ in their number of outputs or of token types; --against needs two of a kind",
            options->checkpoint, options->against);
    if (!qt_head_has_classes(ours->head_kind))
        return QT_OK;
    QT_AUTO(qt_classes) a = {0};
    QT_AUTO(qt_classes) b = {0};
    QT_TRY(qt_classes_of_model(&a, ours, err));
    QT_TRY(qt_classes_of_model(&b, theirs, err));
    for (int32_t i = 0; i < (int32_t)a.names.count; i++) {
        qt_text name = qt_text_of(a.names.items[i]);
        int32_t theirs_at = qt_classes_find(&b, name);
        if (theirs_at >= 0 && theirs_at != qt_classes_find(&a, name))
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: has '%.40s' as class %d, and %s as class %d; --against needs the same order",
                           options->against, name.data, theirs_at, options->checkpoint, i);
    }
    return QT_OK;
}

static qt_status name_positive_class(const qt_model *model, qt_eval_result *result, qt_error *err) {
    QT_AUTO(qt_classes) classes = {0};
    if (model->head_kind != QT_HEAD_CLASSES || !qt_model_has_metric(model, QT_METRIC_F1))
        return QT_OK;
    QT_TRY(qt_classes_of_model(&classes, model, err));
    snprintf(result->positive_class, sizeof result->positive_class, "%s", qt_positive_class(&classes));
    return QT_OK;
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

// The two must be fed the very same batches.
static qt_status check_same_inputs(const qt_eval_options *options, const qt_model *ours,
                                   const qt_model *theirs, qt_error *err) {
    static const char *const settings[] = {"input_size", "feature_means",   "feature_deviations",
                                           "label_mean", "label_deviation", "pairs"};
    bool same = !ours->recurrent == !theirs->recurrent;
    if (same && ours->recurrent)
        same = ours->recurrent->reads_spelling == theirs->recurrent->reads_spelling &&
               !ours->body.tokens == !theirs->body.tokens;
    for (size_t i = 0; ours->recurrent && i < QT_COUNT(settings); i++) {
        const json_t *a = json_object_get(ours->head_settings, settings[i]);
        const json_t *b = json_object_get(theirs->head_settings, settings[i]);
        same &= a == b || json_equal(a, b);
    }
    if (same)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s and %s: read their data in different ways; --against needs two of a kind",
                   options->checkpoint, options->against);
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
    if (model->head_kind != scored->model.head_kind)
        return QT_FAIL(err, QT_ERR_INPUT, "%s %s, and %s %s; --against needs two of a kind",
                       options->checkpoint, qt_head_purpose(scored->model.head_kind), options->against,
                       qt_head_purpose(model->head_kind));
    QT_TRY(check_same_inputs(options, &scored->model, model, err));
    qt_task_options task = options->task;
    task.name = scored->task.kind->name;
    task.model_task = task.prefix = NULL; // the batches are the scored model's
    task.dataset.source_language = scored->task.dataset.languages[QT_SOURCE];
    task.dataset.target_language = scored->task.dataset.languages[QT_TARGET];
    QT_TRY(qt_task_open(&original->task, options->data, &task, model, NULL, err));
    QT_TRY(check_same_tokens(options, &scored->task, &original->task, err));
    QT_TRY(check_same_outputs(options, &scored->model, model, err));
    QT_TRY(check_positions(options, &model->encoder, split->plan.longest[QT_SOURCE], err));
    int64_t longest = split->plan.longest[QT_TARGET]; // an embedder's is that of several texts
    QT_TRY(check_positions(options, &model->body,
                           model->embedding ? qt_min(longest, scored->task.context) : longest, err));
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

// What the scores of a model are measured with.
typedef struct scoring {
    const qt_eval_options *options;
    const qt_split *split;
    const qt_model *original; // with `against`
    float smoothing;
} scoring;

static qt_status score(const scoring *s, qt_model *model, const char *name, qt_eval_figures *figures,
                       qt_error *err) {
    const qt_eval_options *options = s->options;
    QT_TRY(qt_weights_load_for_inference(&model->weights, err));
    QT_AUTO(qt_tape) tape = {.backend = model->weights.backend};
    qt_scores *scores = &figures->scores;
    QT_TRY(qt_evaluate(model, &tape, s->split, s->smoothing, options->reporter, scores, err));
    if (!s->split->examples.unlabelled)
        QT_TRY(check_finite(scores->of[QT_METRIC_LOSS], name, err));
    if (options->against) {
        QT_TRY(qt_evaluate_divergence(model, s->original, &tape, s->split, options->reporter, &figures->kl,
                                      err));
        QT_TRY(check_finite(figures->kl, options->against, err));
    }
    if (!qt_model_has_metric(model, QT_METRIC_BLEU) || options->skip_bleu)
        return QT_OK;
    qt_bleu_options bleu = options->bleu;
    if (!bleu.detokenizer.language)
        bleu.detokenizer.language = s->split->task->dataset.languages[QT_TARGET];
    return qt_evaluate_bleu(model, &tape, s->split, &bleu, options->reporter, &scores->of[QT_METRIC_BLEU],
                            err);
}

static qt_eval_figures unscored(const qt_state_dict *dict) {
    qt_eval_figures figures = {qt_no_scores(), .kl = NAN};
    for (size_t i = 0; i < dict->tensors.count; i++)
        figures.tensor_bytes += qt_tensor_stored_bytes(dict->tensors.items[i]);
    return figures;
}

static qt_status score_with_taken(const scoring *s, subject *scored, const subject *original,
                                  qt_eval_result *result, qt_error *err) {
    const qt_eval_options *options = s->options;
    QT_AUTO(qt_state_dict) other = {0};
    bool from_original = options->against && strcmp(options->take_from, options->against) == 0;
    if (!from_original)
        QT_TRY(open_checkpoint(&other, options->take_from, options, err));
    QT_AUTO(subject) mixed = {0};
    QT_TRY(qt_take_tensors(&mixed.dict, &scored->dict, from_original ? &original->dict : &other,
                           &options->take, options->reporter, &result->arena, &result->taken, err));
    QT_TRY(qt_model_bind(&mixed.model, &mixed.dict, scored->model.weights.backend, err));
    result->before = unscored(&scored->dict);
    result->figures = unscored(&mixed.dict);
    if (!options->skip_before)
        QT_TRY(score(s, &scored->model, options->checkpoint, &result->before, err));
    const char *name =
        qt_arena_format(&result->arena, "%s with tensors of %s", options->checkpoint, options->take_from);
    return name ? score(s, &mixed.model, name, &result->figures, err) : QT_FAIL_MEMORY(err);
}

qt_status qt_eval(const qt_eval_options *options, qt_eval_result *result, qt_error *err) {
    double started = qt_seconds();
    QT_TRY(qt_search_options_check(&options->bleu.search, err));
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open_for(&backend, &options->compute, err));
    QT_AUTO(subject) scored = {0};
    QT_TRY(bind_checkpoint(&scored, options->checkpoint, &backend, options, err));
    QT_TRY(name_positive_class(&scored.model, result, err));
    result->label_smoothing = options->label_smoothing;
    QT_TRY(qt_settle_smoothing(&scored.model, &result->label_smoothing, options->reporter, err));
    QT_TRY(qt_task_open(&scored.task, options->data, &options->task, &scored.model, options->reporter, err));
    QT_AUTO(qt_split) split = {.task = &scored.task};
    QT_TRY(qt_split_load(&split, &scored.model, options->split, err));
    result->skipped = split.plan.skipped;
    result->samples = split.samples;
    result->task = scored.task.kind;
    const qt_detokenizer *detokenizer = &options->bleu.detokenizer;
    if (!qt_model_has_metric(&scored.model, QT_METRIC_BLEU) &&
        (detokenizer->remove_bpe || detokenizer->moses))
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "--%s has no effect: it is for BLEU, which only a translation model gets",
                  detokenizer->moses ? "detokenize" : "remove-bpe");
    QT_AUTO(subject) original = {0};
    if (options->against)
        QT_TRY(open_original(&original, &scored, &split, options, err));
    const scoring s = {options, &split, &original.model, (float)result->label_smoothing};
    result->figures = unscored(&scored.dict);
    QT_TRY(options->take.count ? score_with_taken(&s, &scored, &original, result, err)
                               : score(&s, &scored.model, options->checkpoint, &result->figures, err));
    result->seconds = qt_seconds() - started;
    return QT_OK;
}

double qt_eval_cosine(const qt_eval_result *result) {
    return result->task->head == QT_HEAD_EMBEDDING ? 1 - result->figures.kl * M_LN2 : NAN;
}

void qt_eval_result_release(qt_eval_result *result) {
    qt_arena_release(&result->arena);
    *result = (qt_eval_result){0};
}
