// Locks that die with their process, however it ends.
#pragma once

#include "base/error.h"

typedef enum qt_lock_outcome {
    QT_LOCK_TAKEN,
    QT_LOCK_BUSY,
    QT_LOCK_GONE,        // the name no longer leads to what was opened
    QT_LOCK_UNAVAILABLE, // the file system has no locks
} qt_lock_outcome;

// Locks `descriptor`, which was opened as `name` in `folder` (or AT_FDCWD), until it is closed. Never waits.
qt_lock_outcome qt_lock_try(int descriptor, int folder, const char *name);

#define QT_LOCK_NAME ".qtool-lock"

// One run's hold on a folder, through a file in it that names the holder.
typedef struct qt_folder_lock {
    char *path; // NULL unless it is held
    int descriptor;
} qt_folder_lock;

// The folder must exist. If another run holds it, the message names that run and ends with `remedy`.
qt_status qt_folder_lock_take(qt_folder_lock *lock, const char *folder, const char *remedy, qt_error *err);
void qt_folder_lock_release(qt_folder_lock *lock);
