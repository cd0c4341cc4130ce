// Passes over weights: Quant-Noise and the optimizers.
#pragma once

#include "kernels/simd/vector.h"

static void drop_blocks_of_row(const qt_weight_noise *noise, int64_t row) {
    const int64_t width = noise->width;
    const int64_t block = noise->block;
    int64_t blocks = qt_ceil_div(width, block);
    qt_dropout_mask dropped = qt_mask_of(noise->dropout);
    const float *in = noise->weights + row * width;
    float *out = noise->out + row * width;
    for (int64_t j = 0; j < width; j += LANES)
        store_some(out + j, load_some(in + j, width - j) * dropped.survivor_scale, width - j);
    for (int64_t first = 0; first < blocks; first += LANES) {
        vec_int kept = survivors(dropped, row * blocks + first);
        for (int64_t b = first; b < qt_min(first + LANES, blocks); b++)
            if (!kept[b - first])
                memset(out + b * block, 0, (size_t)qt_min(block, width - b * block) * sizeof(float));
    }
}

static void drop_blocks_of_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    for (int64_t row = first; row < end; row++)
        drop_blocks_of_row(context, row);
}

static void simd_block_noise(qt_backend *backend, const qt_weight_noise *noise) {
    qt_parallel_ranges(qt_host_threads(backend, noise->rows * noise->width), noise->rows, TASK_ROWS,
                       drop_blocks_of_rows, noise);
}

static void round_some(const qt_weight_noise *noise, int64_t first, int64_t end) {
    vec low = {0};
    vec high = {0};
    for (int64_t i = first; i < end; i += LANES) {
        low = smaller(load_some(noise->weights + i, end - i), low);
        high = larger(load_some(noise->weights + i, end - i), high);
    }
    float below_zero = largest_lane(-low);
    float range = largest_lane(high) + below_zero;
    float last_level = (float)((1 << noise->bits) - 1);
    float step = range > 0 ? range / last_level : 1;
    float zero = rintf(below_zero / step);
    qt_dropout_mask chosen = qt_mask_of(noise->dropout);
    for (int64_t i = first; i < end; i += LANES) {
        vec weights = load_some(noise->weights + i, end - i);
        vec level = smaller(splat(last_level), larger(splat(0), nearest_integer(weights / step) + zero));
        store_some(noise->out + i, choose(survivors(chosen, i), weights, (level - zero) * step), end - i);
    }
}

static void round_noisy_row(void *context, int64_t row, int thread) {
    (void)thread;
    const qt_weight_noise *noise = context;
    int64_t width = noise->width;
    for (int64_t j = 0; j < width; j += noise->block)
        round_some(noise, row * width + j, row * width + qt_min(j + noise->block, width));
}

static void simd_scalar_noise(qt_backend *backend, const qt_weight_noise *noise) {
    qt_parallel(qt_host_threads(backend, noise->rows * noise->width), noise->rows, round_noisy_row,
                (void *)noise);
}

// The moments of a weight that gets no gradient decay into denormals, which are slow.
INLINE vec flush_tiny(vec moment) {
    return keep_where(~(magnitude(moment) < 1e-32F), moment);
}

static void adam_range(const void *context, int64_t start, int64_t end, int thread) {
    (void)thread;
    const qt_update u = *(const qt_update *)context;
    for (int64_t i = start; i < end; i += LANES) {
        int64_t left = end - i;
        vec g = u.gradient_scale * load_some(u.gradient + i, left);
        vec first = flush_tiny(u.beta1 * load_some(u.first + i, left) + (1 - u.beta1) * g);
        vec second = flush_tiny(u.beta2 * load_some(u.second + i, left) + (1 - u.beta2) * g * g);
        vec weights = load_some(u.weights + i, left);
        vec change = u.decay * weights + u.step * first / (square_root(second) + u.epsilon);
        store_some(u.weights + i, weights - change, left);
        store_some(u.first + i, first, left);
        store_some(u.second + i, second, left);
        store_some(u.gradient + i, splat(0), left);
    }
}

static void simd_adam(qt_backend *backend, const qt_update *update) {
    qt_parallel_ranges(qt_host_threads(backend, update->count), update->count, TASK_ELEMENTS, adam_range,
                       update);
}

static void sgd_range(const void *context, int64_t start, int64_t end, int thread) {
    (void)thread;
    const qt_update u = *(const qt_update *)context;
    for (int64_t i = start; i < end; i += LANES) {
        int64_t left = end - i;
        vec weights = load_some(u.weights + i, left);
        vec g = u.gradient_scale * load_some(u.gradient + i, left) + u.decay * weights;
        if (u.first) {
            g = flush_tiny(g + u.beta1 * load_some(u.first + i, left));
            store_some(u.first + i, g, left);
        }
        store_some(u.weights + i, weights - u.step * g, left);
        store_some(u.gradient + i, splat(0), left);
    }
}

static void simd_sgd(qt_backend *backend, const qt_update *update) {
    qt_parallel_ranges(qt_host_threads(backend, update->count), update->count, TASK_ELEMENTS, sgd_range,
                       update);
}
