// The job behind `qtool convert`.
#pragma once

#include "base/reporter.h"

typedef struct qt_convert_options {
    const char *input, *output;
    const char *to;    // a format's name; NULL to go by the output's name
    const char *dtype; // "f32", "f16" or "bf16" for the floating-point tensors; NULL to keep each
    bool overwrite;
    const qt_reporter *reporter;
} qt_convert_options;

typedef struct qt_convert_result {
    const char *input_format, *output_format;
    uint64_t input_bytes, output_bytes;
    size_t tensors;
} qt_convert_result;

qt_status qt_convert(const qt_convert_options *options, qt_convert_result *result, qt_error *err);
