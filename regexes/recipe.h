// A recipe, in qtool's form or in fairseq's, as docs/recipes.md describes them. See plan.h for applying one.
#pragma once

#include "base/reporter.h"
#include "ckpt/encoding.h"
#include "regexes/pattern.h"

enum { QT_MAX_RULES = 50000, QT_MAX_STAGE = 10000 };

#define QT_LEAST_BUDGET_BITS 0.01
#define QT_MOST_BUDGET_BITS 64

// What becomes of a tensor that is not quantized.
typedef enum qt_precision {
    QT_PRECISION_KEEP,
    QT_PRECISION_F16,
    QT_PRECISION_BF16,
    QT_PRECISION_16_BITS, // whichever of the two holds its values
} qt_precision;

typedef struct qt_rule_pattern {
    const char *text;
    int line;
    qt_pattern *compiled;
} qt_rule_pattern;

typedef QT_VECTOR(qt_rule_pattern) qt_rule_patterns;

typedef struct qt_rule {
    int line;
    qt_rule_patterns match, except; // the first has one or more
    bool is_exact;                  // they may not leave out a final ".weight"
    uint64_t least_weights, least_bytes;
    unsigned roles;           // a bit for each qt_role_kind that it takes; 0 for any but buffers
    qt_encoding encoding;     // in fairseq's form, block size and centroids are looked up per tensor
    const struct qt_mix *mix; // chooses each tensor's block type in place of the encoding's; or NULL
    qt_precision precision;   // for a dense encoding, and for rows that no block type fits
    int stage;                // as written
    bool sets_axis;           // else the encoding's axes follow from the role
    bool drops_zeros;         // it may fill a pruned tensor's zeros
    bool falls_back;          // from pq to trellis, for a tensor with very small rows
    bool optional;            // it may match nothing
} qt_rule;

// One entry of `train:`.
typedef struct qt_recipe_flag {
    const char *name;  // "quant-noise-pq": without leading dashes, and with `-` for `_`
    const char *value; // as on a command line. A switch has NULL, "true" or "false"
    int line;
} qt_recipe_flag;

// One entry of `tasks:`. NULL leaves a choice open.
typedef struct qt_recipe_task {
    const char *name, *data;
    const char *kind, *label, *texts[2],
        *head_dims; // as --task, --label, --text, --text-pair and --head-dims
    bool sets_attention, attention;
} qt_recipe_task;

// It becomes part of tensors' names.
enum { QT_MAX_TASK_NAME = 64 };
#define QT_TASK_NAME_RULE "a task's name has up to 64 letters, digits, dashes and underscores; choose another"
bool qt_is_task_name(const char *name);

// What a model that we do not run has said of one of its tensors.
typedef struct qt_layer_hint {
    bool known, input_major, is_table, is_buffer, is_output;
} qt_layer_hint;

typedef struct qt_recipe {
    qt_arena arena;
    const char *name;                  // the path, or "preset NAME", for messages
    const char *text;                  // as it was written; NULL for the empty recipe of a budget
    const char *folder;                // what its paths are relative to
    const char *input, *output, *data; // already joined to `folder`; or NULL
    QT_VECTOR(qt_rule) rules;
    qt_precision rest;
    bool packs_masks; // even if nothing is quantized
    double bits;      // a budget for the whole file, per weight; or 0
    QT_VECTOR(qt_recipe_flag) train;
    QT_VECTOR(qt_recipe_task) tasks;
    // Set by the caller: the matrices that no rule takes are left for a budget to decide on.
    enum { QT_NO_BUDGET, QT_BUDGET_OF_TRELLIS, QT_BUDGET_OF_LIST } budget;
    const qt_layer_hint *hints;                 // likewise: one for each tensor, or NULL
    const struct qt_llama_cpp_model *llama_cpp; // likewise, if a rule has a mix
    const struct qt_fairseq_tables *fairseq;    // NULL in qtool's form
} qt_recipe;

// Each fills a zeroed recipe. A `path` in braces that names no file is the recipe's text.
qt_status qt_recipe_read(qt_recipe *recipe, const char *path, const qt_reporter *reporter, qt_error *err);
qt_status qt_recipe_preset(qt_recipe *recipe, const char *name, const qt_reporter *reporter, qt_error *err);
// From UTF-8 text. `name` stands for its path.
qt_status qt_recipe_parse(qt_recipe *recipe, const char *name, const char *text, const qt_reporter *reporter,
                          qt_error *err);

void qt_recipe_release(qt_recipe *recipe);
