#include "quantize/calibration/imatrix.h"

#include "base/numbers.h"
#include "base/path.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/imatrix.h"
#include "quantize/calibration/footprint.h"
#include "quantize/calibration/hooked_model.h"
#include "regexes/families.h"

#include <inttypes.h>
#include <math.h>

// ---- Calibrating by one

// As llama.cpp has the weight: the matrices of a stack, and the inputs of each.
static qt_matrix_size size_of_entry(const qt_collected *collected, size_t index) {
    const qt_shape *shape = &collected->model->tensors.items[index]->shape;
    qt_matrix_size size = {1, shape->dims[collected->hints[index].input_major ? 0 : shape->rank - 1]};
    for (int axis = 0; axis < shape->rank - 2; axis++)
        size.rows *= shape->dims[axis];
    return size;
}

// `matrices` is 0 unless the tensor is the first of a stack of experts, which is then read for them all.
static qt_status match_entry(qt_collected *collected, size_t index, const char *name, int64_t matrices,
                             size_t *uncovered, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const char *sums_name = qt_arena_format(&scratch, "%s" QT_IMATRIX_SUMS, name);
    if (!sums_name)
        return QT_FAIL_MEMORY(err);
    const qt_tensor *sums = qt_state_dict_find(&collected->file, sums_name);
    if (!sums) {
        *uncovered += qt_starts_with(name, "blk.") && !qt_llama_cpp_never_quantizes(name);
        return QT_OK;
    }
    qt_matrix_size size = size_of_entry(collected, index);
    size.rows = matrices ? matrices : size.rows;
    if (qt_tensor_elements(sums) != size.rows * size.columns)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: %s: is for %" PRId64 " inputs, and has %" PRId64
                       " in %s; use an importance matrix of this model",
                       collected->file.path, name, qt_tensor_elements(sums), size.rows * size.columns,
                       collected->model->path);
    float *means = NULL;
    QT_TRY(QT_NEW(&collected->file.arena, means, qt_tensor_elements(sums), err));
    QT_TRY(qt_imatrix_means(&collected->file, name, means, err));
    collected->names[index] = name;
    collected->importance[index] = means;
    collected->layers++;
    return QT_OK;
}

qt_status qt_imatrix_match(qt_collected *collected, const qt_reporter *reporter, qt_error *err) {
    qt_state_dict *file = &collected->file;
    const qt_state_dict *dict = collected->model;
    qt_llama_cpp_model model = {0};
    QT_TRY_AT(qt_gguf_llama_cpp_model(dict, &file->arena, &model, err), err,
              "%s: an importance matrix is for llama.cpp's models", file->path);
    size_t uncovered = 0;
    QT_TRY(QT_NEW(&file->arena, collected->importance, model.count, err));
    for (size_t i = 0; i < model.count; i++) {
        collected->hints[i].input_major = model.transposed[i];
        if (model.names[i] && dict->tensors.items[i]->shape.rank >= 2 && !model.stacked[i].matrix)
            QT_TRY(match_entry(collected, i, model.names[i], model.stacked[i].matrices, &uncovered, err));
    }
    for (size_t i = 0; i < model.count; i++) {
        const struct qt_stacked *at = &model.stacked[i];
        if (!at->matrix || !collected->importance[at->first])
            continue;
        collected->names[i] = model.names[i];
        collected->importance[i] =
            collected->importance[at->first] + at->matrix * size_of_entry(collected, i).columns;
    }
    size_t entries = 0;
    for (size_t i = 0; i < file->tensors.count; i++)
        entries += qt_ends_with(file->tensors.items[i]->name, QT_IMATRIX_SUMS);
    collected->strangers = entries - collected->layers;
    if (collected->strangers >= collected->layers)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: only %zu of its %zu entries are for matrices of %s; use an importance matrix of this model",
            file->path, collected->layers, entries, dict->path);
    if (uncovered)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: has nothing for %zu matrices of %s, whose codes go by their weights alone", file->path,
                  uncovered, dict->path);
    return QT_OK;
}

qt_layer_statistics qt_imatrix_of_layer(const qt_collected *collected, size_t tensor,
                                        const qt_encoding *encoding) {
    qt_matrix_size size = size_of_entry(collected, tensor);
    if (qt_encoding_matrix(encoding, &collected->model->tensors.items[tensor]->shape).columns != size.columns)
        return (qt_layer_statistics){0};
    return (qt_layer_statistics){.importance = collected->importance[tensor], .matrices = size.rows};
}

// ---- Measuring one

typedef struct input_sums {
    double *squares; // [matrices, inputs]
    int64_t *tokens; // [matrices]
    int64_t matrices, inputs;
} input_sums;

typedef struct meter {
    qt_hooked_model dense;
    const qt_llama_cpp_model *theirs;
    input_sums *sums; // for each tensor; a stack's lie with its first
    qt_arena arena;
} meter;

static void meter_release(meter *m) {
    qt_hooked_model_release(&m->dense);
    qt_arena_release(&m->arena);
}

// A matrix that is read in parts gets the same inputs for each.
static void observe(void *user, qt_tape *tape, const qt_use *use) {
    meter *m = user;
    int64_t index = use->inputs && !use->first_output ? qt_tensor_index_of(&m->dense.model, use->weight) : -1;
    if (index < 0 || !m->theirs->names[index])
        return;
    const struct qt_stacked *at = &m->theirs->stacked[index];
    input_sums *sums = &m->sums[at->first];
    if (!sums->squares) {
        *sums = (input_sums){.matrices = qt_max(at->matrices, 1), .inputs = use->weight->columns};
        sums->squares = qt_arena_alloc(&m->arena, (size_t)(sums->matrices * sums->inputs), sizeof(double));
        sums->tokens = qt_arena_alloc(&m->arena, (size_t)sums->matrices, sizeof(int64_t));
    }
    tape->failed |= !sums->squares || !sums->tokens;
    if (tape->failed)
        return;
    double *squares = sums->squares + at->matrix * sums->inputs;
    QT_AUTO(qt_bytes) copy = {0};
    const float *inputs = qt_on_host(tape, use->inputs, use->rows * sums->inputs, &copy);
    for (int64_t row = 0; inputs && row < use->rows; row++) {
        const float *x = inputs + row * sums->inputs;
        for (int64_t i = 0; i < sums->inputs; i++)
            squares[i] += (double)x[i] * x[i];
    }
    sums->tokens[at->matrix] += use->rows;
}

static qt_status add_entry(qt_state_dict *imatrix, const char *name, const input_sums *sums, qt_error *err) {
    int64_t count = sums->matrices * sums->inputs;
    float *squares = NULL;
    QT_TRY(QT_NEW(&imatrix->arena, squares, count, err));
    for (int64_t i = 0; i < count; i++) {
        squares[i] = (float)sums->squares[i];
        if (!isfinite(squares[i]))
            return QT_FAIL(
                err, QT_ERR_NUMERIC,
                "the inputs of %s are not finite; `qtool inspect --stats` finds weights that are not", name);
    }
    return qt_imatrix_add(imatrix, name, qt_source_borrowed(squares, (size_t)count * sizeof(float)),
                          sums->tokens, sums->matrices, err);
}

qt_status qt_imatrix_measure(const qt_state_dict *dict, const qt_llama_cpp_model *theirs,
                             const qt_batches *batches, const qt_quantizer *quantizer, qt_state_dict *imatrix,
                             qt_error *err) {
    QT_AUTO(meter) m = {.theirs = theirs};
    QT_TRY(QT_NEW(&m.arena, m.sums, dict->tensors.count, err));
    QT_TRY(qt_hooked_model_open(&m.dense, dict, quantizer, err));
    m.dense.room = qt_footprint_of_runs(&m.dense.model, batches, 1, quantizer->memory).weights;
    const qt_model *model = &m.dense.model;
    for (size_t i = 0; i < batches->count; i++) {
        QT_TRY(qt_check_stop(quantizer->reporter, err));
        qt_hooked_model_start(&m.dense, false, observe, &m);
        qt_model_logits(model, &m.dense.tape, qt_model_features(model, &m.dense.tape, &batches->items[i]));
        QT_TRY(qt_hooked_model_check(&m.dense, err));
        qt_report_progress(quantizer->reporter, "measuring", (int64_t)i + 1, (int64_t)batches->count,
                           "batches");
    }
    for (size_t i = 0; i < dict->tensors.count; i++)
        if (m.sums[i].tokens)
            QT_TRY_AT(add_entry(imatrix, theirs->names[i], &m.sums[i], err), err, "%s", dict->path);
    return QT_OK;
}
