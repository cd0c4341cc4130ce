// The batches that calibration runs the model on, and those that judge the result.
#pragma once

#include "quantize/spool.h"
#include "tasks/batch.h"

typedef struct qt_batches {
    qt_model_input *items; // a QT_VECTOR
    size_t count, capacity;
    int64_t tokens;
    const char *origin; // for messages
    bool is_own_text;
} qt_batches;

typedef struct qt_samples {
    qt_batches batches, held_out; // the second only judge the result
    // How often each id occurs, in all of the data and not only in the batches. Indexed by qt_side.
    int64_t *occurrences[QT_SIDES];
    qt_arena arena;
} qt_samples;

// The batches that judge a result.
static inline const qt_batches *qt_judges_of(const qt_samples *samples) {
    return samples->held_out.count ? &samples->held_out : &samples->batches;
}

enum { QT_SAMPLE_BATCH_TOKENS = 1024, QT_HELD_OUT_SHARE = 8 };

// Tokens of each kind. Either may be 0, which leaves those batches as they are.
typedef struct qt_sample_order {
    int64_t calibration, held_out;
    const qt_task_options *task;
    uint64_t seed;
    const qt_reporter *reporter;
} qt_sample_order;

// Draws that many or just over, if there are that many. The model is bound. Calibration takes the split
// `train`, or else `valid`, but never `test`. What is held out is `valid`, or else a part that calibration
// does not get; scant data may leave none.
qt_status qt_samples_load(qt_samples *samples, const char *data, const qt_model *model,
                          const qt_sample_order *order, qt_error *err);
void qt_samples_release(qt_samples *samples);

// Whether it translates, or is a language model.
bool qt_model_generates_text(const qt_model *model);
// The memory that it takes to do so.
size_t qt_writing_bytes(const qt_model *model);
// Has the model of `dict` write that many or just over, unless the spool has them already.
qt_status qt_samples_generate(qt_samples *samples, const qt_state_dict *dict, qt_backend *backend,
                              const qt_sample_order *order, qt_spool *spool, qt_error *err);

// The lengths of a batch's `labels` and `numbers`, where it has them.
int64_t qt_label_count(const qt_model *model, const qt_model_input *input);
int64_t qt_number_count(const qt_model *model, const qt_model_input *input);

// For the two sources. It copies the batch into one of the samples' two lists.
qt_status qt_samples_add(qt_samples *samples, qt_batches *batches, const qt_model *model,
                         const qt_model_input *input, qt_error *err);
