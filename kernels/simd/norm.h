// Residual, dropout and layer norm in one pass over each row.
#pragma once

#include "kernels/simd/softmax.h"

// The sum of x - centre, or of its squares. Four sums hide each other's latency.
INLINE float centred_sum(const float *x, int64_t width, float centre, const bool squares) {
    vec sums[4] = {0};
    int64_t j = 0;
    for (; j + 4L * LANES <= width; j += 4L * LANES) {
        QT_UNROLL(4)
        for (int64_t i = 0; i < 4; i++) {
            vec centred = load(x + j + i * LANES) - centre;
            sums[i] += squares ? centred * centred : centred;
        }
    }
    for (; j < width; j += LANES) {
        vec centred = keep_where(first_lanes(width - j), load_some(x + j, width - j) - centre);
        sums[0] += squares ? centred * centred : centred;
    }
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE vec gains(const qt_norm *norm, int64_t column, int64_t left) {
    return load_some(norm->gain + column, left) + norm->gain_offset;
}

INLINE void normalise_vector(const qt_norm *norm, int64_t at, int64_t column, int64_t left, float mean,
                             float inverse) {
    vec y = (load_some(norm->sum + at + column, left) - mean) * inverse * gains(norm, column, left);
    store_some(norm->y + at + column, norm->bias ? y + load_some(norm->bias + column, left) : y, left);
}

// A few rows at a time, so that each one's sums and root overlap with the others'.
INLINE void normalise_rows(const qt_norm *norm, int64_t first, int64_t end) {
    int64_t width = norm->width;
    float *moments = norm->moments;
    for (int64_t row = first; row < end; row++)
        moments[2 * row] =
            norm->rms ? 0 : centred_sum(norm->sum + row * width, width, 0, false) / (float)width;
    for (int64_t row = first; row < end; row++) {
        float variance = centred_sum(norm->sum + row * width, width, moments[2 * row], true) / (float)width;
        moments[2 * row + 1] = 1 / sqrtf(variance + norm->epsilon);
    }
    for (int64_t row = first; row < end; row++) {
        float mean = moments[2 * row];
        float inverse = moments[2 * row + 1];
        int64_t j = 0;
        QT_UNROLL(4)
        for (; j + LANES <= width; j += LANES)
            normalise_vector(norm, row * width, j, LANES, mean, inverse);
        if (j < width)
            normalise_vector(norm, row * width, j, width - j, mean, inverse);
    }
}

// out = residual? + dropout(x), over the elements [first, end)
INLINE void add_dropped(const float *x, const float *residual, qt_dropout_mask dropped, int64_t first,
                        int64_t end, float *out) {
    if (out == x && !residual && !dropped.threshold)
        return;
    for (int64_t i = first; i < end; i += LANES) {
        vec value = drop(dropped, i, load_some(x + i, end - i));
        store_some(out + i, residual ? value + load_some(residual + i, end - i) : value, end - i);
    }
}

static void norm_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    enum { ROWS_AT_ONCE = 4 };
    const qt_norm norm = *(const qt_norm *)context;
    qt_dropout_mask dropped = qt_mask_of(norm.dropout);
    for (int64_t row = first; row < end; row += ROWS_AT_ONCE) {
        int64_t last = qt_min(row + ROWS_AT_ONCE, end);
        add_dropped(norm.x, norm.residual, dropped, row * norm.width, last * norm.width, norm.sum);
        if (norm.gain)
            normalise_rows(&norm, row, last);
    }
}

static void simd_norm(qt_backend *backend, const qt_norm *norm) {
    qt_parallel_ranges(qt_host_threads(backend, norm->rows * norm->width), norm->rows, TASK_ROWS, norm_rows,
                       norm);
}

static void normalise_row_backward(const qt_norm *norm, float *dy, int64_t row, float *d_gain,
                                   float *d_bias) {
    int64_t width = norm->width;
    const float *sum = norm->sum + row * width;
    float mean = norm->moments[2 * row];
    float inverse = norm->moments[2 * row + 1];
    vec sum_g = {0};
    vec sum_gz = {0};
    for (int64_t j = 0; j < width; j += LANES) {
        int64_t left = width - j;
        vec z = (load_some(sum + j, left) - mean) * inverse;
        vec incoming = load_some(dy + j, left);
        vec g = incoming * gains(norm, j, left);
        sum_g += g;
        sum_gz += g * z;
        store_some(d_gain + j, load_some(d_gain + j, left) + incoming * z, left);
        store_some(d_bias + j, load_some(d_bias + j, left) + incoming, left);
    }
    float mean_g = norm->rms ? 0 : sum_lanes(sum_g) / (float)width;
    float mean_gz = sum_lanes(sum_gz) / (float)width;
    for (int64_t j = 0; j < width; j += LANES) {
        int64_t left = width - j;
        vec z = (load_some(sum + j, left) - mean) * inverse;
        vec g = load_some(dy + j, left) * gains(norm, j, left);
        store_some(dy + j, (g - mean_g - z * mean_gz) * inverse, left);
    }
}

typedef struct norm_pass {
    const qt_norm *norm;
    const qt_norm_gradients *grad;
    float *partial;
} norm_pass;

static void norm_rows_backward(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const norm_pass *pass = context;
    const qt_norm *norm = pass->norm;
    const qt_norm_gradients *grad = pass->grad;
    int64_t width = norm->width;
    qt_dropout_mask dropped = qt_mask_of(norm->dropout);
    float *sums = pass->partial + first / TASK_ROWS * 2 * width;
    memset(sums, 0, 2 * (size_t)width * sizeof(float));
    for (int64_t row = first; row < end; row++) {
        if (norm->gain)
            normalise_row_backward(norm, grad->y + row * width, row, sums, sums + width);
        if (grad->x)
            add_dropped(grad->y, NULL, dropped, row * width, (row + 1) * width, grad->x);
    }
}

static void simd_norm_backward(qt_backend *backend, const qt_norm *norm, const qt_norm_gradients *grad) {
    int64_t width = norm->width;
    int64_t tasks = qt_ceil_div(norm->rows, TASK_ROWS);
    float *partial = qt_host_scratch(backend, tasks * 2 * width); // [tasks, gain and bias]
    if (!partial)
        return;
    qt_parallel_ranges(qt_host_threads(backend, norm->rows * width), norm->rows, TASK_ROWS,
                       norm_rows_backward, &(norm_pass){norm, grad, partial});
    for (int64_t task = 0; task < tasks; task++) {
        if (grad->gain)
            add_to(grad->gain, 1, partial + task * 2 * width, width);
        if (grad->bias)
            add_to(grad->bias, 1, partial + task * 2 * width + width, width);
    }
}
