#include "quantize/calibration/sensitivity.h"

#include "base/numbers.h"
#include "base/random.h"
#include "quantize/calibration/hessian.h"

#include <math.h>
#include <stdio.h>

// A word that the data lacks may well come later, so this much of the lookups is spread over all rows.
static const double UNSEEN_SHARE = 0.1;
// Below 1, since a rare word says more than a common one each time that it comes.
static const double FREQUENCY_POWER = 0.85;

typedef struct table_sums {
    float *products; // outer products of the inputs; those of the lookups' gradients go straight to the layer
    double product_rows;
} table_sums;

typedef struct meter {
    qt_sensitivity *found;
    const qt_model *model;
    const qt_samples *samples;
    table_sums *tables;
    size_t batch;
    qt_arena arena;
} meter;

static void meter_release(meter *m) {
    qt_arena_release(&m->arena);
}

static int64_t room_of(const qt_model_input *batch) {
    return qt_max(qt_token_count(batch->source), qt_token_count(batch->target));
}

static int64_t room_before(const qt_samples *samples, size_t batch) {
    int64_t room = 0;
    for (size_t i = 0; i < batch; i++)
        room += room_of(&samples->batches.items[i]);
    return room;
}

// Each batch has room for a layer's inputs, be they source or target tokens.
static int64_t energy_count(const qt_samples *samples) {
    return room_before(samples, samples->batches.count);
}

float *qt_energies_of(const qt_layer_sensitivity *layer, const qt_samples *samples, size_t batch,
                      int64_t inputs) {
    bool fits = layer->energies && inputs <= room_of(&samples->batches.items[batch]);
    return fits ? layer->energies + room_before(samples, batch) : NULL;
}

// Gives a tensor its zeroed arrays. False when memory runs out.
static bool add_layer(qt_sensitivity *sensitivity, const qt_weight *weight, int64_t tensor,
                      const qt_samples *samples) {
    qt_layer_sensitivity *layer = &sensitivity->layers[tensor];
    layer->weight = weight;
    layer->row_weights = qt_arena_alloc(&sensitivity->arena, (size_t)weight->rows, sizeof(float));
    if (weight->routed)
        return layer->row_weights != NULL;
    int64_t count = weight->looked_up ? weight->columns * weight->columns : energy_count(samples);
    float *array = qt_arena_alloc(&sensitivity->arena, (size_t)count, sizeof(float));
    if (weight->looked_up)
        layer->hessian = array;
    else
        layer->energies = array;
    return layer->row_weights && array;
}

static bool prepare(meter *m, const qt_weight *weight, int64_t index) {
    if (m->found->layers[index].weight)
        return true;
    size_t square = weight->looked_up && weight->multiplied ? (size_t)(weight->columns * weight->columns) : 0;
    m->tables[index].products = qt_arena_alloc(&m->arena, square, sizeof(float));
    return m->tables[index].products && add_layer(m->found, weight, index, m->samples);
}

static void add_lookup(meter *m, qt_tape *tape, const qt_use *use, int64_t index) {
    int64_t width = use->weight->columns;
    float *scaled = qt_tape_zeros(tape, use->rows * width);
    if (!scaled)
        return;
    QT_RUN(tape->backend, add_scaled, use->rows * width, use->scale, use->gradient, scaled);
    qt_add_outer_products(tape->backend, scaled, use->rows, width, m->found->layers[index].hessian);
    qt_tape_give_back(tape, scaled);
    m->found->layers[index].samples += (double)use->rows;
}

static void add_product(meter *m, qt_tape *tape, const qt_use *use, int64_t index) {
    qt_layer_sensitivity *layer = &m->found->layers[index];
    float *energies = qt_energies_of(layer, m->samples, m->batch, use->rows);
    float *squares = layer->row_weights + use->first_output;
    for (int64_t row = 0; row < use->rows; row++) {
        const float *gradient = use->gradient + row * use->outputs;
        float energy = 0;
#pragma omp simd reduction(+ : energy)
        for (int64_t i = 0; i < use->outputs; i++) {
            squares[i] += gradient[i] * gradient[i];
            energy += gradient[i] * gradient[i];
        }
        layer->energy += energy;
        if (energies)
            energies[row] += energy;
    }
    if (use->weight->looked_up) {
        qt_add_outer_products(tape->backend, use->inputs, use->rows, use->weight->columns,
                              m->tables[index].products);
        m->tables[index].product_rows += (double)use->rows;
    }
}

static void observe(void *user, qt_tape *tape, const qt_use *use) {
    meter *m = user;
    int64_t index = use->gradient ? qt_tensor_index_of(m->model, use->weight) : -1;
    if (index < 0)
        return;
    tape->failed |= !prepare(m, use->weight, index);
    if (tape->failed)
        return;
    if (use->inputs)
        add_product(m, tape, use, index);
    else
        add_lookup(m, tape, use, index);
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
static void finish_table(const meter *m, qt_layer_sensitivity *layer, const table_sums *sums,
                         double predictions) {
    const qt_weight *table = layer->weight;
    bool is_multiplied = sums->product_rows > 0 && layer->energy > 0;
    for (int64_t i = 0; is_multiplied && i < table->columns * table->columns; i++)
        layer->hessian[i] += (float)(sums->products[i] * layer->energy / sums->product_rows);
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

static qt_status measure(qt_sensitivity *sensitivity, qt_hooked_model *dense, const qt_samples *samples,
                         uint64_t seed, const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(meter) m = {sensitivity, &dense->model, .samples = samples};
    size_t tensors = dense->model.dict->tensors.count;
    QT_TRY(QT_NEW(&m.arena, m.tables, tensors, err));
    for (size_t i = 0; i < dense->model.weights.all.count; i++) { // no token may reach an expert
        const qt_weight *weight = dense->model.weights.all.items[i];
        if (weight->routed && !prepare(&m, weight, qt_tensor_index_of(&dense->model, weight)))
            return QT_FAIL_MEMORY(err);
    }
    int64_t predictions = 0;
    for (int64_t done = 0; m.batch < samples->batches.count; m.batch++) {
        QT_TRY(qt_check_stop(reporter, err));
        uint64_t key = qt_random_key(qt_random_key_named(seed, "sensitivity"), m.batch);
        QT_TRY(qt_hooked_model_probe(dense, &samples->batches.items[m.batch], key, observe, &m, &predictions,
                                     err));
        done += qt_token_count(samples->batches.items[m.batch].target);
        qt_report_progress(reporter, "measuring sensitivity", done, samples->batches.tokens, "tokens");
    }
    for (size_t i = 0; i < tensors; i++) {
        qt_layer_sensitivity *layer = &sensitivity->layers[i];
        if (layer->hessian)
            finish_table(&m, layer, &m.tables[i], (double)predictions);
        for (int64_t row = 0; layer->weight && !layer->hessian && row < layer->weight->rows; row++)
            layer->row_weights[row] /= (float)predictions;
    }
    qt_pool_release(&dense->tape.memory);
    qt_hooked_model_unload(dense);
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
    QT_TRY(exchange(spool, "samples", tensor, &layer->samples, 1, sizeof layer->samples, err));
    return exchange(spool, "moments", tensor, layer->hessian, weight->columns * weight->columns,
                    sizeof(float), err);
}

static qt_status add_spooled_layers(qt_sensitivity *sensitivity, const qt_model *model,
                                    const qt_samples *samples, qt_spool *spool, qt_error *err) {
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        int64_t tensor = qt_tensor_index_of(model, weight);
        if (qt_spool_find(spool, name_of("rows", tensor).text) &&
            !add_layer(sensitivity, weight, tensor, samples))
            return QT_FAIL_MEMORY(err);
    }
    return QT_OK;
}

qt_status qt_sensitivity_find(qt_sensitivity *sensitivity, qt_hooked_model *dense, const qt_samples *samples,
                              const qt_quantizer *quantizer, qt_spool *spool, qt_error *err) {
    QT_TRY(QT_NEW(&sensitivity->arena, sensitivity->layers, dense->model.dict->tensors.count, err));
    if (qt_spool_find(spool, COMPLETE_NOTE))
        QT_TRY(add_spooled_layers(sensitivity, &dense->model, samples, spool, err));
    else
        QT_TRY(measure(sensitivity, dense, samples, quantizer->seed, quantizer->reporter, err));
    for (size_t tensor = 0; tensor < dense->model.dict->tensors.count; tensor++)
        if (sensitivity->layers[tensor].weight)
            QT_TRY(exchange_layer(&sensitivity->layers[tensor], (int64_t)tensor, samples, spool, err));
    return qt_spool_exchange(spool, COMPLETE_NOTE, &(char){0}, 1, err);
}
