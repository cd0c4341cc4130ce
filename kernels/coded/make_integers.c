// Lays out uniformly quantized weights, w = scale (code - zero point) + offset, for each span of a row. The
// codes are cut into the fields of coded.h. With half = 2^(bits - 1), each span's scale and the weight of its
// middle code become int16s under one float for the row:
//   unit = the row's largest scale half or middle weight / INT16_MAX
//   w = unit (scale' (code - half) / half + offset')
#include "base/arena.h"
#include "base/bit_packing.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/coded/make.h"

#include <math.h>
#include <string.h>

enum { GROUP = QT_CODED_GROUP_ROWS, BLOCK = QT_CODED_BLOCK_COLUMNS, SPARE_BYTES = 128, LEAST_FINE_BITS = 6 };

static inline __attribute__((always_inline)) void store_codes_of(const qt_coded *matrix, int64_t row,
                                                                 const uint8_t *codes, const int bits) {
    uint32_t *words =
        (uint32_t *)(QT_CODED_ARRAY(uint8_t, matrix, codes) + row / GROUP * matrix->stride) + row % GROUP;
    for (int64_t left = matrix->columns; left > 0; left -= BLOCK) {
        uint32_t bytes[BLOCK / 4];
#pragma GCC unroll 4
        for (int word = 0; word < BLOCK / 4; word += 2, codes += bits) {
            uint64_t eight = qt_spread_codes(codes, bits);
            bytes[word] = (uint32_t)eight;
            bytes[word + 1] = (uint32_t)(eight >> 32);
        }
#pragma GCC unroll 4
        for (int power = 3; power >= 0; power--) {
            const int field = 1 << power;
            const int done = bits & -2 * field;
            uint32_t packed = 0;
#pragma GCC unroll 8
            for (int word = 0; word < BLOCK / 4; word++) {
                packed |= (bytes[word] >> done & ((1U << field) - 1) * 0x01010101U) << word * field % 8;
                if (bits & field && (word + 1) * field % 8 == 0) {
                    *words = packed;
                    words += GROUP;
                    packed = 0;
                }
            }
        }
    }
}

// The width is a constant in each call, and so are all the shifts.
static void store_codes(const qt_coded *matrix, int64_t row, const uint8_t *codes) {
#define WIDTH(bits)                               \
    case bits:                                    \
        store_codes_of(matrix, row, codes, bits); \
        break;
    switch (matrix->bits) {
        WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) WIDTH(7) default : store_codes_of(matrix, row, codes, 8);
    }
#undef WIDTH
}

static int16_t nearest_short(float value) {
    return (int16_t)(value + copysignf(0.5F, value));
}

// `middles` is work space for each span.
static void store_scales(const qt_coded *matrix, int64_t row, const qt_integer_row *from, float *middles) {
    int64_t spans = qt_coded_spans(matrix);
    float half = (float)(1 << (matrix->bits - 1));
    float largest = 0;
    float spoiled = 0; // NaN if a scale or an offset is not finite, so that products show it
    for (int64_t span = 0; span < spans; span++) {
        middles[span] = from->offsets[span] + from->scales[span] * (half - (float)from->zero_points[span]);
        float reach = fabsf(from->scales[span] * half);
        reach = reach > fabsf(middles[span]) ? reach : fabsf(middles[span]);
        largest = reach > largest ? reach : largest;
        spoiled += middles[span] * 0;
    }
    float unit = largest / INT16_MAX + spoiled;
    QT_CODED_ARRAY(float, matrix, row_scales)[row] = unit;
    if (!isnormal(unit))
        return;
    for (int64_t span = 0, at = row / GROUP * spans * GROUP + row % GROUP; span < spans;
         span++, at += GROUP) {
        QT_CODED_ARRAY(int16_t, matrix, scales)[at] = nearest_short(from->scales[span] * half / unit);
        if (matrix->offsets)
            QT_CODED_ARRAY(int16_t, matrix, offsets)[at] = nearest_short(middles[span] / unit);
    }
}

typedef struct row_space {
    qt_integer_row row;
    float *middles;
} row_space;

typedef struct integer_coding {
    const qt_coded *matrix;
    const qt_integer_source *source;
    const row_space *spaces; // one for each thread
} integer_coding;

static void store_group(const void *context, int64_t first, int64_t end, int thread) {
    const integer_coding *c = context;
    const row_space *own = &c->spaces[thread];
    for (int64_t row = first; row < end; row++) {
        c->source->read_row(c->source->user, row, &own->row);
        store_codes(c->matrix, row, own->row.codes);
        store_scales(c->matrix, row, &own->row, own->middles);
    }
}

qt_status qt_code_integers(qt_coded *matrix, const qt_integer_source *source, int threads, qt_error *err) {
    int64_t blocks = qt_ceil_div(matrix->columns, BLOCK);
    matrix->kind = QT_CODED_INTEGERS;
    matrix->bits = source->bits;
    matrix->span = source->span >= matrix->columns ? qt_max(blocks, 1) * BLOCK : source->span;
    matrix->stride = blocks * source->bits * GROUP * (int64_t)sizeof(uint32_t);
    // Fine codes in groups lose so little that rounding the activations to bytes would show. A short row
    // may be one such group.
    matrix->shorts |=
        source->bits >= LEAST_FINE_BITS && (source->span < matrix->columns || source->span <= BLOCK);
    matrix->narrow = !matrix->shorts && source->bits <= 4 && matrix->span % BLOCK == 0;
    int64_t spans = qt_coded_spans(matrix);
    matrix->codes = qt_coded_reserve(matrix, qt_coded_groups(matrix), (size_t)matrix->stride);
    matrix->scales = qt_coded_reserve(matrix, qt_coded_groups(matrix) * GROUP * spans, sizeof(int16_t));
    if (!source->symmetric)
        matrix->offsets = qt_coded_reserve(matrix, qt_coded_groups(matrix) * GROUP * spans, sizeof(int16_t));
    QT_TRY(qt_coded_allocate_with_segments(matrix, matrix->span, err));
    QT_AUTO(qt_arena) scratch = {0};
    row_space *spaces = NULL;
    QT_TRY(QT_NEW(&scratch, spaces, threads, err));
    for (row_space *own = spaces; own < spaces + threads; own++) {
        QT_TRY(QT_NEW(&scratch, own->row.codes, matrix->columns + SPARE_BYTES, err));
        QT_TRY(QT_NEW(&scratch, own->row.zero_points, spans + SPARE_BYTES, err));
        QT_TRY(QT_NEW(&scratch, own->row.scales, spans + SPARE_BYTES, err));
        QT_TRY(QT_NEW(&scratch, own->row.offsets, spans + SPARE_BYTES, err));
        QT_TRY(QT_NEW(&scratch, own->middles, spans + SPARE_BYTES, err));
    }
    qt_parallel_ranges(threads, matrix->rows, GROUP, store_group, &(integer_coding){matrix, source, spaces});
    return QT_OK;
}
