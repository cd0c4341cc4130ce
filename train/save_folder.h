// The files of --save-dir.
#pragma once

#include "train/loop.h"

#define QT_LAST_CHECKPOINT "checkpoint_last.bin"
#define QT_BEST_CHECKPOINT "checkpoint_best.bin"

typedef struct qt_save_options {
    const char *folder;
    int64_t interval_epochs, interval_updates;
    int64_t keep_last_epochs; // as checkpointN.bin
    bool no_save, no_last, no_optimizer_state;
} qt_save_options;

// Makes the folder and checks that it can be written, so that a run finds out before it starts.
// The saver borrows `options`.
qt_status qt_save_folder_open(qt_save_options *options, qt_saver *saver, qt_error *err);
