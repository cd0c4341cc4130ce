#include "convert/folder/replacement.h"

#include "base/folder_walk.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// Here and below, a file that is gone was dealt with by another process that is at the same job.
static bool done(int result) {
    return result == 0 || errno == ENOENT;
}

static bool move_files(int waiting, int folder) {
    qt_folder_walk walk;
    qt_folder_walk_start(&walk, waiting);
    for (const char *name = qt_folder_walk_next(&walk); name; name = qt_folder_walk_next(&walk))
        if (!qt_ends_with(name, QT_REMOVAL_ENDING) && !done(renameat(waiting, name, folder, name)))
            return false;
    return true;
}

static bool remove_files(int waiting, int folder) {
    qt_folder_walk walk;
    qt_folder_walk_start(&walk, waiting);
    for (const char *name = qt_folder_walk_next(&walk); name; name = qt_folder_walk_next(&walk)) {
        if (!qt_ends_with(name, QT_REMOVAL_ENDING))
            continue;
        char stale[NAME_MAX + 1];
        snprintf(stale, sizeof stale, "%.*s", (int)(strlen(name) - strlen(QT_REMOVAL_ENDING)), name);
        if (!done(unlinkat(folder, stale, 0)) || !done(unlinkat(waiting, name, 0)))
            return false;
    }
    return true;
}

static qt_status finish(int waiting, int folder, const char *path, qt_error *err) {
    fsync(folder); // the decision reaches the disk before any of its effects
    if (move_files(waiting, folder) && remove_files(waiting, folder) &&
        done(unlinkat(folder, QT_REPLACEMENT_NAME, AT_REMOVEDIR))) {
        fsync(folder);
        return QT_OK;
    }
    return QT_FAIL(err, QT_ERR_IO,
                   "%s: cannot move its new files in from " QT_REPLACEMENT_NAME
                   ": %s; once it can be written, any qtool command that opens it finishes that",
                   path, strerror(errno));
}

qt_status qt_finish_replacement(const char *folder, qt_error *err) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return QT_OK; // whoever reads it will say why
    int waiting = openat(descriptor, QT_REPLACEMENT_NAME, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    qt_status status = QT_OK;
    if (waiting >= 0) {
        status = finish(waiting, descriptor, folder, err);
        close(waiting);
    }
    close(descriptor);
    return status;
}
