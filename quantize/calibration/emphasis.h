// How much each token counts in the Hessian of a group of layers. That follows the energy of the gradient
// that meets it (sensitivity.h), much as in GuidedQuant (Kim et al., 2025). One probe is a noisy measure of
// the energy, so a token gets its root. A token that was not probed gets the mean of those at about its
// position, which explains much of the spread.
//
// The first token of a causal model is an attention sink (Xiao et al., 2023), and can have over 90% of the
// energy of a layer's values. That is no noise, so it counts in full.
#pragma once

#include "quantize/calibration/sensitivity.h"
#include "quantize/calibration/stream.h"

enum { QT_POSITION_BINS = 12 }; // 0, 1, 2 to 3, 4 to 7, and so on

typedef struct qt_emphasis {
    const qt_layer_group *group;
    const qt_samples *samples;
    const qt_sensitivity *sensitivity;
    const qt_model *model;
    // Found.
    bool has_sink;
    double unit; // a usual token's root
    double by_position[QT_POSITION_BINS];
    double beside_sink[QT_MAX_GROUP_LAYERS]; // the share of each layer's energy
} qt_emphasis;

void qt_emphasis_find(qt_emphasis *emphasis);

// Sums over tokens: of the weights, and for the effective number of samples, of what each counts as and of
// its square. A sink's inputs are much alike, so it counts as one token at most.
enum { QT_SUM_OF_WEIGHTS, QT_SUM_OF_COUNTS, QT_SUM_OF_SQUARED_COUNTS, QT_EMPHASIS_SUMS };

// The weights of a batch's `rows` inputs, which it adds to the sums. A usual token's is 1.
void qt_emphasis_weigh(const qt_emphasis *emphasis, size_t batch, int64_t rows, float *weights,
                       double sums[QT_EMPHASIS_SUMS]);
// The group's layers have one Hessian, in which the sink has their mean share. This factor of a layer's row
// weights makes up for some of the difference from its own.
double qt_emphasis_of_layer(const qt_emphasis *emphasis, const qt_weight *layer);
