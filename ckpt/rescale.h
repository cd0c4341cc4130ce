// Changes the scales of an encoded tensor and keeps its codes, which is how fine-tuning adjusts one.
#pragma once

#include "ckpt/state_dict.h"

// Of the matrix as the encoding sees it.
typedef struct qt_scaled_axes {
    bool rows, columns;
} qt_scaled_axes;

qt_scaled_axes qt_encoding_scaled_axes(const qt_encoding *encoding);

// Multiplies each row and column by a positive factor, as closely as the scales allow. Factors along an axis
// that has no scales are not read. `dict` owns the result.
qt_status qt_tensor_rescale(qt_state_dict *dict, qt_tensor *tensor, const float *row_factors,
                            const float *column_factors, qt_error *err);
