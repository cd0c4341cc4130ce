// The weights of a coded matrix, one at a time and in float32. This is the plain definition of the layouts of
// coded.h, and what the reference and the GPU run.
#pragma once

#include "base/bit_packing.h"
#include "base/half.h"
#include "kernels/coded/coded.h"

QT_SHARED float qt_coded_float(const qt_coded *w, int64_t row, int64_t column) {
    const uint8_t *panel = w->data + w->codes + row / QT_CODED_PANEL_ROWS * w->stride;
    int64_t at = column * QT_CODED_PANEL_ROWS + row % QT_CODED_PANEL_ROWS;
    if (w->bits == 32)
        return ((const float *)panel)[at];
    uint16_t half = ((const uint16_t *)panel)[at];
    return w->bf16 ? qt_bf16_to_f32(half) : qt_f16_to_f32(half);
}

// The codes of a row's four columns from 4 `word` on, one to a byte.
QT_SHARED uint32_t qt_coded_integer_word(const qt_coded *w, int64_t row, int64_t word) {
    const int64_t block_words = QT_CODED_BLOCK_COLUMNS / 4;
    const uint32_t *words = (const uint32_t *)(w->data + w->codes + row / QT_CODED_GROUP_ROWS * w->stride) +
                            word / block_words * w->bits * QT_CODED_GROUP_ROWS + row % QT_CODED_GROUP_ROWS;
    uint32_t codes = 0;
    for (int field = 8, done = 0; field; field /= 2) {
        if (!(w->bits & field))
            continue;
        int64_t bit = word % block_words * field;
        codes |=
            (words[(done + bit / 8) * QT_CODED_GROUP_ROWS] >> bit % 8 & ((1U << field) - 1) * 0x01010101U)
            << done;
        done += field;
    }
    return codes;
}

// weight = scale * code + offset
typedef struct qt_coded_grid {
    float scale, offset;
} qt_coded_grid;

QT_SHARED qt_coded_grid qt_coded_integer_grid(const qt_coded *w, int64_t row, int64_t span) {
    int64_t at = (row / QT_CODED_GROUP_ROWS * qt_coded_spans(w) + span) * QT_CODED_GROUP_ROWS +
                 row % QT_CODED_GROUP_ROWS;
    int reach = QT_CODED_ARRAY(const int16_t, w, scales)[at];
    int middle = w->offsets ? QT_CODED_ARRAY(const int16_t, w, offsets)[at] : 0;
    float unit = QT_CODED_ARRAY(const float, w, row_scales)[row];
    qt_coded_grid grid = {unit * (float)reach / (float)(1 << (w->bits - 1)), unit * (float)(middle - reach)};
    return grid;
}

QT_SHARED float qt_coded_integer(const qt_coded *w, int64_t row, int64_t column) {
    qt_coded_grid grid = qt_coded_integer_grid(w, row, column / w->span);
    return grid.scale * (float)(qt_coded_integer_word(w, row, column / 4) >> column % 4 * 8 & 0xff) +
           grid.offset;
}

QT_SHARED uint32_t qt_coded_block_code(const qt_coded *w, int64_t row, int64_t block) {
    return qt_packed_get(w->data + w->codes + row / QT_CODED_GROUP_ROWS * w->stride,
                         (size_t)(block * QT_CODED_GROUP_ROWS + row % QT_CODED_GROUP_ROWS), w->bits);
}

// Without the row's scale.
QT_SHARED int qt_coded_codebook_value(const qt_coded *w, int64_t index) {
    return w->shorts ? QT_CODED_ARRAY(const int16_t, w, codebook)[index]
                     : QT_CODED_ARRAY(const uint8_t, w, codebook)[index] - QT_CODED_BYTE_ZERO;
}

// Of any kind but trellis.
QT_SHARED float qt_coded_weight(const qt_coded *w, int64_t row, int64_t column) {
    if (w->kind == QT_CODED_FLOATS)
        return qt_coded_float(w, row, column);
    if (w->kind == QT_CODED_INTEGERS)
        return qt_coded_integer(w, row, column);
    int64_t index = qt_coded_block_code(w, row, column / w->span) * w->span + column % w->span;
    return QT_CODED_ARRAY(const float, w, row_scales)[row] * (float)qt_coded_codebook_value(w, index);
}

enum {
    QT_CODED_BAND_GROUPS = QT_TRELLIS_BAND_ROWS / QT_CODED_GROUP_ROWS,
    QT_CODED_SECTION_GROUPS = QT_TRELLIS_SECTION_ROWS / QT_CODED_GROUP_ROWS
};

QT_SHARED const qt_coded_segment *qt_coded_segments(const qt_coded *w, int64_t section) {
    return QT_CODED_ARRAY(const qt_coded_segment, w, segments) + section * w->most_segments;
}

// The tiles of a group in one segment, of `rate` bytes each. The last windows of each run on into the tile
// that follows it in its ring.
typedef struct qt_coded_tiles {
    const uint8_t *own, *next;
    int rate, next_rate;
} qt_coded_tiles;

QT_SHARED qt_coded_tiles qt_coded_tiles_of(const qt_coded *w, int64_t group, int64_t segment) {
    const uint8_t *shares = QT_CODED_ARRAY(const uint8_t, w, trellis.group_shares);
    const int64_t *starts = QT_CODED_ARRAY(const int64_t, w, trellis.tile_starts) + segment;
    int share = qt_coded_segments(w, group / QT_CODED_SECTION_GROUPS)[segment].key;
    int64_t next = group + 1;
    if (next % QT_CODED_BAND_GROUPS == 0 || next == qt_coded_groups(w) ||
        !qt_trellis_tile_rate(shares[next], share))
        next = group - group % QT_CODED_BAND_GROUPS;
    const uint8_t *codes = w->data + w->codes;
    qt_coded_tiles tiles = {codes + starts[group * w->most_segments], codes + starts[next * w->most_segments],
                            qt_trellis_tile_rate(shares[group], share),
                            qt_trellis_tile_rate(shares[next], share)};
    return tiles;
}

// The 32 weights of one column of a trellis's group, by the formula of trellis_code.h.
QT_SHARED void qt_coded_tile(const qt_coded *w, int64_t group, int64_t column, float *out) {
    int64_t section = group / QT_CODED_SECTION_GROUPS;
    int64_t slot = QT_CODED_ARRAY(const int32_t, w, trellis.column_slots)[section * w->columns + column];
    int64_t segment = slot / QT_CODED_PIECE_LANES;
    int64_t index = slot % QT_CODED_PIECE_LANES;
    qt_coded_tiles tiles = qt_coded_tiles_of(w, group, segment);
    qt_trellis_rate rate = QT_CODED_ARRAY(const qt_trellis_rate, w, trellis.rates)[tiles.rate];
    for (int i = 0, previous = -1; i < QT_CODED_GROUP_ROWS; i++) {
        int start = qt_trellis_window_start(tiles.rate, i);
        uint32_t bits = 0;
        for (int byte = start / 8 + 2; byte >= start / 8; byte--)
            bits = bits << 8 | (byte < tiles.rate ? tiles.own[index * tiles.rate + byte]
                                                  : tiles.next[index * tiles.next_rate + byte - tiles.rate]);
        uint32_t hash =
            (bits >> start % 8) * qt_trellis_multiplier(rate, start == previous) % QT_TRELLIS_WINDOWS;
        out[i] = (float)qt_trellis_curve(rate.bytes, hash);
        previous = start;
    }
    // The fast Walsh-Hadamard transform.
    for (int half = 1; half < QT_CODED_GROUP_ROWS; half *= 2)
        for (int i = 0; i < QT_CODED_GROUP_ROWS; i++)
            if (!(i & half)) {
                float sum = out[i] + out[i + half];
                out[i + half] = out[i] - out[i + half];
                out[i] = sum;
            }
    int64_t lane = section * w->most_lanes + qt_coded_segments(w, section)[segment].lane + index;
    float scale = rate.gain * QT_CODED_ARRAY(const float, w, trellis.lane_scales)[lane];
    float mean = QT_CODED_ARRAY(const float, w, trellis.lane_means)[lane];
    for (int i = 0; i < QT_CODED_GROUP_ROWS; i++)
        out[i] =
            out[i] * scale * QT_CODED_ARRAY(const float, w, row_scales)[group * QT_CODED_GROUP_ROWS + i] +
            mean;
}

// One column of the rows whose places lie in a group.
QT_SHARED void qt_coded_group_column(const qt_coded *w, int64_t group, int64_t column, float *out) {
    if (w->kind == QT_CODED_TRELLIS) {
        qt_coded_tile(w, group, column, out);
        return;
    }
    for (int i = 0; i < QT_CODED_GROUP_ROWS; i++)
        out[i] = qt_coded_weight(w, group * QT_CODED_GROUP_ROWS + i, column);
}

QT_SHARED float qt_coded_at(const qt_coded *w, int64_t row, int64_t column) {
    if (w->kind != QT_CODED_TRELLIS)
        return qt_coded_weight(w, row, column);
    float tile[QT_CODED_GROUP_ROWS];
    int64_t place = qt_coded_place(w, row);
    qt_coded_tile(w, place / QT_CODED_GROUP_ROWS, column, tile);
    return tile[place % QT_CODED_GROUP_ROWS];
}
