// Reading one tensor, and changing how it is stored.
#include "base/numbers.h"
#include "ckpt/encodings/traits.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { CAST_CHUNK = 1024 };

qt_status qt_tensor_locate(const qt_tensor *tensor, qt_status status, qt_error *err) {
    if (status != QT_OK)
        qt_error_locate(err, "%s%stensor %s", tensor->origin ? tensor->origin : "",
                        tensor->origin ? ": " : "", tensor->name);
    return status;
}

size_t qt_tensor_stored_bytes(const qt_tensor *tensor) {
    return tensor->tied_to ? 0 : qt_encoding_bytes(&tensor->encoding, &tensor->shape, tensor->dtype);
}

void qt_open_parts_release(qt_open_parts *parts) {
    for (int part = 0; part < QT_MAX_PARTS; part++)
        qt_bytes_release(&parts->bytes[part]);
}

static qt_status open_all(const qt_tensor *tensor, qt_open_parts *parts, qt_error *err) {
    int count = qt_encoding_layout(&tensor->encoding, &tensor->shape, tensor->dtype).count;
    for (int part = 0; part < count; part++)
        QT_TRY(qt_source_open(&tensor->parts[part], &parts->bytes[part], err));
    return QT_OK;
}

static qt_status read_f32(const qt_tensor *tensor, float *values, qt_error *err) {
    bool dense = qt_is_dense(&tensor->encoding);
    if (qt_dtype_is_complex(tensor->dtype))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "holds complex numbers where real ones are needed");
    if (dense && tensor->dtype == QT_F32)
        return qt_source_read(&tensor->parts[0], values, err);
    QT_AUTO(qt_open_parts) parts = {0};
    QT_TRY(open_all(tensor, &parts, err));
    if (!dense)
        return qt_encoding_decode(tensor, parts.bytes, values, err);
    if (tensor->dtype != QT_F16 && tensor->dtype != QT_BF16) {
        qt_dtype_to_f32(tensor->dtype, parts.bytes[0].data, 0, (size_t)qt_tensor_elements(tensor), values);
        return QT_OK;
    }
    // These can be gigabytes, which need not be in memory twice.
    for (qt_byte_piece piece = {0}; qt_bytes_next_piece(&parts.bytes[0], &piece); values += piece.size / 2)
        qt_dtype_to_f32(tensor->dtype, piece.data, 0, piece.size / 2, values);
    return QT_OK;
}

static qt_status open_values(const qt_tensor *tensor, qt_bytes *values, qt_error *err) {
    if (qt_is_dense(&tensor->encoding))
        return qt_source_open(&tensor->parts[0], values, err);
    size_t count = (size_t)qt_tensor_elements(tensor);
    QT_TRY(qt_bytes_allocate(values, qt_shape_bytes(&tensor->shape, tensor->dtype), err));
    if (tensor->dtype == QT_F32)
        return read_f32(tensor, values->owned, err);
    QT_AUTO(qt_bytes) floats = {0};
    QT_TRY(qt_bytes_allocate(&floats, count * sizeof(float), err));
    QT_TRY(read_f32(tensor, floats.owned, err));
    qt_dtype_from_f32(tensor->dtype, floats.owned, count, values->owned);
    return QT_OK;
}

qt_status qt_tensor_read_f32(const qt_tensor *tensor, float *values, qt_error *err) {
    return qt_tensor_locate(tensor, read_f32(qt_tensor_owner(tensor), values, err), err);
}

qt_status qt_tensor_read_coded(const qt_tensor *tensor, const qt_coding *coding, qt_coded *matrix,
                               qt_error *err) {
    const qt_tensor *owner = qt_tensor_owner(tensor);
    QT_AUTO(qt_open_parts) parts = {0};
    QT_TRY(qt_tensor_locate(tensor, open_all(owner, &parts, err), err));
    return qt_tensor_locate(tensor, qt_encoding_code(owner, parts.bytes, coding, matrix, err), err);
}

qt_status qt_tensor_open_values(const qt_tensor *tensor, qt_bytes *values, qt_error *err) {
    return qt_tensor_locate(tensor, open_values(qt_tensor_owner(tensor), values, err), err);
}

qt_status qt_tensors_equal(const qt_tensor *a, const qt_tensor *b, bool *equal, qt_error *err) {
    *equal = a->dtype == b->dtype && qt_shapes_equal(&a->shape, &b->shape);
    if (!*equal || qt_tensor_owner(a) == qt_tensor_owner(b))
        return QT_OK;
    QT_AUTO(qt_bytes) first = {0};
    QT_AUTO(qt_bytes) second = {0};
    QT_TRY(qt_tensor_open_values(a, &first, err));
    QT_TRY(qt_tensor_open_values(b, &second, err));
    *equal = first.size == 0 || memcmp(first.data, second.data, first.size) == 0;
    return QT_OK;
}

qt_status qt_tensor_open_part(const qt_tensor *tensor, int part, qt_bytes *bytes, qt_error *err) {
    return qt_tensor_locate(tensor, qt_source_open(&qt_tensor_owner(tensor)->parts[part], bytes, err), err);
}

qt_status qt_tensor_set_parts(qt_tensor *tensor, const qt_encoding *encoding, const qt_source *parts,
                              qt_error *err) {
    assert(!tensor->tied_to);
    QT_TRY(qt_tensor_locate(tensor, qt_encoding_check(encoding, &tensor->shape, tensor->dtype, err), err));
    qt_layout layout = qt_encoding_layout(encoding, &tensor->shape, tensor->dtype);
    tensor->encoding = *encoding;
    tensor->expected_kl = 0;
    for (int part = 0; part < QT_MAX_PARTS; part++) {
        bool used = part < layout.count;
        size_t size = used ? qt_shape_bytes(&layout.parts[part].shape, layout.parts[part].dtype) : 0;
        tensor->parts[part] = used && parts ? parts[part] : (qt_source){.size = size};
        assert(tensor->parts[part].size == size);
    }
    return QT_OK;
}

qt_status qt_tensor_rescale(qt_state_dict *dict, qt_tensor *tensor, const float *row_factors,
                            const float *column_factors, qt_error *err) {
    const qt_encoding *encoding = &tensor->encoding;
    const qt_encoding_traits *traits = qt_traits_of(encoding);
    qt_scaled_axes axes = qt_encoding_scaled_axes(encoding);
    if (!axes.rows && !axes.columns)
        return QT_OK;
    qt_source *part = &tensor->parts[traits->scales_part];
    uint8_t *bytes = NULL;
    QT_TRY(QT_NEW(&dict->arena, bytes, part->size, err));
    QT_TRY(qt_tensor_locate(tensor, qt_source_read(part, bytes, err), err));
    traits->rescale(encoding, qt_encoding_matrix(encoding, &tensor->shape), row_factors, column_factors,
                    bytes);
    *part = qt_source_borrowed(bytes, part->size);
    return QT_OK;
}

static void set_dense(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, qt_source values) {
    assert(!tensor->tied_to);
    if (dtype != tensor->dtype && tensor->has_ties)
        for (size_t i = 0; i < dict->tensors.count; i++)
            if (dict->tensors.items[i]->tied_to == tensor)
                dict->tensors.items[i]->dtype = dtype;
    tensor->dtype = dtype;
    tensor->encoding = (qt_encoding){0};
    tensor->expected_kl = 0;
    memset(tensor->parts, 0, sizeof tensor->parts);
    tensor->parts[0] = values;
}

void qt_tensor_set_f32(qt_state_dict *dict, qt_tensor *tensor, const float *values) {
    set_dense(dict, tensor, QT_F32, qt_source_borrowed(values, qt_shape_bytes(&tensor->shape, QT_F32)));
}

typedef struct cast {
    qt_tensor from;
    qt_dtype to;
} cast;

static qt_status refuse_overflow(const double *values, size_t count, qt_dtype to, qt_error *err) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i]) && fabs(values[i]) > fabs(largest))
            largest = values[i];
    return QT_FAIL(err, QT_ERR_NUMERIC, "holds %g, which would become infinity in %s; %s", largest,
                   qt_dtype_name(to),
                   to == QT_F16 ? "use bf16, which has the range of f32" : "keep its dtype");
}

static qt_status produce_cast(void *user, void *out, size_t size, qt_error *err) {
    const cast *job = user;
    QT_AUTO(qt_bytes) values = {0};
    QT_TRY(open_values(&job->from, &values, err));
    size_t width = qt_dtype_alignment(job->to);
    for (size_t first = 0, total = size / width; first < total; first += CAST_CHUNK) {
        size_t count = (size_t)qt_min(CAST_CHUNK, (int64_t)(total - first));
        double exact[CAST_CHUNK];
        float narrow[CAST_CHUNK];
        size_t overflows = 0;
        qt_dtype_to_f64(job->from.dtype, values.data, first, count, exact);
        for (size_t i = 0; i < count; i++) {
            narrow[i] = (float)exact[i];
            overflows += isinf(narrow[i]) && !isinf(exact[i]);
        }
        if (overflows || qt_dtype_from_f32(job->to, narrow, count, (uint8_t *)out + first * width))
            return refuse_overflow(exact, count, job->to, err);
    }
    return QT_OK;
}

qt_status qt_tensor_cast(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, qt_error *err) {
    assert(qt_dtype_is_wide_float(dtype) && !qt_dtype_is_complex(tensor->dtype));
    if (dtype == tensor->dtype && qt_is_dense(&tensor->encoding))
        return QT_OK;
    cast *job = NULL;
    QT_TRY(QT_NEW(&dict->arena, job, 1, err));
    *job = (cast){*tensor, dtype};
    set_dense(dict, tensor, dtype, qt_source_lazy(produce_cast, job, qt_shape_bytes(&tensor->shape, dtype)));
    return QT_OK;
}
