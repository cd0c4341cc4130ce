// Fake quantization with a straight-through gradient; see qt_grid.
#pragma once

#include "kernels/reference/reference.h"
#include "kernels/simd/vector.h"

// A grid at its threshold, ready for a loop.
typedef struct rounder {
    vec scale, inverse, low, high;
} rounder;

INLINE rounder rounder_of(qt_grid grid, float threshold) {
    float scale = qt_grid_scale(grid, threshold);
    return (rounder){splat(scale), splat(1 / scale), splat(grid.low), splat(grid.high)};
}

// `steps` is x / scale.
INLINE vec level_of(const rounder *r, vec steps) {
    return smaller(r->high, larger(r->low, nearest_integer(steps)));
}

// From the gradient of the rounded value to that of x.
INLINE vec level_backward(const rounder *r, vec steps, vec gradient, vec *scale_gradient) {
    vec level = level_of(r, steps);
    vec_int inside = level == nearest_integer(steps);
    *scale_gradient += gradient * (level - keep_where(inside, steps));
    return keep_where(inside, gradient);
}

static void round_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_rounding *r = context;
    const rounder grid = rounder_of(r->grid, *r->threshold);
    for (int64_t i = first; i < end; i += LANES)
        store_some(r->y + i, level_of(&grid, load_some(r->x + i, end - i) / grid.scale) * grid.scale,
                   end - i);
}

static void simd_round(qt_backend *backend, const qt_rounding *r) {
    if (r->rank)
        *r->threshold = qt_reference_ranked_magnitude(r->x, r->count, r->rank);
    qt_parallel_ranges(qt_host_threads(backend, r->count), r->count, TASK_ELEMENTS, round_range, r);
}

typedef struct rounding_pass {
    const qt_rounding *rounding;
    float *partial;
} rounding_pass;

static void round_range_backward(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const rounding_pass *pass = context;
    const qt_rounding *r = pass->rounding;
    const rounder grid = rounder_of(r->grid, *r->threshold);
    vec sum = {0};
    for (int64_t i = first; i < end; i += LANES) {
        vec steps = load_some(r->x + i, end - i) / grid.scale;
        store_some(r->y + i, level_backward(&grid, steps, load_some(r->y + i, end - i), &sum), end - i);
    }
    pass->partial[first / TASK_ELEMENTS] = sum_lanes(sum);
}

static void simd_round_backward(qt_backend *backend, const qt_rounding *r) {
    int64_t tasks = qt_ceil_div(r->count, TASK_ELEMENTS);
    float *partial = qt_host_scratch(backend, tasks);
    if (!partial)
        return;
    qt_parallel_ranges(qt_host_threads(backend, r->count), r->count, TASK_ELEMENTS, round_range_backward,
                       &(rounding_pass){r, partial});
    double scale_gradient = 0;
    for (int64_t task = 0; task < tasks; task++)
        scale_gradient += partial[task];
    qt_reference_pass_to_threshold(r, scale_gradient);
}
