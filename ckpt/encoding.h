// How a tensor is stored. Everything here follows from shape and parameters, without data. What differs
// between the kinds is in their rows: see encodings/traits.h.
#pragma once

#include "ckpt/dtype.h"
#include "ckpt/encodings/int_parameters.h"

#include <jansson.h>

typedef enum qt_encoding_kind {
    QT_ENCODING_DENSE,
    QT_ENCODING_PQ,
    QT_ENCODING_INT,
    QT_ENCODING_GGML,
    QT_ENCODING_TRELLIS,
    QT_ENCODING_COUNT,
} qt_encoding_kind;

enum { QT_PQ_MAX_CENTROIDS = 65536, QT_PQ_MAX_BLOCK_SIZE = 65536 };

typedef struct qt_pq_parameters {
    int block_size, centroids;
    bool f32_codebook; // else f16
} qt_pq_parameters;

enum { QT_TRELLIS_STEPS_PER_BIT = 64, QT_TRELLIS_MIN_STEPS = 8, QT_TRELLIS_MAX_STEPS = 512 };

typedef struct qt_trellis_parameters {
    int rate;         // the codes' bits per weight on average, times QT_TRELLIS_STEPS_PER_BIT
    bool centred;     // mean rows are stored, and the codes hold what is left
    bool wide_scales; // they span 84 octaves in coarser steps, and not 16
    int matrices;     // if not 0, the rows are those of so many matrices, each coded by itself
    bool smooth;      // no rate is on the byte curve, and all share one multiplier
} qt_trellis_parameters;

typedef uint8_t qt_axes; // bit i stands for axis i

// Those from `first` on.
static inline qt_axes qt_axes_from(int first, int rank) {
    return (qt_axes)(((1U << rank) - 1) >> first << first);
}

// A zeroed value is `dense`.
typedef struct qt_encoding {
    qt_encoding_kind kind;
    bool transposed; // the input axis is axis 0, as in GPT-2, and not all that follow axis 0
    union {
        qt_pq_parameters pq;
        qt_int_parameters integer;
        qt_trellis_parameters trellis;
        const struct qt_ggml_type *ggml; // a row of the table behind encodings/ggml.h
    };
    qt_axes input_axes; // 0 unless they are other than `transposed` can say
} qt_encoding;

static inline bool qt_is_dense(const qt_encoding *encoding) {
    return encoding->kind == QT_ENCODING_DENSE;
}

// The axes that blocks and groups run along.
qt_axes qt_encoding_input_axes(const qt_encoding *encoding, int rank);
void qt_encoding_set_input_axes(qt_encoding *encoding, int rank, qt_axes axes);

// A tensor of rank 2 or more as its encoding sees it; matrix_view.h says where each element lies.
typedef struct qt_matrix_size {
    int64_t rows, columns;
} qt_matrix_size;

qt_matrix_size qt_encoding_matrix(const qt_encoding *encoding, const qt_shape *shape);

const char *qt_encoding_name(qt_encoding_kind kind);
bool qt_encodings_equal(const qt_encoding *a, const qt_encoding *b);

// Adapts what a recipe asks for to a tensor's shape, which may leave it dense. A stack's axis 0 counts its
// matrices.
void qt_encoding_fit_shape(qt_encoding *encoding, const qt_shape *shape, bool is_stack);

// Whether the parameters are in range and suit such a tensor. What follows needs a checked encoding.
qt_status qt_encoding_check(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype,
                            qt_error *err);

enum { QT_MAX_PARTS = 8 };

// One stored array.
typedef struct qt_part_layout {
    const char *name; // "codes", "codebook", ...; "" for dense values
    qt_dtype dtype;
    qt_shape shape;
} qt_part_layout;

typedef struct qt_layout {
    int count;
    qt_part_layout parts[QT_MAX_PARTS];
} qt_layout;

qt_layout qt_encoding_layout(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype);
// The bytes of all parts.
size_t qt_encoding_bytes(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype);

// {"kind": "pq", "block_size": 8, ...}: a new reference, NULL when memory runs out.
json_t *qt_encoding_to_json(const qt_encoding *encoding);
qt_status qt_encoding_from_json(const json_t *object, qt_encoding *encoding, qt_error *err);

// "pq 8x256" or "int4 group 32", for use within one expression: qt_encoding_format(&encoding).text
typedef struct qt_encoding_text {
    char text[128];
} qt_encoding_text;
qt_encoding_text qt_encoding_format(const qt_encoding *encoding);
