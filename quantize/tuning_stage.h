// A stage of fine-tuning that is under way: its result so far, and a file beside the spool from which a later
// run goes on. One that is damaged or another run's is passed over, and the stage starts again.
#pragma once

#include "quantize/spool.h"
#include "train/loop.h"

typedef struct qt_tuning_stage {
    qt_spool *spool;
    int stage;
    const qt_state_dict *in;
    qt_state_dict *out; // gets the result
    bool takes_best;    // else the latest
    // Private.
    qt_bytes chosen; // what was trained, as it was for that result
} qt_tuning_stage;

// Takes a trainer that has just started to where an earlier run left it, and gives the saver for its loop.
qt_status qt_tuning_stage_open(qt_tuning_stage *state, qt_trainer *trainer, qt_saver *saver, qt_error *err);
void qt_tuning_stage_release(qt_tuning_stage *state);
