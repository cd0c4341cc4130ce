#include "train/trainer.h"

#include "base/numbers.h"
#include "base/random.h"
#include "model/recurrent/recurrent.h"

#include <inttypes.h>
#include <math.h>

enum { TOTAL_LOSS, TOTAL_NLL, TOTAL_SQUARES, TOTALS };

qt_status qt_trainer_start(qt_trainer *trainer, qt_model *model, const qt_training_data *data,
                           const qt_train_options *options, const qt_plan *plan, qt_error *err) {
    qt_backend *backend = model->weights.backend;
    *trainer = (qt_trainer){.options = *options,
                            .data = data,
                            .model = model,
                            .position.epoch = 1,
                            .tape.backend = backend,
                            .teacher_tape.backend = backend};
    qt_train_options *own = &trainer->options;
    own->noise = qt_noise_with_defaults(options->noise);
    QT_TRY(qt_settle_smoothing(model, &own->label_smoothing, own->reporter, err));
    if (!own->schedule.total_updates)
        own->schedule.total_updates =
            own->max_update ? own->max_update : own->max_epoch * qt_updates_per_epoch(data, own);
    qt_schedule_fit_warmup(&own->schedule, qt_length_of_run(data, own));
    own->validation.bleu_options.detokenizer.language =
        json_string_value(json_object_get(model->dict->architecture, "target_lang"));
    QT_TRY(qt_schedule_check(&own->schedule, err));
    QT_TRY(own->noise_places && !plan ? qt_noise_place_again(model, &own->noise, own->noise_places, err)
                                      : qt_noise_place(model, &own->noise, plan, err));
    model->weights.operand_type = qt_operand_type(backend, own->precision);
    QT_TRY(qt_weights_load_for_training(&model->weights, err));
    QT_TRY(qt_optimizer_start(&trainer->optimizer, &own->optimizer, &model->weights, err));
    QT_TRY(qt_collapse_watch_start(&trainer->collapse, &data->train, err));
    if (own->comm)
        QT_TRY(qt_exchange_open(&trainer->exchange, own->comm, &model->weights, &trainer->arena, err));
    return QT_NEW_ON(backend, &trainer->arena, trainer->totals, TOTALS, err);
}

void qt_trainer_release(qt_trainer *trainer) {
    qt_tape_release(&trainer->tape);
    qt_tape_release(&trainer->teacher_tape);
    qt_batch_release(&trainer->batch);
    qt_arena_release(&trainer->arena);
    *trainer = (qt_trainer){0};
}

double qt_trainer_rate(const qt_trainer *trainer) {
    const qt_position *at = &trainer->position;
    return qt_schedule_rate(&trainer->options.schedule, at->update, at->epoch, &at->plateau);
}

static uint64_t update_key(const qt_trainer *trainer, const char *purpose) {
    return qt_random_key(qt_random_key_named(trainer->options.seed, purpose),
                         (uint64_t)trainer->position.update);
}

static qt_status run_batch(qt_trainer *trainer, qt_batch *batch, const qt_split *split, int64_t index,
                           qt_pass pass, qt_error *err) {
    qt_tape *tape = &trainer->tape;
    qt_profile_begin(trainer->options.profile, "", "loading data", false);
    QT_TRY(qt_batch_fill(batch, split, trainer->position.epoch, index, err));
    qt_model_input input = batch->input;
    qt_model model = split->part_count ? qt_model_with_head(trainer->model, batch->head) : *trainer->model;
    const qt_model *teacher = trainer->options.teacher;
    qt_teaching teaching = {.share = (float)trainer->options.distillation};
    qt_linear teachers_output;
    if (teacher && pass.gradients) {
        qt_profile_begin(trainer->options.profile, "", "teacher", false);
        qt_tape_start(&trainer->teacher_tape, (qt_pass){0});
        teaching.features = qt_model_features(teacher, &trainer->teacher_tape, &input);
        teachers_output = qt_model_output_layer(teacher, &trainer->teacher_tape);
        teaching.layer = &teachers_output;
        input.teaching = &teaching;
        QT_TRY(qt_tape_check(&trainer->teacher_tape, err));
    }
    qt_tape_start(tape, pass);
    tape->backend->precision = pass.gradients ? trainer->options.precision : QT_FLOAT32;
    tape->profile = trainer->options.profile;
    const qt_value *losses = qt_model_loss(&model, tape, &input, (float)trainer->options.label_smoothing);
    if (losses)
        QT_RUN(tape->backend, add_rows, losses->rows, losses->width, losses->data, trainer->totals);
    qt_tape_backward(tape);
    tape->backend->precision = QT_FLOAT32;
    tape->profile = NULL;
    return qt_tape_check(tape, err);
}

enum { TOKENS, PREDICTIONS, SENTENCES, RATE_CHANGE, LOSS, NLL, COUNTS };

typedef struct update_size {
    int64_t batches;
    double counts[COUNTS];
} update_size;

// Masks depend only on the counters, so a second run of an update is the same computation, on any rank.
static qt_status find_gradients(qt_trainer *trainer, qt_communicator *comm, bool find_nonfinite,
                                update_size *size, qt_error *err) {
    const qt_split *train = &trainer->data->train;
    int64_t first = trainer->position.batch;
    *size = (update_size){.batches =
                              qt_min(qt_batches_per_update(&trainer->options), train->plan.batches - first)};
    qt_profile_begin(trainer->options.profile, "", "noise and views", false);
    qt_weights_view_for_update(&trainer->model->weights, update_key(trainer, "noise"));
    for (int64_t i = qt_comm_rank(comm); i < size->batches; i += qt_comm_size(comm)) {
        qt_pass pass = {.gradients = true,
                        .dropout = !trainer->options.no_dropout,
                        .key = qt_random_key(update_key(trainer, "dropout"), (uint64_t)i),
                        .find_nonfinite = find_nonfinite};
        if (comm && i + comm->size >= size->batches)
            trainer->tape.watcher = qt_exchange_watch(&trainer->exchange);
        QT_TRY(run_batch(trainer, &trainer->batch, train, first + i, pass, err));
        trainer->tape.watcher = NULL;
        if (trainer->tape.culprit[0])
            break;
        size->counts[TOKENS] += (double)trainer->batch.tokens;
        size->counts[PREDICTIONS] += (double)trainer->batch.predictions;
        size->counts[SENTENCES] += trainer->batch.input.target.count;
        size->counts[RATE_CHANGE] = i + 1 == size->batches ? trainer->batch.rate_change : 0;
    }
    qt_profile_begin(trainer->options.profile, "", "noise and views", true);
    qt_weights_collect_gradients(&trainer->model->weights);
    if (comm) {
        qt_profile_begin(trainer->options.profile, "", "waiting for other ranks", false);
        qt_exchange_finish(&trainer->exchange);
    }
    return QT_OK;
}

// A threshold that is still being collected must see every batch in turn, so till then each rank runs them
// all.
static qt_communicator *comm_for_update(const qt_trainer *trainer) {
    const qt_weights *weights = &trainer->model->weights;
    for (size_t i = 0; trainer->options.comm && i < weights->all.count; i++)
        if (weights->all.items[i]->collecting_calls > 0)
            return NULL;
    return trainer->options.comm;
}

static float squared_norm(qt_trainer *trainer, const float *values, int64_t count) {
    float squares = 0;
    QT_RUN(trainer->tape.backend, sum_squares, count, values, trainer->totals + TOTAL_SQUARES);
    QT_RUN(trainer->tape.backend, download, &squares, trainer->totals + TOTAL_SQUARES, sizeof squares);
    return squares;
}

// The weight whose part of `array` is not finite, or else the largest.
static const char *worst_weight(qt_trainer *trainer, const float *array) {
    const char *worst = "a weight";
    float largest = 0;
    for (size_t i = 0; i < trainer->model->weights.all.count && isfinite(largest); i++) {
        const qt_weight *weight = trainer->model->weights.all.items[i];
        float squares = squared_norm(trainer, array + weight->offset, weight->count);
        if (!(squares <= largest)) {
            largest = squares;
            worst = weight->name;
        }
    }
    return worst;
}

static qt_status fail_nonfinite(int64_t update, const char *what, const char *name, qt_error *err) {
    return QT_FAIL(err, QT_ERR_NUMERIC,
                   "update %" PRId64
                   ": NaN or infinity, first in %s%s; no checkpoint was replaced by it; lower --lr, "
                   "lengthen --warmup-updates or set --clip-norm",
                   update, what, name);
}

static qt_status explain_bad_update(qt_trainer *trainer, qt_error *err) {
    update_size size;
    QT_TRY(find_gradients(trainer, NULL, true, &size, err));
    if (trainer->tape.culprit[0])
        return fail_nonfinite(trainer->position.update + 1, trainer->tape.culprit, "", err);
    return fail_nonfinite(trainer->position.update + 1, "the gradient of ",
                          worst_weight(trainer, trainer->model->weights.gradient), err);
}

static void consider_averaging(qt_trainer *trainer) {
    const qt_optimizer_options *options = &trainer->options.optimizer;
    if (options->kind != QT_OPTIMIZER_ASGD || trainer->optimizer.averaged ||
        trainer->position.validations_since_best < options->patience)
        return;
    qt_optimizer_begin_averaging(&trainer->optimizer, &trainer->model->weights);
    qt_report(trainer->options.reporter, QT_LEVEL_INFO,
              "from update %" PRId64 " on, the mean of the weights is what is validated and saved",
              trainer->position.update);
}

qt_status qt_trainer_update(qt_trainer *trainer, qt_update_result *result, qt_error *err) {
    const qt_train_options *options = &trainer->options;
    qt_weights *weights = &trainer->model->weights;
    update_size size;
    float totals[TOTALS];
    qt_optimizer_show_average(&trainer->optimizer, weights, false);
    consider_averaging(trainer);
    QT_RUN(weights->backend, zero, trainer->totals, sizeof totals);
    qt_communicator *comm = comm_for_update(trainer);
    QT_TRY(find_gradients(trainer, comm, false, &size, err));
    qt_profile_begin(options->profile, "", "gradient norm and NaN check", false);
    QT_RUN(weights->backend, sum_squares, weights->count, weights->gradient, trainer->totals + TOTAL_SQUARES);
    qt_profile_begin(options->profile, "", "waiting for the device", false);
    QT_RUN(weights->backend, download, totals, trainer->totals, sizeof totals);
    QT_TRY(qt_backend_check(weights->backend, err));
    double *counts = size.counts;
    counts[LOSS] = totals[TOTAL_LOSS];
    counts[NLL] = totals[TOTAL_NLL];
    qt_comm_sum(comm, counts, COUNTS);
    if (!isfinite(counts[LOSS]) || !isfinite(totals[TOTAL_SQUARES]))
        return explain_bad_update(trainer, err);

    double scale = 1 / counts[options->sentence_average ? SENTENCES : PREDICTIONS];
    double unit = trainer->data->train.part_count ? M_LN2 : qt_loss_unit(trainer->model);
    *result = (qt_update_result){(int64_t)counts[TOKENS],
                                 (int64_t)counts[PREDICTIONS],
                                 counts[LOSS] / unit,
                                 counts[NLL] / unit,
                                 qt_trainer_rate(trainer) * (1 + counts[RATE_CHANGE]),
                                 scale * sqrt((double)totals[TOTAL_SQUARES])};
    if (options->clip_norm > 0)
        scale *= fmin(1, options->clip_norm / (result->gradient_norm + 1e-6));
    qt_profile_begin(options->profile, "", "optimizer", false);
    trainer->optimizer.momentum_dip = qt_schedule_momentum_dip(&options->schedule, trainer->position.update);
    qt_optimizer_step(&trainer->optimizer, weights, result->rate, scale);
    qt_profile_begin(options->profile, "", "logging", false);
    trainer->position.update++;
    trainer->position.batch += size.batches;
    if (trainer->position.update > qt_schedule_slow_start(&options->schedule))
        qt_collapse_watch_observe(&trainer->collapse, result->nll_loss, result->predictions,
                                  options->reporter);
    return QT_OK;
}

static qt_status explain_bad_validation(qt_trainer *trainer, qt_error *err) {
    const qt_split *valid = &trainer->data->valid;
    QT_AUTO(qt_batch) batch = {0};
    for (int64_t index = 0; index < valid->plan.batches && !trainer->tape.culprit[0]; index++)
        QT_TRY(run_batch(trainer, &batch, valid, index, (qt_pass){.find_nonfinite = true}, err));
    return fail_nonfinite(trainer->position.update, trainer->tape.culprit, " during validation", err);
}

static qt_status validate(qt_trainer *trainer, qt_scores *scores, qt_error *err) {
    const qt_train_options *options = &trainer->options;
    const qt_split *valid = &trainer->data->valid;
    qt_profile_begin(options->profile, "", "validation", false);
    qt_optimizer_show_average(&trainer->optimizer, &trainer->model->weights, true);
    QT_TRY(qt_weights_view_for_evaluation(&trainer->model->weights, err));
    QT_TRY(qt_evaluate(trainer->model, &trainer->tape, valid, (float)options->label_smoothing,
                       options->reporter, scores, err));
    if (!isfinite(scores->of[QT_METRIC_LOSS]))
        return explain_bad_validation(trainer, err);
    if (!options->validation.bleu)
        return QT_OK;
    return qt_evaluate_bleu(trainer->model, &trainer->tape, valid, &options->validation.bleu_options,
                            options->reporter, &scores->of[QT_METRIC_BLEU], err);
}

// Rank 0 validates for all, since its running statistics are the ones that are saved.
qt_status qt_trainer_validate(qt_trainer *trainer, qt_scores *scores, qt_error *err) {
    qt_communicator *comm = trainer->options.comm;
    qt_status status = qt_comm_rank(comm) ? QT_OK : validate(trainer, scores, err);
    qt_comm_broadcast(comm, &status, sizeof status);
    if (status == QT_OK)
        qt_comm_broadcast(comm, scores, sizeof *scores);
    else
        qt_comm_broadcast(comm, err, sizeof *err);
    return status;
}

qt_status qt_trainer_show_result(qt_trainer *trainer, qt_error *err) {
    qt_weights *weights = &trainer->model->weights;
    qt_optimizer_show_average(&trainer->optimizer, weights, true);
    qt_weights_view_plainly(weights);
    if (isfinite(squared_norm(trainer, weights->master, weights->count)))
        return QT_OK;
    return fail_nonfinite(trainer->position.update, "the optimizer's step on ",
                          worst_weight(trainer, weights->master), err);
}
