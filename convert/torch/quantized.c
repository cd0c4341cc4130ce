// PyTorch's quantized tensors, read as their float values: (code - zero point) * scale.
#include "base/bit_packing.h"
#include "base/numbers.h"
#include "convert/torch/loader.h"

enum { PARAMETERS = 4 };                    // among the arguments
enum { SCHEME, SCALES, ZERO_POINTS, AXIS }; // among the parameters

typedef struct quantized {
    qt_torch_array codes, scales, zero_points;
    int packed_bits;              // 0 for whole elements
    size_t channels, channel_run; // value i belongs to channel i / channel_run % channels
    bool single_precision;        // PyTorch rounds the scale of a whole tensor to float
} quantized;

static double number_at(const qt_torch_array *array, const qt_bytes *bytes, size_t index) {
    double value = 0;
    qt_dtype_to_f64(array->dtype, bytes->data, index, 1, &value);
    return value;
}

static qt_status produce(void *user, void *out, size_t size, qt_error *err) {
    const quantized *tensor = user;
    QT_AUTO(qt_bytes) codes = {0};
    QT_AUTO(qt_bytes) scales = {0};
    QT_AUTO(qt_bytes) zero_points = {0};
    QT_TRY(qt_source_open(&tensor->codes.values, &codes, err));
    QT_TRY(qt_source_open(&tensor->scales.values, &scales, err));
    QT_TRY(qt_source_open(&tensor->zero_points.values, &zero_points, err));
    for (size_t first = 0; first < size / sizeof(float); first += tensor->channel_run) {
        size_t channel = first / tensor->channel_run % tensor->channels;
        double scale = number_at(&tensor->scales, &scales, channel);
        double zero_point = number_at(&tensor->zero_points, &zero_points, channel);
        scale = tensor->single_precision ? (float)scale : scale;
        for (size_t i = first; i < first + tensor->channel_run; i++) {
            double code = tensor->packed_bits ? qt_packed_get(codes.data, i, tensor->packed_bits)
                                              : number_at(&tensor->codes, &codes, i);
            ((float *)out)[i] = (float)((float)(code - zero_point) * scale);
        }
    }
    return QT_OK;
}

// `count` numbers, given as a tensor, a list or one number.
static qt_status read_numbers(qt_torch_loader *loader, const qt_pickle_node *node, size_t count,
                              qt_torch_array *array, qt_error *err) {
    if (qt_torch_is_tensor(node)) {
        QT_TRY(qt_torch_read_part(loader, node, array, err));
        return (size_t)qt_shape_elements(&array->shape) == count ? QT_OK : QT_FAIL_MALFORMED(err);
    }
    bool is_list = node && node->kind == QT_PICKLE_LIST;
    double *values = NULL;
    if (count != (is_list ? node->items.count : 1))
        return QT_FAIL_MALFORMED(err);
    QT_TRY(qt_torch_count_expansion(loader, count * sizeof *values, err));
    QT_TRY(QT_NEW(&loader->dict->arena, values, count, err));
    for (size_t i = 0; i < count; i++)
        if (!qt_pickle_number(is_list ? node->items.items[i] : node, &values[i]))
            return QT_FAIL_MALFORMED(err);
    *array = (qt_torch_array){.dtype = QT_F64, .values = qt_source_borrowed(values, count * sizeof *values)};
    return QT_OK;
}

// Codes that share a byte run on from row to row, and cannot be strided.
static qt_status view_packed(qt_view *view, int codes_per_byte, qt_error *err) {
    int64_t run = 1;
    for (int axis = view->shape.rank - 1; axis >= 0; run *= view->shape.dims[axis--])
        if (view->offset || (view->shape.dims[axis] > 1 && view->strides[axis] != run))
            return QT_FAIL(err, QT_ERR_UNSUPPORTED, "is a view of packed codes; save it after .dequantize()");
    view->shape = QT_SHAPE(qt_ceil_div(run, codes_per_byte));
    view->strides[0] = 1;
    return QT_OK;
}

qt_status qt_torch_read_quantized(qt_torch_loader *loader, const qt_pickle_node *arguments,
                                  qt_torch_array *array, qt_error *err) {
    const qt_torch_dtype *type = NULL;
    qt_view view = {0};
    QT_TRY(qt_torch_read_view(loader, arguments, &type, &view, err));
    qt_shape shape = view.shape;
    const qt_pickle_node *parameters = qt_pickle_item(arguments, PARAMETERS);
    int64_t axis = -1;
    bool per_channel = qt_pickle_integer(qt_pickle_item(parameters, AXIS), &axis);
    if (type->kind != QT_TORCH_QUANTIZED || (per_channel && (axis < 0 || axis >= shape.rank)))
        return QT_FAIL_MALFORMED(err);
    quantized *tensor = NULL;
    QT_TRY(QT_NEW(&loader->dict->arena, tensor, 1, err));
    *tensor = (quantized){.codes.dtype = view.dtype,
                          .channels = per_channel ? (size_t)shape.dims[axis] : 1,
                          .channel_run = 1,
                          .single_precision = !per_channel};
    for (int64_t inner = axis + 1; inner < shape.rank; inner++)
        tensor->channel_run *= (size_t)shape.dims[inner];
    if (type->codes_per_byte) {
        tensor->packed_bits = 8 / type->codes_per_byte;
        QT_TRY(view_packed(&view, type->codes_per_byte, err));
    }
    QT_TRY(qt_torch_view_values(loader, &view, &tensor->codes.values, err));
    QT_TRY(read_numbers(loader, qt_pickle_item(parameters, SCALES), tensor->channels, &tensor->scales, err));
    QT_TRY(read_numbers(loader, qt_pickle_item(parameters, ZERO_POINTS), tensor->channels,
                        &tensor->zero_points, err));
    *array = (qt_torch_array){.shape = shape,
                              .dtype = QT_F32,
                              .values = qt_source_lazy(produce, tensor, qt_shape_bytes(&shape, QT_F32)),
                              .change = "quantized, as its F32 values"};
    return QT_OK;
}
