// Checks any table against the reference, and times it. The table's memory is reached only through
// allocate, upload and download.
#pragma once

#include "kernels/kernels.h"

enum { QT_CHECK_TEXT_BYTES = 320 };

typedef struct qt_kernel_check {
    const char *kernel;
    int cases;
    double error, tolerance;         // the worst |value - reference| / (1 + |reference|), and its limit
    char fault[QT_CHECK_TEXT_BYTES]; // what went wrong, and in which case; empty if the kernel agrees
} qt_kernel_check;

typedef struct qt_kernel_timing {
    double seconds; // of the fastest call
    double flops;   // of one call; 0 for a kernel that is not mostly products
    char shape[QT_CHECK_TEXT_BYTES];
} qt_kernel_timing;

// `kernel` below counts from 0 up to this.
size_t qt_checked_kernel_count(void);
const char *qt_checked_kernel_name(size_t kernel);

// A disagreement is a result. These fail only when memory runs out, or the device does.
qt_status qt_check_kernel(const qt_backend *subject, size_t kernel, uint64_t seed, qt_kernel_check *check,
                          qt_error *err);
qt_status qt_time_kernel(const qt_backend *subject, size_t kernel, int threads, qt_kernel_timing *timing,
                         qt_error *err);
