// The product in bf16. Two steps of depth share a 32-bit word, so to gemm.h it is a product of half the
// depth. The file that includes this one defines PAIRED_PRODUCTS.
#pragma once

#include "kernels/simd/gemm.h"

// To nearest, ties to even, in the upper half of each lane.
INLINE vec_bits nearest_bf16(vec value) {
    vec_bits bits = (vec_bits)value;
    const int32_t infinity_bits = 0x7f800000;
    // Just under half a step is added, and exactly half where the upper bits are odd.
    vec_bits rounded = bits + 0x7fff + (bits >> 16 & 1);
    vec_int is_nan = (vec_int)(bits & INT32_MAX) > infinity_bits;
    return (vec_bits)choose(is_nan, splat(NAN), (vec)rounded) & 0xffff0000U;
}

// `high` may be shorter than `low`, and is padded with zeros.
static void pair_up(const float *low, int64_t count, const float *high, int64_t high_count, float *pairs) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec_bits upper = i < high_count ? nearest_bf16(load_some(high + i, high_count - i)) : (vec_bits){0};
        store_some(pairs + i, (vec)(upper | nearest_bf16(load_some(low + i, count - i)) >> 16), count - i);
    }
}

typedef struct pairing {
    qt_matrix x;
    int64_t extent, depth;
    float *pairs;
    int64_t stride;
} pairing;

static void pair_line(void *context, int64_t line, int thread) {
    (void)thread;
    const pairing *p = context;
    qt_matrix x = p->x;
    int64_t half = qt_ceil_div(p->depth, 2);
    if (x.column_stride == 1)
        pair_up(corner(x, line, 0).data, half, corner(x, line, half).data, p->depth - half,
                p->pairs + line * p->stride);
    else
        pair_up(corner(x, 0, line).data, p->extent, corner(x, 0, line + half).data,
                line + half < p->depth ? p->extent : 0, p->pairs + line * p->stride);
}

// x is [extent, depth]. Step p is paired with step p + ceil(depth / 2), so that no lane moves.
static qt_matrix paired(qt_matrix x, int64_t extent, int64_t depth, int threads, float *pairs) {
    int64_t half = qt_ceil_div(depth, 2);
    bool by_rows = x.column_stride == 1;
    int64_t stride = padded_stride(by_rows ? half : extent);
    qt_parallel(threads, by_rows ? extent : half, pair_line, &(pairing){x, extent, depth, pairs, stride});
    return by_rows ? qt_rows(pairs, stride) : qt_transposed(pairs, stride);
}

INLINE qt_matrix flipped(qt_matrix x) {
    return (qt_matrix){x.data, x.column_stride, x.row_stride};
}

// Not for a packed b.
static inline void simd_paired_gemm(qt_backend *backend, const qt_gemm *gemm) {
    int threads = product_threads(backend, gemm);
    qt_gemm pairs = *gemm;
    pairs.k = qt_ceil_div(gemm->k, 2);
    int64_t a_floats = padded_stride(gemm->m) * padded_stride(pairs.k);
    int64_t b_floats = padded_stride(gemm->n) * padded_stride(pairs.k);
    float *scratch = qt_host_scratch(backend, a_floats + b_floats + (int64_t)threads * GEMM_SCRATCH_FLOATS);
    if (!scratch)
        return;
    pairs.a = paired(gemm->a, gemm->m, gemm->k, threads, scratch);
    pairs.b = flipped(paired(flipped(gemm->b), gemm->n, gemm->k, threads, scratch + a_floats));
    share_product(&pairs, threads, scratch + a_floats + b_floats);
}
