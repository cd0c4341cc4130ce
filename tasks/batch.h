// The batcher. Sequences are packed end to end, without padding. A batch is a pure function of the split,
// the epoch and its index, so a resumed run and every rank see the same ones.
#pragma once

#include "tasks/split.h"

// Each array is NULL where the plan's own order holds.
typedef struct qt_epoch_order {
    int64_t epoch;
    uint32_t *samples, *batches;
    qt_arena arena;
} qt_epoch_order;

// Start from a zeroed value and fill it again and again, from one split. Its arrays are allocated once.
typedef struct qt_batch {
    qt_model_input input;
    int64_t predictions;     // the rows of qt_model_loss
    int64_t tokens;          // as in qt_scores
    const uint32_t *samples; // [input.target.count] their indices in the split; NULL for streams
    int head;                // of the model, among several tasks
    double rate_change;      // the learning rate is multiplied by 1 plus this
    // Storage.
    qt_ids ids[QT_SIDES], offsets[QT_SIDES], segments, scored, labels;
    qt_buffer numbers, series, words;
    qt_epoch_order order;
    qt_epoch_order *part_orders; // one for each of the split's parts, in the arena of `order`
    size_t part_count;
} qt_batch;

// Batch `index` of `plan.batches`. Epochs count from 1.
qt_status qt_batch_fill(qt_batch *batch, const qt_split *split, int64_t epoch, int64_t index, qt_error *err);
void qt_batch_release(qt_batch *batch);

// ---- Policies: which examples go together, and in what order

enum { QT_MAX_BATCH_TOKENS = 1 << 30 };

// A limit of 0 is none.
typedef struct qt_batch_options {
    int64_t max_tokens, batch_size;
    int64_t batch_size_multiple;     // 0 means 8
    int64_t max_positions[QT_SIDES]; // the longest sample that the model takes
    bool skip_overlong;
} qt_batch_options;

typedef struct qt_batching {
    qt_status (*plan)(qt_split *split, qt_batch_options options, qt_error *err);
    // Fills the arrays of an order whose `epoch` is set.
    qt_status (*arrange)(const qt_split *split, qt_epoch_order *order, qt_error *err);
    // Calls qt_batch_add for each sequence of a batch. NULL for a policy that takes whole examples.
    void (*gather)(const qt_split *split, const qt_epoch_order *order, int64_t index, qt_batch *batch);
    bool carries_state; // each batch goes on from the one before
} qt_batching;

extern const qt_batching qt_sorted_batching, qt_shuffled_batching, qt_bucketed_batching;

// Gives a split that has examples at least one batch, or fails.
qt_status qt_plan_batches(qt_split *split, const qt_batching *batching, qt_batch_options options,
                          qt_error *err);
// For a plan whose batches may hold any of its samples: sets `most_tokens`, which must be within the limit.
qt_status qt_bound_batch_tokens(qt_batch_plan *plan, qt_error *err);
qt_status qt_shuffle_batches(const qt_split *split, qt_epoch_order *order, qt_error *err);

// ---- Labels

// A sequence of a batch: the target side of an example, or a part of it.
typedef struct qt_pick {
    int64_t sample;
    qt_range range;
    uint64_t key; // for random choices: its own in this epoch
} qt_pick;

void qt_batch_add(qt_batch *batch, const qt_split *split, qt_pick pick);

// Appends what is to be predicted of the sequence whose ids are the last in the batch, and may change those.
// Where there is not one prediction for each scored token or each sequence, it counts them.
typedef void qt_labeller(const qt_split *split, qt_pick pick, qt_batch *batch);
qt_labeller qt_label_next_tokens, qt_label_masked_tokens, qt_label_class, qt_label_number, qt_label_span,
    qt_label_classes, qt_label_tags, qt_label_texts;

// For the arrays of a batch, which have room.
static inline void qt_batch_push(qt_ids *ids, int64_t value) {
    ids->items[ids->count++] = (int32_t)value;
}
