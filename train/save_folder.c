#include "train/save_folder.h"

#include "base/path.h"
#include "ckpt/checkpoint.h"
#include "train/resume.h"

#include <inttypes.h>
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

// With no reporter, a stop request cannot cut short the save that answers it.
static qt_status write_as(const qt_state_dict *dict, const char *path, qt_error *err) {
    return path ? qt_checkpoint_write(dict, path, &(qt_write_options){.overwrite = true}, err)
                : QT_FAIL_MEMORY(err);
}

static const char *epoch_path(qt_arena *arena, const qt_save_options *options, int64_t epoch) {
    const char *name = qt_arena_format(arena, "checkpoint%" PRId64 ".bin", epoch);
    return name ? qt_path_join(arena, options->folder, name) : NULL;
}

static qt_status keep_epoch(const qt_state_dict *dict, const qt_save_options *options, int64_t epoch,
                            qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_TRY(write_as(dict, epoch_path(&scratch, options, epoch), err));
    int64_t kept = 1;
    while (--epoch > 0) {
        const char *path = epoch_path(&scratch, options, epoch);
        if (!path)
            return QT_FAIL_MEMORY(err);
        if (qt_path_exists(path) && ++kept > options->keep_last_epochs && unlink(path) != 0)
            return QT_FAIL_ERRNO(err, path, "remove");
    }
    return QT_OK;
}

// The last checkpoint goes last: until it is there, a resumed run repeats what the others should hold.
static qt_status save(void *user, qt_trainer *trainer, qt_save_request request, qt_error *err) {
    const qt_save_options *options = user;
    if (options->no_save)
        return QT_OK;
    QT_AUTO(qt_state_dict) dict = {0};
    QT_TRY(qt_trainer_snapshot(trainer, !options->no_optimizer_state, &dict, err));
    folder_paths paths;
    QT_TRY(find_paths(&dict.arena, options->folder, &paths, err));
    if (request.best && !options->no_last && !qt_path_exists(paths.last) && !qt_path_exists(paths.best))
        QT_TRY(qt_write_file(paths.mark, "", 0, true, err));
    if (request.best)
        QT_TRY(write_as(&dict, paths.best, err));
    if (options->keep_last_epochs > 0 && request.finished_epoch &&
        request.finished_epoch % options->interval_epochs == 0)
        QT_TRY(keep_epoch(&dict, options, request.finished_epoch, err));
    if (!options->no_last)
        QT_TRY(write_as(&dict, paths.last, err));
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
    *saver = (qt_saver){save, options, options->interval_epochs, options->interval_updates};
    if (options->no_save)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    folder_paths paths;
    QT_TRY(find_paths(&scratch, options->folder, &paths, err));
    if (qt_path_exists(paths.last))
        unlink(paths.mark);
    return qt_check_writable(paths.last, true, err);
}
