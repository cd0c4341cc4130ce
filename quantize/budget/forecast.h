// A tensor's rate-distortion curve, found without choosing its codes. A weight's importance is the loss that
// an error as large as itself would cause, and at b bits it loses about importance * 2^(-2 b). Reverse
// water-filling gives it b = max(0, log2(importance) / 2 + level / 4), so a histogram of importances tells
// the bits at any level.
#pragma once

#include "quantize/objective.h"

enum { QT_FORECAST_BINS = 128 };

typedef struct qt_forecast {
    bool measured; // else its unit is its own
    double total;  // the loss if every weight's error were as large as the weight
    // The shares of the weights by importance. Bin k holds those of importance 2^((top - k) / 2).
    double top, shares[QT_FORECAST_BINS];
} qt_forecast;

// `statistics` may be NULL. The forecast then has errors count against the tensor's own power.
qt_status qt_forecast_make(qt_forecast *forecast, const qt_quantizer *quantizer, const qt_tensor *tensor,
                           const qt_encoding *encoding, const qt_layer_statistics *statistics, qt_error *err);
void qt_forecast_scale(qt_forecast *forecast, double factor);

// The bits per weight that water-filling gives a trellis code at a level, in quarter bits, that all tensors
// share. It does not stop at what a tile can hold.
double qt_forecast_bits(const qt_forecast *forecast, double level);
// The share of `total` that is lost by a trellis code of so many bits per weight.
double qt_forecast_distortion(const qt_forecast *forecast, double bits);
