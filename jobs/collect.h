// The result of `qtool collect`.
#pragma once

#include <stdint.h>

typedef struct qt_collect_result {
    const char *output;
    int64_t layers, unmeasured, samples, tokens;
} qt_collect_result;
