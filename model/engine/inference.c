// Loading weights that will only be read: as their codes where the kernels can use those, else decoded.
#include "base/threads.h"
#include "ckpt/coded.h"
#include "model/engine/pool.h"
#include "model/engine/weights.h"

// Below this, a table that is both looked up and multiplied is simply held twice.
enum { LEAST_SHARED_FLOATS = 1 << 20 };
// A larger matrix is worth all the threads.
enum { MOST_READ_AHEAD = 1 << 22 };

static bool may_stay_coded(const qt_backend *backend, const qt_weight *weight) {
    const qt_tensor *tensor = weight->tensor;
    if (!backend->activation_bits || backend->activation_bits == 32 || weight->derived ||
        weight->needs_floats || !(weight->multiplied || weight->looked_up))
        return false;
    if (!qt_is_dense(&tensor->encoding))
        return true;
    bool twice =
        weight->multiplied && weight->looked_up && weight->rows * weight->columns >= LEAST_SHARED_FLOATS;
    return backend->kernels->host_memory && (tensor->dtype != QT_F32 || twice);
}

static void release_coded(void *matrix) {
    qt_coded_release(matrix);
}

static qt_status read_coded(const qt_backend *backend, const qt_weight *weight, int threads, qt_coded *host,
                            qt_error *err) {
    qt_coding coding = {weight->transposed, backend->activation_bits == 8, threads};
    return qt_tensor_read_coded(weight->tensor, &coding, host, err);
}

static bool is_large(const qt_weight *weight) {
    return weight->rows * weight->columns > MOST_READ_AHEAD;
}

static void read_if_small(void *context, int64_t i, int thread) {
    (void)thread;
    const qt_weights *weights = context;
    const qt_backend *backend = weights->backend;
    qt_weight *weight = weights->all.items[i];
    bool wanted = may_stay_coded(backend, weight) && !is_large(weight);
    for (size_t part = 0; part < QT_COUNT(weight->tensor->parts); part++)
        wanted = wanted && !weight->tensor->parts[part].produce;
    qt_error ignored;
    if (wanted && read_coded(backend, weight, 1, &weight->coded, &ignored) != QT_OK)
        qt_coded_release(&weight->coded);
}

// Small matrices that lie in a file are read side by side, checksums and all. One that fails is left for
// load_coded to report.
static void read_ahead(const qt_weights *weights) {
    qt_parallel(weights->backend->threads, (int64_t)weights->all.count, read_if_small, (void *)weights);
}

static qt_status load_coded(qt_weights *weights, qt_weight *weight, qt_error *err) {
    qt_backend *backend = weights->backend;
    QT_AUTO(qt_coded) host = weight->coded;
    weight->coded = (qt_coded){0};
    if (!host.kind)
        QT_TRY(read_coded(backend, weight, backend->threads, &host, err));
    if (!host.kind || host.rows != weight->rows)
        return QT_OK;
    weight->coded = host;
    if (backend->kernels->host_memory) {
        host = (qt_coded){0};
        return qt_arena_adopt(&weights->arena, release_coded, &weight->coded, err);
    }
    uint8_t *data = NULL;
    QT_TRY(QT_NEW_ON(backend, &weights->arena, data, host.bytes, err));
    QT_RUN(backend, upload, data, host.data, host.bytes);
    weight->coded.data = data;
    return QT_OK;
}

static qt_status load_floats(qt_weights *weights, qt_weight *weight, qt_error *err) {
    bool only_packed = qt_weight_is_packed(weight) && !weight->looked_up;
    QT_AUTO(qt_arena) scratch = {0};
    qt_status status = qt_weight_load_decoded(weights, weight, only_packed ? &scratch : &weights->arena, err);
    if (status == QT_OK && qt_weight_is_packed(weight))
        status = qt_weight_pack(weights, weight, err);
    if (only_packed)
        weight->values = NULL;
    return status;
}

static qt_status load_those(qt_weights *weights, bool large, qt_error *err) {
    qt_status status = QT_OK;
    for (size_t i = 0; i < weights->all.count; i++) {
        qt_weight *weight = weights->all.items[i];
        if (is_large(weight) != large)
            continue;
        if (status != QT_OK)
            qt_coded_release(&weight->coded);
        else if (may_stay_coded(weights->backend, weight))
            status = load_coded(weights, weight, err);
        if (status == QT_OK && !weight->coded.kind)
            status = load_floats(weights, weight, err);
    }
    return status;
}

// The large ones go first, since each is held twice for a moment.
qt_status qt_weights_load_for_inference(qt_weights *weights, qt_error *err) {
    QT_TRY(load_those(weights, true, err));
    read_ahead(weights);
    QT_TRY(load_those(weights, false, err));
    qt_return_freed_memory();
    return QT_OK;
}
