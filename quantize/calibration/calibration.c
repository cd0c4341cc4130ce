#include "quantize/calibration/calibration.h"

#include "base/numbers.h"
#include "kernels/cuda/cuda.h"
#include "quantize/calibration/bookmark.h"
#include "quantize/calibration/experts.h"
#include "quantize/calibration/group_statistics.h"
#include "quantize/effort.h"

#include <stdio.h>

// Tensors that need no pass are dealt to the ranks so many at a time.
enum { MOST_DEALT = 64, DEALT_TO_EACH = 8 };

static const double GATHERING_SHARE = 0.8; // of a layer's time

qt_status qt_calibration_open(qt_calibration *calibration, const qt_state_dict *dense,
                              const qt_samples *samples, const qt_quantizer *quantizer, qt_spool *spool,
                              qt_error *err) {
    calibration->samples = samples;
    calibration->quantizer = quantizer;
    QT_TRY(qt_model_bind(&calibration->model, dense, quantizer->backend, err));
    QT_TRY(
        qt_sensitivity_find(&calibration->sensitivity, &calibration->model, samples, quantizer, spool, err));
    qt_return_freed_memory();
    return QT_OK;
}

void qt_calibration_release(qt_calibration *calibration) {
    qt_sensitivity_release(&calibration->sensitivity);
    qt_model_release(&calibration->model);
    *calibration = (qt_calibration){0};
}

typedef struct walk {
    const qt_calibration *calibration; // NULL unless it has samples
    const qt_collected *collected;
    const qt_layer_visitor *visitor;
    qt_communicator *comm;
    size_t left; // wanted tensors
    qt_store store;
    qt_stream dense, quantized;    // the second may stay empty
    qt_group_statistics *gathered; // of the group at hand
    char task[96];
    int64_t done, shown, total;
} walk;

static void walk_release(walk *w) {
    qt_stream_release(&w->dense);
    qt_stream_release(&w->quantized);
    qt_store_release(&w->store);
}

// ---- Visits

static int64_t elements_of(const walk *w, size_t tensor) {
    return qt_tensor_elements(w->visitor->dict->tensors.items[tensor]);
}

static void show_progress(walk *w, int64_t done) {
    w->shown = qt_max(w->shown, done);
    if (w->total)
        qt_report_progress(w->visitor->reporter, w->task, w->shown, w->total, "weights");
}

static qt_status recall(walk *w, size_t tensor, qt_error *err) {
    bool found = false;
    if (w->visitor->wanted[tensor])
        QT_TRY(w->visitor->recall(w->visitor->user, tensor, &found, err));
    if (!found)
        return QT_OK;
    w->visitor->wanted[tensor] = NULL;
    w->left--;
    w->done += elements_of(w, tensor);
    show_progress(w, w->done);
    return QT_OK;
}

static qt_status recall_all(walk *w, qt_error *err) {
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++)
        QT_TRY(recall(w, tensor, err));
    return QT_OK;
}

// The ranks learn what each has done since its mark.
static qt_status share_visits(walk *w, size_t mark, qt_error *err) {
    QT_TRY(qt_spool_share(w->visitor->spool, mark, err));
    return w->comm ? recall_all(w, err) : QT_OK;
}

static qt_status visit(walk *w, size_t tensor, const qt_layer_statistics *statistics, qt_error *err) {
    const qt_layer_visitor *visitor = w->visitor;
    QT_TRY(qt_check_stop(visitor->reporter, err));
    QT_TRY(visitor->visit(visitor->user, tensor, visitor->wanted[tensor], statistics, err));
    return recall(w, tensor, err);
}

static bool has_statistics(const walk *w, size_t tensor) {
    const qt_weight *weight = w->calibration ? w->calibration->sensitivity.layers[tensor].weight : NULL;
    const qt_encoding *encoding = w->visitor->wanted[tensor];
    return weight && encoding->transposed == weight->transposed &&
           qt_encoding_matrix(encoding, &weight->tensor->shape).columns == weight->columns;
}

// With the statistics that are at hand for it, if any.
static qt_status visit_one(walk *w, size_t tensor, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_layer_statistics statistics = {0};
    const qt_layer_sensitivity *layer =
        has_statistics(w, tensor) ? &w->calibration->sensitivity.layers[tensor] : NULL;
    if (w->collected)
        QT_TRY(qt_collected_of_layer(w->collected, tensor, w->visitor->wanted[tensor], &scratch, &statistics,
                                     err));
    else if (layer && w->gathered)
        QT_TRY(qt_group_layer_statistics(w->gathered, layer->weight, &statistics, err));
    else if (layer)
        statistics = (qt_layer_statistics){layer->hessian, layer->samples, .row_weights = layer->row_weights};
    return visit(w, tensor, statistics.hessian || statistics.importance ? &statistics : NULL, err);
}

// Each tensor goes to the rank that has the least to do so far.
static qt_status deal_visits(walk *w, const size_t *tensors, int count, qt_error *err) {
    int64_t loads[MOST_DEALT] = {0};
    size_t mark = qt_spool_mark(w->visitor->spool);
    for (int i = 0; i < count; i++) {
        int idlest = 0;
        for (int rank = 1; rank < qt_min(qt_comm_size(w->comm), MOST_DEALT); rank++)
            idlest = loads[rank] < loads[idlest] ? rank : idlest;
        loads[idlest] += elements_of(w, tensors[i]);
        if (idlest == qt_comm_rank(w->comm))
            QT_TRY(visit_one(w, tensors[i], err));
    }
    return share_visits(w, mark, err);
}

// A layer's statistics take a run of the model, where a table's are at hand.
static bool is_layer(const walk *w, size_t tensor) {
    return has_statistics(w, tensor) && !w->calibration->sensitivity.layers[tensor].hessian;
}

// Layers take far longer than the rest, so each kind has its own estimate of the time left.
static void start_progress(walk *w, bool of_layers) {
    const char *kind = of_layers ? " (layers)" : " (tables)";
    snprintf(w->task, sizeof w->task, "%s%s", w->visitor->task, w->calibration ? kind : "");
    w->done = w->shown = w->total = 0;
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++)
        if (w->visitor->wanted[tensor] && is_layer(w, tensor) == of_layers)
            w->total += elements_of(w, tensor);
    show_progress(w, 0);
}

static qt_status visit_without_passes(walk *w, bool layers_too, qt_error *err) {
    size_t tensors[MOST_DEALT];
    int count = 0;
    for (size_t tensor = 0; tensor < w->visitor->count; tensor++) {
        if (w->visitor->wanted[tensor] && (layers_too || !is_layer(w, tensor)))
            tensors[count++] = tensor;
        if (count == qt_min(MOST_DEALT, (int64_t)DEALT_TO_EACH * qt_comm_size(w->comm)) ||
            tensor + 1 == w->visitor->count) {
            QT_TRY(deal_visits(w, tensors, count, err));
            count = 0;
        }
    }
    return QT_OK;
}

// ---- Steps

static size_t index_of(const walk *w, const qt_weight *weight) {
    return (size_t)qt_tensor_index_of(&w->calibration->model, weight);
}

typedef struct wanted_group {
    walk *w;
    size_t tensors[QT_MAX_GROUP_LAYERS];
    int count;
    int64_t elements;
} wanted_group;

static qt_status on_batch(void *user, double share, qt_error *err) {
    const wanted_group *group = user;
    show_progress(group->w, group->w->done + (int64_t)(GATHERING_SHARE * share * (double)group->elements));
    return qt_check_stop(group->w->visitor->reporter, err);
}

static qt_status visit_group(walk *w, int64_t step, const qt_layer_group *group, bool *moved_dense,
                             qt_error *err) {
    wanted_group wanted = {.w = w};
    for (int i = 0; i < group->count; i++) {
        size_t tensor = index_of(w, group->layers[i]);
        bool is_new = w->visitor->wanted[tensor] != NULL;
        for (int j = 0; j < wanted.count; j++)
            is_new &= wanted.tensors[j] != tensor;
        if (is_new) {
            wanted.tensors[wanted.count++] = tensor;
            wanted.elements += elements_of(w, tensor);
        }
    }
    if (!wanted.count)
        return QT_OK;
    *moved_dense = group->layers[0] == qt_model_step_output_projection(&w->dense.hooked.model, step);
    QT_AUTO(qt_group_statistics) gathered = {group,
                                             w->calibration->samples,
                                             &w->calibration->sensitivity,
                                             &w->dense,
                                             w->quantized.count ? &w->quantized : NULL,
                                             step,
                                             *moved_dense,
                                             on_batch,
                                             .user = &wanted};
    QT_TRY(qt_group_statistics_gather(&gathered, err));
    w->gathered = &gathered;
    qt_status status = deal_visits(w, wanted.tensors, wanted.count, err);
    w->gathered = NULL;
    return status;
}

static qt_status visit_expert(void *user, size_t tensor, const qt_layer_statistics *statistics,
                              qt_error *err) {
    return visit(user, tensor, has_statistics(user, tensor) ? statistics : NULL, err);
}

static qt_status visit_experts(walk *w, int64_t step, const qt_experts *experts, qt_error *err) {
    const qt_calibration *calibration = w->calibration;
    qt_expert_walk each = {&calibration->model,
                           experts,
                           &calibration->sensitivity,
                           calibration->quantizer,
                           .batches = w->dense.count,
                           .comm = w->comm,
                           .wanted = w->visitor->wanted,
                           .visit = visit_expert,
                           .user = w};
    if (!qt_wants_experts(&each))
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    qt_activations *inputs[2] = {0};
    int64_t router = (int64_t)index_of(w, experts->router.weight);
    QT_TRY(qt_stream_catch(&w->dense, step, router, &scratch, &inputs[0], err));
    QT_TRY(qt_stream_catch(&w->quantized, step, router, &scratch, &inputs[1], err));
    each.exact = inputs[0];
    each.drifted = inputs[1];
    each.quantized = w->quantized.hooked.model.dict;
    size_t mark = qt_spool_mark(w->visitor->spool);
    QT_TRY(qt_visit_experts(&each, err));
    return share_visits(w, mark, err);
}

static qt_status advance(walk *w, qt_stream *stream, int64_t step, qt_error *err) {
    if (stream->count)
        QT_TRY(qt_stream_advance(stream, step, w->visitor->reporter, err));
    qt_hooked_model_unload(&stream->hooked);
    return QT_OK;
}

static qt_status take_step(walk *w, int64_t step, qt_error *err) {
    const qt_experts *experts = qt_model_step_experts(&w->calibration->model, step);
    qt_layer_groups groups;
    QT_TRY(qt_stream_find_groups(&w->dense, step, &groups, err));
    bool moved_dense = false;
    for (int i = 0; i < groups.count; i++)
        QT_TRY(visit_group(w, step, &groups.items[i], &moved_dense, err));
    if (experts)
        QT_TRY(visit_experts(w, step, experts, err));
    if (step + 1 == qt_model_step_count(&w->calibration->model) || !w->left)
        return QT_OK;
    if (!moved_dense)
        QT_TRY(advance(w, &w->dense, step, err));
    return advance(w, &w->quantized, step, err);
}

static qt_status open_streams(walk *w, const qt_state_dict *quantized, qt_error *err) {
    const qt_model *model = &w->calibration->model;
    const qt_quantizer *quantizer = w->calibration->quantizer;
    const qt_batches *all = &w->calibration->samples->batches;
    qt_batches batches = quantized ? *all : qt_forecast_batches(all, model);
    qt_walk_size size = {quantized != NULL, .ranks = qt_comm_size(w->comm)};
    for (size_t i = 0; i < w->visitor->count; i++) {
        const qt_tensor *tensor = model->dict->tensors.items[i];
        const qt_encoding *encoding = w->visitor->wanted[i];
        qt_effort effort = !encoding   ? (qt_effort){0}
                           : quantized ? qt_effort_to_code(tensor, encoding, QT_KNOWS_DRIFT)
                                       : qt_effort_to_forecast(tensor, encoding, QT_KNOWS_HESSIAN);
        size.coding = effort.bytes > size.coding ? effort.bytes : size.coding;
    }
    qt_footprint footprint = qt_footprint_of_walk(model, &batches, size, quantizer->memory);
    w->store = (qt_store){qt_cuda_unstaged(quantizer->backend), quantizer->folder, .room = footprint.store};
    w->dense =
        (qt_stream){.store = &w->store, .batches = batches.items, .count = batches.count, .comm = w->comm};
    if (quantized) {
        w->quantized = w->dense;
        QT_TRY(qt_stream_open(&w->quantized, quantized, quantizer, &footprint, err));
    }
    return qt_stream_open(&w->dense, model->dict, quantizer, &footprint, err);
}

static qt_status visit_layers(walk *w, const qt_state_dict *quantized, qt_error *err) {
    const qt_layer_visitor *visitor = w->visitor;
    qt_bookmark bookmark = {visitor->spool,
                            visitor->task,
                            {&w->dense, &w->quantized},
                            visitor->wanted,
                            .tensors = visitor->count};
    int64_t steps = qt_model_step_count(&w->calibration->model);
    int64_t step = 0;
    start_progress(w, true);
    QT_TRY(open_streams(w, quantized, err));
    QT_TRY(qt_bookmark_open(&bookmark, &step, err));
    for (; step < steps && w->left; step++) {
        QT_TRY(take_step(w, step, err));
        if (step + 1 < steps && w->left)
            QT_TRY(qt_bookmark_move(&bookmark, step + 1, err));
    }
    qt_bookmark_remove(&bookmark);
    return QT_OK;
}

qt_status qt_calibration_walk(const qt_calibration *calibration, const qt_state_dict *quantized,
                              const qt_layer_visitor *visitor, qt_error *err) {
    QT_AUTO(walk) w = {calibration && calibration->samples ? calibration : NULL,
                       calibration ? calibration->collected : NULL, visitor,
                       .comm = visitor->spool->options.comm};
    for (size_t tensor = 0; tensor < visitor->count; tensor++)
        w.left += visitor->wanted[tensor] != NULL;
    QT_TRY(recall_all(&w, err));
    start_progress(&w, false);
    QT_TRY(visit_without_passes(&w, false, err));
    if (w.left)
        QT_TRY(visit_layers(&w, quantized, err));
    return visit_without_passes(&w, true, err); // those that no step has shown
}
