// The block types of ggml and GGUF as one encoding. Its one part holds the blocks exactly as a little-endian
// GGUF file does, so they pass through qtool's own format unchanged.
#pragma once

#include "ckpt/encoding.h"

typedef struct qt_ggml_field {
    int offset, width;
} qt_ggml_field;

typedef struct qt_ggml_type {
    const char *name;
    uint32_t id; // in a GGUF file
    int block_values, block_bytes;
    void (*decode)(const uint8_t *block, float *values);
    qt_ggml_field wide_fields[3]; // those with a byte order; unused ones have width 0
} qt_ggml_type;

extern const qt_ggml_type qt_ggml_types[];
extern const size_t qt_ggml_type_count;

// Both are NULL for any other type.
const qt_ggml_type *qt_ggml_type_named(const char *name);
const qt_ggml_type *qt_ggml_type_with_id(uint32_t id);

// `count` is a number of blocks.
void qt_ggml_decode(const qt_ggml_type *type, const uint8_t *blocks, size_t count, float *values);
void qt_ggml_swap_bytes(const qt_ggml_type *type, uint8_t *blocks, size_t count);
