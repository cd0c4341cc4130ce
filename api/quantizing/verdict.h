// What is to be said of a result beyond its figures.
#pragma once

#include "api/quantize.h"

enum { QT_BLAMED_TENSORS = 3 };

typedef struct qt_verdict {
    bool collapsed;
    int blamed_count;
    const qt_quantized_tensor *blamed[QT_BLAMED_TENSORS]; // those expected to do most damage, worst first
    double total_damage;
} qt_verdict;

qt_verdict qt_verdict_of(const qt_quantize_result *result);

// Warns of a collapse, and of a budget that could not be used up.
void qt_judge_result(const qt_quantize_result *result, const qt_reporter *reporter);
