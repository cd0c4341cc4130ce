#include "quantize/calibration/stream.h"

#include <string.h>

void qt_activations_release(qt_activations *activations) {
    qt_bytes_release(&activations->bytes);
    *activations = (qt_activations){0};
}

static qt_status keep(qt_activations *kept, const float *data, int64_t rows, int64_t width, qt_error *err) {
    size_t size = (size_t)(rows * width) * sizeof *data;
    if (kept->bytes.size < size || !kept->bytes.owned) {
        qt_bytes_release(&kept->bytes);
        QT_TRY(qt_bytes_allocate(&kept->bytes, size, err));
    }
    memcpy(kept->bytes.owned, data, size);
    kept->rows = rows;
    kept->width = width;
    return QT_OK;
}

qt_status qt_stream_open(qt_stream *stream, qt_hooked_model *hooked, const qt_model_input *batches,
                         size_t count, qt_error *err) {
    *stream = (qt_stream){.hooked = hooked, .batches = batches};
    QT_TRY(QT_NEW(&stream->arena, stream->x, count, err));
    QT_TRY(QT_NEW(&stream->arena, stream->memory, count, err));
    stream->count = count;
    return QT_OK;
}

void qt_stream_release(qt_stream *stream) {
    for (size_t batch = 0; batch < stream->count; batch++) {
        qt_activations_release(&stream->x[batch]);
        qt_activations_release(&stream->memory[batch]);
    }
    qt_arena_release(&stream->arena);
    *stream = (qt_stream){0};
}

static qt_value value_of(const qt_activations *activations) {
    return (qt_value){
        .rows = activations->rows, .width = activations->width, .data = activations->bytes.owned};
}

static qt_status run_step(qt_stream *stream, int64_t step, size_t batch, qt_activations *result,
                          qt_error *err) {
    qt_hooked_model *hooked = stream->hooked;
    qt_value x = value_of(&stream->x[batch]);
    qt_value memory = value_of(&stream->memory[batch]);
    const qt_value *y =
        qt_model_step(&hooked->model, &hooked->tape, &stream->batches[batch], step, &x, &memory);
    QT_TRY(qt_hooked_model_check(hooked, err));
    return result && y ? keep(result, y->data, y->rows, y->width, err) : QT_OK;
}

typedef struct catcher {
    qt_hooked_model *hooked;
    const qt_stream_pass *pass;
    qt_status status;
    qt_error *err;
} catcher;

static void catch_inputs(void *user, qt_tape *tape, const qt_use *use) {
    (void)tape;
    catcher *c = user;
    if (!use->inputs || c->pass->inputs->rows ||
        qt_tensor_index_of(&c->hooked->model, use->weight) != c->pass->tensor)
        return;
    c->status = keep(c->pass->inputs, use->inputs, use->rows, use->weight->columns, c->err);
    if (!c->pass->result || c->status != QT_OK)
        qt_hooked_model_halt(c->hooked);
}

qt_status qt_stream_run(qt_stream *stream, const qt_stream_pass *pass, qt_error *err) {
    catcher c = {stream->hooked, pass, .err = err};
    if (pass->inputs)
        pass->inputs->rows = 0;
    qt_hooked_model_start(stream->hooked, false, pass->inputs ? catch_inputs : NULL, &c);
    QT_TRY(run_step(stream, pass->step, pass->batch, pass->result, err));
    return c.status;
}

qt_status qt_stream_catch(qt_stream *stream, int64_t step, int64_t tensor, qt_stream *inputs, qt_error *err) {
    QT_TRY(qt_stream_open(inputs, stream->hooked, stream->batches, stream->count, err));
    for (size_t batch = 0; batch < stream->count; batch++)
        QT_TRY(qt_stream_run(stream, &(qt_stream_pass){step, batch, tensor, &inputs->x[batch], NULL}, err));
    return QT_OK;
}

void qt_stream_advance(qt_stream *stream, int64_t step, size_t batch, qt_activations *result) {
    bool ends_encoder = step + 1 == qt_model_encoder_steps(&stream->hooked->model);
    qt_activations *place = ends_encoder ? &stream->memory[batch] : &stream->x[batch];
    qt_activations before = *place;
    *place = *result;
    *result = before;
}

typedef struct finder {
    qt_hooked_model *hooked;
    qt_layer_groups *groups;
} finder;

static void note_group(void *user, qt_tape *tape, const qt_use *use) {
    (void)tape;
    const finder *f = user;
    if (use->weight == f->hooked->model.output.weight && use->inputs)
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
    group->layers[group->count++] = use->weight;
}

qt_status qt_stream_find_groups(qt_stream *stream, int64_t step, qt_layer_groups *groups, qt_error *err) {
    *groups = (qt_layer_groups){0};
    finder f = {stream->hooked, groups};
    qt_hooked_model_start(stream->hooked, false, note_group, &f);
    return run_step(stream, step, 0, NULL, err);
}
