// Codes of 1 to 16 bits, end to end, lowest bit first. Three-bit codes a, b, c:
//
//     bit     7  6  5  4  3  2  1  0
//     byte 0  c1 c0 b2 b1 b0 a2 a1 a0
//     byte 1  0  0  0  0  0  0  0  c2
#pragma once

#include "base/shared.h"

#include <stddef.h>
#include <stdint.h>

static inline int64_t qt_packed_bytes(int64_t count, int bits) {
    return (count * bits + 7) / 8;
}

QT_SHARED uint32_t qt_packed_get(const uint8_t *packed, size_t index, int bits) {
    const uint8_t *byte = packed + index * (size_t)bits / 8;
    int shift = (int)(index * (size_t)bits % 8);
    uint32_t window = 0;
    for (int have = 0; have < shift + bits; have += 8)
        window |= (uint32_t)*byte++ << have;
    return (window >> shift) & ((1U << bits) - 1);
}

// Into bytes that started as zeros.
static inline void qt_packed_put(uint8_t *packed, size_t index, int bits, uint32_t code) {
    uint8_t *byte = packed + index * (size_t)bits / 8;
    for (uint32_t window = code << (index * (size_t)bits % 8); window; window >>= 8)
        *byte++ |= (uint8_t)window;
}
