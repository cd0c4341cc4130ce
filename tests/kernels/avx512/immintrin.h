// AVX-512 in plain C, which stands in for the compiler's header of this name: SIMDe, and the intrinsics that
// Debian 12's SIMDe lacks. If the compiler finds one undeclared, add it below.
#pragma once

#define QT_EMULATED // inline assembly must have another form under this
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>
#include <stdlib.h>
#include <string.h>

// The processor is AMD's, and has every feature but those in QTOOL_LACKS, such as "avx512vnni avx512bf16".
static inline int emulated_cpu_supports(const char *feature) {
    const char *lacking = getenv("QTOOL_LACKS");
    return !lacking || !strstr(lacking, feature);
}
#define __builtin_cpu_supports emulated_cpu_supports
#define __builtin_cpu_is(maker) (strcmp(maker, "amd") == 0)

typedef uint8_t __mmask8;
typedef uint16_t __mmask16;
typedef uint32_t __mmask32;
typedef uint64_t __mmask64;

// Debian 12's has the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// Converts each of `count` lanes, as C does.
#define CONVERSION(name, Result, To, Source, From, count) \
    static inline Result name(Source source) {            \
        From from[count];                                 \
        To to[count];                                     \
        Result result;                                    \
        memcpy(from, &source, sizeof from);               \
        for (int i = 0; i < (count); i++)                 \
            to[i] = (To)from[i];                          \
        memcpy(&result, to, sizeof result);               \
        return result;                                    \
    }

// Lanes outside the mask touch no memory.
#define MASKED_MOVES(load, store, Vector, lane_bytes)                                                 \
    static inline Vector load(uint64_t mask, const void *from) {                                      \
        Vector result = {0};                                                                          \
        for (size_t i = 0; i < sizeof result / (lane_bytes); i++)                                     \
            if (mask >> i & 1)                                                                        \
                memcpy((char *)&result + i * (lane_bytes), (const char *)from + i * (lane_bytes),     \
                       lane_bytes);                                                                   \
        return result;                                                                                \
    }                                                                                                 \
    static inline void store(void *to, uint64_t mask, Vector value) {                                 \
        for (size_t i = 0; i < sizeof value / (lane_bytes); i++)                                      \
            if (mask >> i & 1)                                                                        \
                memcpy((char *)to + i * (lane_bytes), (char *)&value + i * (lane_bytes), lane_bytes); \
    }

// A later SIMDe defines some of these names as macros.
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu8_epi16
#undef _mm512_cvtepu8_epi32
CONVERSION(_mm512_cvtepi16_epi32, __m512i, int32_t, __m256i, int16_t, 16)
CONVERSION(_mm512_cvtepi32_epi16, __m256i, int16_t, __m512i, int32_t, 16)
CONVERSION(_mm512_cvtepi32_epi8, __m128i, int8_t, __m512i, int32_t, 16)
CONVERSION(_mm512_cvtepi32_ps, __m512, float, __m512i, int32_t, 16)
CONVERSION(_mm512_cvtepi8_epi32, __m512i, int32_t, __m128i, int8_t, 16)
CONVERSION(_mm512_cvtepu16_epi32, __m512i, int32_t, __m256i, uint16_t, 16)
CONVERSION(_mm512_cvtepu8_epi16, __m512i, int16_t, __m256i, uint8_t, 32)
CONVERSION(_mm512_cvtepu8_epi32, __m512i, int32_t, __m128i, uint8_t, 16)

#undef _mm256_mask_storeu_epi16
#undef _mm256_maskz_loadu_epi16
#undef _mm512_mask_storeu_epi8
#undef _mm512_mask_storeu_ps
#undef _mm512_maskz_loadu_epi8
#undef _mm512_maskz_loadu_ps
MASKED_MOVES(_mm256_maskz_loadu_epi16, _mm256_mask_storeu_epi16, __m256i, 2)
MASKED_MOVES(_mm512_maskz_loadu_epi8, _mm512_mask_storeu_epi8, __m512i, 1)
MASKED_MOVES(_mm512_maskz_loadu_ps, _mm512_mask_storeu_ps, __m512, 4)

// Most others are AVX2's on each half.
#define LOW(x) _mm512_castsi512_si256((__m512i)(x))
#define HIGH(x) _mm512_extracti64x4_epi64((__m512i)(x), 1)
#define JOINED(low, high) _mm512_inserti64x4(_mm512_castsi256_si512((__m256i)(low)), (__m256i)(high), 1)

#ifndef _mm512_alignr_epi8
#define _mm512_alignr_epi8(a, b, n) \
    JOINED(_mm256_alignr_epi8(LOW(a), LOW(b), n), _mm256_alignr_epi8(HIGH(a), HIGH(b), n))
#endif
#ifndef _mm512_cvtph_ps
#define _mm512_cvtph_ps(x) \
    (__m512)               \
        JOINED(_mm256_cvtph_ps(_mm256_castsi256_si128(x)), _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1)))
#endif
#ifndef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32(x) JOINED(_mm256_cvtps_epi32((__m256)LOW(x)), _mm256_cvtps_epi32((__m256)HIGH(x)))
#endif
#ifndef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, rounding) \
    _mm256_set_m128i(_mm256_cvtps_ph((__m256)HIGH(x), rounding), _mm256_cvtps_ph((__m256)LOW(x), rounding))
#endif
#ifndef _mm512_mulhi_epu16
#define _mm512_mulhi_epu16(a, b) \
    JOINED(_mm256_mulhi_epu16(LOW(a), LOW(b)), _mm256_mulhi_epu16(HIGH(a), HIGH(b)))
#endif
#ifndef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4(a, b, order) (__m512) _mm512_shuffle_i32x4((__m512i)(a), (__m512i)(b), order)
#endif
