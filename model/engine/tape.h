// A define-by-run tape over coarse operations (ops.h). Running out of memory is remembered: from then on
// every operation does nothing and yields NULL, so a model is written without checks and qt_tape_check has
// the last word.
#pragma once

#include "model/engine/pool.h"
#include "model/engine/profile.h"

// A matrix in back-end memory. Rows are tokens, packed end to end.
typedef struct qt_value {
    int64_t rows, width;
    float *data;
    float *gradient;  // NULL until something has contributed to it
    bool constant;    // nothing needs its gradient
    qt_matrix halves; // `data` in 16 bits, once a product has asked for that
} qt_value;

struct qt_weight;

typedef struct qt_pass {
    bool gradients;      // record for qt_tape_backward
    bool dropout;        // else every rate counts as 0
    uint64_t key;        // of the dropout masks
    bool find_nonfinite; // slowly: look at every result, and name the first bad one in `culprit`
} qt_pass;

// Learns when the weights' gradients are whole. Operations are numbered as they are recorded.
typedef struct qt_gradient_watcher {
    void *user;
    void (*claimed)(void *user, const struct qt_weight *weight, int64_t operation);
    void (*reached)(void *user, int64_t operation); // all later ones have run backward
} qt_gradient_watcher;

typedef struct qt_tape qt_tape;
typedef struct qt_node qt_node;

// A product with a weight, or a lookup in one, just before the weight is read. With no rows, the weight
// is about to be read in some other way.
typedef struct qt_use {
    const struct qt_weight *weight;
    int64_t rows;
    const float *inputs;           // [rows, the weight's columns]; NULL for a lookup
    int64_t first_output, outputs; // of a product: the weight's rows that it reads
    float scale;                   // of a lookup
    const float *gradient;         // of the result, on the way back; else NULL
    const int32_t *ids;            // of a lookup, on the way back
} qt_use;

// It may stop the pass by setting the tape's `failed`.
typedef void qt_observer(void *user, qt_tape *tape, const qt_use *use);

typedef void qt_backward(qt_tape *tape, qt_node *node);

// The first member of each operation's record.
struct qt_node {
    qt_value output;
    const char *operation, *layer;
    qt_backward *backward; // NULL if nothing lies behind it
    qt_node *previous;
    const char *part;
};

// Start from `QT_AUTO(qt_tape) tape = {.backend = backend};`.
struct qt_tape {
    qt_backend *backend;
    qt_pass pass;
    bool failed;
    qt_observer *observer; // or NULL
    void *observer_user;
    const qt_gradient_watcher *watcher; // or NULL
    int64_t operations;
    char culprit[256];
    const char *layer;   // the part of the model that is running, for messages
    const char *part;    // likewise but coarser, for the profile
    qt_profile *profile; // or NULL
    uint64_t dropout_sites;
    qt_node *last;
    qt_pool memory;
    struct qt_host_page *pages; // for records and staged integers
    qt_arena arena;
};

// Begins a pass. The values of the one before are gone.
void qt_tape_start(qt_tape *tape, qt_pass pass);
// Runs the recorded operations backwards from the losses among them, adding to the weights' gradients.
void qt_tape_backward(qt_tape *tape);
qt_status qt_tape_check(const qt_tape *tape, qt_error *err);
void qt_tape_release(qt_tape *tape);

// Memory until the next pass. Each is NULL once the tape has failed.
float *qt_tape_floats(qt_tape *tape, int64_t count);
float *qt_tape_zeros(qt_tape *tape, int64_t count);
void *qt_tape_host(qt_tape *tape, size_t bytes);         // on the host, zeroed
int32_t *qt_tape_integers(qt_tape *tape, int64_t count); // likewise
const int32_t *qt_tape_upload(qt_tape *tape, const int32_t *host, int64_t count);
const float *qt_tape_upload_floats(qt_tape *tape, const float *host, int64_t count);

// Unless it records gradients, the tape reuses all that it took between these two calls, except `kept`.
int64_t qt_tape_mark(const qt_tape *tape);
void qt_tape_forget(qt_tape *tape, int64_t mark, const qt_value *kept);

// ---- For writing operations

// A zeroed record of `bytes` that starts with a qt_node. Its output has a shape but no data yet.
void *qt_tape_record(qt_tape *tape, size_t bytes, const char *operation, qt_backward *backward, int64_t rows,
                     int64_t width);
// The same, with uninitialised data for the output.
void *qt_tape_record_with_output(qt_tape *tape, size_t bytes, const char *operation, qt_backward *backward,
                                 int64_t rows, int64_t width);
// The node's output, looked at first if the pass asks for that.
qt_value *qt_tape_finish(qt_tape *tape, qt_node *node);

// Every operation that adds to a weight's gradient says so, once it is recorded. Announcing does.
static inline void qt_tape_claim(qt_tape *tape, const struct qt_weight *weight) {
    if (tape->watcher && weight)
        tape->watcher->claimed(tape->watcher->user, weight, tape->operations);
}

// Tells the observer. False if the pass is not to go on.
static inline bool qt_tape_announce(qt_tape *tape, qt_use use) {
    qt_tape_claim(tape, use.weight);
    if (tape->observer && !tape->failed)
        tape->observer(tape->observer_user, tape, &use);
    return !tape->failed;
}

// A mask that no other site of the pass has.
qt_dropout qt_tape_dropout(qt_tape *tape, float rate);

// Adds a tape buffer to a value's gradient, and takes the buffer over.
void qt_tape_pass_gradient(qt_tape *tape, qt_value *value, float *gradient);
// The gradient to add to, which starts as zeros.
float *qt_tape_gradient_of(qt_tape *tape, qt_value *value);
void qt_tape_give_back(qt_tape *tape, const float *buffer);
