// A model of sentence-transformers: a transformer, and the modules that make one vector of its states. They
// are files of its folder, which travel with the weights as attachments.
#pragma once

#include "ckpt/state_dict.h"
#include "kernels/descriptors.h"

// In the order in which an older config joins them.
typedef enum qt_pooling_mode {
    QT_MODE_FIRST,
    QT_MODE_MAX,
    QT_MODE_MEAN,
    QT_MODE_ROOT_MEAN,     // the sum over the root of the length
    QT_MODE_WEIGHTED_MEAN, // by position, counted from 1
    QT_MODE_LAST,
    QT_POOLING_MODES,
} qt_pooling_mode;

typedef enum qt_similarity { QT_COSINE, QT_DOT, QT_EUCLIDEAN, QT_MANHATTAN } qt_similarity;

// One that follows the pooling.
typedef struct qt_embedder_module {
    const char *folder; // of a Dense module; NULL for Normalize
    int64_t inputs, outputs;
    bool has_bias;
    qt_activation_kind activation;
} qt_embedder_module;

typedef struct qt_named_prompt {
    const char *name, *text;
} qt_named_prompt;

typedef struct qt_embedder {
    int64_t max_length; // in tokens, with the frame; 0 leaves it to the tokenizer
    bool lowers_case;
    QT_VECTOR(qt_named_prompt) prompts;
    const char *default_prompt; // its text, or ""
    bool pools_prompt;
    QT_VECTOR(qt_pooling_mode) modes; // their results are joined
    QT_VECTOR(qt_embedder_module) modules;
    int64_t whole_width, width; // of the last module's result, and of the part that truncate_dim keeps
    qt_similarity similarity;
} qt_embedder;

// Whether it has a modules.json, other than that of a cross-encoder or a sparse encoder.
qt_status qt_is_embedder(const qt_state_dict *dict, bool *embeds, qt_error *err);
// Fills a zeroed one, for a transformer of that width. What is not understood is refused.
qt_status qt_embedder_read(qt_embedder *embedder, const qt_state_dict *dict, int64_t width, qt_arena *owner,
                           qt_error *err);
// [outputs, inputs] and, if it has one, [outputs].
qt_status qt_embedder_read_dense(const qt_state_dict *dict, const qt_embedder_module *dense, qt_arena *owner,
                                 float **weight, float **bias, qt_error *err);

const char *qt_embedder_prompt(const qt_embedder *embedder, const char *name); // its text, or NULL
const char *qt_pooling_mode_name(qt_pooling_mode mode);

// Makes a model an embedder that pools in this way, and normalises.
qt_status qt_embedder_attach(qt_state_dict *dict, qt_pooling_mode mode, int64_t width, qt_error *err);
// For a model that gets another head.
qt_status qt_embedder_detach(qt_state_dict *dict, qt_error *err);
