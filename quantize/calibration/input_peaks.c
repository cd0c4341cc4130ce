#include "quantize/calibration/input_peaks.h"

#include "ckpt/encodings/int.h"
#include "ckpt/minifloat.h"
#include "model/engine/rounded_inputs.h"
#include "quantize/calibration/footprint.h"
#include "quantize/pieces.h"

#include <string.h>

typedef struct watcher {
    qt_hooked_model dense;
    const qt_batches *batches;
    qt_plan *plan;
    float *peaks; // of the batch at hand, for each tensor
} watcher;

static void watcher_release(watcher *w) {
    qt_hooked_model_release(&w->dense);
}

static bool has_static_inputs(const qt_plan_entry *entry) {
    return entry->stage && qt_as_int(&entry->encoding) && entry->encoding.integer.inputs.is_static;
}

int64_t qt_first_with_static_inputs(const qt_plan *plan, const qt_state_dict *dict) {
    for (size_t i = 0; i < plan->count; i++)
        if (has_static_inputs(&plan->entries[i]) &&
            !qt_encodings_equal(&dict->tensors.items[i]->encoding, &plan->entries[i].encoding))
            return (int64_t)i;
    return -1;
}

static void watch(void *user, qt_tape *tape, const qt_use *use) {
    const watcher *w = user;
    int64_t index = use->inputs ? qt_tensor_index_of(&w->dense.model, use->weight) : -1;
    if (index < 0 || !has_static_inputs(&w->plan->entries[index]))
        return;
    QT_AUTO(qt_bytes) copy = {0};
    const float *inputs = qt_on_host(tape, use->inputs, use->rows * use->weight->columns, &copy);
    int64_t count = inputs ? use->rows * use->weight->columns : 0;
    float peak = w->peaks[index];
#pragma omp simd reduction(max : peak)
    for (int64_t i = 0; i < count; i++)
        peak = fabsf(inputs[i]) > peak ? fabsf(inputs[i]) : peak;
    w->peaks[index] = peak;
}

static qt_status watch_batch(void *user, int64_t batch, qt_buffer *result, qt_error *err) {
    watcher *w = user;
    w->peaks = qt_buffer_extend(result, w->plan->count * sizeof *w->peaks);
    if (!w->peaks)
        return QT_FAIL_MEMORY(err);
    memset(w->peaks, 0, result->size);
    qt_hooked_model_start(&w->dense, false, watch, w);
    qt_model_logits(&w->dense.model, &w->dense.tape,
                    qt_model_features(&w->dense.model, &w->dense.tape, &w->batches->items[batch]));
    return qt_hooked_model_check(&w->dense, err);
}

static qt_status add_peaks(void *user, int64_t batch, const qt_bytes *result, qt_error *err) {
    (void)batch;
    qt_plan *plan = ((watcher *)user)->plan;
    const float *peaks = (const void *)result->data;
    QT_TRY(qt_check_piece(result, plan->count * sizeof *peaks, err));
    for (size_t i = 0; i < plan->count; i++)
        plan->entries[i].input_peak = fmaxf(plan->entries[i].input_peak, peaks[i]);
    return QT_OK;
}

qt_status qt_measure_input_peaks(const qt_calibration *calibration, qt_plan *plan, qt_spool *spool,
                                 qt_error *err) {
    const qt_quantizer *quantizer = calibration->quantizer;
    QT_AUTO(watcher) w = {.batches = &calibration->samples->batches, .plan = plan};
    QT_TRY(qt_hooked_model_open(&w.dense, calibration->model.dict, quantizer, err));
    w.dense.room = qt_footprint_of_runs(&w.dense.model, w.batches, 1, quantizer->memory).weights;
    qt_pieces batches = {"peaks",
                         (int64_t)w.batches->count,
                         watch_batch,
                         add_peaks,
                         &w,
                         quantizer->reporter,
                         "measuring the layers' inputs"};
    return qt_work_through(&batches, spool, err);
}

// In groups it is the factor that gives the largest group the largest E4M3 scale.
static float input_scale(const qt_int_parameters *integer, float peak) {
    const qt_input_rounding *inputs = &integer->inputs;
    float top = qt_input_top(inputs);
    if (inputs->scope != QT_INT_PER_GROUP)
        return peak / top;
    top *= qt_minifloat_of(QT_F8_E4M3).largest;
    return integer->global == QT_GLOBAL_MULTIPLIES ? peak / top : top / peak;
}

qt_status qt_add_input_scale(qt_state_dict *dict, qt_tensor *coded, const qt_plan_entry *entry,
                             qt_error *err) {
    if (!(entry->input_peak > 0) || !isfinite(entry->input_peak))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: the samples give it no inputs to take a static scale from; leave it out of the rule",
            coded->name);
    qt_encoding encoding = coded->encoding;
    encoding.integer.inputs = entry->encoding.integer.inputs;
    float *scale = NULL;
    int8_t *zero = NULL;
    QT_TRY(QT_NEW(&dict->arena, scale, 1, err));
    QT_TRY(QT_NEW(&dict->arena, zero, 1, err));
    *scale = input_scale(&encoding.integer, entry->input_peak);
    qt_source parts[QT_INT_PART_COUNT];
    qt_tensor_int_parts(coded, parts);
    parts[QT_INT_INPUT_SCALE] = qt_source_borrowed(scale, sizeof *scale);
    parts[QT_INT_INPUT_ZERO_POINT] = qt_source_borrowed(zero, sizeof *zero);
    return qt_tensor_set_int_parts(coded, &encoding, parts, err);
}
