// The batches that calibration runs the model on.
#pragma once

#include "train/split.h"

typedef struct qt_samples {
    QT_VECTOR(qt_model_input) batches, held_out; // the second only judge the result
    int64_t tokens;                              // of `batches`
    // How often each id occurs, in all of the data and not only in the batches. Indexed by qt_side.
    int64_t *occurrences[QT_SIDES];
    const char *origin; // for messages
    qt_arena arena;
} qt_samples;

// Both fill a zeroed value with `tokens` or just over, if there are that many. The model is bound.
// This one draws from the split `train`, or else from `valid`, but never from `test`.
qt_status qt_samples_load(qt_samples *samples, const char *data, const qt_task_options *options,
                          const qt_model *model, int64_t tokens, uint64_t seed, const qt_reporter *reporter,
                          qt_error *err);
// This one has a language model write them.
qt_status qt_samples_generate(qt_samples *samples, const qt_model *model, int64_t context, int64_t tokens,
                              uint64_t seed, const qt_reporter *reporter, qt_error *err);
void qt_samples_release(qt_samples *samples);

bool qt_model_writes_samples(const qt_model *model);

// For the two sources. Batches are copied until there are `tokens`, and then an eighth as many are held out.
qt_status qt_samples_start(qt_samples *samples, const qt_model *model, qt_error *err);
qt_status qt_samples_offer(qt_samples *samples, const qt_model *model, const qt_model_input *input,
                           int64_t tokens, qt_error *err);
enum { QT_SAMPLE_BATCH_TOKENS = 1024, QT_HELD_OUT_SHARE = 8 };
