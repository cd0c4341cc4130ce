// Choosing an output, token by token.
#pragma once

#include "model/model.h"

// fairseq-generate's flags, with their meanings.
typedef struct qt_search_options {
    int beam;
    double max_len_a; // at most max_len_a * source length + max_len_b tokens
    int max_len_b, min_len;
    double lenpen, unkpen;
    bool sampling;
    int sampling_topk;    // 0 for all
    double sampling_topp; // 0 for all
    double temperature;
    uint64_t seed;
} qt_search_options;

#define QT_SEARCH_DEFAULTS \
    ((qt_search_options){.beam = 5, .max_len_b = 200, .min_len = 1, .lenpen = 1, .temperature = 1})
