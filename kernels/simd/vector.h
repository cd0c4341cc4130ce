// The thin vector layer. The headers of this folder are written once over it, and compiled once per
// instruction set by a file that defines LANES and TILE_ROWS and includes table.h.
#pragma once

#include "base/numbers.h"
#include "base/random.h"
#include "base/threads.h"
#include "kernels/host.h"

#include <math.h>
#include <string.h>

#if LANES == 16 && defined(__AVX512F__)
#define NATIVE_AVX512
#include <immintrin.h>
#elif LANES == 8 && defined(__AVX2__)
#define NATIVE_AVX2
#include <immintrin.h>
#elif LANES == 4 && defined(__aarch64__)
#define NATIVE_NEON
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define QT_PRAGMA(text) _Pragma(#text)
#define QT_UNROLL(count) QT_PRAGMA(GCC unroll count)

// Stops the compiler from loading a value once for each use, or from regrouping a sum into more registers.
#if (defined(NATIVE_AVX512) || defined(NATIVE_AVX2)) && !defined(QT_EMULATED)
#define IN_REGISTER(value) __asm__("" : "+v"(value))
#else
#define IN_REGISTER(value) (void)(value)
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_int __attribute__((vector_size(4 * LANES)));
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));

// The value in every lane. GCC broadcasts a scalar that meets a vector, and x - 0 is x even for -0.
INLINE vec splat(float value) {
    return value - (vec){0};
}

INLINE vec_int lane_indices(void) {
    static const int32_t indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_int result;
    memcpy(&result, indices, sizeof result);
    return result;
}

// All ones in the first `count` lanes.
INLINE vec_int first_lanes(int64_t count) {
    return lane_indices() < (int32_t)qt_min(count, LANES);
}

INLINE vec choose(vec_int mask, vec yes, vec no) {
    return (vec)((mask & (vec_int)yes) | (~mask & (vec_int)no));
}

INLINE vec keep_where(vec_int mask, vec value) {
    return (vec)(mask & (vec_int)value);
}

INLINE vec load(const float *from) {
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void fetch_bytes(const void *from, int64_t bytes) {
    for (int64_t line = 0; line < bytes; line += 64)
        __builtin_prefetch((const char *)from + line);
}

INLINE void store(float *to, vec value) {
    memcpy(to, &value, sizeof value);
}

// Both touch min(count, LANES) floats, for a count of 1 or more. Missing lanes read as 0.
INLINE vec load_some(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if defined(NATIVE_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(NATIVE_AVX2)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    float lanes[LANES] = {0};
    memcpy(lanes, from, (size_t)qt_min(count, LANES) * sizeof(float));
    return load(lanes);
#endif
}

INLINE void store_some(float *to, vec value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
#if defined(NATIVE_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), value);
#elif defined(NATIVE_AVX2)
    // In pieces, since a masked store takes some forty operations on AMD's processors.
    __m128 piece = _mm256_castps256_ps128(value);
    if (count & 4) {
        _mm_storeu_ps(to, piece);
        piece = _mm256_extractf128_ps(value, 1);
    }
    if (count & 2) {
        memcpy(to + (count & 4), &piece, 2 * sizeof(float));
        piece = _mm_movehl_ps(piece, piece);
    }
    if (count & 1)
        to[count - 1] = piece[0];
#else
    memcpy(to, &value, (size_t)count * sizeof(float));
#endif
}

// If either is NaN, both give b. Put the data there, and a NaN is never hidden.
INLINE vec larger(vec a, vec b) {
#if defined(NATIVE_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(NATIVE_AVX2)
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vec smaller(vec a, vec b) {
#if defined(NATIVE_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(NATIVE_AVX2)
    return _mm256_min_ps(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE vec square_root(vec value) {
#if defined(NATIVE_AVX512)
    return _mm512_sqrt_ps(value);
#elif defined(NATIVE_AVX2)
    return _mm256_sqrt_ps(value);
#elif defined(NATIVE_NEON)
    return vsqrtq_f32(value);
#else
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = sqrtf(value[lane]);
    return value;
#endif
}

INLINE bool any_lane(vec_int mask) {
#if defined(NATIVE_AVX512)
    return _mm512_movepi32_mask((__m512i)mask) != 0;
#elif defined(NATIVE_AVX2)
    return _mm256_movemask_ps((vec)mask) != 0;
#elif defined(NATIVE_NEON)
    return vmaxvq_u32((uint32x4_t)mask) != 0;
#else
    int32_t any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= mask[lane];
    return any != 0;
#endif
}

typedef float quad __attribute__((vector_size(16)));

#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)

// In each four lanes: a[i], a[j], b[k], b[l].
#define QUAD_AT(n, i, j, k, l) (n) + (i), (n) + (j), LANES + (n) + (k), LANES + (n) + (l)
#if LANES == 4
#define PICK_IN_QUADS(a, b, ...) SHUFFLE(a, b, QUAD_AT(0, __VA_ARGS__))
#elif LANES == 8
#define PICK_IN_QUADS(a, b, ...) SHUFFLE(a, b, QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__))
#else
#define PICK_IN_QUADS(a, b, ...)                                                             \
    SHUFFLE(a, b, QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__), QUAD_AT(8, __VA_ARGS__), \
            QUAD_AT(12, __VA_ARGS__))
#endif

// Lane i gets lane i ^ distance.
#define SWAPPED_AT(n, distance) \
    (n) ^ (distance), ((n) + 1) ^ (distance), ((n) + 2) ^ (distance), ((n) + 3) ^ (distance)
#if LANES == 4
#define SWAP_LANES(a, d) SHUFFLE(a, a, SWAPPED_AT(0, d))
#elif LANES == 8
#define SWAP_LANES(a, d) SHUFFLE(a, a, SWAPPED_AT(0, d), SWAPPED_AT(4, d))
#else
#define SWAP_LANES(a, d) \
    SHUFFLE(a, a, SWAPPED_AT(0, d), SWAPPED_AT(4, d), SWAPPED_AT(8, d), SWAPPED_AT(12, d))
#endif

INLINE quad quad_of(vec value, const int part) {
#if LANES == 4
    (void)part;
    return value;
#elif LANES == 8
    return part ? SHUFFLE(value, value, 4, 5, 6, 7) : SHUFFLE(value, value, 0, 1, 2, 3);
#else
    return part == 0   ? SHUFFLE(value, value, 0, 1, 2, 3)
           : part == 1 ? SHUFFLE(value, value, 4, 5, 6, 7)
           : part == 2 ? SHUFFLE(value, value, 8, 9, 10, 11)
                       : SHUFFLE(value, value, 12, 13, 14, 15);
#endif
}

INLINE vec join_quads(const quad *parts) {
#if LANES == 4
    return parts[0];
#elif LANES == 8
    return SHUFFLE(parts[0], parts[1], 0, 1, 2, 3, 4, 5, 6, 7);
#else
    return SHUFFLE(SHUFFLE(parts[0], parts[1], 0, 1, 2, 3, 4, 5, 6, 7),
                   SHUFFLE(parts[2], parts[3], 0, 1, 2, 3, 4, 5, 6, 7), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
                   12, 13, 14, 15);
#endif
}

// Each four floats lie `stride` past the four before.
INLINE vec load_quads(const float *from, int64_t stride) {
    quad parts[LANES / 4];
    QT_UNROLL(4)
    for (int part = 0; part < LANES / 4; part++)
        memcpy(&parts[part], from + part * stride, sizeof(quad));
    return join_quads(parts);
}

INLINE quad sum_quads(vec value) {
    quad sum = quad_of(value, 0);
    QT_UNROLL(4)
    for (int part = 1; part < LANES / 4; part++)
        sum += quad_of(value, part);
    return sum;
}

INLINE float sum_lanes(vec value) {
    quad sum = sum_quads(value);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

// In each four lanes, lane i gets the sum of those of the i-th vector.
INLINE vec add_within_quads(vec a, vec b, vec c, vec d) {
    vec first = PICK_IN_QUADS(a, b, 0, 1, 0, 1) + PICK_IN_QUADS(a, b, 2, 3, 2, 3);
    vec second = PICK_IN_QUADS(c, d, 0, 1, 0, 1) + PICK_IN_QUADS(c, d, 2, 3, 2, 3);
    return PICK_IN_QUADS(first, second, 0, 2, 0, 2) + PICK_IN_QUADS(first, second, 1, 3, 1, 3);
}

// Within each four lanes, lane j of vector i and lane i of vector j change places.
INLINE void transpose_in_quads(vec *v) {
    vec low[2] = {PICK_IN_QUADS(v[0], v[1], 0, 1, 0, 1), PICK_IN_QUADS(v[2], v[3], 0, 1, 0, 1)};
    vec high[2] = {PICK_IN_QUADS(v[0], v[1], 2, 3, 2, 3), PICK_IN_QUADS(v[2], v[3], 2, 3, 2, 3)};
    v[0] = PICK_IN_QUADS(low[0], low[1], 0, 2, 0, 2);
    v[1] = PICK_IN_QUADS(low[0], low[1], 1, 3, 1, 3);
    v[2] = PICK_IN_QUADS(high[0], high[1], 0, 2, 0, 2);
    v[3] = PICK_IN_QUADS(high[0], high[1], 1, 3, 1, 3);
}

INLINE float largest_lane(vec value) {
    value = larger(value, PICK_IN_QUADS(value, value, 1, 0, 3, 2));
    value = larger(value, PICK_IN_QUADS(value, value, 2, 3, 0, 1));
    float largest = value[0];
    QT_UNROLL(4)
    for (int lane = 4; lane < LANES; lane += 4)
        largest = largest > value[lane] ? largest : value[lane];
    return largest;
}

// The index of the first of the largest lanes. If one is NaN, it is still that of some lane.
INLINE int first_largest_lane(vec value) {
#if defined(NATIVE_AVX512)
    vec largest = larger(value, _mm512_shuffle_f32x4(value, value, _MM_SHUFFLE(1, 0, 3, 2)));
    largest = larger(largest, _mm512_shuffle_f32x4(largest, largest, _MM_SHUFFLE(2, 3, 0, 1)));
#elif defined(NATIVE_AVX2)
    vec largest = larger(value, _mm256_permute2f128_ps(value, value, 1));
#else
    vec largest = splat(largest_lane(value));
#endif
    largest = larger(largest, PICK_IN_QUADS(largest, largest, 1, 0, 3, 2));
    largest = larger(largest, PICK_IN_QUADS(largest, largest, 2, 3, 0, 1));
    unsigned lanes = 1U << (LANES - 1);
#if defined(NATIVE_AVX512)
    lanes |= _mm512_cmp_ps_mask(value, largest, _CMP_NLT_UQ);
#elif defined(NATIVE_AVX2)
    lanes |= (unsigned)_mm256_movemask_ps((vec) ~(value < largest));
#else
    for (int lane = 0; lane < LANES; lane++)
        lanes |= (value[lane] < largest[lane] ? 0U : 1U) << lane;
#endif
    return __builtin_ctz(lanes);
}

INLINE vec magnitude(vec value) {
    return (vec)((vec_int)value & INT32_MAX);
}

// Adding this pushes the fraction out of the mantissa and leaves the integer in its low bits.
#define ROUNDING_SHIFT 0x1.8p23F

// To the nearest integer, ties to even, for magnitudes below 2^22.
INLINE vec nearest_integer(vec value) {
    return (value + ROUNDING_SHIFT) - ROUNDING_SHIFT;
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, by Taylor's series. Below -80 it is 0, since
// denormal results would slow whatever multiplies them.
INLINE vec exponential(vec x) {
    vec bounded = smaller(splat(88), x);
    vec shifted = bounded * (float)M_LOG2E + ROUNDING_SHIFT;
    vec n = shifted - ROUNDING_SHIFT;
    // ln(2) in two parts (Cody and Waite), the first so short that its product with n is exact.
    const float ln2_high = 0.693359375F;
    const float ln2_excess = 2.12194440e-4F;
    vec r = (bounded - n * ln2_high) + n * ln2_excess;
    vec series = ((((r * (1.0F / 720) + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1;
    vec power = (vec)(((vec_bits)shifted + QT_F32_EXPONENT_BIAS) << QT_F32_MANTISSA_BITS); // 2^n
    return keep_where(~(x < -80), (series * r + 1) * power);
}

INLINE vec sigmoid(vec x) {
    return 1 / (1 + exponential(smaller(splat(80), -x)));
}

INLINE vec hyperbolic_tangent(vec x) {
    return 2 * sigmoid(2 * x) - 1;
}

// qt_random_bits for the LANES elements from `index` on.
INLINE vec_int survivors(qt_dropout_mask dropout, int64_t index) {
    vec_bits x = (vec_bits)lane_indices() + ((uint32_t)index + dropout.key_low);
    x = (x ^ (x >> 16)) * QT_RANDOM_MULTIPLIER_1 + dropout.key_high;
    x = (x ^ (x >> 15)) * QT_RANDOM_MULTIPLIER_2;
    return (x ^ (x >> 16)) >= dropout.threshold;
}

INLINE vec drop(qt_dropout_mask dropout, int64_t index, vec value) {
    return dropout.threshold ? value * keep_where(survivors(dropout, index), splat(dropout.survivor_scale))
                             : value;
}

INLINE float dot(const float *x, const float *y, int64_t count) {
    vec sum = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sum += load_some(x + i, count - i) * load_some(y + i, count - i);
    return sum_lanes(sum);
}

// y += scale * x
INLINE void add_to(float *y, float scale, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        store_some(y + i, load_some(y + i, count - i) + scale * load_some(x + i, count - i), count - i);
}

// The sizes of tasks. They are fixed, so that sums are grouped alike on any number of threads.
enum { TASK_ELEMENTS = 16384, TASK_ROWS = 64 };
