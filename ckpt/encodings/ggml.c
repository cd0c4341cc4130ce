#include "ckpt/encodings/ggml.h"

#include "ckpt/cursor.h"
#include "ckpt/encodings/int.h"
#include "ckpt/encodings/traits.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

const qt_ggml_type *qt_ggml_type_named(const char *name) {
    for (size_t i = 0; i < qt_ggml_type_count; i++)
        if (strcasecmp(qt_ggml_types[i].name, name) == 0)
            return &qt_ggml_types[i];
    return NULL;
}

const qt_ggml_type *qt_ggml_type_with_id(uint32_t id) {
    for (size_t i = 0; i < qt_ggml_type_count; i++)
        if (qt_ggml_types[i].id == id)
            return &qt_ggml_types[i];
    return NULL;
}

void qt_ggml_decode(const qt_ggml_type *type, const uint8_t *blocks, size_t count, float *values) {
    for (size_t i = 0; i < count; i++)
        type->decode(blocks + i * (size_t)type->block_bytes, values + i * (size_t)type->block_values);
}

void qt_ggml_swap_bytes(const qt_ggml_type *type, uint8_t *blocks, size_t count) {
    for (size_t i = 0; i < count; i++, blocks += type->block_bytes)
        for (size_t field = 0; field < QT_COUNT(type->wide_fields); field++)
            qt_reverse_bytes(blocks + type->wide_fields[field].offset, type->wide_fields[field].width);
}

static qt_status check(const qt_encoding *encoding, qt_matrix_size matrix, qt_error *err) {
    const qt_ggml_type *type = encoding->ggml;
    if (matrix.columns % type->block_values)
        return QT_FAIL(err, QT_ERR_INPUT, "%s needs rows of a multiple of %d values, not %" PRId64,
                       type->name, type->block_values, matrix.columns);
    return QT_OK;
}

static qt_layout layout(const qt_encoding *encoding, qt_matrix_size matrix) {
    int64_t row_bytes = matrix.columns / encoding->ggml->block_values * encoding->ggml->block_bytes;
    return (qt_layout){1, {{"blocks", QT_U8, QT_SHAPE(matrix.rows, row_bytes)}}};
}

static qt_status decode(const qt_encoding *encoding, qt_matrix_size matrix, const qt_bytes *parts,
                        float *values, qt_error *err) {
    (void)err;
    size_t blocks = (size_t)(matrix.rows * (matrix.columns / encoding->ggml->block_values));
    qt_ggml_decode(encoding->ggml, parts[0].data, blocks, values);
    return QT_OK;
}

typedef struct stored_rows {
    const qt_ggml_type *type;
    const uint8_t *blocks;
    int64_t row_blocks;
} stored_rows;

// Q4_0 and Q8_0 are an f16 scale and 32 codes. Q4_0 has codes i and i + 16 in byte i; those of Q8_0 are
// signed.
static void read_row(const void *user, int64_t row, const qt_integer_row *out) {
    const stored_rows *stored = user;
    int64_t code_bytes = stored->type->block_bytes - 2;
    const uint8_t *block = stored->blocks + row * stored->row_blocks * stored->type->block_bytes;
    for (int64_t b = 0; b < stored->row_blocks; b++, block += stored->type->block_bytes) {
        qt_dtype_to_f32(QT_F16, block, 0, 1, &out->scales[b]);
        out->zero_points[b] = code_bytes == 32 ? 128 : 8;
        const uint8_t *from = block + 2;
        uint8_t *to = out->codes + b * code_bytes;
        for (int64_t i = 0; code_bytes == 32 && i < 32; i++)
            to[i] = from[i] ^ 0x80;
        for (int64_t i = 0; code_bytes == 16 && i < 8; i++) {
            to[i] = (uint8_t)((from[2 * i] & 15) | from[2 * i + 1] << 4);
            to[i + 8] = (uint8_t)(from[2 * i] >> 4 | (from[2 * i + 1] & 0xf0));
        }
    }
}

static int code_bits(const qt_ggml_type *type) {
    return 32 - __builtin_clz((unsigned)(type->grid->highest_code - type->grid->lowest_code));
}

static void unpack_row(const void *user, int64_t row, const qt_integer_row *out) {
    const stored_rows *stored = user;
    const qt_ggml_type *type = stored->type;
    int bits = code_bits(type);
    int groups = type->block_values / type->grid->group_values;
    uint8_t *to = out->codes;
    memset(out->zero_points, 1 << (bits - 1), (size_t)(stored->row_blocks * groups));
    for (int64_t b = 0; b < stored->row_blocks; b++) {
        uint8_t codes[QT_GGML_MAX_BLOCK_VALUES];
        type->unpack(stored->blocks + (row * stored->row_blocks + b) * type->block_bytes, codes,
                     out->scales + b * groups);
        // Eight codes fill whole bytes.
        for (int first = 0; first < type->block_values; first += 8) {
            uint64_t word = 0;
            for (int i = 0; i < 8; i++)
                word |= (uint64_t)codes[first + i] << (i * bits);
            for (int i = 0; i < bits; i++)
                *to++ = (uint8_t)(word >> (8 * i));
        }
    }
}

static qt_status to_coded(const qt_encoding *encoding, const qt_bytes *parts, const qt_coding *coding,
                          qt_coded *matrix, qt_error *err) {
    const qt_ggml_type *type = encoding->ggml;
    if (!type->grid || type->grid->has_offset || matrix->columns % type->block_values)
        return QT_OK;
    stored_rows stored = {type, parts[0].data, matrix->columns / type->block_values};
    qt_integer_source source = {code_bits(type), type->grid->group_values, true,
                                type->unpack ? unpack_row : read_row, .user = &stored};
    return qt_code_integers(matrix, &source, coding->threads, err);
}

// ---- As `int`

typedef struct stored_blocks {
    const qt_ggml_type *type;
    qt_source source;
} stored_blocks;

// Each block is read as a row of its own.
static qt_status produce_codes(void *user, void *out, size_t size, qt_error *err) {
    const stored_blocks *stored = user;
    const qt_ggml_type *type = stored->type;
    QT_AUTO(qt_bytes) blocks = {0};
    QT_TRY(qt_source_open(&stored->source, &blocks, err));
    stored_rows rows = {type, blocks.data, 1};
    size_t code_bytes = (size_t)(type->block_values * code_bits(type) / 8);
    for (size_t i = 0; i < size / code_bytes; i++) {
        qt_integer_row block = {(uint8_t *)out + i * code_bytes, &(uint8_t){0}, .scales = &(float){0}};
        if (type->unpack)
            unpack_row(&rows, (int64_t)i, &block);
        else
            read_row(&rows, (int64_t)i, &block);
    }
    return QT_OK;
}

static qt_status produce_scales(void *user, void *out, size_t size, qt_error *err) {
    const stored_blocks *stored = user;
    QT_AUTO(qt_bytes) blocks = {0};
    QT_TRY(qt_source_open(&stored->source, &blocks, err));
    for (size_t i = 0; i < size / 2; i++)
        memcpy((uint8_t *)out + 2 * i, blocks.data + i * (size_t)stored->type->block_bytes, 2);
    return QT_OK;
}

qt_status qt_ggml_store_as_int(qt_state_dict *dict, qt_tensor *tensor, qt_error *err) {
    const qt_ggml_type *type = qt_as_ggml(&tensor->encoding);
    if (!type || !type->grid || !qt_ggml_has_a_zero(type->grid) || type->grid->highest_factor ||
        qt_source_is_planned(&tensor->parts[0]))
        return QT_OK;
    stored_blocks *stored = NULL;
    QT_TRY(QT_NEW(&dict->arena, stored, 1, err));
    *stored = (stored_blocks){type, tensor->parts[0]};
    qt_encoding encoding = {QT_ENCODING_INT, tensor->encoding.transposed,
                            .integer = {code_bits(type), QT_INT_PER_GROUP, type->block_values},
                            .input_axes = tensor->encoding.input_axes};
    size_t count = stored->source.size / (size_t)type->block_bytes;
    size_t code_bytes = count * (size_t)(type->block_values * code_bits(type) / 8);
    const qt_source parts[QT_INT_PART_COUNT] = {
        [QT_INT_CODES] = qt_source_lazy(produce_codes, stored, code_bytes),
        [QT_INT_SCALES] = qt_source_lazy(produce_scales, stored, 2 * count)};
    return qt_tensor_set_int_parts(tensor, &encoding, parts, err);
}

// Rows of blocks are never padded. They take a type with shorter blocks, or stay dense.
static void fit_shape(qt_encoding *encoding, const qt_shape *shape, bool is_stack) {
    (void)is_stack;
    int64_t width = qt_encoding_matrix(encoding, shape).columns;
    while (!qt_is_dense(encoding) && width % encoding->ggml->block_values) {
        if (encoding->ggml->grid->fallback)
            encoding->ggml = qt_ggml_type_named(encoding->ggml->grid->fallback);
        else
            *encoding = (qt_encoding){0};
    }
}

static qt_scaled_axes scaled_axes(const qt_encoding *encoding) {
    return (qt_scaled_axes){.rows = encoding->ggml->grid != NULL};
}

// In the types that qtool writes, the first wide fields are a block's units of scale and of any offset.
static void rescale(const qt_encoding *encoding, qt_matrix_size matrix, const float *row_factors,
                    const float *column_factors, uint8_t *blocks) {
    (void)column_factors;
    const qt_ggml_type *type = encoding->ggml;
    int64_t per_row = matrix.columns / type->block_values;
    for (int64_t block = 0; block < matrix.rows * per_row; block++)
        for (size_t i = 0; i < (type->grid->has_offset ? 2U : 1U); i++)
            qt_table_multiply(QT_F16, blocks + block * type->block_bytes + type->wide_fields[i].offset,
                              row_factors[block / per_row]);
}

const qt_encoding_traits qt_ggml_traits = {
    .name = "ggml",
    .parameters =
        {
            {QT_PARAMETER("type", BLOCK_TYPE, ggml), .label = " "},
        },
    .check = check,
    .layout = layout,
    .decode = decode,
    .code = to_coded,
    .fit_shape = fit_shape,
    .scaled_axes = scaled_axes,
    .rescale = rescale,
    .gguf_type = qt_as_ggml,
    .is_unnamed_in_recipes = true,
    .stores_rows = true,
    .has_f16_range = true,
};
