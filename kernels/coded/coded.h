// A weight matrix W [rows, columns] that stays in its codes and is multiplied from them: y = x W^T. It takes
// about the memory of its file. Loading rearranges the file's codes into one of four layouts, in which a
// product reads memory once, from start to end. Every table reads the same layouts: make.h builds them, and
// read.h is their plain definition.
//
//   kind      a weight is                                     after
//   floats    its f32, f16 or bf16 value
//   integers  scale (code - 2^(bits - 1)) + offset            uniform quantization by groups
//   blocks    codebook[code][column % span]                   product quantization (Jegou et al., 2011)
//   trellis   a Hadamard transform of values hashed from bits QTIP (Tseng et al., 2024)
//
// A panel is 16 rows, a group is 32, and a span is the columns that share a scale or a code. A row lies in a
// place and a column in a lane, which differ from their numbers only in a trellis. A word is 4 bytes of a
// row.
#pragma once

#include "kernels/coded/trellis_code.h"
#include "kernels/descriptors.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum qt_coded_kind {
    QT_CODED_NONE,
    // f32, f16 or bf16 values: [panel][column][row of the panel].
    QT_CODED_FLOATS,
    // Codes of 2 to 8 bits: [group][block of 32 columns][`bits` words][row of the group]. A code is cut into
    // fields of 8, 4, 2 and 1 bits, as many as add up to `bits`, and the widest has its lowest bits. A field
    // of f bits takes f of the block's words. Column c of the block is in byte c % 4 of the field's word
    // c / 4 * f / 8, from bit c / 4 * f % 8 on. `scales` and `offsets` are [group][span][row of the group].
    QT_CODED_INTEGERS,
    // Indices into a codebook of blocks of `span` weights, packed as [group][block][row of the group].
    QT_CODED_BLOCKS,
    // The file's tiles, as [group][segment][column of the segment].
    QT_CODED_TRELLIS,
} qt_coded_kind;

enum {
    QT_CODED_PANEL_ROWS = 16,
    QT_CODED_GROUP_ROWS = QT_TRELLIS_GROUP_ROWS, // rows are padded to whole groups
    QT_CODED_STEP_LANES = 8,
    QT_CODED_BLOCK_COLUMNS = 32,
    QT_CODED_LEAST_SPAN = 16, // of integers, whose spans are multiples of it
    QT_CODED_PIECE_LANES = 256,
    QT_CODED_MOST_COLUMNS = 1 << 20, // of codes
    QT_CODED_BYTE_ZERO = 128,        // the weight 0, as an unsigned byte
    QT_CODED_PEAK = 5120,            // of a weight as an int16
};

// Lanes whose products are summed as integers, since they share a scale. It starts at a multiple of
// QT_CODED_STEP_LANES, and has up to QT_CODED_PIECE_LANES. Unless it is a trellis's, it crosses no multiple
// of that.
typedef struct qt_coded_segment {
    int32_t lane, columns;
    int32_t key; // for integers its span, and for a trellis its columns' share
} qt_coded_segment;

// Rows that see the columns in the same lanes. Only a trellis has more than one. Its segments up to
// `short_end` meet 16-bit activations in some group, and those from `first_bytes` on meet 8-bit ones.
typedef struct qt_coded_section {
    int32_t lanes, segments, short_end, first_bytes;
} qt_coded_section;

// Rows lie sorted as in the file. Each section sorts its columns by falling share into segments of one share.
typedef struct qt_coded_trellis {
    int64_t rates;        // qt_trellis_rate [rate]
    int64_t row_places;   // int32 [row]: where it lies
    int64_t group_shares; // uint8 [group], falling
    int64_t tile_starts;  // int64 [group + 1][most_segments], in bytes from `codes`
    int64_t lane_columns; // int32 [section][most_lanes]: the column in each lane
    int64_t lane_scales;  // float, likewise; 0 in a lane of padding
    int64_t lane_means;   // float, likewise; added to every row
    int64_t column_slots; // int32 [section][column]: its segment * QT_CODED_PIECE_LANES + its place in that
} qt_coded_trellis;

// Arrays are given as byte offsets into `data`, so one copy moves the matrix to a device. 0 is no array.
typedef struct qt_coded {
    qt_coded_kind kind;
    int64_t rows, columns;
    int bits;     // of a code or a value
    bool bf16;    // else its 16-bit values are f16
    bool shorts;  // every segment meets 16-bit activations. A codebook is then int16, and else unsigned bytes
    bool narrow;  // integers of at most 4 bits that meet bytes, and whose segments are blocks
    int64_t span; // columns that share a scale, or a code
    const uint8_t *data;
    size_t bytes;
    int64_t codes, stride; // bytes from one panel or group to the next
    int64_t row_scales;    // float [place], a factor of the whole row
    int64_t sections;      // qt_coded_section [section]
    int64_t segments;      // qt_coded_segment [section][most_segments]
    int64_t most_segments, most_lanes;
    int64_t scales;  // int16, in units of 2^(1 - bits)
    int64_t offsets; // int16
    int64_t codebook;
    qt_coded_trellis trellis;
} qt_coded;

#define QT_CODED_ARRAY(type, matrix, field) ((type *)((matrix)->data + (matrix)->field))

QT_SHARED int64_t qt_coded_spans(const qt_coded *matrix) {
    return (matrix->columns + matrix->span - 1) / matrix->span;
}

QT_SHARED int64_t qt_coded_groups(const qt_coded *matrix) {
    return (matrix->rows + QT_CODED_GROUP_ROWS - 1) / QT_CODED_GROUP_ROWS;
}

QT_SHARED int64_t qt_coded_place(const qt_coded *matrix, int64_t row) {
    return matrix->kind == QT_CODED_TRELLIS ? QT_CODED_ARRAY(const int32_t, matrix, trellis.row_places)[row]
                                            : row;
}

enum { QT_CODED_MOST_OUTPUTS = 3 };

typedef struct qt_coded_output {
    qt_coded weights;
    const float *bias;
    float *y;
    bool accumulate;
} qt_coded_output;

// Products that share their input x[count, columns]. With z = x W^T + bias? for each output,
//   y[count, rows] = y? + activation(z)
// or, if `gated`, for two outputs of one size, of which only the first has a y,
//   y = y? + activation(z[0]) z[1]
// Unless W is floats, a table may round x, as kernels/simd/coded_inputs.h does. Even so, a token's results
// do not depend on the tokens beside it.
typedef struct qt_coded_product {
    int64_t count;
    const float *x;
    int output_count;
    qt_coded_output outputs[QT_CODED_MOST_OUTPUTS];
    qt_activation_kind activation;
    bool gated;
} qt_coded_product;

// rows[r] = rows[r]? + scale * W[ids[r]]
typedef struct qt_coded_lookup {
    qt_coded table;
    int64_t count;
    const int32_t *ids;
    float *rows;
    float scale;
    bool accumulate;
} qt_coded_lookup;
