// The largest values of each row, with the normaliser of its softmax, in two passes over a row in the cache.
// The first finds the peak of each of many interleaved sets of columns. The k-th largest peak is a floor for
// the k-th largest value, and so close to it that the second pass, which sums the exponentials, has only a
// few more than k values to sort.
#pragma once

#include "kernels/simd/softmax.h"

enum { PEAK_VECTORS = 32 / LANES, PEAKS = PEAK_VECTORS * LANES, STRETCH = 64 };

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

// sum + 2^(rate x) for an x of at most 0, in half the steps of `exponential`. A term is good to 3e-6, is
// exact at 0, and never falls below about 2^-120.
INLINE vec add_power(vec sum, vec x, float rate) {
    const float shift = ROUNDING_SHIFT + QT_F32_EXPONENT_BIAS;
    vec power = larger(splat(-120), x * rate);
    vec shifted = power + shift;
    vec r = power - (shifted - shift);
    vec series = (((0.00958285345F * r + 0.0559064276F) * r + 0.240240986F) * r + 0.693124193F) * r + 1;
    return sum + series * (vec)((vec_bits)shifted << QT_F32_MANTISSA_BITS);
}

typedef struct top_list {
    const qt_top_k *top;
    int64_t row, offered;
    float floor;
} top_list;

// A NaN is offered too, so that k values always are.
static void offer_columns(top_list *list, int64_t first, int64_t end) {
    const qt_top_k *top = list->top;
    const float *x = top->x + list->row * top->width;
    for (int64_t j = first; j < end; j += LANES)
        if (any_lane(~(load_some(x + j, end - j) < list->floor)))
            for (int64_t column = j; column < qt_min(j + LANES, end); column++)
                if (!(x[column] < list->floor))
                    qt_top_k_offer(top, list->row, column, list->offered++);
    const float *least_kept = top->values + (list->row + 1) * top->k - 1;
    if (list->offered >= top->k && *least_kept > list->floor)
        list->floor = *least_kept;
}

static void top_k_row(void *context, int64_t r, int thread) {
    (void)thread;
    const qt_top_k *top = context;
    const int64_t width = top->width;
    const float *x = top->x + r * width;
    const row_survey row = survey_row(x, width, top->k);
    const float rate = top->scale * (float)M_LOG2E;
    top_list list = {top, r, .floor = row.floor};
    vec sums[2] = {0};
    int64_t first = 0;
    for (; first + STRETCH <= width; first += STRETCH) {
        vec peak = splat(-INFINITY);
        QT_UNROLL(16)
        for (int64_t i = 0; i < STRETCH / LANES; i++) {
            vec value = load(x + first + i * LANES);
            peak = larger(peak, value);
            sums[i % 2] = add_power(sums[i % 2], value - row.largest, rate);
        }
        for (int64_t j = 0; j < STRETCH; j += 16)
            __builtin_prefetch(x + width + first + j); // the next row
        if (any_lane(~(peak < list.floor)))
            offer_columns(&list, first, first + STRETCH);
    }
    offer_columns(&list, first, width);
    float sum = sum_lanes(sums[0] + sums[1]) +
                row_exponentials(x + first, width - first, top->scale, row.largest, NULL);
    if (top->log_sums)
        top->log_sums[r] = row.is_finite ? logf(sum) : NAN;
}

static void simd_top_k(qt_backend *backend, const qt_top_k *top) {
    qt_parallel(qt_host_threads(backend, top->rows * top->width), top->rows, top_k_row, (void *)top);
}
