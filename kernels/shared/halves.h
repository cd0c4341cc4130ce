// One value of qt_halving, for the processor and a GPU.
#pragma once

#include "base/half.h"

#include <math.h>

enum { QT_F16_NAN = 0x7e00 };

// Out of range it is NaN, because softmax would silently pass over a score of minus infinity.
QT_SHARED uint16_t qt_halved(float value) {
    return fabsf(value) <= QT_F16_MAX ? qt_f32_to_f16(value) : (uint16_t)QT_F16_NAN;
}
