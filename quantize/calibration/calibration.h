// Calibration: runs the model on samples, to learn what each layer's errors would do to its predictions.
//
// To second order, errors in a layer's weights raise the KL divergence from the dense model by half their
// square under the Fisher information. For W [rows, columns] that is taken to be a Kronecker product, as in
// K-FAC (Martens and Grosse, 2015) and YAQA (Tseng et al., 2025), here with a diagonal factor for the
// outputs:
//
//     KL = 1/2 * sum over rows r of row_weights[r] * E[r] H E[r]^T,  where E = W - decoded(W)
//
// One backward pass gives the row weights (sensitivity.h). Then, as in GPTQ, the samples go through the model
// a step at a time (stream.h). Each layer gets its H from the inputs that the layers quantized so far give it
// (group_statistics.h), and is handed to a visitor, which quantizes it before the samples move on.
#pragma once

#include "quantize/calibration/collected.h"
#include "quantize/calibration/footprint.h"
#include "quantize/calibration/sensitivity.h"

// A zeroed one, like NULL, has nothing to tell.
typedef struct qt_calibration {
    const qt_collected *collected; // measured elsewhere. With them, all the rest stays zeroed
    const qt_samples *samples;
    const qt_quantizer *quantizer;
    qt_model model; // only bound
    qt_sensitivity sensitivity;
} qt_calibration;

// Measures the sensitivity of `dense`, which must outlive the calibration. That must not be moved.
// `spool` may be NULL.
qt_status qt_calibration_open(qt_calibration *calibration, const qt_state_dict *dense,
                              const qt_samples *samples, const qt_quantizer *quantizer, qt_spool *spool,
                              qt_error *err);
void qt_calibration_release(qt_calibration *calibration);

typedef struct qt_layer_visitor {
    // For each tensor: the encoding whose statistics are wanted, or NULL. A visit clears the entry.
    const qt_encoding **wanted;
    size_t count;
    // `statistics` is NULL where there are none: the model does not use the tensor, or not along that axis.
    // It puts its result in the spool, and one rank is called for each tensor.
    qt_status (*visit)(void *user, size_t tensor, const qt_encoding *encoding,
                       const qt_layer_statistics *statistics, qt_error *err);
    // Takes that result from the spool, if this rank, another or an earlier run has put it there.
    qt_status (*recall)(void *user, size_t tensor, bool *found, qt_error *err);
    void *user;
    qt_spool *spool;
    const qt_state_dict *dict;
    const qt_reporter *reporter;
    const char *task; // for progress; it differs between a run's walks
} qt_layer_visitor;

// Visits the wanted tensors in the order in which the model runs. `quantized` has the dense model's tensors,
// and visits are to change them there: later statistics then include the drift. With NULL, the statistics are
// rough ones from fewer samples. Without a `calibration` there are none, and the order is the dict's.
qt_status qt_calibration_walk(const qt_calibration *calibration, const qt_state_dict *quantized,
                              const qt_layer_visitor *visitor, qt_error *err);
