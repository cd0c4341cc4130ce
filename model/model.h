// A checkpoint, ready to run. Training, evaluation and generation share this one definition.
//
// A dict's `architecture` is a JSON object: "name" picks a row of model/architectures/table.c, and the other
// fields are settings under the names that its home library gives them.
#pragma once

#include "model/transformer/stack.h"

typedef struct qt_model {
    const qt_state_dict *dict; // borrowed
    qt_weights weights;
    bool has_encoder;
    qt_stack encoder, decoder;
    qt_linear output;
} qt_model;

// Adds freshly initialised tensors to an empty dict that has an `architecture`.
qt_status qt_model_initialise(qt_state_dict *dict, uint64_t seed, qt_error *err);

// Matches the dict's tensors to its architecture: a missing, unexpected or misshapen one is an error.
// Nothing is read until qt_weights_load_for_training or qt_weights_load_for_inference.
qt_status qt_model_bind(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err);
// Binds, and loads for inference.
qt_status qt_model_open(qt_model *model, const qt_state_dict *dict, qt_backend *backend, qt_error *err);
void qt_model_release(qt_model *model);

static inline int64_t qt_model_classes(const qt_model *model) {
    return model->output.weight->rows;
}

// No sequence is empty or longer than its stack's `max_positions`, and every id has its embedding.
typedef struct qt_model_input {
    qt_sequences source;   // not read without an encoder
    qt_sequences target;   // what the decoder is fed
    const int32_t *labels; // for qt_model_loss: one per target token
} qt_model_input;

// What the output layer reads: [target tokens, width].
qt_value *qt_model_features(const qt_model *model, qt_tape *tape, const qt_model_input *input);
// [rows, classes]
qt_value *qt_model_logits(const qt_model *model, qt_tape *tape, qt_value *features);
// [target tokens, 2], as qt_op_output_loss.
qt_value *qt_model_loss(const qt_model *model, qt_tape *tape, const qt_model_input *input, float smoothing);
