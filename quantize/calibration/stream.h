// The samples' activations on their way through a model, one step at a time.
#pragma once

#include "quantize/calibration/samples.h"
#include "quantize/calibration/watched_model.h"

// A copy of a value on the host.
typedef struct qt_activations {
    int64_t rows, width;
    qt_bytes bytes;
} qt_activations;

void qt_activations_release(qt_activations *activations);

typedef struct qt_stream {
    qt_watched_model *watched; // borrowed, like the batches
    const qt_model_input *batches;
    size_t count;
    qt_activations *x, *memory; // for each batch: what its next step starts from, and the encoder's result
    qt_arena arena;
} qt_stream;

qt_status qt_stream_open(qt_stream *stream, qt_watched_model *watched, const qt_model_input *batches,
                         size_t count, qt_error *err);
void qt_stream_release(qt_stream *stream);

typedef struct qt_stream_pass {
    int64_t step;
    size_t batch;
    int64_t tensor;         // whose inputs are wanted; -1 for none
    qt_activations *inputs; // gets them, or no rows if the step does not multiply by that tensor
    qt_activations *result; // gets the step's; with NULL the pass stops at the inputs
} qt_stream_pass;

qt_status qt_stream_run(qt_stream *stream, const qt_stream_pass *pass, qt_error *err);
// Takes over the result of `step`, for the next to start from.
void qt_stream_advance(qt_stream *stream, int64_t step, size_t batch, qt_activations *result);

enum { QT_MAX_SITES = 64, QT_MAX_SITE_LAYERS = 4 };

// Layers that read the same inputs, such as queries, keys and values.
typedef struct qt_site {
    int count;
    const qt_weight *layers[QT_MAX_SITE_LAYERS];
    const float *inputs; // only its address has a meaning
} qt_site;

typedef struct qt_sites {
    int count;
    qt_site items[QT_MAX_SITES]; // in the order of their first use
} qt_sites;

qt_status qt_stream_find_sites(qt_stream *stream, int64_t step, qt_sites *sites, qt_error *err);
