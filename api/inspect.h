// The job behind `qtool inspect`.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"

typedef struct qt_inspect_options {
    bool verify;       // read and decode everything in the file
    bool stats;        // measure the values of the listed tensors
    const char *match; // list only names in which this PCRE2 pattern is found
    const qt_reporter *reporter;
} qt_inspect_options;

// The first four are over the finite values, and NaN if there are none.
typedef struct qt_value_stats {
    double min, max, mean, deviation;
    int64_t nans, infinities;
} qt_value_stats;

typedef struct qt_listed_tensor {
    const qt_tensor *tensor;
    qt_value_stats stats;
} qt_listed_tensor;

typedef struct qt_inspection {
    qt_state_dict dict;
    QT_VECTOR(qt_listed_tensor) listed;
    int64_t parameters;
    double bits_per_weight; // NaN without parameters
    bool has_checksums;
} qt_inspection;

// Damage is QT_ERR_INPUT.
qt_status qt_inspect(const char *path, const qt_inspect_options *options, qt_inspection *inspection,
                     qt_error *err);
void qt_inspection_release(qt_inspection *inspection);
