// A tensor as the kernels multiply it, without decoding it.
#pragma once

#include "ckpt/state_dict.h"
#include "kernels/coded/make.h"

typedef struct qt_coding {
    bool transposed;       // the tensor is [columns, rows]
    bool byte_activations; // they may be rounded to 8 bits, and else to 16
    int threads;
} qt_coding;

// Its kind is QT_CODED_NONE if the kernels have no layout for the tensor's encoding.
qt_status qt_tensor_read_coded(const qt_tensor *tensor, const qt_coding *coding, qt_coded *matrix,
                               qt_error *err);
