// Small integer helpers, and sizes that cannot overflow unnoticed.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline int64_t qt_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t qt_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t qt_ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t qt_round_up(int64_t value, int64_t multiple) {
    return qt_ceil_div(value, multiple) * multiple;
}

// Both are false on overflow.
static inline bool qt_checked_mul(size_t a, size_t b, size_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool qt_checked_add(size_t a, size_t b, size_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}
