// Counter-based random numbers: a draw is a pure function of a key and an index. Masks therefore need no
// storage, and a resumed run, another thread count or another back end draws the same ones.
#pragma once

#include "base/shared.h"

#include <stddef.h>
#include <stdint.h>

// A key for one purpose under another: qt_random_key(qt_random_key(seed, update), site).
uint64_t qt_random_key(uint64_t parent, uint64_t child);
uint64_t qt_random_key_named(uint64_t parent, const char *name);

#define QT_RANDOM_MULTIPLIER_1 0x7feb352dU
#define QT_RANDOM_MULTIPLIER_2 0x846ca68bU

// 32 bits for one element of a mask. Only 32-bit operations, so that kernels can draw a vector at a time.
QT_SHARED uint32_t qt_random_bits(uint64_t key, uint32_t index) {
    uint32_t x = index + (uint32_t)key;
    x = (x ^ (x >> 16)) * QT_RANDOM_MULTIPLIER_1 + (uint32_t)(key >> 32);
    x = (x ^ (x >> 15)) * QT_RANDOM_MULTIPLIER_2;
    return x ^ (x >> 16);
}

// Draws in sequence: `qt_random stream = {.key = key};`.
typedef struct qt_random {
    uint64_t key, counter;
} qt_random;

uint64_t qt_random_next(qt_random *stream);
uint64_t qt_random_below(qt_random *stream, uint64_t bound); // in [0, bound)
double qt_random_uniform(qt_random *stream);                 // in [0, 1)
double qt_random_normal(qt_random *stream);
void qt_random_shuffle(qt_random *stream, uint32_t *items, size_t count);
