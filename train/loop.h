// Updates until a limit is reached, with logging, validation and calls to save in between.
#pragma once

#include "train/trainer.h"

typedef struct qt_save_request {
    bool best;               // the validation just before was the best so far
    int64_t finished_epoch;  // or 0 in the middle of one
    const qt_scores *scores; // of that validation; NULL if there was none
    qt_train_event standing; // the validation of these weights, or else the loss of the last update
} qt_save_request;

typedef struct qt_saver {
    qt_status (*save)(void *user, qt_trainer *trainer, qt_save_request request, qt_error *err);
    void *user;
    int64_t interval_epochs, interval_updates; // 0 for none. A best model and the last one are always saved
    double interval_seconds; // likewise. Such a save comes with no validation, so it changes nothing
} qt_saver;

// When the reporter asks for a stop, it saves and gives QT_ERR_INTERRUPTED. `done` is filled in either way.
qt_status qt_train_loop(qt_trainer *trainer, const qt_saver *saver, qt_train_event *done, qt_error *err);
