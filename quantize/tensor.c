#include "quantize/tensor.h"

#include "base/numbers.h"
#include "quantize/methods.h"
#include "quantize/sweep.h"

#include <string.h>

enum { CHUNK = 1024 };

static const struct {
    qt_plain_method *plain; // NULL if the guided one serves
    qt_guided_method *guided;
} methods[QT_ENCODING_COUNT] = {
    [QT_ENCODING_PQ] = {qt_quantize_pq, qt_quantize_pq_guided},
    [QT_ENCODING_INT] = {qt_quantize_int, qt_quantize_int_guided},
    [QT_ENCODING_GGML] = {qt_quantize_blocks, qt_quantize_blocks_guided},
    [QT_ENCODING_TRELLIS] = {NULL, qt_quantize_trellis},
};

typedef struct error_sums {
    double error, norm;
} error_sums;

static void add_errors(error_sums *sums, const float *exact, const float *rounded, int64_t count) {
    double error = 0;
    double norm = 0;
#pragma omp simd reduction(+ : error, norm)
    for (int64_t i = 0; i < count; i++) {
        double difference = (double)exact[i] - rounded[i];
        error += difference * difference;
        norm += (double)exact[i] * exact[i];
    }
    sums->error += error;
    sums->norm += norm;
}

static double relative_error(error_sums sums) {
    return sums.norm > 0 ? sums.error / sums.norm : 0;
}

static qt_status read_values(const qt_tensor *tensor, qt_bytes *values, qt_error *err) {
    QT_TRY(qt_bytes_allocate(values, (size_t)qt_tensor_elements(tensor) * sizeof(float), err));
    return qt_tensor_read_f32(tensor, values->owned, err);
}

static qt_status choose_codes(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                              const qt_encoding *encoding, const float *values, const qt_evidence *evidence,
                              double *damage, qt_error *err) {
    bool blocks_fit = encoding->kind != QT_ENCODING_PQ || encoding->pq.block_size <= QT_MAX_LOOKAHEAD;
    if (methods[encoding->kind].plain && !(evidence && blocks_fit))
        return methods[encoding->kind].plain(quantizer, dict, tensor, encoding, values, err);
    QT_AUTO(qt_guide) guide = {0};
    double loss = 0;
    QT_TRY(qt_guide_make(&guide, quantizer->backend, encoding, &tensor->shape, values, evidence, err));
    QT_TRY(methods[encoding->kind].guided(quantizer, dict, tensor, encoding, &guide, &loss, err));
    *damage = evidence ? loss / 2 : 0;
    return QT_OK;
}

qt_status qt_quantize_tensor(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, const qt_evidence *evidence, qt_tensor_loss *loss,
                             qt_error *err) {
    *loss = (qt_tensor_loss){0};
    QT_AUTO(qt_bytes) exact = {0};
    QT_TRY(read_values(tensor, &exact, err));
    QT_TRY(choose_codes(quantizer, dict, tensor, encoding, exact.owned, evidence, &loss->damage, err));
    QT_AUTO(qt_bytes) decoded = {0};
    QT_TRY(read_values(tensor, &decoded, err));
    error_sums sums = {0};
    add_errors(&sums, exact.owned, decoded.owned, qt_tensor_elements(tensor));
    loss->error = relative_error(sums);
    return QT_OK;
}

qt_status qt_cast_tensor(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, double *error,
                         qt_error *err) {
    QT_AUTO(qt_bytes) values = {0};
    QT_TRY(read_values(tensor, &values, err));
    const float *exact = values.owned;
    int64_t count = qt_tensor_elements(tensor);
    error_sums sums = {0};
    for (int64_t first = 0; first < count; first += CHUNK) {
        float rounded[CHUNK];
        int64_t size = qt_min(CHUNK, count - first);
        memcpy(rounded, exact + first, (size_t)size * sizeof(float));
        qt_dtype_round(dtype, rounded, (size_t)size);
        add_errors(&sums, exact + first, rounded, size);
    }
    *error = relative_error(sums);
    return qt_tensor_cast(dict, tensor, dtype, err);
}
