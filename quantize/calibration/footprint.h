// What each pass of calibration takes: its arithmetic, and how it divides its memory. The passes go by these
// figures, and so does the estimate that a long job starts with.
#pragma once

#include "quantize/calibration/samples.h"

typedef struct qt_footprint {
    size_t weights; // room for each model's decoded matrices
    size_t store;   // room for activations; the rest goes to `disk`
    bool keeps_all; // there is room for what would else be computed twice
    size_t least;   // the memory without which it cannot run
    size_t peak;    // what it will take
    size_t disk;
    size_t streams;  // all the activations that a walk carries from step to step
    double products; // multiplications and additions, in matrix products
} qt_footprint;

// The first batches, which hold that many tokens or just over.
qt_batches qt_first_batches(const qt_batches *batches, int64_t tokens);
// Those on which sensitivities are measured, and those that divide a budget.
qt_batches qt_probed_batches(const qt_batches *batches);
qt_batches qt_forecast_batches(const qt_batches *batches, const qt_model *model);

// Each is for a bound model. A pass takes up to `memory` bytes where that saves time, and never less than it
// must.
qt_footprint qt_footprint_of_probe(const qt_model *model, const qt_batches *batches, size_t memory);
// With `drifts`, the quantized model runs too. `ranks` share the batches, and `coding` is the most memory
// that a visitor takes.
typedef struct qt_walk_size {
    bool drifts;
    int ranks;
    size_t coding;
} qt_walk_size;

qt_footprint qt_footprint_of_walk(const qt_model *model, const qt_batches *batches, qt_walk_size size,
                                  size_t memory);
// Of that many models, which each run whole.
qt_footprint qt_footprint_of_runs(const qt_model *model, const qt_batches *batches, int models,
                                  size_t memory);
// What the sensitivities take for as long as they are kept, and what each probed batch adds to the spool.
size_t qt_sensitivity_bytes(const qt_model *model, const qt_batches *batches);
