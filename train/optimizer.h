// Adam and SGD, with fairseq's arithmetic, over all trained values at once.
#pragma once

#include "model/engine/weights.h"

typedef enum qt_optimizer_kind { QT_OPTIMIZER_ADAM, QT_OPTIMIZER_SGD } qt_optimizer_kind;

typedef struct qt_optimizer_options {
    qt_optimizer_kind kind;
    double betas[2], epsilon; // Adam
    double momentum;          // SGD
    double weight_decay;
} qt_optimizer_options;

typedef struct qt_optimizer {
    qt_optimizer_options options;
    int64_t steps;
    float *first, *second; // moments, laid out as the master weights are; NULL if not needed
} qt_optimizer;

// The moments live as long as the weights.
qt_status qt_optimizer_start(qt_optimizer *optimizer, const qt_optimizer_options *options,
                             qt_weights *weights, qt_error *err);

// Uses gradient_scale * weights->gradient, and zeroes the gradient.
void qt_optimizer_step(qt_optimizer *optimizer, qt_weights *weights, double rate, double gradient_scale);

const char *qt_optimizer_name(qt_optimizer_kind kind);
