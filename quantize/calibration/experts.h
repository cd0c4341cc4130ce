// The statistics of a layer's experts, one expert at a time, from the inputs of its router.
//
// An expert's Hessians come from the tokens that choose it, each counting by the router's weight for it. Text
// reaches some experts seldom or never, and yet other text will. Three things keep those sound:
//
//   - An expert with too few tokens for a Hessian is also run on other tokens of the layer, as stand-ins.
//   - Its tokens are a narrow choice of one text's, so its Hessians are damped far more than a dense layer's.
//   - A share of the layer's sensitivity is spread evenly over its experts, so that a budget starves none.
#pragma once

#include "quantize/calibration/sensitivity.h"
#include "quantize/calibration/stream.h"
#include "quantize/tensor.h"

typedef struct qt_expert_walk {
    const qt_model *model;     // the dense one
    const qt_experts *experts; // one of its layers
    const qt_sensitivity *sensitivity;
    const qt_quantizer *quantizer;
    // For each batch, the router's inputs in the dense model and in the model as quantized so far. Without
    // `quantized`, which visits change, there is no second kind and no drift.
    const qt_activations *exact, *drifted;
    size_t batches;
    const qt_state_dict *quantized;
    const qt_communicator *comm; // its ranks take the experts in turn

    const qt_encoding *const *wanted; // for each tensor; NULL for one that is not to be visited
    qt_status (*visit)(void *user, size_t tensor, const qt_layer_statistics *statistics, qt_error *err);
    void *user;
} qt_expert_walk;

bool qt_wants_experts(const qt_expert_walk *walk);
qt_status qt_visit_experts(const qt_expert_walk *walk, qt_error *err);
