// Blocks and sets of rows.
#pragma once

#include "kernels/simd/vector.h"

static void simd_copy_block(qt_backend *backend, const qt_block_copy *copy) {
    int64_t task_rows = qt_ceil_div(TASK_ELEMENTS, copy->width);
    QT_PARALLEL_FOR(qt_host_threads(backend, copy->rows * copy->width))
    for (int64_t first = 0; first < copy->rows; first += task_rows) {
        const qt_block_copy c = *copy;
        for (int64_t row = first; row < qt_min(first + task_rows, c.rows); row++)
            if (c.accumulate)
                add_to(c.to + row * c.to_stride, 1, c.from + row * c.from_stride, c.width);
            else
                memcpy(c.to + row * c.to_stride, c.from + row * c.from_stride,
                       (size_t)c.width * sizeof(float));
    }
}

INLINE int64_t member_start(const qt_pooling *p, int64_t member) {
    return (p->members ? p->members[member] : member) * p->width;
}

static void simd_pool(qt_backend *backend, const qt_pooling *pooling) {
    QT_PARALLEL_FOR(qt_host_threads(backend, pooling->offsets[pooling->sets] * pooling->width))
    for (int64_t set = 0; set < pooling->sets; set++) {
        const qt_pooling p = *pooling;
        for (int64_t j = 0; j < p.width; j += LANES) {
            vec sum = {0};
            vec largest = splat(-INFINITY);
            for (int64_t i = p.offsets[set]; i < p.offsets[set + 1]; i++) {
                vec x = load_some(p.x + member_start(&p, i) + j, p.width - j);
                sum += x;
                largest = choose(largest >= splat(-INFINITY), larger(largest, x), largest); // keeps a NaN
            }
            store_some(p.y + set * p.width + j,
                       p.mean ? sum / (float)(p.offsets[set + 1] - p.offsets[set]) : largest, p.width - j);
        }
    }
}

static void simd_pool_backward(qt_backend *backend, const qt_pooling *pooling) {
    QT_PARALLEL_FOR(qt_host_threads(backend, pooling->offsets[pooling->sets] * pooling->width))
    for (int64_t set = 0; set < pooling->sets; set++) {
        const qt_pooling p = *pooling;
        for (int64_t j = 0, left = p.width; left > 0; j += LANES, left -= LANES) {
            vec largest = load_some(p.y + set * p.width + j, left);
            vec unspent = load_some(p.y_gradient + set * p.width + j, left);
            vec share = unspent / (float)(p.offsets[set + 1] - p.offsets[set]);
            for (int64_t i = p.offsets[set]; i < p.offsets[set + 1]; i++) {
                int64_t at = member_start(&p, i) + j;
                if (!p.mean) {
                    share = keep_where(load_some(p.x + at, left) == largest, unspent);
                    unspent -= share;
                }
                store_some(p.x_gradient + at, load_some(p.x_gradient + at, left) + share, left);
            }
        }
    }
}
