#include "tests/faults/snapshot.h"

#include "base/path.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>

enum { OPEN_FOLDERS = 8 };

static void add_files(snapshot *files, const char *path) {
    saved_file file = {.path = path};
    qt_names names = {0};
    if (qt_path_is_folder(path))
        assert_ok(qt_list_folder(&test_arena, path, &names, &test_error));
    else
        file.bytes = read_bytes(path, &file.size);
    for (size_t i = 0; i < names.count; i++)
        add_files(files, test_format("%s/%s", path, names.items[i]));
    if (!names.count)
        assert_ok(QT_PUSH(&test_arena, files, file, &test_error));
}

snapshot take_snapshot(const char *folder) {
    snapshot files = {0};
    add_files(&files, folder);
    return files;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void restore_snapshot(const char *folder, const snapshot *files) {
    if (qt_path_exists(folder))
        assert_int_equal(nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS), 0);
    for (size_t i = 0; i < files->count; i++) {
        const saved_file *file = &files->items[i];
        if (file->bytes)
            write_bytes(file->path, file->bytes, file->size);
        else
            assert_ok(qt_make_folders(file->path, &test_error));
    }
}

bool snapshot_holds(const snapshot *files, const saved_file *file) {
    for (size_t i = 0; i < files->count; i++) {
        const saved_file *other = &files->items[i];
        if (strcmp(other->path, file->path) == 0)
            return other->size == file->size &&
                   (!file->size || memcmp(other->bytes, file->bytes, file->size) == 0);
    }
    return false;
}

bool snapshots_are_equal(const snapshot *a, const snapshot *b) {
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = snapshot_holds(b, &a->items[i]);
    return equal;
}

const char *snapshot_find(const snapshot *files, const char *part) {
    for (size_t i = 0; i < files->count; i++)
        if (strstr(files->items[i].path, part))
            return files->items[i].path;
    return NULL;
}
