// The largest values of each row, with the normaliser of its softmax, in two passes over a row in the cache.
// The first finds the peak of each of many interleaved sets of columns. The k-th largest peak is a floor for
// the k-th largest value, and so close to it that the second pass, which sums the exponentials, has only a
// few more than k values to sort.
#pragma once

#include "kernels/simd/softmax.h"

enum { PEAK_VECTORS = 32 / LANES, PEAKS = PEAK_VECTORS * LANES };

INLINE vec_int counts_at_least(const float *peaks, vec value) {
    vec_int counts = {0};
    for (int i = 0; i < PEAKS; i++)
        counts -= splat(peaks[i]) >= value;
    return counts;
}

typedef struct row_survey {
    float largest, floor;
    bool is_finite;
} row_survey;

static row_survey survey_row(const float *x, int64_t width, int64_t k) {
    vec peaks[PEAK_VECTORS];
    vec squares[PEAK_VECTORS] = {0};
    for (int i = 0; i < PEAK_VECTORS; i++)
        peaks[i] = splat(-INFINITY);
    int64_t j = 0;
    for (; j + PEAKS <= width; j += PEAKS) {
        QT_UNROLL(8)
        for (int64_t i = 0; i < PEAK_VECTORS; i++) {
            vec value = load(x + j + i * LANES);
            peaks[i] = larger(peaks[i], value);
            squares[i] += value * value;
        }
    }
    float all[PEAKS];
    vec largest = splat(j < width ? row_largest(x + j, width - j) : -INFINITY);
    float sum = dot(x + j, x + j, width - j);
    for (int64_t i = 0; i < PEAK_VECTORS; i++) {
        store(all + i * LANES, peaks[i]);
        largest = larger(largest, peaks[i]);
        sum += sum_lanes(squares[i]);
    }
    vec floor = splat(-INFINITY);
    for (int i = 0; isfinite(sum) && i < PEAK_VECTORS; i++)
        floor = choose(counts_at_least(all, peaks[i]) >= (int32_t)k, larger(floor, peaks[i]), floor);
    return (row_survey){largest_lane(largest), largest_lane(floor), isfinite(sum)};
}

static void top_k_row(void *context, int64_t r, int thread) {
    (void)thread;
    enum { STRETCH = 8 * LANES };
    const qt_top_k *top = context;
    const float *x = top->x + r * top->width;
    const row_survey row = survey_row(x, top->width, top->k);
    const float scale = top->scale;
    float floor = row.floor;
    int64_t offered = 0;
    vec sum = {0};
    for (int64_t first = 0; first < top->width; first += STRETCH) {
        int64_t end = qt_min(first + STRETCH, top->width);
        vec peak = splat(-INFINITY);
        for (int64_t j = first; j < end; j += LANES) {
            vec value = load_some(x + j, end - j);
            if (__builtin_expect(end - j < LANES, 0))
                value = choose(first_lanes(end - j), value, splat(-INFINITY));
            peak = larger(peak, value);
            sum += exponential((value - row.largest) * scale);
        }
        // A NaN is offered too, so that k values always are.
        for (int64_t j = first; any_lane(~(peak < floor)) && j < end; j += LANES)
            if (any_lane(~(load_some(x + j, end - j) < floor)))
                for (int64_t column = j; column < qt_min(j + LANES, end); column++)
                    if (!(x[column] < floor))
                        qt_top_k_offer(top, r, column, offered++);
        if (offered >= top->k && top->values[(r + 1) * top->k - 1] > floor)
            floor = top->values[(r + 1) * top->k - 1];
    }
    if (top->log_sums)
        top->log_sums[r] = row.is_finite ? logf(sum_lanes(sum)) : NAN;
}

static void simd_top_k(qt_backend *backend, const qt_top_k *top) {
    qt_parallel(qt_host_threads(backend, top->rows * top->width), top->rows, top_k_row, (void *)top);
}
