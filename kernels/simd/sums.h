// Lookups, additions and reductions.
#pragma once

#include "kernels/simd/vector.h"

static void simd_gather(qt_backend *backend, const qt_lookup *lookup) {
    int64_t width = lookup->width;
    int64_t task_rows = qt_ceil_div(TASK_ELEMENTS, width);
    QT_PARALLEL_FOR(qt_host_threads(backend, lookup->count * width))
    for (int64_t first = 0; first < lookup->count; first += task_rows)
        for (int64_t r = first, end = qt_min(first + task_rows, lookup->count); r < end; r++) {
            const float *from = lookup->table + lookup->ids[r] * width;
            float *to = lookup->rows + r * width;
            for (int64_t j = 0; j < width; j += LANES) {
                vec value = lookup->scale * load_some(from + j, width - j);
                store_some(to + j, lookup->accumulate ? value + load_some(to + j, width - j) : value,
                           width - j);
            }
        }
}

// On one thread, since rows collide. Narrow rows, such as a codebook's, avoid masked stores:
// a load cannot be served from one, and the next row is often a neighbour.
static void simd_scatter(qt_backend *backend, const qt_lookup *lookup) {
    (void)backend;
    const qt_lookup s = *lookup;
    int64_t whole = s.width / LANES * LANES;
    for (int64_t r = 0; r < s.count; r++) {
        float *to = s.table + s.ids[r] * s.width;
        const float *from = s.rows + r * s.width;
        add_to(to, s.scale, from, whole);
        for (int64_t j = whole; j < s.width; j++)
            to[j] += s.scale * from[j];
    }
}

static void simd_add_scaled(qt_backend *backend, int64_t count, float scale, const float *x, float *y) {
    QT_PARALLEL_FOR(qt_host_threads(backend, count))
    for (int64_t first = 0; first < count; first += TASK_ELEMENTS)
        add_to(y + first, scale, x + first, qt_min(TASK_ELEMENTS, count - first));
}

static void simd_add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x, float *sums) {
    int64_t tasks = qt_ceil_div(rows, TASK_ROWS);
    float *partial = qt_host_scratch(backend, tasks * width);
    if (!partial)
        return;
    QT_PARALLEL_FOR(qt_host_threads(backend, rows * width))
    for (int64_t task = 0; task < tasks; task++) {
        memset(partial + task * width, 0, (size_t)width * sizeof(float));
        for (int64_t row = task * TASK_ROWS; row < qt_min((task + 1) * TASK_ROWS, rows); row++)
            add_to(partial + task * width, 1, x + row * width, width);
    }
    for (int64_t task = 0; task < tasks; task++)
        add_to(sums, 1, partial + task * width, width);
}

static void simd_sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum) {
    int64_t tasks = qt_ceil_div(count, TASK_ELEMENTS);
    float *partial = qt_host_scratch(backend, tasks);
    if (!partial)
        return;
    QT_PARALLEL_FOR(qt_host_threads(backend, count))
    for (int64_t task = 0; task < tasks; task++) {
        int64_t first = task * TASK_ELEMENTS;
        partial[task] = dot(x + first, x + first, qt_min(TASK_ELEMENTS, count - first));
    }
    double total = 0;
    for (int64_t task = 0; task < tasks; task++)
        total += partial[task];
    *sum = (float)total;
}
