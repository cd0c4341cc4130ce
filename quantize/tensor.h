// Chooses the codes of one tensor.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"
#include "kernels/kernels.h"

typedef struct qt_quantizer {
    qt_backend *backend; // on host memory
    uint64_t seed;       // a tensor's codes follow from it, the tensor's name and its values
    const qt_reporter *reporter;
} qt_quantizer;

// Both change an untied tensor of `dict` whose values are finite, and give squared error over squared norm.
qt_status qt_quantize_tensor(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, double *error, qt_error *err);
qt_status qt_cast_tensor(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, double *error,
                         qt_error *err);
