// The vector layer's integers and 16-bit floats.
#pragma once

#include "base/half.h"
#include "kernels/simd/vector.h"

#if defined(NATIVE_AVX512) && defined(__AVX512VNNI__)
#define NATIVE_VNNI
#endif
#if defined(NATIVE_AVX512) && defined(__AVX512VBMI__)
#define NATIVE_VBMI
#endif

typedef int16_t vec_short __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_ushort __attribute__((vector_size(4 * LANES)));
typedef uint8_t vec_bytes __attribute__((vector_size(4 * LANES)));
typedef int16_t narrow_shorts __attribute__((vector_size(2 * LANES)));

INLINE vec_short load_shorts(const void *from) {
    vec_short value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store_shorts(void *to, vec_short value) {
    memcpy(to, &value, sizeof value);
}

// In each eight 16-bit lanes: a[i], b[i], a[i + 1], b[i + 1], and so on up to b[i + 3].
#define OCTET_AT(n)                                                                            \
    (n), 2 * LANES + (n), (n) + 1, 2 * LANES + (n) + 1, (n) + 2, 2 * LANES + (n) + 2, (n) + 3, \
        2 * LANES + (n) + 3
#if LANES == 4
#define INTERLEAVE_IN_OCTETS(a, b, i) SHUFFLE(a, b, OCTET_AT(i))
#elif LANES == 8
#define INTERLEAVE_IN_OCTETS(a, b, i) SHUFFLE(a, b, OCTET_AT(i), OCTET_AT((i) + 8))
#else
#define INTERLEAVE_IN_OCTETS(a, b, i) \
    SHUFFLE(a, b, OCTET_AT(i), OCTET_AT((i) + 8), OCTET_AT((i) + 16), OCTET_AT((i) + 24))
#endif

// As `splat`, the value in every lane.
INLINE vec_int splat_int(int32_t value) {
    return value - (vec_int){0};
}

// Four bytes, in every lane.
INLINE vec_short splat_four(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return (vec_short)splat_int(value);
}

// From values that were just read from scattered places.
INLINE vec_bits join_lanes(const uint32_t *values) {
#ifdef NATIVE_AVX2
    // A broadcast is a mere load, and blends run on every port.
#define PAIR(i)                                                                                              \
    _mm256_blend_epi32((__m256i)splat_int((int32_t)values[i]), (__m256i)splat_int((int32_t)values[(i) + 1]), \
                       0xaa)
    return (vec_bits)_mm256_blend_epi32(_mm256_blend_epi32(PAIR(0), PAIR(2), 0xcc),
                                        _mm256_blend_epi32(PAIR(4), PAIR(6), 0xcc), 0xf0);
#undef PAIR
#elif LANES == 4
    return (vec_bits){values[0], values[1], values[2], values[3]};
#else
    vec_bits joined = {0};
    QT_UNROLL(16)
    for (int lane = 0; lane < LANES; lane++)
        joined[lane] = values[lane];
    return joined;
#endif
}

INLINE vec to_floats(vec_int value) {
    return __builtin_convertvector(value, vec);
}

// The nearest integers, for magnitudes below 2^22.
INLINE vec_int to_integers(vec value) {
    return (vec_int)((vec_bits)(value + ROUNDING_SHIFT) - (vec_bits)splat(ROUNDING_SHIFT));
}

// Each 32-bit lane gets the sum of its two products.
INLINE vec_int pair_products(vec_short a, vec_short b) {
#if defined(NATIVE_AVX512)
    return (vec_int)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(NATIVE_AVX2)
    return (vec_int)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(NATIVE_NEON)
    return vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
    return ((vec_int)((vec_bits)a << 16) >> 16) * ((vec_int)((vec_bits)b << 16) >> 16) +
           ((vec_int)a >> 16) * ((vec_int)b >> 16);
#endif
}

INLINE vec_bits add_pair_products(vec_bits sum, vec_short a, vec_short b) {
#if defined(NATIVE_VNNI) && !defined(QT_EMULATED)
    // With the intrinsic, GCC copies the sum before and after.
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b));
    return sum;
#else
    return sum + (vec_bits)pair_products(a, b);
#endif
}

#ifdef NATIVE_VNNI
// Each 32-bit lane gains its four products of unsigned and signed bytes.
INLINE vec_bits add_quad_products(vec_bits sum, vec_short naturals, vec_short bytes) {
#ifdef QT_EMULATED
    return (vec_bits)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)naturals, (__m512i)bytes);
#else
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(naturals), "vm"(bytes));
    return sum;
#endif
}
#endif

// Each 16-bit lane gets the sum of its two products of unsigned and signed bytes, which must fit an int16.
INLINE vec_ushort byte_products(vec_short naturals, vec_short bytes) {
#if defined(NATIVE_AVX512)
    return (vec_ushort)_mm512_maddubs_epi16((__m512i)naturals, (__m512i)bytes);
#elif defined(NATIVE_AVX2)
    return (vec_ushort)_mm256_maddubs_epi16((__m256i)naturals, (__m256i)bytes);
#else
    return ((vec_ushort)naturals & 0xff) * (vec_ushort)((vec_short)((vec_ushort)bytes << 8) >> 8) +
           ((vec_ushort)naturals >> 8) * (vec_ushort)(bytes >> 8);
#endif
}

// The rounded product of Q15 numbers, which have 15 fractional bits.
INLINE vec_short q15_product(vec_short a, vec_short b) {
#if defined(NATIVE_AVX512)
    return (vec_short)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
#elif defined(NATIVE_AVX2)
    return (vec_short)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
#elif defined(NATIVE_NEON)
    return vqrdmulhq_s16(a, b);
#else
    typedef int32_t wide __attribute__((vector_size(8 * LANES)));
    wide product = __builtin_convertvector(a, wide) * __builtin_convertvector(b, wide);
    return __builtin_convertvector((product + (1 << 14)) >> 15, vec_short);
#endif
}

INLINE vec_int widen_shorts(const void *from) {
#if defined(NATIVE_AVX512)
    return (vec_int)_mm512_cvtepi16_epi32(_mm256_loadu_si256(from));
#elif defined(NATIVE_AVX2)
    return (vec_int)_mm256_cvtepi16_epi32(_mm_loadu_si128(from));
#else
    narrow_shorts value;
    memcpy(&value, from, sizeof value);
    return __builtin_convertvector(value, vec_int);
#endif
}

INLINE vec load_bf16(const uint16_t *from) {
    return (vec)((vec_bits)widen_shorts(from) << 16);
}

INLINE vec load_f16(const uint16_t *from) {
#if defined(NATIVE_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif defined(NATIVE_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#elif defined(NATIVE_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    vec value;
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = qt_f16_to_f32(from[lane]);
    return value;
#endif
}
