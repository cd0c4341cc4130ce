// Reads the windows of a trellis's tile and hashes them, each instruction set in its own way. A part is as
// many rows as a vector has 16-bit lanes, and an octet is the eight in 128 bits of it. A lane gets
//   16 (window multiplier mod 4096)
// which is just a 16-bit product, since that drops whatever follows the window.
#pragma once

#include "kernels/simd/coded_sums.h"

#include <pthread.h>

enum {
    PART_ROWS = 2 * LANES,
    TILE_PARTS = GROUP_ROWS / PART_ROWS,
    PART_OCTETS = PART_ROWS / 8,
    SPARE_BITS = 16 - QT_TRELLIS_WINDOW_BITS,
};

// AVX2 cannot shift 16-bit lanes by different amounts. But each octet's eight bytes are there twice, the
// second time shifted by 4 bits. In one of the two, each window lies within two bytes, where it is masked and
// multiplied in place. That takes an octet whose windows lie in 64 bits, and one load if all the part's do.
// Otherwise windows are shifted in 32-bit lanes, as they are on NEON.
typedef enum window_method { ONE_LOAD, TWO_LOADS, WIDE_LANES } window_method;

INLINE window_method method_for(int rate) {
#ifdef NATIVE_AVX2
    enum { MOST_RATE_OF_ONE_LOAD = 14, MOST_RATE_OF_TWO_LOADS = 25 };
    return rate <= MOST_RATE_OF_ONE_LOAD ? ONE_LOAD : rate <= MOST_RATE_OF_TWO_LOADS ? TWO_LOADS : WIDE_LANES;
#else
    (void)rate;
    return WIDE_LANES;
#endif
}

// How to read one part of a tile of some rate.
typedef struct window_plan {
    vec_ushort starts;  // the bit of the tile at which each window starts
    vec_ushort repeats; // all ones where that is the same as the row before's
    vec_ushort powers;  // what multiplies the multiplier, to bring the hash to the top
    vec_ushort masks;
    vec_bytes beyond;   // all ones where a loaded byte is the next tile's
    vec_bytes picks[2]; // which loaded bytes each lane takes: for wide lanes, of even and of odd rows
    vec_bits shifts[2];
    int32_t loads[PART_OCTETS]; // the byte at which each octet's load starts
} window_plan;

static window_plan window_plans[QT_TRELLIS_MOST_RATE + 1][TILE_PARTS];

static void plan_row(window_plan *plan, int rate, int row) {
    window_method method = method_for(rate);
    int lane = row % PART_ROWS;
    int start = qt_trellis_window_start(rate, row);
    plan->loads[lane / 8] = qt_trellis_window_start(rate, row - (method == ONE_LOAD ? lane : lane % 8)) / 8;
    int bit = start % 8;
    bool from_shifted = method != WIDE_LANES && bit > SPARE_BITS;
    plan->starts[lane] = (uint16_t)start;
    plan->repeats[lane] = row && start == qt_trellis_window_start(rate, row - 1) ? UINT16_MAX : 0;
    int low_bits = method == WIDE_LANES ? 0 : bit - SPARE_BITS * from_shifted;
    plan->powers[lane] = (uint16_t)(1 << (SPARE_BITS - low_bits));
    plan->masks[lane] = (uint16_t)(UINT16_MAX << low_bits);
#ifdef NATIVE_VBMI
    // Each four rows take eight bytes, from which each lane picks its two at any bit.
    int first = qt_trellis_window_start(rate, row - row % 4) / 8;
    for (int i = 0; i < 2; i++) {
        plan->picks[0][2 * lane + i] = (uint8_t)(first + (2 * lane + i) % 8);
        plan->picks[1][2 * lane + i] = (uint8_t)(start - 8 * first + 8 * i);
    }
#else
    int load = plan->loads[lane / 8];
    for (int i = 0; i < 2; i++) {
        int loaded = (2 * lane + i) % (method == WIDE_LANES ? 16 : 8);
        plan->beyond[2 * lane + i] = load + loaded >= rate ? UINT8_MAX : 0;
        if (method != WIDE_LANES)
            plan->picks[0][2 * lane + i] = (uint8_t)(start / 8 - load + 8 * from_shifted + i);
    }
    for (int i = 0; method == WIDE_LANES && i < 4; i++)
        plan->picks[lane % 2][lane / 2 * 4 + i] = (uint8_t)(start / 8 - load + i);
    plan->shifts[lane % 2][lane / 2] = (uint32_t)(lane % 2 ? 16 - bit : bit);
#endif
}

static void make_window_plans(void) {
    for (int rate = QT_TRELLIS_LEAST_RATE; rate <= QT_TRELLIS_MOST_RATE; rate++)
        for (int row = 0; row < GROUP_ROWS; row++)
            plan_row(&window_plans[rate][row / PART_ROWS], rate, row);
}

// Before any other function here.
static void prepare_window_plans(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_window_plans);
}

// Goes through the same part of a segment's tiles.
typedef struct window_reader {
    const window_plan *plan;
    // Copies of the plan's, which can stay in registers.
    vec_bytes picks, beyond;
    vec_ushort masks, multipliers;
    int64_t first_load, last_load;
    const uint8_t *own;
    const uint8_t *next; // the next tile, less `rate`, so that it continues `own`
    int64_t rate, next_rate;
} window_reader;

INLINE window_reader open_windows(qt_coded_tiles tiles, qt_trellis_rate rate, int64_t part) {
    const window_plan *plan = &window_plans[tiles.rate][part];
    vec_ushort multipliers =
        (plan->repeats & (uint16_t)qt_trellis_multiplier(rate, true)) | (~plan->repeats & rate.multiplier);
    return (window_reader){plan,
                           plan->picks[0],
                           plan->beyond,
                           plan->masks,
                           multipliers * plan->powers,
                           plan->loads[0],
                           plan->loads[PART_OCTETS - 1],
                           tiles.own,
                           tiles.next - tiles.rate,
                           tiles.rate,
                           tiles.next_rate};
}

// Whether a part's windows run on into the next tile. Only the last octet's do, unless the rate is tiny.
INLINE bool reaches_next(int rate, int64_t part) {
    return qt_trellis_window_start(rate, (int)(part + 1) * PART_ROWS - 1) + QT_TRELLIS_WINDOW_BITS > 8 * rate;
}

#ifdef NATIVE_AVX2
INLINE __m256i four_copies(const uint8_t *from) {
    int64_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return _mm256_set1_epi64x(bytes);
}
#endif

INLINE vec_ushort read_windows(const window_reader *in, const window_method method, const bool reaches) {
    const window_plan *plan = in->plan;
    (void)method, (void)reaches;
#if defined(NATIVE_AVX512)
    __m512i bytes = _mm512_mask_blend_epi8(~UINT64_C(0) << in->rate, (__m512i)load_shorts(in->own),
                                           (__m512i)load_shorts(in->next));
#ifdef NATIVE_VBMI
    return (vec_ushort)_mm512_multishift_epi64_epi8((__m512i)plan->picks[1],
                                                    _mm512_permutexvar_epi8((__m512i)in->picks, bytes));
#else
    vec_ushort word = plan->starts >> 4;
    vec_ushort bit = plan->starts & 15;
    return (vec_ushort)_mm512_srlv_epi16(_mm512_permutexvar_epi16((__m512i)word, bytes), (__m512i)bit) |
           (vec_ushort)_mm512_sllv_epi16(_mm512_permutexvar_epi16((__m512i)(word + 1), bytes),
                                         (__m512i)(16 - bit));
#endif
#elif defined(NATIVE_AVX2)
    const uint8_t *low = in->own + in->first_load;
    const uint8_t *high = in->own + in->last_load;
    const uint8_t *next = in->next + in->last_load;
    __m256i bytes = method == ONE_LOAD    ? four_copies(high)
                    : method == TWO_LOADS ? _mm256_blend_epi32(four_copies(low), four_copies(high), 0xf0)
                                          : _mm256_loadu2_m128i((const void *)high, (const void *)low);
    if (reaches)
        bytes = _mm256_blendv_epi8(bytes,
                                   method == WIDE_LANES
                                       ? _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)next))
                                       : four_copies(next),
                                   (__m256i)in->beyond);
    if (method == WIDE_LANES)
        return (vec_ushort)_mm256_blend_epi16(
            _mm256_srlv_epi32(_mm256_shuffle_epi8(bytes, (__m256i)in->picks), (__m256i)plan->shifts[0]),
            _mm256_sllv_epi32(_mm256_shuffle_epi8(bytes, (__m256i)plan->picks[1]), (__m256i)plan->shifts[1]),
            0xaa);
    bytes = _mm256_srlv_epi64(bytes, _mm256_setr_epi64x(0, SPARE_BITS, 0, SPARE_BITS));
    return (vec_ushort)_mm256_shuffle_epi8(bytes, (__m256i)in->picks) & in->masks;
#elif defined(NATIVE_NEON)
    uint8x16_t bytes = vld1q_u8(in->own + in->first_load);
    if (reaches)
        bytes = vbslq_u8(in->beyond, vld1q_u8(in->next + in->first_load), bytes);
    vec_bits even = (vec_bits)vqtbl1q_u8(bytes, in->picks) >> plan->shifts[0];
    vec_bits odd = (vec_bits)vqtbl1q_u8(bytes, plan->picks[1]) << plan->shifts[1];
    return (vec_ushort)vbslq_u32(vdupq_n_u32(0xffff), even, odd);
#else
    uint8_t joined[QT_TRELLIS_MOST_RATE + 4];
    if (reaches) {
        memcpy(joined, in->own, QT_TRELLIS_MOST_RATE);
        memcpy(joined + in->rate, in->next + in->rate, 4);
    }
    vec_ushort windows;
    QT_UNROLL(8)
    for (int lane = 0; lane < PART_ROWS; lane++) {
        uint32_t bits;
        memcpy(&bits, (reaches ? joined : in->own) + plan->starts[lane] / 8, sizeof bits);
        windows[lane] = (uint16_t)(bits >> plan->starts[lane] % 8);
    }
    return windows;
#endif
}

// Of the next column.
INLINE vec_ushort next_hashes(window_reader *in, const window_method method, const bool reaches) {
    vec_ushort hashes = read_windows(in, method, reaches) * in->multipliers;
    in->own += in->rate;
    in->next += in->next_rate;
    return hashes;
}
