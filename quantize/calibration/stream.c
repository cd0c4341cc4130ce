#include "quantize/calibration/stream.h"

qt_status qt_stream_open(qt_stream *stream, const qt_state_dict *dict, const qt_quantizer *quantizer,
                         const qt_footprint *footprint, qt_error *err) {
    QT_TRY(qt_hooked_model_open(&stream->hooked, dict, quantizer, err));
    stream->hooked.room = footprint->weights;
    QT_TRY(qt_store_add(stream->store, stream->count, &stream->x, err));
    QT_TRY(qt_store_add(stream->store, stream->count, &stream->memory, err));
    return footprint->keeps_all ? qt_store_add(stream->store, stream->count, &stream->inner, err) : QT_OK;
}

void qt_stream_release(qt_stream *stream) {
    qt_hooked_model_release(&stream->hooked);
    *stream = (qt_stream){0};
}

static qt_status run_step(qt_stream *stream, qt_stream_pass *pass, qt_observer *observer, void *user,
                          qt_error *err) {
    qt_hooked_model *hooked = &stream->hooked;
    qt_hooked_model_start(hooked, false, observer, user);
    QT_TRY(qt_store_get(stream->store, &stream->x[pass->batch], &hooked->tape, &pass->x, err));
    QT_TRY(qt_store_get(stream->store, &stream->memory[pass->batch], &hooked->tape, &pass->memory, err));
    pass->result = qt_model_step(&hooked->model, &hooked->tape, &stream->batches[pass->batch], pass->step,
                                 &pass->x, &pass->memory);
    return qt_hooked_model_check(hooked, err);
}

typedef struct catcher {
    qt_hooked_model *hooked;
    qt_stream_pass *pass;
} catcher;

static void catch_inputs(void *user, qt_tape *tape, const qt_use *use) {
    const catcher *c = user;
    qt_value *inputs = &c->pass->inputs;
    if (!use->inputs || inputs->rows || qt_tensor_index_of(&c->hooked->model, use->weight) != c->pass->tensor)
        return;
    int64_t count = use->rows * use->weight->columns;
    *inputs = (qt_value){use->rows, use->weight->columns, .data = qt_tape_floats(tape, count)};
    if (!inputs->data)
        return;
    QT_RUN(tape->backend, copy, inputs->data, use->inputs, (size_t)count * sizeof(float));
    if (!c->pass->to_the_end)
        qt_hooked_model_halt(c->hooked);
}

qt_status qt_stream_run(qt_stream *stream, qt_stream_pass *pass, qt_error *err) {
    pass->inputs = (qt_value){0};
    return run_step(stream, pass, pass->tensor < 0 ? NULL : catch_inputs, &(catcher){&stream->hooked, pass},
                    err);
}

qt_status qt_stream_take(qt_stream *stream, const qt_stream_pass *pass, qt_error *err) {
    bool ends_encoder = pass->step + 1 == qt_model_encoder_steps(&stream->hooked.model);
    return qt_store_put(stream->store, &(ends_encoder ? stream->memory : stream->x)[pass->batch],
                        pass->result, false, err);
}

static qt_status finish_step(qt_stream *stream, qt_stream_pass *pass, qt_error *err) {
    qt_hooked_model *hooked = &stream->hooked;
    qt_hooked_model_start(hooked, false, NULL, NULL);
    QT_TRY(qt_store_get(stream->store, &stream->x[pass->batch], &hooked->tape, &pass->x, err));
    QT_TRY(qt_store_get(stream->store, &stream->inner[pass->batch], &hooked->tape, &pass->inputs, err));
    pass->result = qt_model_finish_step(&hooked->model, &hooked->tape, pass->step, &pass->x, &pass->inputs);
    return qt_hooked_model_check(hooked, err);
}

qt_status qt_stream_advance(qt_stream *stream, int64_t step, const qt_reporter *reporter, qt_error *err) {
    for (size_t batch = qt_stream_first(stream); batch < stream->count;
         batch = qt_stream_next(stream, batch)) {
        qt_stream_pass pass = {step, batch, -1, .to_the_end = true};
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(stream->has_inner ? finish_step(stream, &pass, err) : qt_stream_run(stream, &pass, err));
        QT_TRY(qt_stream_take(stream, &pass, err));
    }
    stream->has_inner = false;
    return QT_OK;
}

qt_status qt_stream_catch(qt_stream *stream, int64_t step, int64_t tensor, qt_arena *arena,
                          qt_activations **inputs, qt_error *err) {
    QT_TRY(QT_NEW(arena, *inputs, stream->count, err));
    for (size_t batch = 0; batch < stream->count; batch++) {
        qt_stream_pass pass = {step, batch, .tensor = tensor};
        int owner = (int)(batch % (size_t)qt_comm_size(stream->comm));
        if (qt_stream_owns(stream, batch))
            QT_TRY(qt_stream_run(stream, &pass, err));
        qt_activations *caught = *inputs + batch;
        *caught = (qt_activations){pass.inputs.rows, .width = pass.inputs.width};
        qt_comm_broadcast_from(stream->comm, owner, caught, sizeof *caught);
        size_t bytes = (size_t)(caught->rows * caught->width) * sizeof(float);
        QT_TRY(QT_NEW(arena, caught->data, caught->rows * caught->width, err));
        if (pass.inputs.rows)
            QT_RUN(stream->hooked.tape.backend, download, caught->data, pass.inputs.data, bytes);
        qt_comm_broadcast_from(stream->comm, owner, caught->data, bytes);
    }
    return QT_OK;
}

typedef struct finder {
    qt_hooked_model *hooked;
    const qt_weight *last; // the pass need not go beyond it
    qt_layer_groups *groups;
    const qt_stream_pass *pass;
} finder;

static qt_input_kind kind_of(const finder *f, const qt_use *use) {
    const qt_model *model = &f->hooked->model;
    if (f->pass->step < qt_model_encoder_steps(model) || use->inputs == f->pass->memory.data)
        return QT_SOURCE_TOKENS;
    bool in_head = f->pass->step + 1 == qt_model_step_count(model);
    return in_head ? QT_OTHER_INPUTS : QT_TARGET_TOKENS;
}

static void note_group(void *user, qt_tape *tape, const qt_use *use) {
    (void)tape;
    const finder *f = user;
    if ((use->inputs && (use->weight == f->hooked->model.output.weight || use->weight == f->last)) ||
        use->weight->routed)
        qt_hooked_model_halt(f->hooked);
    if (!use->inputs || !use->weight->tensor || use->first_output || use->weight->routed)
        return;
    qt_layer_group *group = f->groups->items;
    qt_layer_group *end = group + f->groups->count;
    while (group < end && (group->inputs != use->inputs || group->count == QT_MAX_GROUP_LAYERS ||
                           group->layers[0]->columns != use->weight->columns))
        group++;
    if (group == f->groups->items + QT_MAX_LAYER_GROUPS)
        return;
    f->groups->count += group == end;
    group->inputs = use->inputs;
    group->kind = kind_of(f, use);
    group->layers[group->count++] = use->weight;
}

qt_status qt_stream_find_groups(qt_stream *stream, int64_t step, qt_layer_groups *groups, qt_error *err) {
    *groups = (qt_layer_groups){0};
    qt_stream_pass pass = {step, .batch = qt_stream_first(stream)};
    finder f = {&stream->hooked, qt_model_step_output_projection(&stream->hooked.model, step), groups, &pass};
    return run_step(stream, &pass, note_group, &f, err);
}
