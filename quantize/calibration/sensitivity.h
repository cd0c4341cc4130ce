// How much each layer's outputs matter, from one backward pass over the samples.
#pragma once

#include "quantize/calibration/samples.h"
#include "quantize/calibration/watched_model.h"

// All NULL for a tensor that no pass has reached.
typedef struct qt_layer_sensitivity {
    const qt_weight *weight;
    float *row_weights; // as in qt_evidence
    // A layer that only multiplies: for each batch, the gradient's energy at each of its inputs.
    float **energies;
    int64_t *energy_counts;
    double energy;
    // A table, which is looked up and perhaps multiplied too: as in qt_evidence, for both uses together.
    float *moments;
    double samples;
} qt_layer_sensitivity;

typedef struct qt_sensitivity {
    qt_layer_sensitivity *layers; // for each tensor of the model's dict
    qt_arena arena;
} qt_sensitivity;

qt_status qt_sensitivity_measure(qt_sensitivity *sensitivity, qt_watched_model *dense, const qt_samples *samples,
                                 uint64_t seed, const qt_reporter *reporter, qt_error *err);
void qt_sensitivity_release(qt_sensitivity *sensitivity);
