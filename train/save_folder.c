#include "train/save_folder.h"

#include "base/path.h"
#include "ckpt/checkpoint.h"
#include "train/resume.h"

#include <inttypes.h>
#include <unistd.h>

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
        if (path && qt_path_exists(path) && ++kept > options->keep_last_epochs && unlink(path) != 0)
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
    if (request.best)
        QT_TRY(write_as(&dict, qt_path_join(&dict.arena, options->folder, QT_BEST_CHECKPOINT), err));
    if (options->keep_last_epochs > 0 && request.finished_epoch &&
        request.finished_epoch % options->interval_epochs == 0)
        QT_TRY(keep_epoch(&dict, options, request.finished_epoch, err));
    return options->no_last
               ? QT_OK
               : write_as(&dict, qt_path_join(&dict.arena, options->folder, QT_LAST_CHECKPOINT), err);
}

qt_status qt_save_folder_open(qt_save_options *options, qt_saver *saver, qt_error *err) {
    *saver = (qt_saver){save, options, options->interval_epochs, options->interval_updates};
    if (options->no_save)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    const char *last = qt_path_join(&scratch, options->folder, QT_LAST_CHECKPOINT);
    QT_TRY(qt_make_folders(options->folder, err));
    return last ? qt_check_writable(last, true, err) : QT_FAIL_MEMORY(err);
}
