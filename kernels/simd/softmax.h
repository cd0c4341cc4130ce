// Kernels over rows of logits.
#pragma once

#include "kernels/reference/reference.h"
#include "kernels/simd/vector.h"

INLINE float row_largest(const float *x, int64_t count) {
    vec largest = splat(-INFINITY);
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES)
        largest = larger(largest, load(x + j));
    if (j < count)
        largest = larger(largest, choose(first_lanes(count - j), load_some(x + j, count - j), largest));
    return largest_lane(largest);
}

// The sum of exp(scale * (x - largest)). `out`, if given, gets the terms.
INLINE float row_exponentials(const float *x, int64_t count, float scale, float largest, float *out) {
    vec sum = {0};
    for (int64_t j = 0; j < count; j += LANES) {
        vec term = exponential((load_some(x + j, count - j) - largest) * scale);
        sum += count - j >= LANES ? term : keep_where(first_lanes(count - j), term);
        if (out)
            store_some(out + j, term, count - j);
    }
    return sum_lanes(sum);
}

INLINE float row_sum(const float *x, int64_t count) {
    vec sum = {0};
    for (int64_t j = 0; j < count; j += LANES)
        sum += load_some(x + j, count - j);
    return sum_lanes(sum);
}

// x = scale * x + offset
INLINE void row_affine(float *x, int64_t count, float scale, float offset) {
    for (int64_t j = 0; j < count; j += LANES)
        store_some(x + j, load_some(x + j, count - j) * scale + offset, count - j);
}

static void cross_entropy_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_cross_entropy *loss = context;
    int64_t classes = loss->classes;
    float other_share = classes > 1 ? loss->smoothing / (float)(classes - 1) : 0;
    float target_extra = 1 - loss->smoothing - other_share;
    for (int64_t r = first; r < end; r++) {
        float *x = loss->logits + r * classes;
        float largest = row_largest(x, classes);
        float target_logit = x[loss->targets[r]];
        double logit_sum = other_share > 0 ? row_sum(x, classes) : 0;
        float sum = row_exponentials(x, classes, 1, largest, x);
        double log_normaliser = largest + log((double)sum);
        double nll = log_normaliser - target_logit;
        loss->losses[2 * r] =
            (float)(target_extra * nll + other_share * ((double)classes * log_normaliser - logit_sum));
        loss->losses[2 * r + 1] = (float)nll;
        if (loss->gradient) {
            row_affine(x, classes, 1 / sum, -other_share);
            x[loss->targets[r]] -= target_extra;
        }
    }
}

static void simd_cross_entropy(qt_backend *backend, const qt_cross_entropy *loss) {
    qt_parallel_ranges(qt_host_threads(backend, loss->rows * loss->classes), loss->rows, 4,
                       cross_entropy_rows, loss);
}

typedef struct scaled_logits {
    float *x;
    int64_t width;
    float scale;
} scaled_logits;

static void log_softmax_row(void *context, int64_t r, int thread) {
    (void)thread;
    const scaled_logits *logits = context;
    int64_t width = logits->width;
    float scale = logits->scale;
    float *row = logits->x + r * width;
    float largest = row_largest(row, width);
    float log_sum = logf(row_exponentials(row, width, scale, largest, NULL));
    for (int64_t j = 0; j < width; j += LANES)
        store_some(row + j, (load_some(row + j, width - j) - largest) * scale - log_sum, width - j);
}

static void simd_log_softmax(qt_backend *backend, int64_t rows, int64_t width, float scale, float *x) {
    qt_parallel(qt_host_threads(backend, rows * width), rows, log_softmax_row,
                &(scaled_logits){x, width, scale});
}

typedef struct compared_rows {
    const float *log_p, *log_q;
    int64_t width;
    float *out;
} compared_rows;

static void divergence_row(void *context, int64_t r, int thread) {
    (void)thread;
    const compared_rows c = *(const compared_rows *)context;
    vec sum = {0};
    for (int64_t j = 0; j < c.width; j += LANES) {
        vec p = load_some(c.log_p + r * c.width + j, c.width - j);
        sum += exponential(p) * (p - load_some(c.log_q + r * c.width + j, c.width - j));
    }
    c.out[r] = sum_lanes(sum);
}

static void simd_divergence(qt_backend *backend, int64_t rows, int64_t width, const float *log_p,
                            const float *log_q, float *out) {
    qt_parallel(qt_host_threads(backend, rows * width), rows, divergence_row,
                &(compared_rows){log_p, log_q, width, out});
}
