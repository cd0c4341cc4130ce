// An embedder's examples: texts, pairs with a score, or queries with a right and perhaps a wrong document.
// An example's texts lie end to end, and become sequences of their own in a batch.
#pragma once

#include "tasks/split.h"

// Whether the task's data has pairs of texts.
qt_status qt_holds_text_pairs(const qt_task *task, bool *holds, qt_error *err);

// An example's targets are each text's length and identity, and then its score. Texts with the same tokens
// have one identity. Identities count from 0.
static inline const qt_label_target *qt_targets_of_texts(const qt_examples *examples, int64_t sample) {
    return qt_example_targets(examples) + sample * examples->targets_each;
}

static inline int32_t qt_text_identity(const qt_examples *examples, int64_t sample, int64_t text) {
    return qt_targets_of_texts(examples, sample)[2 * text + 1].label;
}

static inline float qt_score_of_pair(const qt_examples *examples, int64_t sample) {
    return qt_targets_of_texts(examples, sample)[examples->targets_each - 1].number;
}
