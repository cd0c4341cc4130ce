#include "convert/torch/dtypes.h"

#include <string.h>

static const qt_torch_dtype DTYPES[] = {
    {QT_F32, "float32", "FloatStorage"},
    {QT_F16, "float16", "HalfStorage"},
    {QT_BF16, "bfloat16", "BFloat16Storage"},
    {QT_F64, "float64", "DoubleStorage"},
    {QT_BOOL, "bool", "BoolStorage"},
    {QT_U8, "uint8", "ByteStorage"},
    {QT_I8, "int8", "CharStorage"},
    {QT_I16, "int16", "ShortStorage"},
    {QT_I32, "int32", "IntStorage"},
    {QT_I64, "int64", "LongStorage"},
    {QT_C64, "complex64", "ComplexFloatStorage"},
    {QT_C128, "complex128", "ComplexDoubleStorage"},
    {QT_U16, "uint16", NULL},
    {QT_U32, "uint32", NULL},
    {QT_U64, "uint64", NULL},
    {QT_F8_E4M3, "float8_e4m3fn", NULL},
    {QT_F8_E5M2, "float8_e5m2", NULL},
    {QT_F8_E8M0, "float8_e8m0fnu", NULL},
    {QT_F8_E4M3FNUZ, "float8_e4m3fnuz", NULL},
    {QT_F8_E5M2FNUZ, "float8_e5m2fnuz", NULL},
    {QT_F4, "float4_e2m1fn_x2", NULL},
};

const qt_torch_dtype *qt_torch_dtype_named(const char *global) {
    if (!global || strncmp(global, "torch.", strlen("torch.")) != 0)
        return NULL;
    const char *name = strrchr(global, '.') + 1; // past "torch.cuda." too
    for (const qt_torch_dtype *row = DTYPES; row < DTYPES + QT_COUNT(DTYPES); row++)
        if (strcmp(name, row->name) == 0 || (row->storage && strcmp(name, row->storage) == 0))
            return row;
    return NULL;
}

const qt_torch_dtype *qt_torch_dtype_of(qt_dtype dtype) {
    for (const qt_torch_dtype *row = DTYPES; row < DTYPES + QT_COUNT(DTYPES); row++)
        if (row->dtype == dtype)
            return row;
    return NULL;
}
