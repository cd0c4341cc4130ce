// Builds the layouts of coded.h in host memory, from a file's codes, which may be dropped afterwards.
#pragma once

#include "base/error.h"
#include "kernels/coded/coded.h"

// Each function below needs `rows` and `columns` set, `shorts` if 8-bit activations are too coarse, and the
// rest of the matrix zeroed.
void qt_coded_release(qt_coded *matrix);

// `values` lie at any alignment: [rows, columns], or [columns, rows] if `transposed`.
typedef struct qt_float_source {
    const uint8_t *values;
    int bits;
    bool bf16, transposed;
} qt_float_source;

qt_status qt_code_floats(qt_coded *matrix, const qt_float_source *source, int threads, qt_error *err);

// A weight is scale * (code - zero point) + offset. The codes are packed as in bit_packing.h.
typedef struct qt_integer_row {
    uint8_t *codes, *zero_points;
    float *scales;
    float *offsets; // zeros, unless the source has some
} qt_integer_row;

typedef struct qt_integer_source {
    int bits;
    int64_t span;   // columns that share a scale: a multiple of QT_CODED_LEAST_SPAN, or all
    bool symmetric; // every zero point is 2^(bits - 1)
    void (*read_row)(const void *user, int64_t row, const qt_integer_row *out); // called on many threads
    const void *user;
    bool has_offsets; // and then it is not symmetric
} qt_integer_source;

qt_status qt_code_integers(qt_coded *matrix, const qt_integer_source *source, int threads, qt_error *err);

typedef struct qt_block_source {
    int bits;
    int64_t span, centroids; // no code may reach `centroids`
    const uint8_t *codes;
    const float *codebook;
} qt_block_source;

qt_status qt_code_blocks(qt_coded *matrix, const qt_block_source *source, int threads, qt_error *err);

// The fields of docs/format.md, unpacked. Scales and means include the tensor's gain.
typedef struct qt_trellis_source {
    const int64_t *order;               // the row in each place
    const float *row_scales;            // [place]
    const uint8_t *group_shares;        // [group], falling
    const uint8_t *column_shares;       // [section][column]
    const float *column_scales, *means; // likewise
    const qt_trellis_rate *rates;       // [rate]. Those on the byte curve are the lowest
    const uint8_t *streams;
    int64_t stream_bytes;
} qt_trellis_source;

qt_status qt_code_trellis(qt_coded *matrix, const qt_trellis_source *source, int threads, qt_error *err);

// ---- For the files of this folder

// Reserves an array, and yields its offset.
int64_t qt_coded_reserve(qt_coded *matrix, int64_t count, size_t item_bytes);
// Zeroed memory for all that was reserved.
qt_status qt_coded_allocate(qt_coded *matrix, qt_error *err);
// Likewise, with one section whose lanes are the columns, and a segment wherever a piece, a `span` or a
// narrow block starts.
qt_status qt_coded_allocate_with_segments(qt_coded *matrix, int64_t span, qt_error *err);
