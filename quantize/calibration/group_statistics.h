// The Hessian and the drift of a group of layers that read the same inputs x [tokens, columns]:
//
//     H = sum of w[t] x[t] x[t]^T / sum of w[t]
//     drift = sum of w[t] d[t] x[t]^T / sum of w[t]
//
// x comes from the model as quantized so far, and d is the dense model's value less that model's. A token's
// weight w is its emphasis. Even and odd batches keep their drift apart, so that its noise can be told.
#pragma once

#include "quantize/calibration/emphasis.h"
#include "quantize/hessian_factor.h"

typedef struct qt_group_statistics {
    const qt_layer_group *group;
    const qt_samples *data;
    const qt_sensitivity *sensitivity;
    qt_stream *dense, *quantized; // without the second there is no drift
    int64_t step;
    // The group's one layer ends the step. It then also answers for the drift of the residual stream, and
    // gathering moves the dense stream on.
    bool ends_step;
    qt_status (*on_batch)(void *user, double share, qt_error *err); // with the share that is done
    void *user;
    // Results, in host memory and summed over the ranks.
    float *hessian;
    float *drift[2]; // [the layer's outputs if it ends the step, else inputs; inputs]
    double samples;
    qt_emphasis emphasis;
    qt_hessian_factor factor;
    qt_arena arena;
} qt_group_statistics;

// It leaves both streams' models at rest.
qt_status qt_group_statistics_gather(qt_group_statistics *gathered, qt_error *err);
void qt_group_statistics_release(qt_group_statistics *gathered);

// For one of the group's layers, which share the Hessian's factor.
qt_status qt_group_layer_statistics(qt_group_statistics *gathered, const qt_weight *layer,
                                    qt_layer_statistics *statistics, qt_error *err);
