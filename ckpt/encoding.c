// The table of encodings, and what they all share: axes, sizes, and the tables of scales or centroids.
#include "ckpt/encodings/traits.h"

#include "base/half.h"
#include "ckpt/matrix_view.h"

#include <math.h>

// Dense values have no parameters, and need not be a matrix.
static const qt_encoding_traits DENSE_TRAITS = {.name = "dense", .is_unnamed_in_recipes = true};

static const qt_encoding_traits *const ENCODINGS[QT_ENCODING_COUNT] = {
    [QT_ENCODING_DENSE] = &DENSE_TRAITS,        [QT_ENCODING_PQ] = &qt_pq_traits,
    [QT_ENCODING_INT] = &qt_int_traits,         [QT_ENCODING_GGML] = &qt_ggml_traits,
    [QT_ENCODING_TRELLIS] = &qt_trellis_traits,
};

const qt_encoding_traits *qt_traits_of(const qt_encoding *encoding) {
    return ENCODINGS[encoding->kind];
}

qt_axes qt_encoding_input_axes(const qt_encoding *encoding, int rank) {
    if (encoding->input_axes)
        return encoding->input_axes;
    return encoding->transposed ? 1 : qt_axes_from(1, rank);
}

void qt_encoding_set_input_axes(qt_encoding *encoding, int rank, qt_axes axes) {
    encoding->transposed = axes == 1;
    encoding->input_axes = axes == 1 || axes == qt_axes_from(1, rank) ? 0 : axes;
}

qt_matrix_size qt_encoding_matrix(const qt_encoding *encoding, const qt_shape *shape) {
    qt_axes inputs = qt_encoding_input_axes(encoding, shape->rank);
    qt_matrix_size size = {1, 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (inputs >> axis & 1)
            size.columns *= shape->dims[axis];
        else
            size.rows *= shape->dims[axis];
    }
    return size;
}

const char *qt_encoding_name(qt_encoding_kind kind) {
    return ENCODINGS[kind]->name;
}

void qt_encoding_fit_shape(qt_encoding *encoding, const qt_shape *shape, bool is_stack) {
    if (qt_traits_of(encoding)->fit_shape)
        qt_traits_of(encoding)->fit_shape(encoding, shape, is_stack);
}

qt_scaled_axes qt_encoding_scaled_axes(const qt_encoding *encoding) {
    const qt_encoding_traits *traits = qt_traits_of(encoding);
    return traits->scaled_axes ? traits->scaled_axes(encoding) : (qt_scaled_axes){0};
}

qt_suited_noise qt_encoding_noise(const qt_encoding *encoding, int64_t columns) {
    const qt_encoding_traits *traits = qt_traits_of(encoding);
    return traits->noise ? traits->noise(encoding, columns) : (qt_suited_noise){0};
}

qt_status qt_encoding_check(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype,
                            qt_error *err) {
    QT_TRY(qt_shape_check(shape, dtype, err));
    if (qt_is_dense(encoding))
        return QT_OK;
    if (shape->rank < 2 || qt_shape_elements(shape) == 0 || !qt_dtype_is_wide_float(dtype))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s needs a floating-point tensor of two or more dimensions that is not empty, not %s %s",
            qt_encoding_name(encoding->kind), qt_dtype_name(dtype), qt_shape_format(shape).text);
    qt_axes axes = encoding->input_axes;
    if (axes && (axes == 1 || axes == qt_axes_from(1, shape->rank) || axes >= qt_axes_from(0, shape->rank)))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "the input axes do not suit the shape %s; they are some of its axes, counted from 0, and not all",
            qt_shape_format(shape).text);
    return qt_traits_of(encoding)->check(encoding, qt_encoding_matrix(encoding, shape), err);
}

qt_layout qt_encoding_layout(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype) {
    if (qt_is_dense(encoding))
        return (qt_layout){1, {{"", dtype, *shape}}};
    return qt_traits_of(encoding)->layout(encoding, qt_encoding_matrix(encoding, shape));
}

size_t qt_encoding_bytes(const qt_encoding *encoding, const qt_shape *shape, qt_dtype dtype) {
    qt_layout layout = qt_encoding_layout(encoding, shape, dtype);
    size_t bytes = 0;
    for (int part = 0; part < layout.count; part++)
        bytes += qt_shape_bytes(&layout.parts[part].shape, layout.parts[part].dtype);
    return bytes;
}

qt_status qt_encoding_decode(const qt_tensor *tensor, const qt_bytes *parts, float *values, qt_error *err) {
    const qt_encoding *encoding = &tensor->encoding;
    qt_matrix_view view = qt_encoding_view(encoding, &tensor->shape);
    size_t count = (size_t)qt_tensor_elements(tensor);
    QT_AUTO(qt_bytes) scratch = {0};
    if (!view.in_order)
        QT_TRY(qt_bytes_allocate(&scratch, count * sizeof(float), err));
    QT_TRY(qt_traits_of(encoding)->decode(encoding, view.size, parts, scratch.owned ? scratch.owned : values,
                                          err));
    if (scratch.owned)
        qt_matrix_view_scatter(&view, scratch.owned, values);
    // So that a decoded copy in the tensor's dtype is the same tensor.
    qt_dtype_round(tensor->dtype, values, count);
    return QT_OK;
}

qt_status qt_encoding_code(const qt_tensor *tensor, const qt_bytes *parts, const qt_coding *coding,
                           qt_coded *matrix, qt_error *err) {
    const qt_encoding *encoding = &tensor->encoding;
    qt_matrix_size size =
        qt_encoding_matrix(&(qt_encoding){.transposed = coding->transposed}, &tensor->shape);
    *matrix = (qt_coded){.rows = size.rows, .columns = size.columns, .shorts = !coding->byte_activations};
    if (!qt_is_dense(encoding))
        return qt_traits_of(encoding)->code && size.columns <= QT_CODED_MOST_COLUMNS &&
                       encoding->transposed == coding->transposed && !encoding->input_axes
                   ? qt_traits_of(encoding)->code(encoding, parts, coding, matrix, err)
                   : QT_OK;
    qt_float_source source = {parts[0].data, qt_dtype_bits(tensor->dtype), tensor->dtype == QT_BF16,
                              coding->transposed};
    return qt_dtype_is_wide_float(tensor->dtype) && source.bits <= 32
               ? qt_code_floats(matrix, &source, coding->threads, err)
               : QT_OK;
}

void qt_table_multiply(qt_dtype dtype, uint8_t *stored, float factor) {
    float value = 0;
    qt_dtype_to_f32(dtype, stored, 0, 1, &value);
    value *= factor;
    if (dtype == QT_F16)
        value = fminf(fmaxf(value, -QT_F16_MAX), QT_F16_MAX);
    qt_dtype_from_f32(dtype, &value, 1, stored);
}

qt_status qt_table_store(qt_state_dict *dict, const char *what, const float *values, size_t count,
                         bool is_f32, qt_source *stored, qt_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return QT_FAIL(err, QT_ERR_NUMERIC,
                           "NaN or infinity in its %s; check the weights with `qtool inspect --stats`", what);
    qt_dtype dtype = qt_table_dtype(is_f32);
    size_t size = count * qt_dtype_alignment(dtype);
    uint8_t *bytes = NULL;
    QT_TRY(QT_NEW(&dict->arena, bytes, size, err));
    qt_dtype_from_f32(dtype, values, count, bytes);
    *stored = qt_source_borrowed(bytes, size);
    return QT_OK;
}
