// Hashes by which a spool, or a file of measurements, is known to be of the same work.
#pragma once

#include "quantize/tuning.h"

// A hash of the weights, samples and seed, which decide what calibration measures.
qt_status qt_input_fingerprint(const qt_state_dict *dict, const qt_samples *samples, uint64_t seed,
                               uint64_t *hash, qt_error *err);

// The same, where the model is to write the samples.
uint64_t qt_self_calibration_fingerprint(uint64_t of_input, const qt_state_dict *dict,
                                         const qt_sample_order *order);

// A hash of those that judge a result, with their labels.
uint64_t qt_judges_fingerprint(const qt_model *model, const qt_batches *judges);

// What a run was asked for, beside its plan.
typedef struct qt_run_choices {
    double bits_per_weight;
    uint64_t target_bytes;
    int64_t tokens_per_sample;
    const qt_tuning_options *tuning; // or NULL
} qt_run_choices;

// A hash of all that decides a run's result, and of nothing that does not, such as the number of threads.
uint64_t qt_run_fingerprint(uint64_t of_input, const qt_state_dict *dict, const qt_plan *plan,
                            const qt_run_choices *choices);
