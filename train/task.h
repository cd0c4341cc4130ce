// DATA as a model sees it: in its languages and vocabularies, and within its limits.
#pragma once

#include "convert/formats.h"
#include "model/model.h"
#include "train/data/batch.h"

typedef struct qt_task_options {
    const char *select; // --select: which of the checkpoint's state dicts is the model
    qt_dataset_options dataset;
    qt_vocabulary_options vocabulary;           // `given` is filled in from the model
    const char *dictionary_folder;              // --dict-dir, for a checkpoint that has no vocabulary
    int64_t tokens_per_sample;                  // 0: the model's own
    const char *break_mode;                     // "none", "complete" or "eos"; NULL: the model's own
    int64_t max_tokens, batch_size;             // if both are 0, QT_DEFAULT_MAX_TOKENS
    int64_t max_tokens_valid, batch_size_valid; // 0: as above
    int64_t batch_size_multiple;
    bool skip_overlong; // outside training, which always skips
} qt_task_options;

enum { QT_DEFAULT_MAX_TOKENS = 4096 };

// How to open the checkpoint of the model.
static inline qt_open_options qt_task_opening(const qt_task_options *options, const qt_reporter *reporter) {
    return (qt_open_options){reporter, options->select, options->dictionary_folder};
}

typedef struct qt_task {
    qt_task_options options;
    qt_dataset dataset;
    qt_vocabularies vocabularies;
    qt_corpus_options corpus;
    const qt_reporter *reporter;
} qt_task;

// `model` is bound, or NULL if it is yet to be made; then the vocabularies come from the data.
qt_status qt_task_open(qt_task *task, const char *path, const qt_task_options *options, const qt_model *model,
                       const qt_reporter *reporter, qt_error *err);
void qt_task_release(qt_task *task);

// Stores the vocabularies, languages and sample length in a dict that has an architecture.
qt_status qt_task_describe(const qt_task *task, qt_state_dict *dict, qt_error *err);

// The flags' kind of data and languages, completed from the model, which may be NULL.
qt_dataset_options qt_task_dataset_options(const qt_task_options *options, const qt_model *model);

typedef struct qt_split {
    qt_corpus corpus;
    qt_batch_plan plan;
} qt_split;

// The seed breaks ties in length. Only an evaluation split keeps its reference text.
qt_status qt_split_load_for_training(qt_split *split, const qt_task *task, const qt_model *model,
                                     const char *name, uint64_t seed, qt_error *err);
qt_status qt_split_load_for_evaluation(qt_split *split, const qt_task *task, const qt_model *model,
                                       const char *name, qt_error *err);
void qt_split_release(qt_split *split);

static inline qt_model_input qt_batch_input(const qt_batch *batch) {
    return (qt_model_input){.source = {batch->count, batch->source_ids, batch->source_offsets},
                            .target = {batch->count, batch->decoder_input, batch->target_offsets},
                            .labels = batch->target_ids};
}
