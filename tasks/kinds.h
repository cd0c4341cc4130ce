// The kinds of task, and the conventions by which models read their data. Both are rows of a table: what
// differs between them is a field here.
#pragma once

#include "model/model.h"
#include "tasks/scores.h"

struct qt_batch;
struct qt_classes;
struct qt_pick;
struct qt_split;
struct qt_task;

// Groups of the flags in qt_task_options. A task uses those of its reader and of its convention, and any
// other that is given gets a notice.
typedef enum qt_task_flags {
    QT_USES_CONTEXT = 1 << 0,
    QT_USES_STRIDE = 1 << 1,
    QT_USES_FIRST_TOKENS = 1 << 2,
    QT_USES_MASKS = 1 << 3,
    QT_USES_LABELS = 1 << 4,
    QT_USES_TEXT_COLUMNS = 1 << 5,
    QT_USES_PASSAGES = 1 << 6,
    QT_USES_PAIRS = 1 << 7,
    QT_USES_VARIABLE_WINDOWS = 1 << 8,
    QT_USES_FAIRSEQ_DATA = 1 << 9,
    QT_USES_WORDS = 1 << 10,
    QT_USES_SERIES = 1 << 11,
    QT_USES_RECURRENT_FILES = 1 << 12,
    QT_USES_HEAD = 1 << 13,
    QT_USES_PREFIX = 1 << 14, // and the languages that choose it
    QT_USES_CLASS_NAMES = 1 << 15,
    QT_USES_PROMPTS = 1 << 16,
} qt_task_flags;

typedef enum qt_convention_id {
    QT_FAIRSEQ,
    QT_TRANSFORMERS,
    QT_RECURRENT_WORDS,
    QT_RECURRENT_SERIES,
    QT_CONVENTIONS,
} qt_convention_id;

// How a model's home library finds and reads data. qtool does likewise, so that the results compare.
typedef struct qt_convention {
    qt_convention_id id;
    const char *name; // for messages: "a fairseq model"
    // Settles the task's kind, files, codec and context. Its options, its reporter and any kind that --task
    // names are set.
    qt_status (*open)(struct qt_task *task, const char *path, const qt_model *model, qt_error *err);
    // Of each split once it is loaded; or NULL.
    qt_status (*check)(const struct qt_split *split, const qt_model *model, qt_error *err);
    qt_task_flags flags;
    bool reads_corpora; // by lines and in shards; the checkpoint records their languages and dictionaries
    bool reads_arrays;  // .npz files
    bool pretrained;    // the model gets the head that its task needs, and its settings are a config.json
} qt_convention;

extern const qt_convention qt_conventions[QT_CONVENTIONS];

// The loss of a model that ignores its input, which a run must get below.
typedef qt_status qt_baseline_loss(const struct qt_split *split, double *loss, qt_error *err);

typedef struct qt_baseline {
    qt_baseline_loss *measure;
    const char *unit, *guess, *advice; // for the warning about a run that does not
} qt_baseline;

typedef qt_status qt_class_finder(struct qt_classes *classes, const struct qt_task *task, const char *path,
                                  qt_error *err);
qt_class_finder qt_classes_of_label_sets, qt_classes_of_tags;

typedef struct qt_task_kind {
    const char *name; // --task
    qt_head_kind head;
    bool parallel;                                   // an example has a source too
    bool predicts_tokens;                            // so plain text will do
    bool labelled;                                   // a column of a table holds what it predicts
    bool answers;                                    // `predict` gives its answer for any text
    const struct qt_reader *readers[QT_CONVENTIONS]; // NULL where such a model cannot do it
    void (*label)(const struct qt_split *split, struct qt_pick pick, struct qt_batch *batch);
    const struct qt_scorer *scorer;
    unsigned metrics;            // a bit for each qt_metric, beside the two losses
    qt_metric best_by;           // chooses the best checkpoint where no flag does
    const qt_baseline *baseline; // or NULL
    // For a pretrained model.
    int64_t context;               // where no flag gives one; 0 for all that the model takes
    bool truncates;                // at the tokenizer's model_max_length
    qt_class_finder *find_classes; // for a new head, unless a column holds one in each row
    const char *needs;             // for messages: what a file must have, if its reader can take texts alone
} qt_task_kind;

// The choices of --task.
#define QT_TASK_NAMES                                                                         \
    "translation", "language_modeling", "masked_lm", "classification", "regression", "squad", \
        "multi_label_classification", "token_classification", "embedding"

// Each is NULL if there is none.
const qt_task_kind *qt_task_kind_named(const char *name);
const qt_task_kind *qt_task_kind_for(qt_head_kind head, bool parallel);
const qt_task_kind *qt_task_kind_of(const qt_model *model);

bool qt_model_has_metric(const qt_model *model, qt_metric metric);
