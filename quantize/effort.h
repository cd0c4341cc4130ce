// What it takes to code one tensor, beside its statistics.
#pragma once

#include "quantize/tensor.h"

typedef struct qt_effort {
    double operations; // of a matrix product that would take as long
    size_t bytes;
} qt_effort;

typedef enum qt_knowledge { QT_KNOWS_NOTHING, QT_KNOWS_HESSIAN, QT_KNOWS_DRIFT } qt_knowledge;

qt_effort qt_effort_to_code(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known);
qt_effort qt_effort_to_forecast(const qt_tensor *tensor, const qt_encoding *encoding, qt_knowledge known);
