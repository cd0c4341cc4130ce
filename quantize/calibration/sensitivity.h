// How much each layer's outputs matter, from one backward pass over the first samples. The pass starts from a
// random gradient whose covariance is the Fisher information of the predictions (predictions.h). With g
// [tokens, rows] the gradient that reaches a layer's outputs,
//
//     row_weights[r] = sum over tokens t of g[t, r]^2 / predictions
//     energies[t] = sum over r of g[t, r]^2
//
// The first is the diagonal of the outputs' Fisher information, and the second says how much a token counts
// in the layer's Hessian. A table that is looked up has it the other way round: its row weights follow how
// often each id occurs, and its Hessian is made of the gradients.
#pragma once

#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/samples.h"

// All NULL for a tensor that no pass has reached.
typedef struct qt_layer_sensitivity {
    const qt_weight *weight;
    float *row_weights; // as in qt_layer_statistics
    // A layer that only multiplies: the gradient's energy at each of its inputs; see qt_energies_of.
    float *energies;
    double energy;
    // A table, which is looked up and perhaps multiplied too: as in qt_layer_statistics, for both uses
    // together.
    float *hessian;
    double samples;
} qt_layer_sensitivity;

typedef struct qt_sensitivity {
    qt_layer_sensitivity *layers; // for each tensor of the model's dict
    size_t probed;                // how many batches have energies
    qt_arena arena;
} qt_sensitivity;

// Fills a zeroed value from the spool, or else measures it and puts it there. `spool` may be NULL. The model
// is bound, and must outlive the value.
qt_status qt_sensitivity_find(qt_sensitivity *sensitivity, const qt_model *model, const qt_samples *samples,
                              const qt_quantizer *quantizer, qt_spool *spool, qt_error *err);
void qt_sensitivity_release(qt_sensitivity *sensitivity);

// How many inputs of a batch have room for an energy, be they source or target tokens.
int64_t qt_energy_room(const qt_model_input *batch);
// Those of one batch's inputs. NULL if the layer has none, or more inputs than there is room for.
float *qt_energies_of(const qt_layer_sensitivity *layer, const qt_samples *samples, size_t batch,
                      int64_t inputs);
