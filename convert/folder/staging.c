#include "convert/folder/staging.h"

#include "base/file.h"
#include "base/name_map.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TEMPORARY_NAME_TRIES = 1000 };

static qt_status check_target(qt_staging *staging, bool overwrite, qt_error *err) {
    if (!*staging->target)
        return QT_FAIL(err, QT_ERR_IO, "the output's name is empty; name a folder to write");
    staging->target_exists = qt_path_exists(staging->target);
    if (!staging->target_exists)
        return QT_OK;
    if (!qt_path_is_folder(staging->target))
        return QT_FAIL(err, QT_ERR_IO, "%s: is not a folder; choose another name", staging->target);
    qt_names names = {0};
    QT_TRY(qt_list_folder(&staging->arena, staging->target, &names, err));
    if (names.count && !overwrite)
        return QT_FAIL(err, QT_ERR_IO, "%s: already exists; choose another name or pass --force",
                       staging->target);
    return QT_OK;
}

qt_status qt_staging_open(qt_staging *staging, const char *target, bool overwrite, qt_error *err) {
    size_t length = strlen(target);
    while (length > 1 && target[length - 1] == '/')
        length--;
    staging->target = qt_arena_copy(&staging->arena, target, length);
    if (!staging->target)
        return QT_FAIL_MEMORY(err);
    QT_TRY(check_target(staging, overwrite, err));
    // Inside a target that exists, as that may be the root of another file system.
    const char *parent =
        staging->target_exists ? staging->target : qt_path_folder(&staging->arena, staging->target);
    if (!parent)
        return QT_FAIL_MEMORY(err);
    for (int attempt = 0; attempt < TEMPORARY_NAME_TRIES; attempt++) {
        const char *path =
            qt_arena_format(&staging->arena, "%s/.qtool-%ld-%d.tmp", parent, (long)getpid(), attempt);
        if (!path)
            return QT_FAIL_MEMORY(err);
        if (mkdir(path, 0777) == 0) {
            staging->path = path;
            return QT_OK;
        }
        if (errno != EEXIST)
            break;
    }
    return QT_FAIL_ERRNO(err, staging->target, "create");
}

// Some file systems cannot sync a folder, which is no failure.
static void sync_folder(const char *path) {
    int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

static qt_status move_file(qt_staging *staging, const char *name, bool only_check, qt_error *err) {
    const char *from = qt_path_join(&staging->arena, staging->path, name);
    const char *to = qt_path_join(&staging->arena, staging->target, name);
    if (!from || !to)
        return QT_FAIL_MEMORY(err);
    if (only_check)
        return qt_check_writable(to, true, err);
    struct stat replaced; // replacing a private file must not publish it
    if (stat(to, &replaced) == 0)
        chmod(from, replaced.st_mode & ACCESSPERMS);
    return rename(from, to) == 0 ? QT_OK : QT_FAIL_ERRNO(err, to, "replace");
}

static qt_status replace_files(qt_staging *staging, bool (*is_stale)(const char *name), qt_error *err) {
    qt_arena *arena = &staging->arena;
    qt_names fresh = {0};
    qt_names old = {0};
    qt_name_map replaced = {0};
    QT_TRY(qt_list_folder(arena, staging->path, &fresh, err));
    QT_TRY(qt_list_folder(arena, staging->target, &old, err));
    for (size_t i = 0; i < fresh.count; i++) {
        QT_TRY(move_file(staging, fresh.items[i], true, err));
        QT_TRY(qt_name_map_put(&replaced, arena, fresh.items[i], strlen(fresh.items[i]), 0, err));
    }
    for (size_t i = 0; i < fresh.count; i++)
        QT_TRY(move_file(staging, fresh.items[i], false, err));
    for (size_t i = 0; i < old.count; i++) {
        if (!is_stale(old.items[i]) || qt_name_map_find(&replaced, old.items[i], strlen(old.items[i])) >= 0)
            continue;
        const char *path = qt_path_join(arena, staging->target, old.items[i]);
        if (!path)
            return QT_FAIL_MEMORY(err);
        if (unlink(path) != 0)
            return QT_FAIL_ERRNO(err, path, "remove");
    }
    sync_folder(staging->target);
    return QT_OK;
}

qt_status qt_staging_commit(qt_staging *staging, bool (*is_stale)(const char *name), qt_error *err) {
    if (staging->target_exists)
        return replace_files(staging, is_stale, err);
    if (rename(staging->path, staging->target) != 0)
        return QT_FAIL_ERRNO(err, staging->target, "create");
    staging->path = NULL;
    sync_folder(qt_path_folder(&staging->arena, staging->target));
    return QT_OK;
}

void qt_staging_reword(const qt_staging *staging, qt_error *err) {
    size_t length = strlen(staging->path);
    if (strncmp(err->message, staging->path, length) != 0)
        return;
    qt_error original = *err;
    qt_error_set(err, original.status, "%s%s", staging->target, original.message + length);
}

void qt_staging_release(qt_staging *staging) {
    if (staging->path) {
        qt_names names = {0};
        qt_error ignored;
        qt_list_folder(&staging->arena, staging->path, &names, &ignored);
        for (size_t i = 0; i < names.count; i++) {
            const char *path = qt_path_join(&staging->arena, staging->path, names.items[i]);
            if (path)
                unlink(path);
        }
        rmdir(staging->path);
    }
    qt_arena_release(&staging->arena);
    *staging = (qt_staging){0};
}
