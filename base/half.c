#include "base/half.h"

#include <string.h>

static uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float qt_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00U)
        return float_of(sign | 0x7f800000U | (magnitude << 13));
    if (magnitude < 0x0400U)
        return float_of(sign | bits_of((float)magnitude * 0x1p-24F));
    return float_of(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
}

// Drops `count` low bits, rounding to nearest even. A carry runs into the exponent, as it should.
static uint32_t shift_rounding(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

uint16_t qt_f32_to_f16(float value) {
    uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
    uint32_t magnitude = bits_of(value) & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
        return (uint16_t)(sign | 0x7e00U | ((magnitude >> 13) & 0x3ffU));
    if (magnitude >= bits_of(65520.0F))
        return (uint16_t)(sign | 0x7c00U);
    // Floats next to 0.5 lie 2^-24 apart, like the subnormal halves, so the addition does the rounding.
    if (magnitude < bits_of(QT_F16_MIN_NORMAL))
        return (uint16_t)(sign | (bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F)));
    return (uint16_t)(sign | shift_rounding(magnitude - ((127U - 15U) << 23), 13));
}

float qt_bf16_to_f32(uint16_t half) {
    return float_of((uint32_t)half << 16);
}

uint16_t qt_f32_to_bf16(float value) {
    uint32_t bits = bits_of(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)((bits >> 16) | 0x40U);
    return (uint16_t)shift_rounding(bits, 16);
}
