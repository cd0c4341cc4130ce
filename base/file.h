// Files: mapped for reading, and written so that a failure never harms what was there.
#pragma once

#include "base/arena.h"
#include "base/temporary.h"

typedef struct qt_mapped_file {
    const uint8_t *data; // read-only; never NULL once open, even for an empty file
    size_t size;
} qt_mapped_file;

qt_status qt_mapped_file_open(qt_mapped_file *file, const char *path, qt_error *err);
// Comes before a read, and fails if the file is known to have shrunk or changed since it was opened.
qt_status qt_mapped_file_check(const qt_mapped_file *file, qt_error *err);
// Comes after a read: looks for such a change, and gives back the pages, which return if they are touched.
void qt_mapped_file_evict(const qt_mapped_file *file, const void *start, size_t size);
void qt_mapped_file_release(qt_mapped_file *file);

// Written under a temporary name beside its target. Commit syncs, renames and syncs the folder;
// releasing without a commit removes the temporary file. base/inputs.h says who may read the result.
typedef struct qt_atomic_file {
    char *path, *folder;
    qt_temporary temporary;
    bool overwrite, replaces;
    uint64_t size;    // bytes appended so far
    uint64_t flushed; // how many of them have left `pending`
    uint8_t *pending;
} qt_atomic_file;

// Without `overwrite`, an existing target is an error that suggests --force.
qt_status qt_atomic_file_open(qt_atomic_file *file, const char *path, bool overwrite, qt_error *err);
qt_status qt_atomic_file_append(qt_atomic_file *file, const void *bytes, size_t size, qt_error *err);
// Replaces bytes that were appended earlier.
qt_status qt_atomic_file_patch(qt_atomic_file *file, uint64_t offset, const void *bytes, size_t size,
                               qt_error *err);
// If only the rename fails, the temporary file is kept, and the message names it.
qt_status qt_atomic_file_commit(qt_atomic_file *file, qt_error *err);
void qt_atomic_file_release(qt_atomic_file *file);

// All of the bytes, at that place in a file. False sets errno, to ENODATA at the file's end.
bool qt_read_at(int descriptor, uint64_t offset, void *bytes, size_t size);
bool qt_write_at(int descriptor, uint64_t offset, const void *bytes, size_t size);

// fsync. A file system that has no such call is no failure. False sets errno.
bool qt_sync(int descriptor);
// Makes renames in it last.
bool qt_sync_folder(const char *path);

qt_status qt_write_file(const char *path, const void *bytes, size_t size, bool overwrite, qt_error *err);

// Fails if what is at `path` already could not be replaced. It creates nothing.
qt_status qt_check_target(const char *path, bool overwrite, qt_error *err);
// Tries to create and to rename a file there, so that a long job can find out before it starts.
qt_status qt_check_writable(const char *path, bool overwrite, qt_error *err);
