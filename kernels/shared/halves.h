// One value of qt_cached_rows, for the processor and a GPU.
#pragma once

#include "base/half.h"
#include "kernels/descriptors.h"

#include <math.h>

enum { QT_F16_NAN = 0x7e00 };

QT_SHARED int64_t qt_cached_row_start(const qt_cached_rows *c, int64_t row) {
    return (c->places ? c->places[row] : row) * c->width;
}

// Out of range it is NaN, because softmax would silently pass over a score of minus infinity.
QT_SHARED void qt_cache_one(const qt_cached_rows *c, int64_t row, int64_t column) {
    float value = c->x[row * c->width + column];
    int64_t at = qt_cached_row_start(c, row) + column;
    if (c->halves)
        c->halves[at] = fabsf(value) <= QT_F16_MAX ? qt_f32_to_f16(value) : (uint16_t)QT_F16_NAN;
    else
        c->floats[at] = value;
}
