// The two 16-bit floats, as bit patterns. Narrowing rounds to nearest, ties to even, and keeps a NaN a NaN.
#pragma once

#include <stdint.h>

#define QT_F16_MAX 65504.0F
#define QT_F16_MIN_NORMAL 0x1p-14F

float qt_f16_to_f32(uint16_t half);
uint16_t qt_f32_to_f16(float value); // infinity from 65520 on
float qt_bf16_to_f32(uint16_t half);
uint16_t qt_f32_to_bf16(float value);
