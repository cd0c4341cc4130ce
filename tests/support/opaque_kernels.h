// A stand-in for a device: the fastest table, behind addresses that the processor cannot follow.
// Touching its memory is a segmentation fault, and handing it a host pointer aborts. Fresh memory holds NaN.
//
//     QT_AUTO(qt_backend) backend = {.kernels = opaque_kernels(), .threads = 1};
#pragma once

#include "kernels/kernels.h"

const qt_kernels *opaque_kernels(void);

// A test may read and set these.
typedef struct opaque_memory_counts {
    int64_t allocations, live; // all that were asked for; those not yet given back
    int64_t refused;           // the allocation with this number, from 1, fails
} opaque_memory_counts;

extern opaque_memory_counts opaque_memory;
