// What a checkpoint holds beyond the model so that its run can go on, bit for bit: attachments under
// QT_TRAINING_PREFIX, as docs/format.md lists them.
#pragma once

#include "train/trainer.h"

// fairseq's --reset-* flags.
typedef struct qt_resets {
    bool optimizer; // also the update count, the schedule and the best score
    bool lr_scheduler, dataloader, meters;
} qt_resets;

// Fills an empty dict with the model as it is now. It borrows from the trainer, which must not move on
// before it is written.
qt_status qt_trainer_snapshot(const qt_trainer *trainer, bool with_moments, qt_state_dict *dict,
                              qt_error *err);

// The counters of a checkpoint's run; those of a run yet to begin if it records none.
qt_status qt_recorded_position(const qt_state_dict *dict, qt_position *position, qt_error *err);

// Before qt_trainer_start: takes over the run's noise where none is given, and refuses another.
qt_status qt_resume_noise(const qt_state_dict *dict, qt_noise_options *noise, const qt_reporter *reporter,
                          qt_error *err);

// Refuses other raw-text steps than those of the run, if the checkpoint records one.
qt_status qt_check_resumed_pipeline(const qt_state_dict *dict, const qt_pipeline *pipeline, qt_error *err);

// After qt_trainer_start on the model of `dict`.
qt_status qt_trainer_resume(qt_trainer *trainer, const qt_state_dict *dict, qt_resets resets, qt_error *err);
