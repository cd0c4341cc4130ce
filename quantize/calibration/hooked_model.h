// A model with a hook on each use of a weight, like PyTorch's forward and backward hooks. Its matrices are
// decoded when a pass reaches them and dropped when room is short, so that one larger than memory still runs.
// Nothing in it is trained, but gradients flow through it. It runs on the quantizer's GPU, if there is one.
#pragma once

#include "model/model.h"
#include "quantize/tensor.h"

typedef struct qt_hooked_model {
    qt_model model;
    qt_tape tape;
    qt_backend *host;      // for what qt_on_host yields
    size_t room;           // for decoded matrices; one always fits
    qt_observer *observer; // or NULL; it may halt the pass
    void *user;
    bool halted;
    // Private.
    QT_VECTOR(qt_weight *) loaded;
    size_t loaded_bytes;
    qt_arena of_loaded;
    qt_status status;
    qt_error error;
} qt_hooked_model;

// It must not be moved afterwards. A tensor that changes in `dict` is read anew after
// qt_hooked_model_unload.
qt_status qt_hooked_model_open(qt_hooked_model *hooked, const qt_state_dict *dict,
                               const qt_quantizer *quantizer, qt_error *err);
void qt_hooked_model_release(qt_hooked_model *hooked);

void qt_hooked_model_start(qt_hooked_model *hooked, bool gradients, qt_observer *observer, void *user);
void qt_hooked_model_halt(qt_hooked_model *hooked);
// After a pass. Being halted is no failure.
qt_status qt_hooked_model_check(const qt_hooked_model *hooked, qt_error *err);

// Makes `weight->values` valid until another weight is loaded.
qt_status qt_hooked_model_load(qt_hooked_model *hooked, const qt_weight *weight, qt_error *err);
void qt_hooked_model_unload(qt_hooked_model *hooked);
// Gives back the memory of the passes too.
void qt_hooked_model_rest(qt_hooked_model *hooked);

// Back-end memory of four bytes an item, where the host can read it: itself, or a copy in `copy`. NULL fails
// the tape.
void *qt_on_host(qt_tape *tape, const void *data, int64_t count, qt_bytes *copy);

// The place of a weight's tensor in the model's dict; -1 for a constant.
static inline int64_t qt_tensor_index_of(const qt_model *model, const qt_weight *weight) {
    return weight->tensor ? qt_state_dict_index(model->dict, weight->tensor->name) : -1;
}

// Whether a hook sees it.
static inline bool qt_is_announced(const qt_weight *weight) {
    return weight->multiplied || weight->looked_up;
}

// The most inputs that a layer has.
int64_t qt_widest_layer(const qt_model *model);
