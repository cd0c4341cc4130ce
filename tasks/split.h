// One split of any task: its examples, and which of them go together in batches. The trainer and the scores
// know nothing more of the data.
#pragma once

#include "tasks/examples.h"
#include "tasks/task.h"

// Made once for a split. An epoch may then put the samples or the batches in another order.
typedef struct qt_batch_plan {
    const struct qt_batching *batching;
    int64_t batches;
    uint32_t *samples;
    int64_t *starts; // [batches + 1] into `samples`; for streams, where each window starts
    int64_t skipped; // overlong samples left out
    int64_t tokens[QT_SIDES];
    int64_t most_samples, most_tokens[QT_SIDES], longest[QT_SIDES]; // no batch has more
    int64_t batches_per_usual_batch; // if memory rather than a flag made them smaller than that; else 0
    qt_arena arena;
} qt_batch_plan;

typedef struct qt_split {
    const qt_task *task; // borrowed
    bool for_training;   // then epochs differ in their order, and in the words that are masked
    bool for_validation; // within a longer job, which one over-long line must not end
    uint64_t seed;
    int64_t samples;
    qt_examples examples;
    qt_batch_plan plan;
    struct qt_split *parts; // of several tasks
    size_t part_count;
} qt_split;

// `split` is zeroed but for its first four fields.
qt_status qt_split_load(qt_split *split, const qt_model *model, const char *name, qt_error *err);
void qt_split_release(qt_split *split);

// How one task's files become examples under one convention. The rows of tasks/kinds.c name them.
typedef struct qt_reader {
    // Fills `split->examples`, whose path is set. `name` is the split's.
    qt_status (*read)(qt_split *split, const qt_model *model, const char *name, qt_error *err);
    const struct qt_batching *batching;
    int64_t batch_size; // in training, where no flag limits batches; 0 leaves it to the batching
    int64_t context;    // a recurrent model's, where no flag gives one
    qt_task_flags flags;
} qt_reader;

extern const qt_reader qt_pair_reader, qt_text_pair_reader, qt_block_reader, qt_window_reader,
    qt_stream_reader, qt_masked_reader, qt_token_row_reader, qt_word_row_reader, qt_series_reader,
    qt_squad_reader, qt_label_set_reader, qt_tagged_reader, qt_embedded_reader;
