// Fine-tuning between the stages of a plan (iPQ). Codes stay; codebooks, scales and what is still dense are
// trained.
#pragma once

#include "quantize/stages.h"
#include "train/trainer.h"

// The length is that of all stages together, which share it evenly. Each starts the optimizer and the
// schedule anew, so that a decaying rate lets weights settle before the next stage freezes their codes.
typedef struct qt_tuning_options {
    const char *data;
    int64_t updates, epochs; // one of the two
    double distillation;     // the dense model's share of the targets; below 0 leaves the choice open
    bool imitates;           // block noise puts quantized values in a block's place, and not zeros
    int rounds;              // in which a budget's tensors are quantized; 0 leaves the choice open
    bool has_warmed_up;      // the schedule is that of a dense run whose warm-up is over
    qt_task_options task;
    qt_train_options training;
    const json_t *settings; // rates of dropout; or NULL
} qt_tuning_options;

typedef struct qt_tuning {
    qt_train_options options;
    const qt_quantizer *quantizer;
    const qt_plan *plan;
    qt_model teacher;
    bool teacher_is_loaded, imitates, rate_is_open;
    qt_task task;
    qt_training_data data;
    int64_t updates;
    qt_spool *spool;      // open before the first stage
    qt_position position; // the place in the data carries on from stage to stage
} qt_tuning;

// Loads the data, and gives `dict` its vocabularies if it came without. The tuner borrows `tuning`.
qt_status qt_tuning_open(qt_tuning *tuning, const qt_tuning_options *options, qt_state_dict *dict,
                         const qt_plan *plan, const qt_quantizer *quantizer, qt_tuner *tuner, qt_error *err);
void qt_tuning_release(qt_tuning *tuning);
