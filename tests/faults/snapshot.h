// The files under a folder at one moment, to compare with and to go back to.
#pragma once

#include "tests/support/test.h"

typedef struct saved_file {
    const char *path, *bytes;
    size_t size;
} saved_file;

// In the order of their paths, owned by test_arena. An empty folder counts as a file without bytes.
typedef QT_VECTOR(saved_file) snapshot;

snapshot take_snapshot(const char *folder);
void restore_snapshot(const char *folder, const snapshot *files);

// Whether `files` has one with the same path and bytes.
bool snapshot_holds(const snapshot *files, const saved_file *file);
bool snapshots_are_equal(const snapshot *a, const snapshot *b);
// The first path that has `part` in it; or NULL.
const char *snapshot_find(const snapshot *files, const char *part);
