// A task: DATA as a model sees it, in its languages, through its codec and within its limits.
//
//     qt_task_open -> qt_split_load (tasks/split.h) -> qt_batch_fill (tasks/batch.h)
#pragma once

#include "convert/formats.h"
#include "model/decoding/model_task.h"
#include "regexes/recipe.h"
#include "tasks/files/dataset.h"
#include "tasks/kinds.h"

typedef struct qt_task_options {
    const char *name;   // --task; NULL follows the model and the data
    const char *select; // --select: which of the checkpoint's state dicts is the model
    qt_dataset_options dataset;
    qt_vocabulary_options vocabulary;           // `given` is filled in from the model
    const char *dictionary_folder;              // --dict-dir, for a checkpoint that has no vocabulary
    int64_t tokens_per_sample;                  // 0: the model's own
    const char *break_mode;                     // "none", "complete" or "eos"; NULL: the model's own
    int64_t max_tokens, batch_size;             // if both are 0, about QT_DEFAULT_MAX_TOKENS
    int64_t max_tokens_valid, batch_size_valid; // 0: as above
    int64_t batch_size_multiple;
    bool skip_overlong; // outside training, which always skips
    bool truncate_source, joins_valid_shards;
    int64_t upsample_primary;

    // For a pretrained model. 0 and NULL mean the default.
    int64_t stride, first_tokens; // when text is scored
    double mask_probability;
    const char *label_column, *text_columns[2];
    const char *decimal_mark; // "point" or "comma"
    int64_t doc_stride, max_answer_length;
    const char *model_task, *prefix; // as in qt_task_choice
    qt_tokenizer *tokenizer;         // the model's, if it is open already
    bool unlabelled;                 // labels are not read, and need not be there
    bool labels_optional;            // a file of texts alone will do, where the task's reader can take one
    bool may_fit_head;               // so an embedder counts as a bare encoder, unless the data has pairs
    const char *prompt, *prompt_name, *document_prompt; // of an embedder

    // For a recurrent model, likewise.
    const char *sequence_column, *time_column, *features; // the last with commas between its names
    int64_t window;
    bool no_standardise, keeps_standardisation, variable_windows;
    const char *head, *vocab_file, *classes, *word_vectors;
    const qt_recipe_task *parts; // several tasks, in place of DATA
    size_t part_count;
} qt_task_options;

enum { QT_DEFAULT_MAX_TOKENS = 4096 };

// How to open the checkpoint of the model.
static inline qt_open_options qt_task_opening(const qt_task_options *options, const qt_reporter *reporter) {
    return (qt_open_options){
        .reporter = reporter, .select = options->select, .dictionary_folder = options->dictionary_folder};
}

static inline qt_task_choice qt_task_choice_of(const qt_task_options *options) {
    return (qt_task_choice){options->model_task, options->prefix, options->dataset.source_language,
                            options->dataset.target_language};
}

typedef enum qt_data_format { QT_DATA_TEXT, QT_DATA_TABLE, QT_DATA_QUESTIONS } qt_data_format;

// --sample-break-mode
typedef enum qt_break_mode {
    QT_BREAK_NONE,     // blocks of exactly the context, and a shorter last one
    QT_BREAK_COMPLETE, // as many whole lines as fit, and at least one
    QT_BREAK_EOS,      // a line each
} qt_break_mode;

typedef struct qt_task {
    const qt_task_kind *kind;
    const qt_convention *convention;
    qt_task_options options;
    const qt_reporter *reporter;
    qt_dataset dataset;
    qt_data_format format;
    qt_codec codec;           // empty for series
    int64_t usable_ids;       // a tokenizer's below it have both a token and an embedding
    int64_t context;          // the most tokens in a sequence
    qt_break_mode break_mode; // of a fairseq language model
    qt_model_task model_task; // of a pretrained translator
    int head;                 // of the model, if it has several
    struct qt_task *parts;    // a recipe's tasks
    size_t part_count;
    qt_arena arena;
} qt_task;

static inline const struct qt_reader *qt_task_reader(const qt_task *task) {
    return task->kind->readers[task->convention->id];
}

// `model` is bound, or NULL if it is yet to be made; then the vocabularies come from the data.
qt_status qt_task_open(qt_task *task, const char *path, const qt_task_options *options, const qt_model *model,
                       const qt_reporter *reporter, qt_error *err);
void qt_task_release(qt_task *task);

// For several tasks, whether any has it.
bool qt_task_has_split(const qt_task *task, const char *name);

// Fails unless a fairseq model of this kind can do what --task asks. `model` names it in the message.
qt_status qt_task_check_fairseq(const qt_task_options *options, const char *model, bool has_encoder,
                                qt_error *err);

qt_status qt_task_check_head(const qt_task *task, const qt_model *model, qt_error *err);

// For a file of texts alone.
qt_status qt_fail_unlabelled(const qt_task *task, const char *path, qt_error *err);

// The flags that ask for another head than the one that would do.
typedef struct qt_head_options {
    bool new_classes, full_squad_head;
} qt_head_options;

// Fails unless a flag has asked for the task: the name of a column is too little to lose a trained head for.
qt_status qt_check_head_may_go(const qt_task_options *task, qt_head_options options, const char *model,
                               const char *purpose, const char *data, qt_error *err);

// If the model needs another head to be trained on this split, fills an empty `fitted` with the model under
// that head. It borrows from the model's dict.
qt_status qt_task_fit_head(const qt_task *task, const qt_model *model, const char *split,
                           qt_head_options options, uint64_t seed, qt_state_dict *fitted, qt_error *err);

// Stores a fairseq model's vocabularies, languages and sample length in a dict that has an architecture.
qt_status qt_task_describe(const qt_task *task, qt_state_dict *dict, qt_error *err);

// The flags' kind of data and languages, completed from the model, which may be NULL.
qt_dataset_options qt_task_dataset_options(const qt_task_options *options, const qt_model *model);
