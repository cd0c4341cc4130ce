// Trellis-coded quantization with computed values, after QTIP (Tseng et al., 2024). Nothing but a stream of
// bits is stored for the weights: each is a fixed function of a 12-bit window that slides along the stream,
// so neighbours share most of their bits, and a step of k bits costs k bits a weight. For W [rows, columns],
//
//     W[r, c] = gain * (row_scale[r] * (R^T Z)[r, c] + mean[c])
//     Z[r, c] = column_scale[c] * rate_gain(rate) * value(rate, window[r, c])
//
// R is the incoherence rotation (see below), and the means are stored only if the encoding is centred. Unlike
// QTIP's, the rate varies: rows are sorted by their share of it and cut into groups of 32, and a tile, which
// is one column of a group, has a rate that follows from its group's share and its column's. One stream runs
// down a column of a band of groups, and bites its own tail. Columns have their scales, shares and means anew
// in each section of rows. docs/format.md has the bytes.
#pragma once

#include "ckpt/state_dict.h"
#include "kernels/coded/trellis_code.h"

// NULL for any other encoding.
static inline const qt_trellis_parameters *qt_as_trellis(const qt_encoding *encoding) {
    return encoding->kind == QT_ENCODING_TRELLIS ? &encoding->trellis : NULL;
}

// Byte offsets in the tensor's one part. Those of a section count from that section's start.
typedef struct qt_trellis_map {
    int64_t gain, row_scales, row_shares, first_section;
    int64_t sections, section_bytes;
    int64_t column_scales, column_shares, means;
    int64_t streams, stream_bytes; // tiles may leave some of those bytes unused
} qt_trellis_map;

// Of an encoding that has one matrix.
qt_trellis_map qt_trellis_map_of(const qt_encoding *encoding, qt_matrix_size matrix);

// Decodes such a matrix a band at a time, and hands over each row, in no particular order.
typedef void qt_row_reader(void *user, int64_t row, const float *values);
qt_status qt_trellis_decode_rows(const qt_encoding *encoding, qt_matrix_size matrix, const uint8_t *bytes,
                                 qt_row_reader *read, void *user, qt_error *err);

// For each rate, up to QT_TRELLIS_MOST_RATE. Its gain suits weights with a mean square of 1.
const qt_trellis_rate *qt_trellis_rates(const qt_trellis_parameters *trellis);

// What each hash stands for, before the rate's gain.
const float *qt_trellis_curve_values(bool bytes);

// A scale is a byte: 0, or 2^((byte - 255) / 16). A wide one has 3 in place of 16.
float qt_trellis_scale(uint8_t code, bool wide);
uint8_t qt_trellis_scale_code(float scale, bool wide); // the nearest; 0 only for 0

// Lists the rows by falling share, and those of one share in their own order.
void qt_trellis_sort_rows(const uint8_t *packed_shares, int64_t rows, int64_t *order);

// Incoherence processing, as in QuIP# (Tseng et al., 2024), on one group: R = H S / sqrt(32), where H is the
// Hadamard matrix and S a diagonal of fixed signs. It spreads an outlier over the group, which leaves values
// close to Gaussian. Only outputs are mixed, so the Hessian of the inputs stays as it is.
// These apply R and R^T in place. Row i is `width` floats at rows + i * stride.
void qt_trellis_rotate(float *rows, int64_t stride, int64_t width);
void qt_trellis_unrotate(float *rows, int64_t stride, int64_t width);
