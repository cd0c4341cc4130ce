// Rows that hold either float32 or f16 values, as those of a KV cache do.
#pragma once

#include "kernels/shared/halves.h"
#include "kernels/simd/integers.h"

INLINE int64_t value_bytes(const bool halves) {
    return halves ? (int64_t)sizeof(uint16_t) : (int64_t)sizeof(float);
}

// As load_some, from value `at` of the row on.
INLINE vec load_widened(const char *row, int64_t at, int64_t count, const bool halves) {
    if (!halves)
        return load_some((const float *)row + at, count);
    if (__builtin_expect(count >= LANES, 1))
        return load_f16((const uint16_t *)row + at);
    uint16_t lanes[LANES] = {0};
    memcpy(lanes, (const uint16_t *)row + at, (size_t)count * sizeof *lanes);
    return load_f16(lanes);
}

// For values that are in range, or NaN.
INLINE void store_f16(uint16_t *to, vec value) {
#if defined(NATIVE_AVX512)
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(NATIVE_AVX2)
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(NATIVE_NEON)
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
#else
    for (int lane = 0; lane < LANES; lane++)
        to[lane] = qt_f32_to_f16(value[lane]);
#endif
}

static void cache_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_cached_rows c = *(const qt_cached_rows *)context;
    for (int64_t row = first; row < end; row++) {
        int64_t start = qt_cached_row_start(&c, row);
        int64_t j = 0;
        for (; j + LANES <= c.width; j += LANES) {
            vec value = load(c.x + row * c.width + j);
            if (c.halves)
                store_f16(c.halves + start + j, choose(magnitude(value) <= QT_F16_MAX, value, splat(NAN)));
            else
                store(c.floats + start + j, value);
        }
        for (; j < c.width; j++)
            qt_cache_one(&c, row, j);
    }
}

static void simd_cache_rows(qt_backend *backend, const qt_cached_rows *rows) {
    qt_parallel_ranges(qt_host_threads(backend, rows->rows * rows->width / 4), rows->rows, TASK_ROWS,
                       cache_range, rows);
}

// The keys and values that one sequence sees. A row holds all heads.
typedef struct seen_rows {
    const char *k, *v;
    const int32_t *rows; // NULL if they lie in order from `first` on
    int64_t first, count;
    int64_t row_bytes, head_bytes;
} seen_rows;

INLINE int64_t queries_of(const qt_attention *a, int64_t sequence) {
    return a->query_offsets[sequence + 1] - a->query_offsets[sequence];
}

// Without those before its first query's window.
INLINE seen_rows seen_by(const qt_attention *a, int64_t sequence) {
    int64_t first = a->key_starts[sequence];
    first += qt_window_start(a, a->key_ends[sequence] - first - (queries_of(a, sequence) - 1));
    int64_t head_bytes = a->head_width * value_bytes(a->half_k != NULL);
    return (seen_rows){.k = a->half_k ? (const char *)a->half_k : (const char *)a->k,
                       .v = a->half_k ? (const char *)a->half_v : (const char *)a->v,
                       .rows = a->key_rows ? a->key_rows + first : NULL,
                       .first = first,
                       .count = a->key_ends[sequence] - first,
                       .row_bytes = a->heads / a->group * head_bytes,
                       .head_bytes = head_bytes};
}

// In bytes.
INLINE int64_t offset_of_key(const seen_rows *seen, int64_t key) {
    return (seen->rows ? seen->rows[key] : seen->first + key) * seen->row_bytes;
}
