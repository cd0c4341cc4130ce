// Lays out uniformly quantized weights, w = scale (code - zero point) + offset, for each span of a row.
//
// As nibbles, the codes, scales and zero points of a panel's 16 rows are interleaved and otherwise unchanged.
// As streams, column c goes to stream c % 16 of its row, and each span's scale and zero point become int16s
// under one float for the row:
//   unit = the row's largest |w| / QT_CODED_PEAK;  scale' = 2^bits scale / unit
//   offset' = (offset - scale zero point) / unit
//   w = unit (code / 2^bits scale' + offset')
#include "base/arena.h"
#include "base/bit_packing.h"
#include "base/half.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/coded/make.h"

#include <math.h>
#include <string.h>

enum { PANEL = QT_CODED_PANEL_ROWS, STREAMS = QT_CODED_STREAMS, SPARE_BYTES = 128 };

static void store_nibbles(const qt_coded *matrix, int64_t row, const qt_integer_row *from) {
    int64_t panel = row / PANEL;
    uint32_t *words =
        (uint32_t *)(QT_CODED_ARRAY(uint8_t, matrix, codes) + panel * matrix->stride) + row % PANEL;
    for (int64_t word = 0, count = qt_ceil_div(matrix->columns, 8); word < count; word++)
        memcpy(words + word * PANEL, from->codes + 4 * word, sizeof *words);
    int64_t spans = qt_coded_spans(matrix);
    for (int64_t span = 0, at = panel * spans * PANEL + row % PANEL; span < spans; span++, at += PANEL) {
        QT_CODED_ARRAY(uint16_t, matrix, scales)[at] = qt_f32_to_f16(from->scales[span]);
        if (matrix->offsets)
            QT_CODED_ARRAY(uint8_t, matrix, offsets)[at] = from->zero_points[span];
    }
}

static void store_streams(const qt_coded *matrix, int64_t row, const uint8_t *codes) {
    const int bits = matrix->bits;
    uint16_t *words = (uint16_t *)(QT_CODED_ARRAY(uint8_t, matrix, codes) + row * matrix->stride);
    for (int64_t step = 0; step < qt_ceil_div(matrix->columns, STREAMS); step++) {
        uint8_t unpacked[STREAMS];
        for (int64_t half = 0; half < 2; half++, codes += bits) {
            uint64_t eight = qt_spread_codes(codes, bits);
            memcpy(unpacked + 8 * half, &eight, sizeof eight);
        }
        uint16_t *word = words + step * bits / 16 * STREAMS;
        int shift = (int)(step * bits % 16);
        for (int stream = 0; stream < STREAMS; stream++)
            word[stream] |= (uint16_t)(unpacked[stream] << shift);
        for (int stream = 0; shift + bits > 16 && stream < STREAMS; stream++)
            word[STREAMS + stream] = (uint16_t)(unpacked[stream] >> (16 - shift));
    }
}

// The row's scale is such that no weight passes QT_CODED_PEAK, with room for the roundings here.
static void store_scales(const qt_coded *matrix, int64_t row, const qt_integer_row *from) {
    int64_t spans = qt_coded_spans(matrix);
    float levels = (float)(1 << matrix->bits);
    float largest = 0;
    for (int64_t span = 0; span < spans; span++) {
        float zero_point = from->zero_points[span];
        float lowest = fabsf(from->offsets[span] - from->scales[span] * zero_point);
        float highest = fabsf(from->offsets[span] + from->scales[span] * (levels - zero_point));
        float reach = lowest > highest ? lowest : highest;
        largest = reach > largest || isnan(reach) ? reach : largest;
    }
    float unit = largest / (matrix->offsets ? QT_CODED_PEAK - 2 : QT_CODED_PEAK);
    QT_CODED_ARRAY(float, matrix, row_scales)[row] = unit;
    if (!isfinite(unit) || unit <= 0)
        return;
    int16_t *scales = QT_CODED_ARRAY(int16_t, matrix, scales) + row * spans;
    int16_t *offsets = QT_CODED_ARRAY(int16_t, matrix, offsets) + row * spans;
    for (int64_t span = 0; span < spans; span++) {
        // Even, so that the offset of a symmetric row, -scale / 2, is exact.
        long scale = 2 * lrintf(from->scales[span] / unit * levels / 2);
        scales[span] = (int16_t)scale;
        if (matrix->offsets)
            offsets[span] = (int16_t)lrintf(from->offsets[span] / unit -
                                            (float)(scale * from->zero_points[span]) / levels);
    }
}

static void plan(qt_coded *matrix, const qt_integer_source *source, bool byte_activations) {
    bool whole = source->span >= matrix->columns;
    bool nibbles = byte_activations && source->bits == 4 && source->half_scales && !source->has_offsets &&
                   (whole || source->span % QT_CODED_NIBBLE_COLUMNS == 0);
    int64_t places = qt_coded_groups(matrix) * QT_CODED_GROUP_ROWS;
    int64_t padded = qt_round_up(matrix->columns, nibbles ? QT_CODED_NIBBLE_COLUMNS : STREAMS);
    matrix->kind = nibbles ? QT_CODED_NIBBLES : QT_CODED_INTEGERS;
    matrix->bits = source->bits;
    matrix->span = whole ? padded : source->span;
    matrix->stride =
        nibbles ? padded / 2 * PANEL : qt_ceil_div(padded / STREAMS * source->bits, 16) * 2 * STREAMS;
    matrix->codes = qt_coded_reserve(matrix, nibbles ? places / PANEL : places, (size_t)matrix->stride);
    matrix->scales = qt_coded_reserve(matrix, places * qt_coded_spans(matrix), sizeof(int16_t));
    if (!source->symmetric)
        matrix->offsets =
            qt_coded_reserve(matrix, places * qt_coded_spans(matrix), nibbles ? 1 : sizeof(int16_t));
    if (!nibbles)
        matrix->row_scales = qt_coded_reserve(matrix, places, sizeof(float));
}

typedef struct integer_coding {
    const qt_coded *matrix;
    const qt_integer_source *source;
    const qt_integer_row *rows; // one for each thread
} integer_coding;

static void store_panel(const void *context, int64_t first, int64_t end, int thread) {
    const integer_coding *c = context;
    for (int64_t row = first; row < end; row++) {
        const qt_integer_row *own = &c->rows[thread];
        c->source->read_row(c->source->user, row, own);
        if (c->matrix->kind == QT_CODED_NIBBLES) {
            store_nibbles(c->matrix, row, own);
            continue;
        }
        store_streams(c->matrix, row, own->codes);
        store_scales(c->matrix, row, own);
    }
}

qt_status qt_code_integers(qt_coded *matrix, const qt_integer_source *source, bool byte_activations,
                           int threads, qt_error *err) {
    plan(matrix, source, byte_activations);
    QT_TRY(qt_coded_allocate(matrix, err));
    QT_AUTO(qt_arena) scratch = {0};
    qt_integer_row *rows = NULL;
    QT_TRY(QT_NEW(&scratch, rows, threads, err));
    for (qt_integer_row *row = rows; row < rows + threads; row++) {
        QT_TRY(QT_NEW(&scratch, row->codes, matrix->columns + SPARE_BYTES, err));
        QT_TRY(QT_NEW(&scratch, row->scales, qt_coded_spans(matrix), err));
        QT_TRY(QT_NEW(&scratch, row->offsets, qt_coded_spans(matrix), err));
        QT_TRY(QT_NEW(&scratch, row->zero_points, qt_coded_spans(matrix) + SPARE_BYTES, err));
    }
    qt_parallel_ranges(threads, matrix->rows, PANEL, store_panel, &(integer_coding){matrix, source, rows});
    return QT_OK;
}
