// The largest input that each layer meets, from which a static scale of its inputs follows.
#pragma once

#include "quantize/calibration/calibration.h"
#include "regexes/plan.h"

// The place of the first tensor that is to get such a scale; -1 if none is.
int64_t qt_first_with_static_inputs(const qt_plan *plan, const qt_state_dict *dict);

// Runs the dense model on the samples, and sets the `input_peak` of those tensors.
qt_status qt_measure_input_peaks(const qt_calibration *calibration, qt_plan *plan, qt_spool *spool,
                                 qt_error *err);

// Gives a tensor that was just coded for `entry` the static scale of its inputs. `dict` owns that.
qt_status qt_add_input_scale(qt_state_dict *dict, qt_tensor *coded, const qt_plan_entry *entry,
                             qt_error *err);
