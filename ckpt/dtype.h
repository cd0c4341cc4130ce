// Element types and shapes.
#pragma once

#include "base/error.h"

// Every dtype of safetensors, and C128. Files hold the names, never these numbers.
typedef enum qt_dtype {
    QT_F32,
    QT_F16,
    QT_BF16,
    QT_F64,
    QT_BOOL,
    QT_U8,
    QT_I8,
    QT_U16,
    QT_I16,
    QT_U32,
    QT_I32,
    QT_U64,
    QT_I64,
    QT_C64,
    QT_C128,
    QT_F8_E4M3,
    QT_F8_E5M2,
    QT_F8_E8M0,
    QT_F8_E4M3FNUZ,
    QT_F8_E5M2FNUZ,
    QT_F6_E2M3,
    QT_F6_E3M2,
    QT_F4,
    QT_DTYPE_COUNT,
} qt_dtype;

const char *qt_dtype_name(qt_dtype dtype);              // as safetensors spells it
bool qt_dtype_parse(const char *name, qt_dtype *dtype); // in either case
int qt_dtype_bits(qt_dtype dtype);
size_t qt_dtype_alignment(qt_dtype dtype);
bool qt_dtype_is_float(qt_dtype dtype); // real floating point of any width
bool qt_dtype_is_complex(qt_dtype dtype);
// F64, F32, F16 or BF16: the types that qtool can also write, and so encode or cast.
bool qt_dtype_is_wide_float(qt_dtype dtype);

// Numbers [first, first + count) of an array at any alignment. A complex element is two numbers.
void qt_dtype_to_f64(qt_dtype dtype, const void *array, size_t first, size_t count, double *out);
void qt_dtype_to_f32(qt_dtype dtype, const void *array, size_t first, size_t count, float *out);
// To a wide float. Returns how many finite values became infinite.
size_t qt_dtype_from_f32(qt_dtype dtype, const float *values, size_t count, void *out);
// Rounds in place to what a wide float holds. Finite values stop at its largest.
void qt_dtype_round(qt_dtype dtype, float *values, size_t count);

enum { QT_MAX_RANK = 8 };
#define QT_MAX_ELEMENTS (INT64_C(1) << 40)

typedef struct qt_shape {
    int rank;
    int64_t dims[QT_MAX_RANK];
} qt_shape;

// QT_SHAPE(rows, columns). A scalar is (qt_shape){0}.
#define QT_SHAPE(...) ((qt_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

// Refuses negative or oversized dimensions, and a sub-byte type that does not fill its last byte.
qt_status qt_shape_check(const qt_shape *shape, qt_dtype dtype, qt_error *err);
// These two are for checked shapes.
int64_t qt_shape_elements(const qt_shape *shape);
size_t qt_shape_bytes(const qt_shape *shape, qt_dtype dtype);
bool qt_shapes_equal(const qt_shape *a, const qt_shape *b);

// "[512, 256]", for use within one expression: qt_shape_format(&shape).text
typedef struct qt_shape_text {
    char text[QT_MAX_RANK * 22 + 3];
} qt_shape_text;
qt_shape_text qt_shape_format(const qt_shape *shape);
