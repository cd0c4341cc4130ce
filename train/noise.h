// Where Quant-Noise falls. The noise itself is part of a weight's view; see model/engine/weights.h.
#pragma once

#include "model/model.h"
#include "regexes/plan.h"

// A value below 0 is "not given": a resumed run keeps its own, and any other has no noise, in blocks of 8.
typedef struct qt_noise_options {
    double pq, scalar; // rates
    int64_t block_size;
} qt_noise_options;

#define QT_NOISE_NOT_GIVEN ((qt_noise_options){-1, -1, -1})

qt_noise_options qt_noise_with_defaults(qt_noise_options options);

// For a model that is bound but not loaded. With a plan for its dict, block noise takes the tensors and
// blocks of the plan's pq rules and those of its trellis and GGUF rules, and scalar noise the bits and groups
// of its int rules. Without one (NULL), block noise takes the matrices of the layers, except
// self-attention's, and scalar noise every matrix, at 8 bits. Encoded tensors get none.
qt_status qt_noise_place(qt_model *model, const qt_noise_options *options, const qt_plan *plan,
                         qt_error *err);

// Changes when the noise falls elsewhere.
uint32_t qt_noise_fingerprint(const qt_model *model);
