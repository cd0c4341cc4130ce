// The samples' activations on their way through a model, one step at a time.
#pragma once

#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/samples.h"

// A copy of a value on the host.
typedef struct qt_activations {
    int64_t rows, width;
    qt_bytes bytes;
} qt_activations;

void qt_activations_release(qt_activations *activations);

typedef struct qt_stream {
    qt_hooked_model *hooked; // borrowed, like the batches
    const qt_model_input *batches;
    size_t count;
    qt_activations *x, *memory; // for each batch: what its next step starts from, and the encoder's result
    qt_arena arena;
} qt_stream;

qt_status qt_stream_open(qt_stream *stream, qt_hooked_model *hooked, const qt_model_input *batches,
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
// Fills the `x` of an empty stream with that tensor's inputs in every batch.
qt_status qt_stream_catch(qt_stream *stream, int64_t step, int64_t tensor, qt_stream *inputs, qt_error *err);
// Takes over the result of `step`, for the next to start from.
void qt_stream_advance(qt_stream *stream, int64_t step, size_t batch, qt_activations *result);

enum { QT_MAX_LAYER_GROUPS = 64, QT_MAX_GROUP_LAYERS = 4 };

// Layers that read the same inputs, such as queries, keys and values.
typedef struct qt_layer_group {
    int count;
    const qt_weight *layers[QT_MAX_GROUP_LAYERS];
    const float *inputs; // only its address has a meaning
} qt_layer_group;

typedef struct qt_layer_groups {
    int count;
    qt_layer_group items[QT_MAX_LAYER_GROUPS]; // in the order of their first use
} qt_layer_groups;

qt_status qt_stream_find_groups(qt_stream *stream, int64_t step, qt_layer_groups *groups, qt_error *err);
