#include "quantize/calibration/group_statistics.h"

#include "quantize/calibration/hessian.h"

#include <math.h>
#include <string.h>

typedef struct gatherer {
    qt_group_statistics *found;
    qt_backend *backend;
    double sums[QT_EMPHASIS_SUMS];
} gatherer;

static const qt_layer_sensitivity *sensitivity_of(const qt_group_statistics *gathered,
                                                  const qt_weight *layer) {
    return &gathered->sensitivity->layers[qt_tensor_index_of(&gathered->dense->hooked.model, layer)];
}

static int64_t drift_rows(const qt_group_statistics *gathered) {
    const qt_weight *layer = gathered->group->layers[0];
    return gathered->ends_step ? layer->rows : layer->columns;
}

static void scale(qt_backend *backend, float *values, int64_t count, double factor) {
    QT_RUN(backend, add_scaled, count, (float)(factor - 1), values, values);
}

// The gap between the streams: at the inputs, or for a layer that ends the step, at the sum that it adds to.
static qt_status find_gaps(const gatherer *g, const qt_stream_pass *exact, const qt_stream_pass *drifted,
                           float **gaps, qt_error *err) {
    qt_hooked_model *dense = &g->found->dense->hooked;
    const qt_weight *layer = g->found->group->layers[0];
    int64_t rows = exact->inputs.rows;
    *gaps = exact->inputs.data;
    QT_RUN(g->backend, add_scaled, rows * layer->columns, -1, drifted->inputs.data, *gaps);
    if (!g->found->ends_step)
        return QT_OK;
    float *sums = qt_tape_floats(&dense->tape, rows * layer->rows);
    QT_TRY(qt_hooked_model_check(dense, err));
    QT_TRY(qt_hooked_model_load(dense, layer, err));
    QT_RUN(g->backend, copy, sums, exact->x.data, (size_t)(rows * layer->rows) * sizeof *sums);
    QT_RUN(g->backend, add_scaled, rows * layer->rows, -1, drifted->x.data, sums);
    QT_RUN(g->backend, gemm,
           &(qt_gemm){rows, layer->rows, layer->columns, qt_rows(*gaps, layer->columns),
                      qt_transposed(layer->values, layer->columns), .c = sums, .c_stride = layer->rows,
                      .accumulate = true});
    *gaps = sums;
    return QT_OK;
}

static qt_status add_batch(gatherer *g, size_t batch, const qt_value *inputs, float *gaps, qt_error *err) {
    const qt_group_statistics *found = g->found;
    int64_t gap_width = drift_rows(found);
    QT_AUTO(qt_arena) scratch = {0};
    float *weights = NULL;
    QT_TRY(QT_NEW(&scratch, weights, inputs->rows, err));
    qt_emphasis_weigh(&found->emphasis, batch, inputs->rows, weights, g->sums);
    for (int64_t row = 0; row < inputs->rows; row++) {
        double weight = weights[row];
        scale(g->backend, inputs->data + row * inputs->width, inputs->width, sqrt(weight));
        if (gaps)
            scale(g->backend, gaps + row * gap_width, gap_width, sqrt(weight));
    }
    qt_add_outer_products(g->backend, inputs->data, inputs->rows, inputs->width, found->hessian);
    if (gaps)
        QT_RUN(g->backend, gemm,
               &(qt_gemm){gap_width, inputs->width, inputs->rows, qt_transposed(gaps, gap_width),
                          qt_rows(inputs->data, inputs->width), .c = found->drift[batch % 2],
                          .c_stride = inputs->width, .accumulate = true});
    return QT_OK;
}

static qt_status gather_batch(gatherer *g, size_t batch, qt_error *err) {
    const qt_group_statistics *found = g->found;
    qt_stream *quantized = found->quantized;
    int64_t tensor = qt_tensor_index_of(&found->dense->hooked.model, found->group->layers[0]);
    qt_stream_pass exact = {found->step, batch, tensor, .to_the_end = found->ends_step};
    qt_stream_pass drifted = {found->step, batch, .tensor = tensor};
    float *gaps = NULL;
    QT_TRY(qt_stream_run(found->dense, &exact, err));
    if (quantized && exact.inputs.rows) {
        QT_TRY(qt_stream_run(quantized, &drifted, err));
        QT_TRY(find_gaps(g, &exact, &drifted, &gaps, err));
    }
    if (quantized && quantized->has_inner)
        QT_TRY(qt_store_put(quantized->store, &quantized->inner[batch], &drifted.inputs, false, err));
    if (exact.inputs.rows && qt_stream_owns(found->dense, batch))
        QT_TRY(add_batch(g, batch, quantized ? &drifted.inputs : &exact.inputs, gaps, err));
    return found->ends_step ? qt_stream_take(found->dense, &exact, err) : QT_OK;
}

// Sums an array over the ranks, and brings it to the host.
static qt_status collect(const gatherer *g, float **sums, int64_t count, qt_error *err) {
    qt_comm_sum_floats(g->found->dense->comm, g->backend, *sums, count);
    if (g->backend->kernels->host_memory)
        return QT_OK;
    const float *on_device = *sums;
    QT_TRY(QT_NEW(&g->found->arena, *sums, count, err));
    QT_RUN(g->backend, download, *sums, on_device, (size_t)count * sizeof(float));
    return QT_OK;
}

static void scale_on_host(float *values, int64_t count, double factor) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] *= (float)factor;
}

static qt_status finish(gatherer *g, qt_error *err) {
    qt_group_statistics *found = g->found;
    int64_t width = found->group->layers[0]->columns;
    qt_comm_sum(found->dense->comm, g->sums, QT_EMPHASIS_SUMS);
    double share = g->sums[QT_SUM_OF_WEIGHTS] > 0 ? 1 / g->sums[QT_SUM_OF_WEIGHTS] : 0;
    double count = g->sums[QT_SUM_OF_COUNTS];
    found->samples = count > 0 ? count * count / g->sums[QT_SUM_OF_SQUARED_COUNTS] : 0;
    QT_TRY(collect(g, &found->hessian, width * width, err));
    for (int64_t row = 0; row < width; row++)
        scale_on_host(found->hessian + row * width, row + 1, share);
    for (int half = 0; found->quantized && half < 2; half++) {
        QT_TRY(collect(g, &found->drift[half], drift_rows(found) * width, err));
        scale_on_host(found->drift[half], drift_rows(found) * width, share);
    }
    return qt_backend_check(g->backend, err);
}

qt_status qt_group_statistics_gather(qt_group_statistics *gathered, qt_error *err) {
    qt_stream *dense = gathered->dense;
    gatherer g = {gathered, .backend = dense->hooked.tape.backend};
    gathered->emphasis =
        (qt_emphasis){gathered->group, gathered->data, gathered->sensitivity, .model = &dense->hooked.model};
    qt_emphasis_find(&gathered->emphasis);
    int64_t width = gathered->group->layers[0]->columns;
    QT_TRY(QT_NEW_ON(g.backend, &gathered->arena, gathered->hessian, width * width, err));
    for (int half = 0; gathered->quantized && half < 2; half++)
        QT_TRY(
            QT_NEW_ON(g.backend, &gathered->arena, gathered->drift[half], drift_rows(gathered) * width, err));
    if (gathered->quantized)
        gathered->quantized->has_inner = gathered->ends_step && gathered->quantized->inner;
    for (size_t batch = qt_stream_first(dense); batch < dense->count; batch = qt_stream_next(dense, batch)) {
        QT_TRY(gathered->on_batch(gathered->user, (double)batch / (double)dense->count, err));
        QT_TRY(gather_batch(&g, batch, err));
    }
    qt_hooked_model_rest(&dense->hooked);
    if (gathered->quantized)
        qt_hooked_model_rest(&gathered->quantized->hooked);
    return finish(&g, err);
}

void qt_group_statistics_release(qt_group_statistics *gathered) {
    qt_hessian_factor_release(&gathered->factor);
    qt_arena_release(&gathered->arena);
    *gathered = (qt_group_statistics){0};
}

qt_status qt_group_layer_statistics(qt_group_statistics *gathered, const qt_weight *layer,
                                    qt_layer_statistics *statistics, qt_error *err) {
    float *row_weights = NULL;
    QT_TRY(QT_NEW(&gathered->arena, row_weights, layer->rows, err));
    memcpy(row_weights, sensitivity_of(gathered, layer)->row_weights, (size_t)layer->rows * sizeof(float));
    scale_on_host(row_weights, layer->rows, qt_emphasis_of_layer(&gathered->emphasis, layer));
    gathered->factor.room = gathered->hessian;
    *statistics = (qt_layer_statistics){gathered->hessian,
                                        gathered->samples,
                                        row_weights,
                                        .drift = {gathered->drift[0], gathered->drift[1]},
                                        .drift_of_inputs = !gathered->ends_step,
                                        .factor = &gathered->factor};
    return QT_OK;
}
