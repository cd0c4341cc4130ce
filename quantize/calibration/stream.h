// The samples' activations on their way through a model, one step at a time. Ranks take the batches in turn.
#pragma once

#include "kernels/ranks/communicator.h"
#include "quantize/calibration/footprint.h"
#include "quantize/calibration/hooked_model.h"
#include "quantize/calibration/store.h"

typedef struct qt_stream {
    qt_hooked_model hooked;
    qt_store *store; // borrowed, like the batches
    const qt_model_input *batches;
    size_t count; // 0 unless it is open
    qt_communicator *comm;
    qt_stored *x, *memory; // for each batch: what its next step starts from, and the encoder's result
    // If there is room for them, the inputs of the step's output projection, from which it can be finished.
    qt_stored *inner;
    bool has_inner;
} qt_stream;

// `store`, `batches`, `count` and `comm` are set. It must not be moved afterwards.
qt_status qt_stream_open(qt_stream *stream, const qt_state_dict *dict, const qt_quantizer *quantizer,
                         const qt_footprint *footprint, qt_error *err);
void qt_stream_release(qt_stream *stream);

// Whether that batch counts on this rank.
static inline bool qt_stream_owns(const qt_stream *stream, size_t batch) {
    return batch % (size_t)qt_comm_size(stream->comm) == (size_t)qt_comm_rank(stream->comm);
}

// A rank that owns none still carries one, to learn the steps from.
static inline size_t qt_stream_first(const qt_stream *stream) {
    return (size_t)qt_comm_rank(stream->comm) % stream->count;
}

static inline size_t qt_stream_next(const qt_stream *stream, size_t batch) {
    return batch + (size_t)qt_comm_size(stream->comm);
}

// Its results are in the memory of the stream's tape, until the next pass.
typedef struct qt_stream_pass {
    int64_t step;
    size_t batch;
    int64_t tensor;  // whose inputs are wanted; -1 for none
    bool to_the_end; // else it stops at those
    // Results.
    qt_value x, memory; // what the step started from
    qt_value inputs;    // a copy; it has no rows if the step does not multiply by that tensor
    const qt_value *result;
} qt_stream_pass;

qt_status qt_stream_run(qt_stream *stream, qt_stream_pass *pass, qt_error *err);
// Keeps the pass's result, for the next step to start from.
qt_status qt_stream_take(qt_stream *stream, const qt_stream_pass *pass, qt_error *err);
// Takes all batches through the step.
qt_status qt_stream_advance(qt_stream *stream, int64_t step, const qt_reporter *reporter, qt_error *err);

// A copy of a value on the host.
typedef struct qt_activations {
    int64_t rows, width;
    float *data;
} qt_activations;

// That tensor's inputs in every batch, those of other ranks too. `arena` owns them.
qt_status qt_stream_catch(qt_stream *stream, int64_t step, int64_t tensor, qt_arena *arena,
                          qt_activations **inputs, qt_error *err);

enum { QT_MAX_LAYER_GROUPS = 64, QT_MAX_GROUP_LAYERS = 4 };

typedef enum qt_input_kind { QT_OTHER_INPUTS, QT_SOURCE_TOKENS, QT_TARGET_TOKENS } qt_input_kind;

// Layers that read the same inputs, such as queries, keys and values.
typedef struct qt_layer_group {
    int count;
    const qt_weight *layers[QT_MAX_GROUP_LAYERS];
    qt_input_kind kind;
    const float *inputs; // only its address has a meaning
} qt_layer_group;

typedef struct qt_layer_groups {
    int count;
    qt_layer_group items[QT_MAX_LAYER_GROUPS]; // in the order of their first use
} qt_layer_groups;

qt_status qt_stream_find_groups(qt_stream *stream, int64_t step, qt_layer_groups *groups, qt_error *err);
