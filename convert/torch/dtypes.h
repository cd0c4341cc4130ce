// How PyTorch names element types.
#pragma once

#include "ckpt/dtype.h"

typedef struct qt_torch_dtype {
    qt_dtype dtype;
    const char *name;    // in module torch
    const char *storage; // its class in module torch; NULL for those that use an untyped storage
    enum {
        QT_TORCH_PLAIN,
        QT_TORCH_QUANTIZED, // codes, which need a scale
        QT_TORCH_BITS,      // without a meaning; read as unsigned integers
        QT_TORCH_PAIRS,     // complex32, read with a last axis of two F16
    } kind;
    int codes_per_byte; // where there are several
} qt_torch_dtype;

// Both are NULL if there is none. `global` is a dtype or a storage class: "torch.FloatStorage".
const qt_torch_dtype *qt_torch_dtype_named(const char *global);
const qt_torch_dtype *qt_torch_dtype_of(qt_dtype dtype);

// PyTorch counts F4 in pairs, so its last dimension is half of ours.
static inline int qt_torch_values_per_element(qt_dtype dtype) {
    return dtype == QT_F4 ? 2 : 1;
}
