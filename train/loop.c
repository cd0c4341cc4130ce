#include "train/loop.h"

#include "base/numbers.h"

#include <math.h>
#include <string.h>

typedef struct meter {
    int64_t updates, tokens, predictions;
    double loss, nll_loss, gradient_norms, seconds, rate;
} meter;

typedef struct loop {
    qt_trainer *trainer;
    const qt_saver *saver;
    meter recent, whole;
    qt_update_result last;
    qt_train_event latest;   // the last event with a loss
    double started, elapsed; // the second by rank 0's clock
    double saved;            // likewise, at the last save
    bool unsaved;            // there is progress that no save holds
} loop;

static bool is_due(int64_t count, int64_t interval) {
    return interval > 0 && count % interval == 0;
}

static void add_update(meter *sum, const qt_update_result *result, double seconds) {
    *sum = (meter){sum->updates + 1,
                   sum->tokens + result->tokens,
                   sum->predictions + result->predictions,
                   sum->loss + result->loss,
                   sum->nll_loss + result->nll_loss,
                   sum->gradient_norms + result->gradient_norm,
                   sum->seconds + seconds,
                   result->rate};
}

static double speed(const meter *sum) {
    return sum->tokens ? (double)sum->tokens / sum->seconds : NAN;
}

static qt_train_event new_event(const loop *run, qt_train_event_kind kind) {
    const qt_position *at = &run->trainer->position;
    return (qt_train_event){.kind = kind,
                            .update = at->update,
                            .epoch = qt_latest_epoch(at),
                            .scores = qt_no_scores(),
                            .tokens_per_second = speed(&run->whole),
                            .rate = NAN,
                            .gradient_norm = NAN};
}

static qt_status announce(loop *run, const qt_train_event *event, qt_error *err) {
    const qt_train_options *options = &run->trainer->options;
    run->latest = *event;
    return options->on_event ? options->on_event(options->user, event, err) : QT_OK;
}

static qt_status log_updates(loop *run, qt_error *err) {
    meter recent = run->recent;
    if (!recent.updates)
        return QT_OK;
    run->recent = (meter){0};
    qt_train_event event = new_event(run, QT_EVENT_UPDATE);
    event.scores.tokens = recent.tokens;
    qt_set_losses(&event.scores, run->trainer->model, recent.loss / (double)recent.predictions,
                  recent.nll_loss / (double)recent.predictions);
    event.tokens_per_second = speed(&recent);
    event.rate = recent.rate;
    event.gradient_norm = recent.gradient_norms / (double)recent.updates;
    return announce(run, &event, err);
}

// A validation that happens only because the run stops leaves patience and the schedule alone,
// so that stopping and resuming changes nothing.
static qt_status validate(loop *run, bool scheduled, bool *best, qt_error *err) {
    qt_trainer *trainer = run->trainer;
    qt_position *at = &trainer->position;
    qt_metric metric = trainer->options.validation.metric;
    qt_train_event event = new_event(run, QT_EVENT_VALID);
    QT_TRY(qt_trainer_validate(trainer, &event.scores, err));
    // Perplexity ranks as its logarithm does, which cannot overflow.
    double score = event.scores.of[metric == QT_METRIC_PERPLEXITY ? QT_METRIC_NLL_LOSS : metric];
    if (qt_metric_is_maximised(metric))
        score = -score;
    event.best = *best = at->validations++ == 0 || score <= at->best;
    if (scheduled)
        at->validations_since_best =
            at->validations == 1 || score < at->best ? 0 : at->validations_since_best + 1;
    if (*best)
        at->best = score;
    if (scheduled && qt_trainer_epoch_is_over(trainer))
        qt_plateau_observe(&at->plateau, &trainer->options.schedule, at->update, score);
    return announce(run, &event, err);
}

static qt_status save(loop *run, qt_save_request request, qt_error *err) {
    qt_profile_begin(run->trainer->options.profile, "", "saving", false);
    QT_TRY(qt_trainer_show_result(run->trainer, err));
    request.standing = run->latest;
    // Not the mean since the last log line, which depends on where the run was resumed.
    if (run->latest.kind != QT_EVENT_VALID || run->latest.update != run->trainer->position.update) {
        double count = (double)run->last.predictions;
        request.standing = new_event(run, QT_EVENT_UPDATE);
        qt_set_losses(&request.standing.scores, run->trainer->model, run->last.loss / count,
                      run->last.nll_loss / count);
    }
    QT_TRY(run->saver->save(run->saver->user, run->trainer, request, err));
    run->unsaved = false;
    run->saved = run->elapsed;
    return QT_OK;
}

static void read_clock(loop *run) {
    run->elapsed = qt_seconds() - run->started;
    qt_comm_broadcast(run->trainer->options.comm, &run->elapsed, sizeof run->elapsed);
}

static qt_status fail_interrupted(qt_error *err) {
    return QT_FAIL(err, QT_ERR_INTERRUPTED, "interrupted");
}

static const char *reason_to_stop(const loop *run) {
    const qt_trainer *trainer = run->trainer;
    const qt_train_options *options = &trainer->options;
    const qt_position *at = &trainer->position;
    bool epoch_over = qt_trainer_epoch_is_over(trainer);
    if (options->max_update > 0 && at->update >= options->max_update)
        return "reached --max-update";
    if (options->max_epoch > 0 && (epoch_over ? at->epoch + 1 : at->epoch) > options->max_epoch)
        return "reached --max-epoch";
    if (options->validation.patience > 0 && at->validations_since_best >= options->validation.patience)
        return "no better validation within --patience";
    bool between_epochs = epoch_over || (at->batch == 0 && at->epoch > 1);
    int64_t last_finished = epoch_over ? at->epoch : at->epoch - 1;
    if (options->stop_min_lr > 0 && between_epochs &&
        qt_schedule_rate(&options->schedule, at->update, last_finished, &at->plateau) <= options->stop_min_lr)
        return "the learning rate fell to --stop-min-lr";
    if (options->stop_time_hours > 0 && run->elapsed >= 3600 * options->stop_time_hours)
        return "reached --stop-time-hours";
    return NULL;
}

// An epoch counts as finished only after this, so a run interrupted in its validation comes back to it.
static qt_status after_update(loop *run, const char **reason, qt_error *err) {
    qt_trainer *trainer = run->trainer;
    qt_position *at = &trainer->position;
    const qt_validation_options *validation = &trainer->options.validation;
    int64_t finished = qt_trainer_epoch_is_over(trainer) ? at->epoch : 0;
    bool saves = (finished && is_due(finished, run->saver->interval_epochs)) ||
                 is_due(at->update, run->saver->interval_updates);
    bool scheduled = (finished ? is_due(finished, validation->interval_epochs) : saves) ||
                     is_due(at->update, validation->interval_updates);
    scheduled &= at->update >= validation->after_updates;
    read_clock(run);
    *reason = reason_to_stop(run);
    if (finished || scheduled || *reason || is_due(at->update, trainer->options.log_interval))
        QT_TRY(log_updates(run, err));
    bool best = false;
    bool validates = trainer->data->has_valid && (scheduled || *reason);
    if (validates)
        QT_TRY(validate(run, scheduled, &best, err));
    if (finished) {
        at->epoch++;
        at->batch = 0;
    }
    if (!*reason && (finished || scheduled)) {
        read_clock(run);
        *reason = reason_to_stop(run);
    }
    qt_save_request request = {
        .best = best, .finished_epoch = finished, .scores = validates ? &run->latest.scores : NULL};
    saves |= run->saver->interval_seconds > 0 && run->elapsed - run->saved >= run->saver->interval_seconds;
    return saves || best || *reason ? save(run, request, err) : QT_OK;
}

static qt_status update(loop *run, qt_error *err) {
    qt_trainer *trainer = run->trainer;
    const qt_position *at = &trainer->position;
    if (qt_comm_any(trainer->options.comm, qt_stop_requested(trainer->options.reporter)))
        return fail_interrupted(err);
    double started = qt_seconds();
    qt_update_result result;
    QT_TRY(qt_trainer_update(trainer, &result, err));
    double seconds = qt_seconds() - started;
    run->last = result;
    add_update(&run->recent, &result, seconds);
    add_update(&run->whole, &result, seconds);

    const qt_train_options *options = &trainer->options;
    int64_t left_in_epoch =
        qt_ceil_div(trainer->data->train.plan.batches - at->batch, qt_batches_per_update(options));
    int64_t left = options->max_epoch ? left_in_epoch + (options->max_epoch - at->epoch) *
                                                            qt_updates_per_epoch(trainer->data, options)
                                      : -1;
    if (options->max_update && (left < 0 || options->max_update - at->update < left))
        left = options->max_update - at->update;
    qt_report_progress(options->reporter, "training", run->whole.updates,
                       left < 0 ? 0 : run->whole.updates + left, "updates");
    return QT_OK;
}

// Ctrl-C may have cut short the validation that ended the run within an epoch, and the record cannot tell.
static qt_status repeat_last_validation(loop *run, qt_error *err) {
    if (!run->trainer->data->has_valid || !run->trainer->position.batch)
        return QT_OK;
    bool best = false;
    QT_TRY(validate(run, false, &best, err));
    return best ? save(run, (qt_save_request){.best = true}, err) : QT_OK;
}

static qt_status run_until_done(loop *run, const char **reason, qt_error *err) {
    *reason = qt_trainer_epoch_is_over(run->trainer) ? NULL : reason_to_stop(run);
    if (*reason)
        return repeat_last_validation(run, err);
    while (!*reason) {
        if (!qt_trainer_epoch_is_over(run->trainer))
            QT_TRY(update(run, err));
        run->unsaved = true;
        QT_TRY(after_update(run, reason, err));
    }
    return QT_OK;
}

// Each rank has read the files for itself.
static qt_status check_ranks_agree(const qt_trainer *trainer, qt_error *err) {
    const qt_position *at = &trainer->position;
    double on_host = trainer->tape.backend->kernels->host_memory;
    qt_comm_sum(trainer->options.comm, &on_host, 1);
    if (on_host > 0 && on_host < qt_comm_size(trainer->options.comm))
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "only some ranks have a usable GPU; --device cuda says why, and --device cpu does without");
    const int64_t mine[] = {at->update, at->batch, trainer->data->train.plan.batches,
                            trainer->model->weights.count, trainer->data->has_valid};
    int64_t first[QT_COUNT(mine)];
    qt_comm_broadcast(trainer->options.comm, memcpy(first, mine, sizeof mine), sizeof first);
    if (qt_comm_any(trainer->options.comm, memcmp(first, mine, sizeof mine) != 0))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "the ranks found different data or checkpoints; put DATA and --save-dir on a file "
                       "system that all of them share");
    return QT_OK;
}

qt_status qt_train_loop(qt_trainer *trainer, const qt_saver *saver, qt_train_event *done, qt_error *err) {
    QT_TRY(check_ranks_agree(trainer, err));
    loop run = {.trainer = trainer, .saver = saver, .started = qt_seconds()};
    run.latest = new_event(&run, QT_EVENT_DONE);
    const char *reason = NULL;
    qt_status status = run_until_done(&run, &reason, err);
    if (status == QT_ERR_INTERRUPTED) {
        reason = "interrupted";
        if (run.unsaved)
            QT_TRY(save(&run, (qt_save_request){0}, err));
        QT_TRY(log_updates(&run, err));
        qt_comm_any(trainer->options.comm, false); // mpirun would end rank 0's save once another has left
        status = fail_interrupted(err);
    }
    *done = new_event(&run, QT_EVENT_DONE);
    done->scores = run.latest.scores;
    done->reason = reason;
    return status;
}
