#include "quantize/calibration/hooked_model.h"

#include "base/numbers.h"
#include "kernels/cuda/cuda.h"

qt_status qt_hooked_model_load(qt_hooked_model *hooked, const qt_weight *weight, qt_error *err) {
    if (weight->values || !weight->tensor)
        return QT_OK;
    size_t bytes = (size_t)(weight->rows * weight->columns) * sizeof(float);
    if (hooked->loaded_bytes + bytes > hooked->room)
        qt_hooked_model_unload(hooked);
    qt_weight *own = (qt_weight *)weight; // a hook only reads it, but it is this model's
    QT_TRY(QT_PUSH(&hooked->of_loaded, &hooked->loaded, own, err));
    hooked->loaded_bytes += bytes;
    return qt_weight_load_decoded(&hooked->model.weights, own, &hooked->of_loaded, err);
}

void qt_hooked_model_unload(qt_hooked_model *hooked) {
    for (size_t i = 0; i < hooked->loaded.count; i++)
        hooked->loaded.items[i]->values = NULL;
    qt_arena_release(&hooked->of_loaded);
    hooked->loaded.count = hooked->loaded.capacity = hooked->loaded_bytes = 0;
}

void qt_hooked_model_rest(qt_hooked_model *hooked) {
    qt_hooked_model_unload(hooked);
    qt_pool_release(&hooked->tape.memory);
    qt_return_freed_memory();
}

static void observe(void *user, qt_tape *tape, const qt_use *use) {
    qt_hooked_model *hooked = user;
    if (hooked->observer)
        hooked->observer(hooked->user, tape, use);
    bool is_read = use->inputs || !use->gradient;
    if (!tape->failed && is_read)
        hooked->status = qt_hooked_model_load(hooked, use->weight, &hooked->error);
    tape->failed |= hooked->status != QT_OK;
}

qt_status qt_hooked_model_open(qt_hooked_model *hooked, const qt_state_dict *dict,
                               const qt_quantizer *quantizer, qt_error *err) {
    qt_backend *backend = qt_cuda_unstaged(quantizer->backend);
    hooked->host = quantizer->backend;
    hooked->tape = (qt_tape){.backend = backend, .observer = observe, .observer_user = hooked};
    QT_TRY(qt_model_bind(&hooked->model, dict, backend, err));
    qt_weights *weights = &hooked->model.weights;
    for (size_t i = 0; i < weights->all.count; i++)
        if (!qt_is_announced(weights->all.items[i]))
            QT_TRY(qt_weight_load_decoded(weights, weights->all.items[i], &weights->arena, err));
    return QT_OK;
}

void qt_hooked_model_release(qt_hooked_model *hooked) {
    qt_hooked_model_rest(hooked);
    qt_tape_release(&hooked->tape);
    qt_model_release(&hooked->model);
    *hooked = (qt_hooked_model){0};
}

void qt_hooked_model_start(qt_hooked_model *hooked, bool gradients, qt_observer *observer, void *user) {
    hooked->observer = observer;
    hooked->user = user;
    hooked->halted = false;
    qt_tape_start(&hooked->tape, (qt_pass){.gradients = gradients});
}

void qt_hooked_model_halt(qt_hooked_model *hooked) {
    hooked->halted = hooked->tape.failed = true;
}

qt_status qt_hooked_model_check(const qt_hooked_model *hooked, qt_error *err) {
    if (hooked->status != QT_OK) {
        *err = hooked->error;
        return hooked->status;
    }
    if (hooked->tape.failed && !hooked->halted)
        return QT_FAIL(err, QT_ERR_MEMORY, "out of memory while calibrating; lower --context");
    return qt_backend_check(hooked->tape.backend, err);
}

void *qt_on_host(qt_tape *tape, const void *data, int64_t count, qt_bytes *copy) {
    if (tape->backend->kernels->host_memory)
        return (void *)data;
    qt_error ignored;
    if (qt_bytes_allocate(copy, (size_t)count * sizeof(float), &ignored) == QT_OK)
        QT_RUN(tape->backend, download, copy->owned, data, copy->size);
    tape->failed |= !copy->owned;
    return copy->owned;
}

int64_t qt_widest_layer(const qt_model *model) {
    int64_t widest = 0;
    for (size_t i = 0; i < model->weights.all.count; i++)
        if (model->weights.all.items[i]->multiplied)
            widest = qt_max(widest, model->weights.all.items[i]->columns);
    return widest;
}
