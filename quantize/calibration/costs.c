#include "quantize/calibration/costs.h"

#include "base/numbers.h"
#include "base/random.h"
#include "quantize/calibration/probe.h"

#include <math.h>

enum { BATCH_SHARE = 4 };

typedef struct meter {
    const qt_state_dict *quantized;
    const qt_tensor_loss *losses;
    qt_prober prober;
    double *sums; // for each tensor
    qt_status status;
    qt_error *err;
    qt_arena arena;
} meter;

static void meter_release(meter *m) {
    qt_prober_release(&m->prober);
    qt_arena_release(&m->arena);
}

// The place of the weight's tensor, if its cost is missing; else -1.
static int64_t wanted_index(const meter *m, const qt_weight *weight) {
    int64_t index = qt_tensor_index_of(&m->prober.dense.model, weight);
    if (index < 0 || qt_is_dense(&m->quantized->tensors.items[index]->encoding))
        return -1;
    return m->losses[index].error > 0 && m->losses[index].expected_kl == 0 ? index : -1;
}

static qt_status read_errors(meter *m, const qt_weight *weight, int64_t index, qt_bytes *errors) {
    int64_t count = weight->rows * weight->columns;
    qt_weight coded = *weight;
    coded.tensor = m->quantized->tensors.items[index];
    QT_TRY(qt_bytes_allocate(errors, (size_t)count * sizeof(float), m->err));
    QT_TRY(qt_weight_read(&coded, errors->owned, m->err));
    QT_AUTO(qt_bytes) copy = {0};
    QT_TRY(qt_hooked_model_load(&m->prober.dense, weight, m->err));
    const float *values = qt_on_host(&m->prober.dense.tape, weight->values, count, &copy);
    if (!values)
        return QT_FAIL_MEMORY(m->err);
    QT_RUN(m->prober.dense.host, add_scaled, count, -1, values, errors->owned);
    return QT_OK;
}

static double squared_dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum * sum;
}

static qt_status add_use(meter *m, const qt_use *use, int64_t index) {
    int64_t width = use->weight->columns;
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(read_errors(m, use->weight, index, &bytes));
    const float *errors = bytes.owned;
    if (!use->inputs) {
        for (int64_t row = 0; row < use->rows; row++)
            m->sums[index] += (double)use->scale * use->scale *
                              squared_dot(use->gradient + row * width, errors + use->ids[row] * width, width);
        return QT_OK;
    }
    QT_AUTO(qt_bytes) pulled = {0}; // g^T E, since the outputs may be a whole vocabulary
    QT_TRY(qt_bytes_allocate(&pulled, (size_t)(use->rows * width) * sizeof(float), m->err));
    QT_RUN(m->prober.dense.host, gemm,
           &(qt_gemm){use->rows, width, use->outputs, qt_rows(use->gradient, use->outputs),
                      qt_rows(errors + use->first_output * width, width), .c = pulled.owned,
                      .c_stride = width});
    for (int64_t start = 0; start < use->rows * width; start += width)
        m->sums[index] += squared_dot((const float *)pulled.owned + start, use->inputs + start, width);
    return QT_OK;
}

static void observe(void *user, qt_tape *tape, const qt_use *use) {
    meter *m = user;
    int64_t index = use->gradient && use->rows && !tape->failed ? wanted_index(m, use->weight) : -1;
    if (index < 0)
        return;
    QT_AUTO(qt_bytes) gradient = {0};
    QT_AUTO(qt_bytes) inputs = {0};
    qt_use on_host = *use;
    int64_t width = use->weight->columns;
    on_host.gradient =
        qt_on_host(tape, use->gradient, use->rows * (use->inputs ? use->outputs : width), &gradient);
    if (use->inputs)
        on_host.inputs = qt_on_host(tape, use->inputs, use->rows * width, &inputs);
    else
        on_host.ids = qt_on_host(tape, use->ids, use->rows, &inputs);
    if (!tape->failed)
        m->status = add_use(m, &on_host, index);
    if (m->status != QT_OK)
        qt_hooked_model_halt(&m->prober.dense);
}

static bool wants_any(const meter *m) {
    for (size_t i = 0; i < m->prober.dense.model.weights.all.count; i++)
        if (wanted_index(m, m->prober.dense.model.weights.all.items[i]) >= 0)
            return true;
    return false;
}

qt_status qt_measure_missing_costs(const qt_state_dict *dense, const qt_state_dict *quantized,
                                   const qt_batches *batches, const qt_quantizer *quantizer,
                                   qt_tensor_loss *losses, qt_error *err) {
    QT_AUTO(meter) m = {quantized, losses, .err = err};
    QT_TRY(qt_prober_open(&m.prober, dense, batches, quantizer, err));
    if (!wants_any(&m))
        return QT_OK;
    QT_TRY(QT_NEW(&m.arena, m.sums, dense->tensors.count, err));
    int64_t count = qt_max((int64_t)batches->count / BATCH_SHARE, 1);
    uint64_t seed = qt_random_key_named(quantizer->seed, "costs");
    int64_t predictions = 0;
    for (int64_t batch = 0; batch < count; batch++) {
        QT_TRY(qt_check_stop(quantizer->reporter, err));
        QT_TRY(qt_probe(&m.prober, &batches->items[batch], qt_random_key(seed, (uint64_t)batch), observe, &m,
                        &predictions, err));
        QT_TRY(m.status);
        qt_report_progress(quantizer->reporter, "measuring each tensor's cost", batch + 1, count, "batches");
    }
    for (size_t i = 0; i < dense->tensors.count; i++)
        if (m.sums[i] > 0 && isfinite(m.sums[i]))
            losses[i].expected_kl = m.sums[i] / 2 / (double)predictions;
    return QT_OK;
}
