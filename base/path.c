#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

bool qt_path_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

bool qt_path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool qt_paths_are_one_file(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool qt_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool qt_path_has_ending(const char *path, const char *ending) {
    size_t length = strlen(path);
    return length >= strlen(ending) && strcasecmp(path + length - strlen(ending), ending) == 0;
}

const char *qt_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *qt_path_folder(qt_arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return qt_arena_string(arena, ".");
    return qt_arena_copy(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

char *qt_path_join(qt_arena *arena, const char *folder, const char *name) {
    if (name[0] == '/' || folder[0] == '\0' || strcmp(folder, ".") == 0)
        return qt_arena_string(arena, name);
    return qt_arena_format(arena, "%s%s%s", folder, qt_ends_with(folder, "/") ? "" : "/", name);
}

qt_status qt_make_folders(const char *path, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    char *prefix = qt_arena_format(&scratch, "%s/", path);
    if (!prefix)
        return QT_FAIL_MEMORY(err);
    for (char *slash = strchr(prefix + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!qt_path_is_folder(prefix) && mkdir(prefix, 0777) != 0 && !qt_path_is_folder(prefix))
            return QT_FAIL_ERRNO(err, prefix, "make the folder");
        *slash = '/';
    }
    return QT_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

qt_status qt_list_folder(qt_arena *arena, const char *path, qt_names *names, qt_error *err) {
    *names = (qt_names){0};
    DIR *folder = opendir(path);
    if (!folder)
        return QT_FAIL_ERRNO(err, path, "list the folder");
    qt_status status = QT_OK;
    for (struct dirent *entry = readdir(folder); entry && status == QT_OK; entry = readdir(folder)) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        const char *name = qt_arena_string(arena, entry->d_name);
        status = name ? QT_PUSH(arena, names, name, err) : QT_FAIL_MEMORY(err);
    }
    closedir(folder);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return status;
}

static const char *remedy_for(int code) {
    switch (code) {
    case ENOENT:
    case ENOTDIR:
        return "; check the path";
    case ENOSPC:
    case EDQUOT:
        return "; free some space or write to another disk";
    case EFBIG:
        return "; raise the file size limit (ulimit -f) or write to another disk";
    case EACCES:
    case EPERM:
    case EROFS:
        return "; check the permissions";
    default:
        return "";
    }
}

void qt_error_from_errno(qt_error *err, const char *path, const char *verb) {
    int code = errno;
    qt_error_set(err, QT_ERR_IO, "%s: cannot %s: %s%s", path, verb, strerror(code), remedy_for(code));
}
