#include "quantize/calibration/sensitivity.h"

#include "base/numbers.h"
#include "base/random.h"
#include "quantize/calibration/hessian.h"
#include "quantize/calibration/probe.h"
#include "quantize/pieces.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// A word that the data lacks may well come later, so this much of the lookups is spread over all rows.
static const double UNSEEN_SHARE = 0.1;
// Below 1, since a rare word says more than a common one each time that it comes.
static const double FREQUENCY_POWER = 0.85;

int64_t qt_energy_room(const qt_model_input *batch) {
    return qt_max(qt_token_count(batch->source), qt_token_count(batch->target));
}

static int64_t room_before(const qt_samples *samples, size_t batch) {
    int64_t room = 0;
    for (size_t i = 0; i < batch; i++)
        room += qt_energy_room(&samples->batches.items[i]);
    return room;
}

static int64_t energy_count(const qt_samples *samples) {
    return room_before(samples, samples->batches.count);
}

float *qt_energies_of(const qt_layer_sensitivity *layer, const qt_samples *samples, size_t batch,
                      int64_t inputs) {
    bool fits = layer->energies && inputs <= qt_energy_room(&samples->batches.items[batch]);
    return fits ? layer->energies + room_before(samples, batch) : NULL;
}

static int64_t square_of(const qt_weight *weight) {
    return weight->columns * weight->columns;
}

static qt_status add_layer(qt_sensitivity *sensitivity, const qt_weight *weight, int64_t tensor,
                           const qt_samples *samples, qt_error *err) {
    qt_layer_sensitivity *layer = &sensitivity->layers[tensor];
    layer->weight = weight;
    QT_TRY(QT_NEW(&sensitivity->arena, layer->row_weights, weight->rows, err));
    if (weight->looked_up)
        return QT_NEW(&sensitivity->arena, layer->hessian, square_of(weight), err);
    return weight->routed ? QT_OK : QT_NEW(&sensitivity->arena, layer->energies, energy_count(samples), err);
}

// ---- One batch. Its result is the number of predictions, and then each tensor's sums.

typedef struct counts {
    double uses, energy, lookups, products;
} counts;

typedef struct tensor_sums {
    counts *counts;
    float *squares;  // [rows]
    float *energies; // of a layer: [the batch's room]
    float *lookups;  // of a table: the outer products of the gradients
    float *products; // of a table that multiplies too: those of the inputs
} tensor_sums;

typedef struct meter {
    qt_sensitivity *found;
    const qt_model *model;
    const qt_samples *samples;
    const qt_quantizer *quantizer;
    qt_batches probed;
    qt_prober prober;
    int64_t room;        // of the batch at hand
    tensor_sums *sums;   // for each tensor, in that batch's result
    tensor_sums *totals; // those that the layers have no place for
    double predictions;
    qt_arena arena;
} meter;

static void meter_release(meter *m) {
    qt_prober_release(&m->prober);
    qt_arena_release(&m->arena);
}

static void *take(char *result, size_t *used, int64_t floats) {
    void *taken = result && floats ? result + *used : NULL;
    *used += (size_t)qt_round_up(floats, 2) * sizeof(float);
    return taken;
}

// Points the sums into a result, unless that is NULL, and returns its size.
static size_t lay_out(meter *m, int64_t batch, char *result) {
    size_t used = sizeof(int64_t);
    m->room = qt_energy_room(&m->probed.items[batch]);
    for (size_t i = 0; i < m->model->weights.all.count; i++) {
        const qt_weight *weight = m->model->weights.all.items[i];
        if (!qt_is_announced(weight))
            continue;
        tensor_sums *sums = &m->sums[qt_tensor_index_of(m->model, weight)];
        sums->counts = take(result, &used, sizeof(counts) / sizeof(float));
        sums->squares = take(result, &used, weight->rows);
        sums->energies = take(result, &used, weight->looked_up || weight->routed ? 0 : m->room);
        sums->lookups = take(result, &used, weight->looked_up ? square_of(weight) : 0);
        sums->products = take(result, &used, weight->looked_up && weight->multiplied ? square_of(weight) : 0);
    }
    return used;
}

static void add_lookup(qt_backend *host, const tensor_sums *sums, const qt_use *use, const float *gradient) {
    int64_t width = use->weight->columns;
    QT_AUTO(qt_arena) scratch = {0};
    float *scaled = qt_arena_alloc(&scratch, (size_t)(use->rows * width), sizeof *scaled);
    host->out_of_memory |= !scaled;
    if (!scaled)
        return;
    QT_RUN(host, add_scaled, use->rows * width, use->scale, gradient, scaled);
    qt_add_outer_products(host, scaled, use->rows, width, sums->lookups);
    sums->counts->lookups += (double)use->rows;
}

static void add_product(const meter *m, const tensor_sums *sums, const qt_use *use, const float *gradients) {
    float *squares = sums->squares + use->first_output;
    for (int64_t row = 0; row < use->rows; row++) {
        const float *gradient = gradients + row * use->outputs;
        float energy = 0;
#pragma omp simd reduction(+ : energy)
        for (int64_t i = 0; i < use->outputs; i++) {
            squares[i] += gradient[i] * gradient[i];
            energy += gradient[i] * gradient[i];
        }
        sums->counts->energy += energy;
        if (sums->energies && use->rows <= m->room)
            sums->energies[row] += energy;
    }
}

static void observe(void *user, qt_tape *tape, const qt_use *use) {
    const meter *m = user;
    int64_t index = use->gradient ? qt_tensor_index_of(m->model, use->weight) : -1;
    if (index < 0 || !m->sums[index].counts)
        return;
    const tensor_sums *sums = &m->sums[index];
    int64_t columns = use->weight->columns;
    QT_AUTO(qt_bytes) copy = {0};
    const float *gradient =
        qt_on_host(tape, use->gradient, use->rows * (use->inputs ? use->outputs : columns), &copy);
    sums->counts->uses++;
    if (gradient && use->inputs)
        add_product(m, sums, use, gradient);
    else if (gradient && sums->lookups)
        add_lookup(m->quantizer->backend, sums, use, gradient);
    const float *inputs =
        use->inputs && sums->products ? qt_on_host(tape, use->inputs, use->rows * columns, &copy) : NULL;
    if (inputs) {
        qt_add_outer_products(m->quantizer->backend, inputs, use->rows, columns, sums->products);
        sums->counts->products += (double)use->rows;
    }
}

static qt_status probe_batch(void *user, int64_t batch, qt_buffer *result, qt_error *err) {
    meter *m = user;
    size_t size = lay_out(m, batch, NULL);
    char *bytes = qt_buffer_extend(result, size);
    if (!bytes)
        return QT_FAIL_MEMORY(err);
    lay_out(m, batch, memset(bytes, 0, size));
    uint64_t key = qt_random_key(qt_random_key_named(m->quantizer->seed, "sensitivity"), (uint64_t)batch);
    QT_TRY(qt_probe(&m->prober, &m->probed.items[batch], key, observe, m, (void *)bytes, err));
    return qt_backend_check(m->quantizer->backend, err);
}

// ---- All batches

static qt_status add_sums(meter *m, const qt_weight *weight, int64_t batch, qt_error *err) {
    qt_backend *host = m->quantizer->backend;
    int64_t index = qt_tensor_index_of(m->model, weight);
    const tensor_sums *sums = &m->sums[index];
    tensor_sums *total = &m->totals[index];
    qt_layer_sensitivity *layer = &m->found->layers[index];
    if (!sums->counts->uses && !weight->routed) // other text may reach an expert
        return QT_OK;
    if (!layer->weight) {
        QT_TRY(add_layer(m->found, weight, index, m->samples, err));
        QT_TRY(QT_NEW(&m->arena, total->counts, 1, err));
        QT_TRY(QT_NEW(&m->arena, total->products, sums->products ? square_of(weight) : 0, err));
    }
    layer->energy += sums->counts->energy;
    layer->samples += sums->counts->lookups;
    total->counts->products += sums->counts->products;
    QT_RUN(host, add_scaled, weight->rows, 1, sums->squares, layer->row_weights);
    if (sums->energies)
        memcpy(qt_energies_of(layer, m->samples, (size_t)batch, m->room), sums->energies,
               (size_t)m->room * sizeof(float));
    if (sums->lookups)
        QT_RUN(host, add_scaled, square_of(weight), 1, sums->lookups, layer->hessian);
    if (sums->products)
        QT_RUN(host, add_scaled, square_of(weight), 1, sums->products, total->products);
    return QT_OK;
}

static qt_status add_batch(void *user, int64_t batch, const qt_bytes *result, qt_error *err) {
    meter *m = user;
    QT_TRY(qt_check_piece(result, lay_out(m, batch, NULL), err));
    lay_out(m, batch, (char *)result->data);
    m->predictions += (double)*(const int64_t *)(const void *)result->data;
    for (size_t i = 0; i < m->model->weights.all.count; i++)
        if (qt_is_announced(m->model->weights.all.items[i]))
            QT_TRY(add_sums(m, m->model->weights.all.items[i], batch, err));
    return QT_OK;
}

static double occurrences_of(const meter *m, const qt_weight *table, int64_t row) {
    int64_t count = 0;
    if (table == m->model->body.tokens)
        count += m->samples->occurrences[QT_TARGET][row];
    if (m->model->has_encoder && table == m->model->encoder.tokens)
        count += m->samples->occurrences[QT_SOURCE][row];
    return pow((double)count, FREQUENCY_POWER);
}

// Both uses of a tied table follow the frequency of its tokens, so one product of row weights and a Hessian
// serves. Positions and segments have no counts, and their rows all weigh the same.
static void finish_table(const meter *m, qt_layer_sensitivity *layer, const tensor_sums *sums,
                         double predictions) {
    const qt_weight *table = layer->weight;
    bool is_multiplied = sums->counts->products > 0 && layer->energy > 0;
    for (int64_t i = 0; is_multiplied && i < table->columns * table->columns; i++)
        layer->hessian[i] += (float)(sums->products[i] * layer->energy / sums->counts->products);
    qt_finish_hessian(layer->hessian, table->columns, 1 / predictions);
    double total = 0;
    for (int64_t row = 0; row < table->rows; row++)
        total += occurrences_of(m, table, row);
    for (int64_t row = 0; row < table->rows; row++) {
        double even = 1 / (double)table->rows;
        double seen = total > 0 ? occurrences_of(m, table, row) / total : even;
        double share = (1 - UNSEEN_SHARE) * seen + UNSEEN_SHARE * even;
        layer->row_weights[row] =
            (float)(is_multiplied ? (share + layer->row_weights[row] / layer->energy) / 2 : share);
    }
}

static qt_status measure(qt_sensitivity *sensitivity, const qt_model *model, const qt_samples *samples,
                         const qt_quantizer *quantizer, qt_spool *spool, qt_error *err) {
    QT_AUTO(meter) m = {sensitivity, model, samples, quantizer,
                        .probed = qt_probed_batches(&samples->batches)};
    size_t tensors = model->dict->tensors.count;
    QT_TRY(QT_NEW(&m.arena, m.sums, tensors, err));
    QT_TRY(QT_NEW(&m.arena, m.totals, tensors, err));
    QT_TRY(qt_prober_open(&m.prober, model->dict, &m.probed, quantizer, err));
    qt_pieces batches = {"probes",
                         (int64_t)m.probed.count,
                         probe_batch,
                         add_batch,
                         &m,
                         quantizer->reporter,
                         "measuring sensitivity"};
    QT_TRY(qt_work_through(&batches, spool, err));
    for (size_t i = 0; i < tensors; i++) {
        qt_layer_sensitivity *layer = &sensitivity->layers[i];
        if (layer->hessian)
            finish_table(&m, layer, &m.totals[i], m.predictions);
        for (int64_t row = 0; layer->weight && !layer->hessian && row < layer->weight->rows; row++)
            layer->row_weights[row] /= (float)m.predictions;
    }
    return QT_OK;
}

void qt_sensitivity_release(qt_sensitivity *sensitivity) {
    qt_arena_release(&sensitivity->arena);
    *sensitivity = (qt_sensitivity){0};
}

// ---- In a spool: one note for each array

#define COMPLETE_NOTE "sensitivity"

typedef struct note_name {
    char text[64];
} note_name;

static note_name name_of(const char *what, int64_t tensor) {
    note_name name;
    snprintf(name.text, sizeof name.text, "%s/%lld", what, (long long)tensor);
    return name;
}

static qt_status exchange(qt_spool *spool, const char *what, int64_t tensor, void *bytes, int64_t count,
                          size_t item_bytes, qt_error *err) {
    return qt_spool_exchange(spool, name_of(what, tensor).text, bytes, (size_t)count * item_bytes, err);
}

static qt_status exchange_layer(qt_layer_sensitivity *layer, int64_t tensor, const qt_samples *samples,
                                qt_spool *spool, qt_error *err) {
    const qt_weight *weight = layer->weight;
    QT_TRY(exchange(spool, "rows", tensor, layer->row_weights, weight->rows, sizeof(float), err));
    QT_TRY(exchange(spool, "energy", tensor, &layer->energy, 1, sizeof layer->energy, err));
    if (weight->routed)
        return QT_OK;
    if (layer->energies)
        return exchange(spool, "energies", tensor, layer->energies, energy_count(samples), sizeof(float),
                        err);
    if (weight->routed)
        return QT_OK;
    QT_TRY(exchange(spool, "samples", tensor, &layer->samples, 1, sizeof layer->samples, err));
    return exchange(spool, "moments", tensor, layer->hessian, weight->columns * weight->columns,
                    sizeof(float), err);
}

static qt_status add_spooled_layers(qt_sensitivity *sensitivity, const qt_model *model,
                                    const qt_samples *samples, qt_spool *spool, qt_error *err) {
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        int64_t tensor = qt_tensor_index_of(model, weight);
        if (qt_spool_find(spool, name_of("rows", tensor).text))
            QT_TRY(add_layer(sensitivity, weight, tensor, samples, err));
    }
    return QT_OK;
}

qt_status qt_sensitivity_find(qt_sensitivity *sensitivity, const qt_model *model, const qt_samples *samples,
                              const qt_quantizer *quantizer, qt_spool *spool, qt_error *err) {
    sensitivity->probed = qt_probed_batches(&samples->batches).count;
    QT_TRY(QT_NEW(&sensitivity->arena, sensitivity->layers, model->dict->tensors.count, err));
    if (qt_spool_find(spool, COMPLETE_NOTE))
        QT_TRY(add_spooled_layers(sensitivity, model, samples, spool, err));
    else
        QT_TRY(measure(sensitivity, model, samples, quantizer, spool, err));
    for (size_t tensor = 0; tensor < model->dict->tensors.count; tensor++)
        if (sensitivity->layers[tensor].weight)
            QT_TRY(exchange_layer(&sensitivity->layers[tensor], (int64_t)tensor, samples, spool, err));
    return qt_spool_exchange(spool, COMPLETE_NOTE, &(char){0}, 1, err);
}
