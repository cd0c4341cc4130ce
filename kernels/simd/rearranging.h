// Blocks and sets of rows.
#pragma once

#include "kernels/simd/vector.h"

static void copy_block_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_block_copy c = *(const qt_block_copy *)context;
    for (int64_t row = first; row < end; row++)
        if (c.accumulate)
            add_to(c.to + row * c.to_stride, 1, c.from + row * c.from_stride, c.width);
        else
            memcpy(c.to + row * c.to_stride, c.from + row * c.from_stride, (size_t)c.width * sizeof(float));
}

static void simd_copy_block(qt_backend *backend, const qt_block_copy *copy) {
    int64_t task_rows = qt_ceil_div(TASK_ELEMENTS, copy->width);
    qt_parallel_ranges(qt_host_threads(backend, copy->rows * copy->width), copy->rows, task_rows,
                       copy_block_rows, copy);
}

INLINE int64_t member_start(const qt_pooling *p, int64_t member) {
    return (p->members ? p->members[member] : member) * p->width;
}

static void pool_set(void *context, int64_t set, int thread) {
    (void)thread;
    const qt_pooling p = *(const qt_pooling *)context;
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

static void simd_pool(qt_backend *backend, const qt_pooling *pooling) {
    qt_parallel(qt_host_threads(backend, pooling->offsets[pooling->sets] * pooling->width), pooling->sets,
                pool_set, (void *)pooling);
}

static void pool_set_backward(void *context, int64_t set, int thread) {
    (void)thread;
    const qt_pooling p = *(const qt_pooling *)context;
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

static void simd_pool_backward(qt_backend *backend, const qt_pooling *pooling) {
    qt_parallel(qt_host_threads(backend, pooling->offsets[pooling->sets] * pooling->width), pooling->sets,
                pool_set_backward, (void *)pooling);
}
