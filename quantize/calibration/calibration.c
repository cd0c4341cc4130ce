#include "quantize/calibration/calibration.h"

#include "base/numbers.h"
#include "quantize/calibration/experts.h"
#include "quantize/calibration/group_statistics.h"

#include <stdio.h>

enum { LEAST_FORECAST_TOKENS = 8192, FORECAST_TOKENS_PER_INPUT = 4 };

typedef struct walk {
    qt_calibration *calibration;
    const qt_layer_visitor *visitor;
    qt_hooked_model quantized_model;
    qt_stream dense, quantized; // the second may stay empty
    char task[96];
    int64_t done, total;
} walk;

static void walk_release(walk *w) {
    qt_stream_release(&w->dense);
    qt_stream_release(&w->quantized);
    qt_hooked_model_release(&w->quantized_model);
    if (w->calibration)
        qt_hooked_model_unload(&w->calibration->dense);
}

qt_status qt_calibration_open(qt_calibration *calibration, const qt_state_dict *dense,
                              const qt_samples *samples, const qt_quantizer *quantizer, qt_spool *spool,
                              qt_error *err) {
    calibration->samples = samples;
    calibration->quantizer = quantizer;
    QT_TRY(qt_hooked_model_open(&calibration->dense, dense, quantizer->backend, err));
    return qt_sensitivity_find(&calibration->sensitivity, &calibration->dense, samples, quantizer, spool,
                               err);
}

void qt_calibration_release(qt_calibration *calibration) {
    qt_sensitivity_release(&calibration->sensitivity);
    qt_hooked_model_release(&calibration->dense);
    *calibration = (qt_calibration){0};
}

static qt_status visit(walk *w, size_t tensor, const qt_layer_statistics *statistics, qt_error *err) {
    const qt_layer_visitor *visitor = w->visitor;
    const qt_encoding *encoding = visitor->wanted[tensor];
    visitor->wanted[tensor] = NULL;
    QT_TRY(qt_check_stop(visitor->reporter, err));
    QT_TRY(visitor->visit(visitor->user, tensor, encoding, statistics, err));
    w->done += qt_tensor_elements(visitor->dict->tensors.items[tensor]);
    qt_report_progress(visitor->reporter, w->task, w->done, w->total, "weights");
    return QT_OK;
}

static bool has_statistics(const walk *w, size_t tensor) {
    const qt_weight *weight = w->calibration->sensitivity.layers[tensor].weight;
    const qt_encoding *encoding = w->visitor->wanted[tensor];
    return weight && encoding->transposed == weight->transposed &&
           qt_encoding_matrix(encoding, &weight->tensor->shape).columns == weight->columns;
}

// A layer's statistics take a run of the model, where a table's are at hand.
static bool is_layer(const walk *w, size_t tensor) {
    return w->calibration && has_statistics(w, tensor) && !w->calibration->sensitivity.layers[tensor].hessian;
}

// Layers take far longer than the rest, so each kind has its own estimate of the time left.
static void start_progress(walk *w, bool of_layers) {
    const char *kind = of_layers ? " (layers)" : " (tables)";
    snprintf(w->task, sizeof w->task, "%s%s", w->visitor->task, w->calibration ? kind : "");
    w->done = w->total = 0;
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++)
        if (w->visitor->wanted[tensor] && is_layer(w, tensor) == of_layers)
            w->total += qt_tensor_elements(w->visitor->dict->tensors.items[tensor]);
    if (w->total)
        qt_report_progress(w->visitor->reporter, w->task, 0, w->total, "weights");
}

static qt_status visit_all_but_layers(walk *w, qt_error *err) {
    start_progress(w, false);
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++) {
        if (!w->visitor->wanted[tensor] || is_layer(w, tensor))
            continue;
        const qt_layer_sensitivity *layer =
            w->calibration && has_statistics(w, tensor) ? &w->calibration->sensitivity.layers[tensor] : NULL;
        QT_TRY(visit(
            w, tensor,
            layer ? &(qt_layer_statistics){layer->hessian, layer->samples, .row_weights = layer->row_weights}
                  : NULL,
            err));
    }
    return QT_OK;
}

static size_t index_of(const walk *w, const qt_weight *weight) {
    return (size_t)qt_tensor_index_of(&w->calibration->dense.model, weight);
}

static bool wants_group(const walk *w, const qt_layer_group *group) {
    for (int i = 0; i < group->count; i++)
        if (w->visitor->wanted[index_of(w, group->layers[i])])
            return true;
    return false;
}

static qt_status visit_group(walk *w, int64_t step, const qt_layer_group *group, bool ends_step,
                             qt_error *err) {
    QT_AUTO(qt_group_statistics) gathered = {group,
                                             w->calibration->samples,
                                             &w->calibration->sensitivity,
                                             &w->dense,
                                             w->quantized.count ? &w->quantized : NULL,
                                             step,
                                             .ends_step = ends_step};
    QT_TRY(qt_group_statistics_gather(&gathered, w->calibration->quantizer->reporter, err));
    for (int i = 0; i < group->count; i++) {
        QT_AUTO(qt_arena) scratch = {0};
        qt_layer_statistics statistics;
        if (!w->visitor->wanted[index_of(w, group->layers[i])])
            continue;
        QT_TRY(qt_group_layer_statistics(&gathered, group->layers[i], &scratch, &statistics, err));
        QT_TRY(visit(w, index_of(w, group->layers[i]), &statistics, err));
    }
    if (w->quantized.count)
        qt_hooked_model_unload(&w->quantized_model);
    return QT_OK;
}

static qt_status visit_expert(void *user, size_t tensor, const qt_layer_statistics *statistics,
                              qt_error *err) {
    return visit(user, tensor, has_statistics(user, tensor) ? statistics : NULL, err);
}

static qt_status visit_experts(walk *w, int64_t step, const qt_experts *experts, qt_error *err) {
    qt_calibration *calibration = w->calibration;
    qt_expert_walk each = {&calibration->dense.model, experts,
                           &calibration->sensitivity, calibration->quantizer,
                           .batches = w->dense.count, .wanted = w->visitor->wanted,
                           .visit = visit_expert,     .user = w};
    if (!qt_wants_experts(&each))
        return QT_OK;
    QT_AUTO(qt_stream) exact = {0};
    QT_AUTO(qt_stream) drifted = {0};
    int64_t router = (int64_t)index_of(w, experts->router.weight);
    QT_TRY(qt_stream_catch(&w->dense, step, router, &exact, err));
    QT_TRY(qt_stream_catch(&w->quantized, step, router, &drifted, err));
    each.exact = exact.x;
    each.drifted = drifted.x;
    each.quantized = drifted.count ? w->quantized_model.model.dict : NULL;
    QT_TRY(qt_visit_experts(&each, err));
    if (w->quantized.count)
        qt_hooked_model_unload(&w->quantized_model);
    return QT_OK;
}

static qt_status advance(const walk *w, qt_stream *stream, int64_t step, qt_error *err) {
    QT_AUTO(qt_activations) result = {0};
    for (size_t batch = 0; batch < stream->count; batch++) {
        QT_TRY(qt_check_stop(w->calibration->quantizer->reporter, err));
        QT_TRY(qt_stream_run(stream, &(qt_stream_pass){step, batch, -1, NULL, &result}, err));
        qt_stream_advance(stream, step, batch, &result);
    }
    return QT_OK;
}

static bool wants_more(const walk *w) {
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++)
        if (w->visitor->wanted[tensor])
            return true;
    return false;
}

static qt_status take_step(walk *w, int64_t step, qt_error *err) {
    const qt_model *model = &w->calibration->dense.model;
    qt_layer_groups groups;
    QT_TRY(qt_stream_find_groups(&w->dense, step, &groups, err));
    bool dense_moved = false;
    for (int i = 0; i < groups.count; i++) {
        const qt_layer_group *group = &groups.items[i];
        if (!wants_group(w, group))
            continue;
        dense_moved = group->layers[0] == qt_model_step_output_projection(model, step);
        QT_TRY(visit_group(w, step, group, dense_moved, err));
    }
    const qt_experts *experts = qt_model_step_experts(model, step);
    if (experts)
        QT_TRY(visit_experts(w, step, experts, err));
    if (step + 1 < qt_model_step_count(model) && wants_more(w)) {
        if (!dense_moved)
            QT_TRY(advance(w, &w->dense, step, err));
        QT_TRY(advance(w, &w->quantized, step, err));
    }
    qt_hooked_model_unload(&w->calibration->dense);
    if (w->quantized.count)
        qt_hooked_model_unload(&w->quantized_model);
    return QT_OK;
}

static size_t forecast_batches(const qt_calibration *calibration) {
    int64_t wanted =
        qt_max(LEAST_FORECAST_TOKENS, FORECAST_TOKENS_PER_INPUT * qt_widest_layer(&calibration->dense.model));
    size_t count = 0;
    for (int64_t tokens = 0; tokens < wanted && count < calibration->samples->batches.count; count++)
        tokens += qt_token_count(calibration->samples->batches.items[count].target);
    return count;
}

static qt_status visit_layers(walk *w, const qt_state_dict *quantized, qt_error *err) {
    qt_calibration *calibration = w->calibration;
    const qt_model_input *batches = calibration->samples->batches.items;
    size_t count = quantized ? calibration->samples->batches.count : forecast_batches(calibration);
    start_progress(w, true);
    QT_TRY(qt_stream_open(&w->dense, &calibration->dense, batches, count, err));
    if (quantized) {
        QT_TRY(qt_hooked_model_open(&w->quantized_model, quantized, calibration->quantizer->backend, err));
        QT_TRY(qt_stream_open(&w->quantized, &w->quantized_model, batches, count, err));
    }
    for (int64_t step = 0; step < qt_model_step_count(&calibration->dense.model) && wants_more(w); step++)
        QT_TRY(take_step(w, step, err));
    return QT_OK;
}

static qt_status visit_by_collected(walk *w, const qt_collected *collected, qt_error *err) {
    start_progress(w, false);
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++) {
        QT_AUTO(qt_arena) scratch = {0};
        qt_layer_statistics statistics;
        if (!w->visitor->wanted[tensor])
            continue;
        QT_TRY(
            qt_collected_of_layer(collected, tensor, w->visitor->wanted[tensor], &scratch, &statistics, err));
        QT_TRY(visit(w, tensor, statistics.hessian || statistics.importance ? &statistics : NULL, err));
    }
    return QT_OK;
}

qt_status qt_calibration_walk(qt_calibration *calibration, const qt_state_dict *quantized,
                              const qt_layer_visitor *visitor, qt_error *err) {
    if (calibration && calibration->collected)
        return visit_by_collected(&(walk){.visitor = visitor}, calibration->collected, err);
    QT_AUTO(walk) w = {.calibration = calibration && calibration->samples ? calibration : NULL,
                       .visitor = visitor};
    QT_TRY(visit_all_but_layers(&w, err));
    if (w.calibration && wants_more(&w))
        QT_TRY(visit_layers(&w, quantized, err));
    for (size_t tensor = 0; tensor < visitor->count; tensor++)
        if (visitor->wanted[tensor])
            QT_TRY(visit(&w, tensor, NULL, err));
    return QT_OK;
}
