#pragma once

#include "kernels/simd/vector.h"

static void rotate_row(const qt_rotation *rotation, int64_t row) {
    int64_t half = rotation->head_width / 2;
    const float *angles = rotation->angles + row * rotation->head_width;
    for (int64_t i = 0; i < half; i += LANES) {
        vec sine = load_some(angles + i, half - i) * (rotation->inverse ? -1.0F : 1.0F);
        vec cosine = load_some(angles + half + i, half - i);
        for (int64_t head = 0; head < rotation->heads; head++) {
            float *x = rotation->x + (row * rotation->heads + head) * rotation->head_width + i;
            vec first = load_some(x, half - i);
            vec second = load_some(x + half, half - i);
            store_some(x, first * cosine - second * sine, half - i);
            store_some(x + half, second * cosine + first * sine, half - i);
        }
    }
}

static void simd_rotate(qt_backend *backend, const qt_rotation *rotation) {
    QT_PARALLEL_FOR(qt_host_threads(backend, rotation->rows * rotation->heads * rotation->head_width))
    for (int64_t first = 0; first < rotation->rows; first += TASK_ROWS)
        for (int64_t row = first; row < qt_min(first + TASK_ROWS, rotation->rows); row++)
            rotate_row(rotation, row);
}
