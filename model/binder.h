// Hands a model its tensors. For a fresh model it makes them; for a checkpoint it finds and checks them. The
// first failure is remembered, and what is returned after it is only a stand-in, so a function that binds has
// no checks but in its loops.
#pragma once

#include "base/buffer.h"
#include "families/architecture.h"
#include "model/model.h"

typedef struct qt_binder {
    const qt_state_dict *dict;
    qt_state_dict *fresh;       // the same dict, while its tensors are being made
    const qt_state_dict *donor; // of a fresh model's tensors; or NULL
    bool in_head;               // from here on, what the donor lacks is made
    qt_buffer *made_names;      // gets those tensors' names
    uint64_t seed;

    // qt_binder_run sets these.
    qt_weights *weights;
    qt_settings settings; // the architecture's; it holds the first failure of any kind
    qt_architecture arch;
    qt_weight **by_tensor; // for each tensor of a checkpoint, NULL until it is asked for
} qt_binder;

// Builds the network of the dict's family.
qt_status qt_binder_run(qt_binder *binder, qt_model *model, qt_error *err);
qt_status qt_fail_unplaced_tensor(const char *name, qt_error *err);

static inline bool qt_binder_ok(const qt_binder *binder) {
    return binder->settings.status == QT_OK;
}

// One for each qt_network. They ask for the tensors in the order in which those are saved.
void qt_bind_transformer(qt_model *model, qt_binder *binder);
void qt_bind_lstm(qt_model *model, qt_binder *binder);
void qt_bind_quant_lstm(qt_model *model, qt_binder *binder);
void qt_bind_awd_lstm(qt_model *model, qt_binder *binder);
void qt_bind_bilstm(qt_model *model, qt_binder *binder);
// For a transformer whose body is bound.
qt_status qt_bind_embedding_head(qt_model *model, qt_binder *binder, qt_error *err);

// Both live as long as the model. Memory is NULL after a failure; a name never is.
void *qt_binder_alloc(qt_binder *binder, int64_t count, size_t item_bytes);
const char *qt_binder_name(qt_binder *binder, const char *format, ...) QT_PRINTF(2);

// Names that are tied in a checkpoint give one weight. For a fresh model, `tie_to` (or NULL) makes the tie.
qt_weight *qt_bind(qt_binder *binder, const char *name, qt_shape shape, qt_init init, const char *tie_to);
qt_weight *qt_bind_table(qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                         const char *tie_to);
qt_weight *qt_bind_recurrent_matrix(qt_binder *binder, const char *name, qt_shape shape, qt_init init);
qt_weight *qt_bind_matrix(qt_binder *binder, const char *name, qt_shape shape, qt_init init,
                          const char *tie_to);
// LAYER.weight [out, in], and LAYER.bias unless `bias` is NULL.
qt_linear qt_bind_linear(qt_binder *binder, const char *layer, int64_t out, int64_t in, qt_init weight,
                         const qt_init *bias);
qt_layer_norm qt_bind_layer_norm(qt_binder *binder, const char *layer, int64_t width, float epsilon);

// A table that is computed and never saved. `fill` gets zeroed host memory.
const qt_weight *qt_bind_constant(qt_binder *binder, const char *name, int64_t rows, int64_t columns,
                                  void (*fill)(const void *user, float *values, int64_t rows,
                                               int64_t columns),
                                  const void *user);
