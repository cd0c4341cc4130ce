#pragma once

#include "api/quantize.h"

// Fills zeroed samples from the data or from the model itself, or leaves them empty if there is to be no
// calibration.
qt_status qt_find_samples(qt_samples *samples, const qt_quantize_options *options, const qt_state_dict *dict,
                          const qt_plan *plan, qt_backend *backend, qt_error *err);
