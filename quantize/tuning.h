// Fine-tuning between the stages of a plan (iPQ). Codes stay; codebooks and what is still dense are trained.
#pragma once

#include "quantize/stages.h"
#include "train/trainer.h"

// The length is that of all stages together, which share it evenly. Each starts the optimizer and the
// schedule anew, so that a decaying rate lets weights settle before the next stage freezes their codes.
typedef struct qt_tuning_options {
    const char *data;
    int64_t updates, epochs; // one of the two
    qt_task_options task;
    qt_train_options training;
    const json_t *settings; // rates of dropout; or NULL
} qt_tuning_options;

typedef struct qt_tuning {
    qt_train_options options;
    qt_backend *backend;
    const qt_plan *plan;
    qt_task task;
    qt_training_data data;
    int64_t updates;
    qt_position position; // the place in the data carries on from stage to stage
} qt_tuning;

// Loads the data, and gives `dict` its vocabularies if it came without. The tuner borrows `tuning`.
qt_status qt_tuning_open(qt_tuning *tuning, const qt_tuning_options *options, qt_state_dict *dict,
                         const qt_plan *plan, qt_backend *backend, qt_tuner *tuner, qt_error *err);
void qt_tuning_release(qt_tuning *tuning);
