// One run of one case on one table. A case draws its sizes, options and values from the trial, so the same
// function makes the same call on every table.
#pragma once

#include "base/arena.h"
#include "kernels/check/check.h"

typedef enum qt_agreement {
    QT_AGREE_EXACTLY, // inputs and integers
    QT_AGREE_CLOSELY,
    QT_AGREE_IN_GUARDS, // contents that are the table's own business
} qt_agreement;

typedef struct qt_trial_array {
    const char *name;
    qt_agreement agreement;
    int64_t guard, count; // in 32-bit words: a guard band, the items, and another guard band
    uint32_t *host;
    void *memory;
} qt_trial_array;

enum { QT_TRIAL_ARRAYS = 20 };

// A signalling NaN: it poisons whatever reads it, and no arithmetic writes it back.
#define QT_TRIAL_POISON 0x7fa5a5a5U

typedef struct qt_trial {
    qt_backend *backend;
    uint64_t seed;
    int number;
    bool timed; // realistic sizes, the first of each option, and repeated calls
    bool out_of_memory;
    qt_arena arena;
    qt_trial_array arrays[QT_TRIAL_ARRAYS];
    size_t array_count;
    char shape[QT_CHECK_TEXT_BYTES]; // the sizes drawn, and any option but the first
    int calls;
    double started, spent, fastest, flops;
} qt_trial;

// Each run of `count` cases draws every value of [0, count) once, in an order that depends on the name.
int qt_trial_option(qt_trial *trial, const char *name, int count);
// Likewise, over the sizes up to `limit` that lie at or beside a lane, tile, block or task size.
int64_t qt_trial_size(qt_trial *trial, const char *name, int64_t limit, int64_t realistic);
qt_dropout qt_trial_dropout(qt_trial *trial);

// Even draws from centre +- spread, rounded to multiples of `step` if it is set.
// Then each rare value replaces one of them.
typedef struct qt_trial_values {
    float centre, spread, step;
    const float *rare;
    size_t rare_count;
} qt_trial_values;

// Arrays in the back end's memory, between guard bands. An output starts as poison.
float *qt_trial_input(qt_trial *trial, const char *name, int64_t count, qt_trial_values values);
float *qt_trial_updated(qt_trial *trial, const char *name, int64_t count, qt_trial_values values);
void *qt_trial_output(qt_trial *trial, const char *name, int64_t count, qt_agreement agreement);
int32_t *qt_trial_integers(qt_trial *trial, const char *name, int64_t count, const int32_t *items);
int32_t *qt_trial_indices(qt_trial *trial, const char *name, int64_t count, int64_t bound);
void *qt_trial_bytes(qt_trial *trial, const char *name, const void *bytes,
                     size_t size); // aligned as allocated
// From now on, only the guard bands of the newest array are compared.
void qt_trial_ignore_contents(qt_trial *trial);

// A call that prepares the one under test.
#define QT_TRIAL_PREPARE(trial, kernel, ...) \
    ((trial)->out_of_memory ? (void)0 : QT_RUN((trial)->backend, kernel, __VA_ARGS__))

// The call under test.
#define QT_TRIAL_RUN(trial, kernel, ...) \
    while (qt_trial_wants_call(trial))   \
    QT_RUN((trial)->backend, kernel, __VA_ARGS__)
bool qt_trial_wants_call(qt_trial *trial);

// Brings every array back to its `host`.
qt_status qt_trial_collect(qt_trial *trial, qt_error *err);
void qt_trial_release(qt_trial *trial);

typedef struct qt_kernel_case {
    const char *kernel;
    void (*run)(qt_trial *);
    int cases;
    double tolerance;
} qt_kernel_case;

extern const qt_kernel_case qt_kernel_cases[];
