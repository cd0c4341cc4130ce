#pragma once

#include "api/quantize.h"

// A hash of all that decides a run's result, and of nothing that does not, such as the number of threads.
qt_status qt_run_fingerprint(const qt_quantize_options *options, const qt_state_dict *dict,
                             const qt_plan *plan, const qt_samples *samples, uint64_t *hash, qt_error *err);
