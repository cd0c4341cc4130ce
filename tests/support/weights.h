// Seeded weights, owned by test_arena.
#pragma once

#include "base/random.h"
#include "tests/support/test.h"

static inline float *normal_weights(int64_t count, uint64_t seed) {
    float *values = test_alloc((size_t)count, sizeof(float));
    qt_random random = {.key = seed};
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)qt_random_normal(&random);
    return values;
}
