// Lookups, additions and reductions.
#pragma once

#include "kernels/simd/vector.h"

static void gather_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_lookup *lookup = context;
    int64_t width = lookup->width;
    for (int64_t r = first; r < end; r++) {
        const float *from = lookup->table + lookup->ids[r] * width;
        float *to = lookup->rows + r * width;
        for (int64_t j = 0; j < width; j += LANES) {
            vec value = lookup->scale * load_some(from + j, width - j);
            store_some(to + j, lookup->accumulate ? value + load_some(to + j, width - j) : value, width - j);
        }
    }
}

static inline void simd_gather(qt_backend *backend, const qt_lookup *lookup) {
    int64_t width = lookup->width;
    int64_t task_rows = qt_ceil_div(TASK_ELEMENTS, width);
    qt_parallel_ranges(qt_host_threads(backend, lookup->count * width), lookup->count, task_rows, gather_rows,
                       lookup);
}

// On one thread, since rows collide. Narrow rows, such as a codebook's, avoid masked stores:
// a load cannot be served from one, and the next row is often a neighbour.
static inline void simd_scatter(qt_backend *backend, const qt_lookup *lookup) {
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

typedef struct summands {
    const float *x;
    float *sums;
    int64_t width;
    float scale;
} summands;

static void add_scaled_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const summands *s = context;
    add_to(s->sums + first, s->scale, s->x + first, end - first);
}

static inline void simd_add_scaled(qt_backend *backend, int64_t count, float scale, const float *x,
                                   float *y) {
    qt_parallel_ranges(qt_host_threads(backend, count), count, TASK_ELEMENTS, add_scaled_range,
                       &(summands){x, y, .scale = scale});
}

static void add_some_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const summands *s = context;
    float *sums = s->sums + first / TASK_ROWS * s->width;
    memset(sums, 0, (size_t)s->width * sizeof(float));
    for (int64_t row = first; row < end; row++)
        add_to(sums, 1, s->x + row * s->width, s->width);
}

static inline void simd_add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x,
                                 float *sums) {
    int64_t tasks = qt_ceil_div(rows, TASK_ROWS);
    float *partial = qt_host_scratch(backend, tasks * width);
    if (!partial)
        return;
    qt_parallel_ranges(qt_host_threads(backend, rows * width), rows, TASK_ROWS, add_some_rows,
                       &(summands){x, partial, .width = width});
    for (int64_t task = 0; task < tasks; task++)
        add_to(sums, 1, partial + task * width, width);
}

static void sum_some_squares(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const summands *s = context;
    s->sums[first / TASK_ELEMENTS] = dot(s->x + first, s->x + first, end - first);
}

static inline void simd_sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum) {
    int64_t tasks = qt_ceil_div(count, TASK_ELEMENTS);
    float *partial = qt_host_scratch(backend, tasks);
    if (!partial)
        return;
    qt_parallel_ranges(qt_host_threads(backend, count), count, TASK_ELEMENTS, sum_some_squares,
                       &(summands){.x = x, .sums = partial});
    double total = 0;
    for (int64_t task = 0; task < tasks; task++)
        total += partial[task];
    *sum = (float)total;
}
