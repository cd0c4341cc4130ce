// Decodes a segment of a trellis into the words of coded_sums.h, by the curves of
// kernels/coded/trellis_code.h. The Hadamard transform H is linear, so it is left for a group's 32 sums:
//   y[group] = row_scales H (values (column_scales x)) + means . x
// Words are made by interleaving the columns' vectors within each 128 bits. So of each part's two vectors of
// words, the first has the first four rows of each octet, and the second has the others.
#pragma once

#include "kernels/simd/coded_words.h"
#include "kernels/simd/trellis_windows.h"

enum {
    TAIL_LEVELS = QT_TRELLIS_TAIL_LEVELS,
    HIGH_TAIL = QT_TRELLIS_LEVELS - TAIL_LEVELS, // its first level
    SMOOTH_UNIT = 2048,                          // for a value of 1, as an int16
};

typedef struct byte_curve {
    vec_bytes levels[QT_TRELLIS_LEVELS / sizeof(vec_bytes)]; // as unsigned bytes
    vec_bytes low, high;                                     // see byte_values; the same in every 128 bits
} byte_curve;

static byte_curve shared_curve;

static void make_byte_curve(void) {
    uint8_t *levels = (uint8_t *)shared_curve.levels;
    for (int level = 0; level < QT_TRELLIS_LEVELS; level++)
        levels[level] = (uint8_t)(qt_trellis_byte(level) + QT_CODED_BYTE_ZERO);
    for (int i = 0; i < (int)sizeof(vec_bytes); i++) {
        int level = i % TAIL_LEVELS;
        shared_curve.low[i] = (uint8_t)(levels[level] - level - (levels[HIGH_TAIL] - HIGH_TAIL));
        shared_curve.high[i] = (uint8_t)(levels[HIGH_TAIL + level] - (2 * HIGH_TAIL + level));
    }
}

// Before any other function here.
static void prepare_trellis(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_byte_curve);
    prepare_window_plans();
}

#if defined(NATIVE_AVX512)
#define X86(operation, ...) ((vec_bytes)_mm512_##operation(__VA_ARGS__))
#define AS_X86(value) ((__m512i)(value))
#elif defined(NATIVE_AVX2)
#define X86(operation, ...) ((vec_bytes)_mm256_##operation(__VA_ARGS__))
#define AS_X86(value) ((__m256i)(value))
#endif

// The top bytes of two columns' hashes, as the low and the high byte of each 16-bit lane.
INLINE vec_ushort top_bytes(vec_ushort first, vec_ushort second) {
#if defined(NATIVE_AVX512)
    return (vec_ushort)X86(mask_blend_epi8, 0xaaaaaaaaaaaaaaaa, AS_X86(first >> 8), AS_X86(second));
#elif defined(NATIVE_AVX2)
    return (vec_ushort)X86(blendv_epi8, AS_X86(first >> 8), AS_X86(second), _mm256_set1_epi16(INT16_MIN));
#else
    return first >> 8 | (second & 0xff00);
#endif
}

INLINE vec_ushort byte_values(const byte_curve *curve, vec_ushort hashes) {
    vec_bytes tops = (vec_bytes)hashes;
#if defined(NATIVE_VBMI)
    return (vec_ushort)X86(permutex2var_epi8, AS_X86(curve->levels[0]), AS_X86((vec_ushort)tops >> 1),
                           AS_X86(curve->levels[1]));
#elif defined(X86)
    // `line` is HIGH_TAIL + level. A shuffle gives 0 from 128 on, so `low` corrects only the low tail. `high`
    // corrects the high tail, and its first entry moves all the other levels to their place.
    const vec_bytes zeros = {0};
    vec_bytes line = X86(avg_epu8, AS_X86(tops), AS_X86(zeros + (2 * HIGH_TAIL - 1)));
    vec_bytes above = X86(subs_epu8, AS_X86(line), AS_X86(zeros + 2 * HIGH_TAIL));
    return (vec_ushort)(line + X86(shuffle_epi8, AS_X86(curve->low), AS_X86(line)) +
                        X86(shuffle_epi8, AS_X86(curve->high), AS_X86(above)));
#elif defined(NATIVE_NEON)
    const vec_bytes *t = curve->levels;
    vec_bytes levels = tops >> 1;
    return (vec_ushort)vqtbx4q_u8(vqtbl4q_u8((uint8x16x4_t){{t[0], t[1], t[2], t[3]}}, levels),
                                  (uint8x16x4_t){{t[4], t[5], t[6], t[7]}}, levels - 64);
#else
    for (size_t i = 0; i < sizeof tops; i++)
        tops[i] = ((const uint8_t *)curve->levels)[tops[i] >> 1];
    return (vec_ushort)tops;
#endif
}

// SMOOTH_UNIT u (1 + u^2 / 2 + u^16). In Q15, u = 16 hash + 8 - 2^15, which is one exclusive or.
INLINE vec_ushort smooth_values(vec_ushort hashes) {
    vec_short u = (vec_short)(hashes ^ 0x8008);
    vec_short square = q15_product(u, u);
    vec_short power = square;
    QT_UNROLL(3)
    for (int i = 0; i < 3; i++)
        power = q15_product(power, power);
    vec_ushort rise = (vec_ushort)(square >> 1) + (vec_ushort)power;
    return (vec_ushort)q15_product(u, (vec_short)(rise >> 4) + SMOOTH_UNIT);
}

INLINE vec_ushort next_half_word(window_reader *in, const bool bytes, const window_method method,
                                 const bool reaches) {
    vec_ushort hashes = next_hashes(in, method, reaches);
    return bytes ? top_bytes(hashes, next_hashes(in, method, reaches)) : hashes;
}

// A segment's tiles, and where their words go.
typedef struct tile_decoding {
    qt_coded_tiles tiles;
    qt_trellis_rate rate;
    int64_t columns;
    int64_t ahead; // bytes from a tile to the ones to fetch meanwhile
    uint32_t *words;
} tile_decoding;

INLINE void store_word(uint32_t *words, const vec_ushort *halves) {
    store_shorts(words, (vec_short)INTERLEAVE_IN_OCTETS(halves[0], halves[1], 0));
    store_shorts(words + LANES, (vec_short)INTERLEAVE_IN_OCTETS(halves[0], halves[1], 4));
}

// Each step waits for the one before, so the hashes are made a word ahead of their values.
INLINE void decode_part(const tile_decoding *job, int64_t part, const bool bytes, const window_method method,
                        const bool reaches) {
    window_reader in = open_windows(job->tiles, job->rate, part);
    const byte_curve curve = shared_curve;
    const int64_t ahead = job->ahead + part * 64;
    const int64_t word_columns = bytes ? 4 : 2;
    uint32_t *words = job->words + part * PART_ROWS;
    vec_ushort hashes[2];
    vec_ushort halves[2];
    __builtin_prefetch(in.own + ahead);
    hashes[0] = next_half_word(&in, bytes, method, reaches);
    hashes[1] = next_half_word(&in, bytes, method, reaches);
    for (int64_t left = job->columns - word_columns; left > 0; left -= word_columns, words += GROUP_ROWS) {
        __builtin_prefetch(in.own + ahead);
        QT_UNROLL(2)
        for (int i = 0; i < 2; i++) {
            halves[i] = bytes ? byte_values(&curve, hashes[i]) : smooth_values(hashes[i]);
            IN_REGISTER(halves[i]);
            hashes[i] = next_half_word(&in, bytes, method, reaches);
            IN_REGISTER(hashes[i]);
        }
        store_word(words, halves);
    }
    QT_UNROLL(2)
    for (int i = 0; i < 2; i++)
        halves[i] = bytes ? byte_values(&curve, hashes[i]) : smooth_values(hashes[i]);
    store_word(words, halves);
}

INLINE void decode_tiles_by(const tile_decoding *job, const window_method method) {
    QT_UNROLL(2)
    for (int64_t part = 0; part < TILE_PARTS; part++) {
        bool reaches = part == TILE_PARTS - 1 || reaches_next(job->tiles.rate, part);
        if (job->rate.bytes && reaches)
            decode_part(job, part, true, method, true);
        else if (job->rate.bytes)
            decode_part(job, part, true, method, false);
        else if (reaches)
            decode_part(job, part, false, method, true);
        else
            decode_part(job, part, false, method, false);
    }
}

// False if the segment has no bits in this group, and so neither have those after it.
static __attribute__((noinline)) bool decode_trellis(const qt_coded *w, int64_t group, uint32_t *space,
                                                     segment_weights *out) {
    qt_coded_tiles tiles = qt_coded_tiles_of(w, group, out->index);
    if (!tiles.rate)
        return false;
    qt_trellis_rate rate = QT_CODED_ARRAY(const qt_trellis_rate, w, trellis.rates)[tiles.rate];
    // It is the next group's tiles that are first read from memory, since a tile's last windows reach into
    // them.
    const int64_t *starts = QT_CODED_ARRAY(const int64_t, w, trellis.tile_starts) + group * w->most_segments;
    const tile_decoding job = {tiles, rate, out->segment.columns,
                               starts[w->most_segments] - starts[0] + FETCH_DISTANCE, space};
    if (method_for(tiles.rate) == ONE_LOAD)
        decode_tiles_by(&job, ONE_LOAD);
    else if (method_for(tiles.rate) == TWO_LOADS)
        decode_tiles_by(&job, TWO_LOADS);
    else
        decode_tiles_by(&job, WIDE_LANES);
    if (rate.bytes && w->shorts)
        widen_words(space, out->segment.columns, QT_CODED_BYTE_ZERO, space);
    out->words = space;
    out->method = rate.bytes && !w->shorts ? BY_SETS : BY_SHORTS;
    out->scales = same_for_all_rows(
        rate.gain * (float)(rate.bytes ? QT_TRELLIS_BYTE_GAIN : QT_TRELLIS_SMOOTH_GAIN / SMOOTH_UNIT));
    return true;
}

// The row of a group that lies at `index` among decoded words.
INLINE int decoded_row(int index) {
    int vector = index / LANES;
    return (vector / 2 * PART_OCTETS + index % LANES / 4) * 8 + vector % 2 * 4 + index % 4;
}

// From the order of decoded words to that of the rows.
INLINE group_floats in_order_of_rows(const group_floats *decoded) {
    quad quads[GROUP_ROWS / 4];
    QT_UNROLL(8)
    for (int i = 0; i < GROUP_ROWS / 4; i++)
        quads[i] = quad_of(decoded->rows[i / 2 / PART_OCTETS * 2 + i % 2], i / 2 % PART_OCTETS);
    group_floats ordered;
    QT_UNROLL(8)
    for (int64_t v = 0; v < GROUP_VECTORS; v++)
        ordered.rows[v] = join_quads(quads + v * (LANES / 4));
    return ordered;
}

#define BUTTERFLY(value, distance) \
    (SWAP_LANES(value, distance) + (value)*to_floats(((lane_indices() & (distance)) != 0) | 1))

// The fast Walsh-Hadamard transform: first within each vector, then across them.
INLINE group_floats hadamard_of_group(group_floats x) {
    QT_UNROLL(8)
    for (int v = 0; v < GROUP_VECTORS; v++) {
        x.rows[v] = BUTTERFLY(x.rows[v], 1);
        x.rows[v] = BUTTERFLY(x.rows[v], 2);
#if LANES > 4
        x.rows[v] = BUTTERFLY(x.rows[v], 4);
#endif
#if LANES > 8
        x.rows[v] = BUTTERFLY(x.rows[v], 8);
#endif
    }
    QT_UNROLL(3)
    for (int half = 1; half < GROUP_VECTORS; half *= 2) {
        QT_UNROLL(8)
        for (int v = 0; v < GROUP_VECTORS; v++)
            if (!(v & half)) {
                vec sum = x.rows[v] + x.rows[v + half];
                x.rows[v + half] = x.rows[v] - x.rows[v + half];
                x.rows[v] = sum;
            }
    }
    return x;
}
