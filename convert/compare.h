// Several checkpoints side by side: where they differ in what is not a tensor, and their average.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"

typedef enum qt_disagreement_kind {
    QT_IN_VOCABULARY, // an id means another token
    QT_IN_MODEL,      // a setting that the model's function depends on
    QT_IN_USAGE,      // a setting of training, tokenizing or generating
    QT_IN_SUBMODEL,   // weights that a folder carries as a file, or a torch file beside its state dict
} qt_disagreement_kind;

typedef struct qt_disagreement {
    qt_disagreement_kind kind;
    const char *name;   // a setting or an attachment
    const char *detail; // "first's -> second's"
    json_t *values[2];  // of a setting that is no list or object, owned by the arena; else NULL
} qt_disagreement;

typedef QT_VECTOR(qt_disagreement) qt_disagreements;

// Either may be NULL.
qt_status qt_attachments_equal(const qt_attachment *a, const qt_attachment *b, bool *equal, qt_error *err);

// Only what both hold is compared, and nothing that merely says how the weights are stored.
qt_status qt_compare_descriptions(const qt_state_dict *first, const qt_state_dict *second, qt_arena *arena,
                                  qt_disagreements *found, qt_error *err);

// If one is a GGUF file and the other a model of its family from transformers, gives the first that model's
// names. Their tokenizers are described in different terms, so this compares the tokens, unless `found` is
// NULL, and drops those files. Stacks of experts are split unless both have as many tensors.
qt_status qt_align_with_gguf(qt_state_dict *first, qt_state_dict *second, qt_arena *arena,
                             qt_disagreements *found, qt_error *err);

// Fills an empty dict with the mean of checkpoints that agree. Its tensors are summed when they are read, so
// the inputs must outlive it.
qt_status qt_average(const qt_state_dict *inputs, size_t count, qt_state_dict *mean,
                     const qt_reporter *reporter, qt_error *err);
