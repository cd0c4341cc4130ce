#include "train/save_folder.h"

#include "base/path.h"
#include "ckpt/history.h"
#include "train/resume.h"

#include <math.h>
#include <unistd.h>

// There from the start of a run's first save until its last checkpoint is.
#define FIRST_SAVE_MARK ".qtool-first-save"

typedef struct folder_paths {
    const char *last, *best, *mark;
} folder_paths;

static qt_status find_paths(qt_arena *arena, const char *folder, folder_paths *paths, qt_error *err) {
    *paths = (folder_paths){qt_path_join(arena, folder, QT_LAST_CHECKPOINT),
                            qt_path_join(arena, folder, QT_BEST_CHECKPOINT),
                            qt_path_join(arena, folder, FIRST_SAVE_MARK)};
    return paths->last && paths->best && paths->mark ? QT_OK : QT_FAIL_MEMORY(err);
}

// Without the kinds that this save is none of.
static qt_kept_counts counts_due(const qt_save_options *options, const qt_trainer *trainer,
                                 qt_save_request request) {
    qt_kept_counts due = options->keep;
    if (!request.finished_epoch || request.finished_epoch % options->interval_epochs != 0)
        due.epochs = 0;
    if (!trainer->position.batch || options->interval_updates <= 0 ||
        trainer->position.update < trainer->options.validation.after_updates ||
        trainer->position.update % options->interval_updates != 0)
        due.updates = 0;
    if (!request.scores || !isfinite(request.scores->of[trainer->options.validation.metric]))
        due.best = 0;
    return due;
}

static qt_status record_scores(json_t *step, const qt_train_event *standing, qt_error *err) {
    if (!qt_step_is(step, "train"))
        return QT_OK;
    QT_TRY(qt_step_score(step, "epoch", (double)standing->epoch, err));
    QT_TRY(qt_step_score(step, "update", (double)standing->update, err));
    if (standing->kind != QT_EVENT_VALID)
        return qt_step_score(step, "loss", standing->scores.of[QT_METRIC_LOSS], err);
    for (qt_metric metric = 0; metric < QT_METRICS; metric++) {
        char name[32];
        snprintf(name, sizeof name, "valid_%s", qt_metric_name(metric));
        if (metric != QT_METRIC_NLL_LOSS && metric != QT_METRIC_MSE) // the others say as much
            QT_TRY(qt_step_score(step, name, standing->scores.of[metric], err));
    }
    return standing->best ? qt_json_set(step, "best", json_true(), err) : QT_OK;
}

// The last checkpoint goes last: until it is there, a resumed run repeats what the others should hold.
static qt_status save(void *user, qt_trainer *trainer, qt_save_request request, qt_error *err) {
    const qt_save_options *options = user;
    if (options->no_save)
        return QT_OK;
    QT_AUTO(qt_state_dict) dict = {0};
    QT_TRY(qt_trainer_snapshot(trainer, !options->no_optimizer_state, &dict, err));
    QT_TRY(record_scores(qt_history_last(&dict), &request.standing, err));
    folder_paths paths;
    QT_TRY(find_paths(&dict.arena, options->folder, &paths, err));
    qt_kept_counts due = counts_due(options, trainer, request);
    bool writes_others = request.best || due.epochs || due.updates || due.best;
    if (writes_others && !options->no_last && !qt_path_exists(paths.last) && !qt_path_exists(paths.best))
        QT_TRY(qt_write_file(paths.mark, "", 0, true, err));
    if (request.best)
        QT_TRY(qt_replace_checkpoint(&dict, paths.best, err));
    QT_TRY(qt_keep_checkpoints(&dict, options->folder, due, trainer, request, err));
    if (!options->no_last)
        QT_TRY(qt_replace_checkpoint(&dict, paths.last, err));
    unlink(paths.mark);
    return QT_OK;
}

qt_status qt_first_save_was_cut_short(const char *folder, bool *was_cut_short, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    folder_paths paths;
    QT_TRY(find_paths(&scratch, folder, &paths, err));
    *was_cut_short = qt_path_exists(paths.mark) && !qt_path_exists(paths.last);
    return QT_OK;
}

qt_status qt_save_folder_lock(const char *folder, qt_folder_lock *lock, qt_error *err) {
    QT_TRY(qt_make_folders(folder, err));
    return qt_folder_lock_take(lock, folder, "wait for it to end, or choose another --save-dir", err);
}

qt_status qt_save_folder_open(qt_save_options *options, qt_saver *saver, qt_error *err) {
    *saver =
        (qt_saver){save, options, options->interval_epochs, .interval_updates = options->interval_updates};
    if (options->no_save)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    folder_paths paths;
    QT_TRY(find_paths(&scratch, options->folder, &paths, err));
    if (qt_path_exists(paths.last))
        unlink(paths.mark);
    return qt_check_writable(paths.last, true, err);
}
