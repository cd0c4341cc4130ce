// One tensor's type and bytes in a GGUF file.
#include "ckpt/encodings/int.h"
#include "ckpt/encodings/traits.h"
#include "convert/gguf/export.h"
#include "convert/view.h"

#include <string.h>

enum { MAX_NAME_BYTES = 63, MAX_RANK = 4, INT_BLOCK = 32 };

static const qt_ggml_type *exact_blocks(const qt_gguf_tensor *tensor) {
    const qt_encoding *encoding = &qt_tensor_owner(tensor->source)->encoding;
    const qt_encoding_traits *traits = qt_traits_of(encoding);
    const qt_ggml_type *type = traits->gguf_type ? traits->gguf_type(encoding) : NULL;
    // Blocks run along the last axis. Axes before it may be inputs too, if no output axis lies between.
    int rank = tensor->shape.rank;
    qt_axes axes = encoding->input_axes;
    bool in_order = !axes || axes == qt_axes_from(__builtin_ctz(axes), rank);
    bool fits = type && encoding->transposed == tensor->transposes && in_order &&
                tensor->shape.dims[rank - 1] % type->block_values == 0;
    return fits ? type : NULL;
}

static bool changes_values(const qt_gguf_tensor *tensor) {
    return tensor->added != 0 || tensor->factor != 0;
}

qt_status qt_gguf_choose_type(qt_gguf_tensor *tensor, qt_error *err) {
    const qt_tensor *source = qt_tensor_owner(tensor->source);
    tensor->shape =
        tensor->transposes ? QT_SHAPE(source->shape.dims[1], source->shape.dims[0]) : source->shape;
    if (strlen(tensor->name) > MAX_NAME_BYTES || tensor->shape.rank > MAX_RANK)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "GGUF allows names of %d bytes and %d dimensions; use another format", MAX_NAME_BYTES,
                       MAX_RANK);
    tensor->blocks = changes_values(tensor) ? NULL : exact_blocks(tensor);
    if (tensor->blocks) {
        tensor->bytes =
            (size_t)(qt_tensor_elements(source) / tensor->blocks->block_values * tensor->blocks->block_bytes);
        return QT_OK;
    }
    // llama.cpp adds and scales only by F32.
    bool is_vector = source->shape.rank < 2 && !(tensor->keeps_dtype && source->dtype == QT_F64);
    bool stays_narrow = tensor->keeps_dtype && source->dtype == QT_F8_E4M3;
    bool widens =
        qt_dtype_is_float(source->dtype) &&
        (tensor->needs_f32 || is_vector || !(qt_dtype_is_wide_float(source->dtype) || stays_narrow));
    tensor->dtype = widens ? QT_F32 : source->dtype;
    if (qt_gguf_plain_type(tensor->dtype) < 0)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "GGUF has no type for %s; use another format",
                       qt_dtype_name(tensor->dtype));
    tensor->bytes = qt_shape_bytes(&tensor->shape, tensor->dtype);
    return QT_OK;
}

static qt_status repack_integers(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err) {
    const qt_tensor *source = qt_tensor_owner(tensor->source);
    const qt_int_parameters *integer = &source->encoding.integer;
    int64_t scale_count = qt_int_scale_count(&source->encoding, &source->shape);
    QT_AUTO(qt_arena) scratch = {0};
    uint8_t *codes = NULL;
    uint8_t *zero_points = NULL;
    float *scales = NULL;
    QT_TRY(QT_NEW(&scratch, codes, qt_tensor_elements(source), err));
    QT_TRY(QT_NEW(&scratch, zero_points, scale_count, err));
    QT_TRY(QT_NEW(&scratch, scales, scale_count, err));
    QT_TRY(qt_tensor_read_int_codes(source, codes, err));
    QT_TRY(qt_tensor_read_int_scales(source, scales, zero_points, err));
    QT_TRY(qt_bytes_allocate(bytes, tensor->bytes, err));

    qt_matrix_size size = qt_encoding_matrix(&source->encoding, &source->shape);
    int64_t group_size = integer->scope == QT_INT_PER_GROUP ? integer->group_size : size.columns;
    uint8_t *next = bytes->owned;
    qt_ggml_block block = {0};
    for (int64_t row = 0; row < size.rows; row++) {
        for (int64_t column = 0; column < size.columns; column += INT_BLOCK) {
            int64_t group = row * (scale_count / size.rows) + column / group_size;
            group = integer->scope == QT_INT_PER_TENSOR ? 0 : group;
            block.scale_unit = scales[group];
            for (int i = 0; i < INT_BLOCK; i++)
                block.codes[i] = (int8_t)(codes[row * size.columns + column + i] - zero_points[group]);
            qt_ggml_pack(tensor->blocks, &block, next);
            next += tensor->blocks->block_bytes;
        }
    }
    return QT_OK;
}

static qt_status transpose(const qt_gguf_tensor *tensor, qt_arena *scratch, qt_source *values,
                           qt_error *err) {
    qt_source *storage = NULL;
    QT_TRY(QT_NEW(scratch, storage, 1, err));
    *storage = *values;
    qt_view view = {.storage = storage,
                    .dtype = tensor->dtype,
                    .shape = tensor->shape,
                    .strides = {1, tensor->shape.dims[0]}};
    return qt_view_source(scratch, &view, values, err);
}

static qt_status open_dense(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err) {
    QT_AUTO(qt_state_dict) scratch = {0};
    QT_TRY(qt_state_dict_add_copy(&scratch, tensor->source->name, tensor->source, err));
    qt_tensor *copy = scratch.tensors.items[0];
    if (qt_dtype_is_wide_float(tensor->dtype))
        QT_TRY(qt_tensor_cast(&scratch, copy, tensor->dtype, err));
    if (tensor->transposes)
        QT_TRY(transpose(tensor, &scratch.arena, &copy->parts[0], err));
    return qt_tensor_open_part(copy, 0, bytes, err);
}

// transformers rotates rows i and i + D/2 of a head together, and llama.cpp's llama rows 2i and 2i + 1.
static qt_status interleave_rows(const qt_gguf_tensor *tensor, const qt_bytes *rows, qt_bytes *bytes,
                                 qt_error *err) {
    size_t count = (size_t)tensor->shape.dims[0];
    size_t head = (size_t)tensor->rotary_head;
    size_t row_bytes = tensor->bytes / count;
    QT_TRY(qt_bytes_allocate(bytes, tensor->bytes, err));
    for (size_t row = 0; row < count; row++) {
        size_t from = row - row % head + row % 2 * (head / 2) + row % head / 2;
        memcpy((uint8_t *)bytes->owned + row * row_bytes, rows->data + from * row_bytes, row_bytes);
    }
    return QT_OK;
}

static qt_status open_changed(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err) {
    QT_TRY(qt_bytes_allocate(bytes, tensor->bytes, err));
    float *values = bytes->owned;
    QT_TRY(qt_tensor_read_f32(tensor->source, values, err));
    for (int64_t i = 0; i < qt_tensor_elements(tensor->source); i++)
        values[i] = values[i] * (tensor->factor != 0 ? tensor->factor : 1) + tensor->added;
    return QT_OK;
}

static qt_status open_rows(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err) {
    if (changes_values(tensor))
        return open_changed(tensor, bytes, err);
    if (!tensor->blocks)
        return open_dense(tensor, bytes, err);
    if (qt_as_int(&qt_tensor_owner(tensor->source)->encoding))
        return repack_integers(tensor, bytes, err);
    return qt_tensor_open_part(tensor->source, 0, bytes, err);
}

qt_status qt_gguf_open_tensor(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err) {
    if (!tensor->rotary_head)
        return open_rows(tensor, bytes, err);
    QT_AUTO(qt_bytes) rows = {0};
    QT_TRY(open_rows(tensor, &rows, err));
    return interleave_rows(tensor, &rows, bytes, err);
}
