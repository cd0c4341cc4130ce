#include "quantize/calibration/group_statistics.h"

#include "quantize/calibration/hessian.h"

#include <math.h>

typedef struct gatherer {
    qt_group_statistics *found;
    qt_backend *backend;
    double usual;      // a probed token's mean emphasis
    double weights[2]; // the sums of w and of its square
} gatherer;

static const qt_layer_sensitivity *sensitivity_of(const qt_group_statistics *gathered,
                                                  const qt_weight *layer) {
    return &gathered->sensitivity->layers[qt_tensor_index_of(&gathered->dense->hooked.model, layer)];
}

static int64_t drift_rows(const qt_group_statistics *gathered) {
    const qt_weight *layer = gathered->group->layers[0];
    return gathered->ends_step ? layer->rows : layer->columns;
}

// An input counts by the gradient that meets it. One probe is a noisy measure of that, hence the root.
typedef struct emphases {
    int count;
    const float *energies[QT_MAX_GROUP_LAYERS];
    double totals[QT_MAX_GROUP_LAYERS];
} emphases;

static emphases emphases_of(const qt_group_statistics *gathered, size_t batch, int64_t rows) {
    emphases found = {0};
    for (int i = 0; batch < gathered->sensitivity->probed && i < gathered->group->count; i++) {
        const qt_layer_sensitivity *layer = sensitivity_of(gathered, gathered->group->layers[i]);
        const float *energies = qt_energies_of(layer, gathered->data, batch, rows);
        if (!energies || !(layer->energy > 0) || !isfinite(layer->energy))
            continue;
        found.energies[found.count] = energies;
        found.totals[found.count++] = layer->energy;
    }
    return found;
}

static double emphasis(const emphases *of, int64_t row) {
    double share = 0;
    for (int i = 0; i < of->count; i++)
        share += of->energies[i][row] / of->totals[i];
    return sqrt(share);
}

// Of the tokens that a gradient reached.
static double usual_emphasis(const qt_group_statistics *gathered) {
    double sum = 0;
    double count = 0;
    for (size_t batch = 0; batch < gathered->sensitivity->probed; batch++) {
        int64_t rows = qt_energy_room(&gathered->data->batches.items[batch]);
        emphases of = emphases_of(gathered, batch, rows);
        for (int64_t row = 0; row < rows; row++) {
            sum += emphasis(&of, row);
            count += emphasis(&of, row) > 0;
        }
    }
    return count > 0 ? sum / count : 1;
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

static void add_batch(gatherer *g, size_t batch, const qt_value *inputs, float *gaps) {
    const qt_group_statistics *found = g->found;
    int64_t gap_width = drift_rows(found);
    emphases of = emphases_of(found, batch, inputs->rows);
    for (int64_t row = 0; row < inputs->rows; row++) {
        double weight = of.count ? emphasis(&of, row) / g->usual : 1;
        g->weights[0] += weight;
        g->weights[1] += weight * weight;
        if (of.count)
            scale(g->backend, inputs->data + row * inputs->width, inputs->width, sqrt(weight));
        if (of.count && gaps)
            scale(g->backend, gaps + row * gap_width, gap_width, sqrt(weight));
    }
    qt_add_outer_products(g->backend, inputs->data, inputs->rows, inputs->width, found->hessian);
    if (gaps)
        QT_RUN(g->backend, gemm,
               &(qt_gemm){gap_width, inputs->width, inputs->rows, qt_transposed(gaps, gap_width),
                          qt_rows(inputs->data, inputs->width), .c = found->drift[batch % 2],
                          .c_stride = inputs->width, .accumulate = true});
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
        add_batch(g, batch, quantized ? &drifted.inputs : &exact.inputs, gaps);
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
    qt_comm_sum(found->dense->comm, g->weights, QT_COUNT(g->weights));
    double share = g->weights[0] > 0 ? 1 / g->weights[0] : 0;
    found->samples = g->weights[0] > 0 ? g->weights[0] * g->weights[0] / g->weights[1] : 0;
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
    gatherer g = {gathered, dense->hooked.tape.backend, .usual = usual_emphasis(gathered)};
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

qt_layer_statistics qt_group_layer_statistics(qt_group_statistics *gathered, const qt_weight *layer) {
    gathered->factor.room = gathered->hessian;
    return (qt_layer_statistics){gathered->hessian,
                                 gathered->samples,
                                 sensitivity_of(gathered, layer)->row_weights,
                                 .drift = {gathered->drift[0], gathered->drift[1]},
                                 .drift_of_inputs = !gathered->ends_step,
                                 .factor = &gathered->factor};
}
