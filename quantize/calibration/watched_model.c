#include "quantize/calibration/watched_model.h"

static const size_t MOST_LOADED_BYTES = (size_t)1 << 30;

static bool is_announced(const qt_weight *weight) {
    return weight->multiplied || weight->looked_up;
}

static qt_status load(qt_watched_model *watched, size_t index, qt_error *err) {
    qt_weight *weight = watched->model.weights.all.items[index];
    size_t bytes = (size_t)(weight->rows * weight->columns) * sizeof(float);
    if (watched->loaded_bytes + bytes > MOST_LOADED_BYTES)
        qt_watched_model_unload(watched);
    qt_bytes_release(&watched->loaded[index]);
    QT_TRY(qt_bytes_allocate(&watched->loaded[index], bytes, err));
    QT_TRY(qt_weight_read(weight, watched->loaded[index].owned, err));
    weight->values = watched->loaded[index].owned;
    watched->loaded_bytes += bytes;
    return QT_OK;
}

qt_status qt_watched_model_load(qt_watched_model *watched, const qt_weight *weight, qt_error *err) {
    for (size_t i = 0; !weight->values && i < watched->model.weights.all.count; i++)
        if (watched->model.weights.all.items[i] == weight)
            return load(watched, i, err);
    return QT_OK;
}

void qt_watched_model_unload(qt_watched_model *watched) {
    for (size_t i = 0; i < watched->model.weights.all.count; i++)
        if (is_announced(watched->model.weights.all.items[i])) {
            watched->model.weights.all.items[i]->values = NULL;
            qt_bytes_release(&watched->loaded[i]);
        }
    watched->loaded_bytes = 0;
}

static void observe(void *user, qt_tape *tape, const qt_use *use) {
    qt_watched_model *watched = user;
    if (watched->observer)
        watched->observer(watched->user, tape, use);
    bool is_read = use->inputs || !use->gradient;
    if (!tape->failed && is_read)
        watched->status = qt_watched_model_load(watched, use->weight, &watched->error);
    tape->failed |= watched->status != QT_OK;
}

qt_status qt_watched_model_open(qt_watched_model *watched, const qt_state_dict *dict, qt_backend *backend,
                                qt_error *err) {
    watched->tape = (qt_tape){.backend = backend, .observer = observe, .observer_user = watched};
    QT_TRY(qt_model_bind(&watched->model, dict, backend, err));
    qt_weights *weights = &watched->model.weights;
    QT_TRY(QT_NEW(&weights->arena, watched->loaded, weights->all.count, err));
    for (size_t i = 0; i < weights->all.count; i++)
        if (!is_announced(weights->all.items[i]))
            QT_TRY(load(watched, i, err));
    return QT_OK;
}

void qt_watched_model_release(qt_watched_model *watched) {
    for (size_t i = 0; watched->loaded && i < watched->model.weights.all.count; i++)
        qt_bytes_release(&watched->loaded[i]);
    qt_tape_release(&watched->tape);
    qt_model_release(&watched->model);
    *watched = (qt_watched_model){0};
}

void qt_watched_model_start(qt_watched_model *watched, bool gradients, qt_observer *observer, void *user) {
    watched->observer = observer;
    watched->user = user;
    watched->halted = false;
    qt_tape_start(&watched->tape, (qt_pass){.gradients = gradients});
}

void qt_watched_model_halt(qt_watched_model *watched) {
    watched->halted = watched->tape.failed = true;
}

qt_status qt_watched_model_check(const qt_watched_model *watched, qt_error *err) {
    if (watched->status != QT_OK) {
        *err = watched->error;
        return watched->status;
    }
    if (watched->tape.failed && !watched->halted)
        return QT_FAIL(err, QT_ERR_MEMORY, "out of memory while calibrating; lower --context");
    return qt_backend_check(watched->tape.backend, err);
}
