// Tensors made from others when they are read. `arena` owns each result; the inputs are untied and must
// outlive it. An encoding is kept where the codes can stay as they are; otherwise the result is dense.
#pragma once

#include "ckpt/state_dict.h"

// Axis i of the result is axis axes[i] of `from`.
qt_status qt_tensor_permuted(qt_arena *arena, const qt_tensor *from, const int *axes, const qt_tensor **made,
                             qt_error *err);
// `shape` has as many elements as `from`.
qt_status qt_tensor_reshaped(qt_arena *arena, const qt_tensor *from, qt_shape shape, const qt_tensor **made,
                             qt_error *err);

// Indices [first, first + count) along some axis.
typedef struct qt_slice {
    const qt_tensor *tensor;
    int64_t first, count;
} qt_slice;

// One or more slices end to end. Their tensors agree in dtype and along the other axes.
qt_status qt_tensor_joined(qt_arena *arena, const qt_slice *slices, size_t count, int axis,
                           const qt_tensor **made, qt_error *err);

// In a wide float or I64.
qt_status qt_tensor_constant(qt_arena *arena, qt_shape shape, qt_dtype dtype, float value,
                             const qt_tensor **made, qt_error *err);
