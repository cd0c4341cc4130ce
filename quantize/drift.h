// Drift correction. The layers before this one are already quantized, so its inputs x have drifted from the
// dense model's, and even exact weights would miss the dense output by some d. Least squares moves W to make
// up for it:
//
//     W += share * mean(d x^T) H^-1
//
// Aiming at the dense model's output is the asymmetric calibration of GPTAQ (Li et al., 2025), and moving W
// beforehand is as in Quantization Error Propagation (2025). Here the share is measured, and not set.
#pragma once

#include "quantize/objective.h"

enum { QT_DRIFT_SAMPLE_ROWS = 64, QT_DRIFT_BAND_ROWS = 1024 };

// Gives the objective a `matrix` of its own, unless the drift is all noise. Pruned weights stay zero.
qt_status qt_correct_drift(qt_objective *objective, const qt_quantizer *quantizer,
                           const qt_layer_statistics *statistics, qt_error *err);
