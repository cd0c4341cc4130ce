// Decides what a run calibrates on, and what it compares its result with the original on: data, text that the
// model generates, or nothing.
#pragma once

#include "quantize/calibration/samples.h"
#include "regexes/plan.h"

typedef struct qt_calibration_options {
    // As needed is on `data`, or else on the model's own text, if it writes any. ALWAYS is on its own text.
    enum { QT_CALIBRATE_AS_NEEDED, QT_CALIBRATE_ALWAYS, QT_CALIBRATE_NEVER } when;
    const char *data;  // or statistics; or NULL
    const char *judge; // data to compare the result with the original on; NULL for `data`, or its own text
    int64_t tokens;    // 0 leaves the choice open
    const char *measurements; // a file that keeps them for later runs; or NULL
    qt_task_options task;     // also how the input is opened, and the pipeline to store in the output
} qt_calibration_options;

typedef struct qt_sample_sources {
    const qt_calibration_options *options;
    const qt_quantizer *quantizer;
    bool has_statistics; // collected elsewhere, so no samples calibrate
    bool fine_tunes;
    // Found.
    qt_samples samples;
    qt_sample_order to_generate;
    int64_t widest;       // the most inputs that a layer has
    const char *obstacle; // why there is nothing to compare on; or NULL
    bool can_run;
} qt_sample_sources;

// Gives a fairseq model that came without vocabularies those that its data has.
qt_status qt_store_data_vocabularies(const qt_sample_sources *sources, qt_state_dict *dict, qt_error *err);

// Whether the run is likely to have any, as far as can be told without reading the data.
qt_status qt_expects_samples(const qt_sample_sources *sources, const qt_state_dict *dict, bool *expects,
                             qt_error *err);

// Loads what comes from data.
qt_status qt_find_samples(qt_sample_sources *sources, const qt_state_dict *dict, const qt_plan *plan,
                          qt_error *err);
// Adds what the model generates, which takes a while.
qt_status qt_complete_samples(qt_sample_sources *sources, const qt_state_dict *dict, qt_spool *spool,
                              qt_error *err);
