// Applies a plan to a state dict, a stage at a time, with optional fine-tuning after each (iPQ).
#pragma once

#include "quantize/tensor.h"
#include "regexes/plan.h"

// Fills an empty `out` with every tensor of `in`, tuned: the same names and shapes, and the same encodings.
// `stage` counts from 1. `out` may borrow from `in` or from `user`; it is copied and released straight away.
// Only its tensors are used.
typedef qt_status (*qt_tune)(void *user, int stage, int stage_count, const qt_state_dict *in,
                             qt_state_dict *out, qt_error *err);

typedef struct qt_tuner {
    qt_tune tune; // NULL for no fine-tuning
    void *user;
} qt_tuner;

// Fills an empty `out`, which borrows from `in` and has no optimizer state. `errors` gets a value per tensor:
// squared error over squared norm, at the moment that the tensor was quantized or cast.
qt_status qt_apply_plan(const qt_state_dict *in, const qt_plan *plan, const qt_quantizer *quantizer,
                        const qt_tuner *tuner, qt_state_dict *out, double *errors, qt_error *err);

// The same `out` without reading a tensor: it can be measured, but not read or written.
qt_status qt_preview_plan(const qt_state_dict *in, const qt_plan *plan, qt_state_dict *out, qt_error *err);
