// A pass over a batch, and one backward from the random gradient of qt_probe_logits(). Where the tape of the
// whole model would not fit, it keeps only what lies between the steps, and runs each step again on the way
// back (Chen et al., 2016). The arithmetic is the same.
#pragma once

#include "quantize/calibration/footprint.h"
#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/store.h"

typedef struct qt_prober {
    qt_hooked_model dense;
    int64_t span; // steps on one tape
    qt_store store;
    qt_stored
        *inputs; // of each step; then the gradients of the next step's input and of the encoder's result
} qt_prober;

// For those batches. It must not be moved afterwards.
qt_status qt_prober_open(qt_prober *prober, const qt_state_dict *dict, const qt_batches *batches,
                         const qt_quantizer *quantizer, qt_error *err);
void qt_prober_release(qt_prober *prober);

// The observer sees each use once on the way back. It adds to `predictions`.
qt_status qt_probe(qt_prober *prober, const qt_model_input *input, uint64_t key, qt_observer *observer,
                   void *user, int64_t *predictions, qt_error *err);
