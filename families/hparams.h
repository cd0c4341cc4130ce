// The hyperparameters of a stack of transformer blocks and of its head, under one set of names. A family's
// table of settings says which key of its config gives each, and its table of layers is written in them.
#pragma once

#include "base/settings.h"
#include "families/limits.h"
#include "families/rope.h"

// One that a family does not list is 0. Put a new one last in its group, which decides how its key is read.
typedef enum qt_hparam {
    QT_HP_NONE, // ends a table or a shape

    // Sizes.
    QT_HP_VOCABULARY,
    QT_HP_LAYERS,
    QT_HP_WIDTH,
    QT_HP_FFN_WIDTH,
    QT_HP_HEADS,
    QT_HP_KEY_HEADS,      // unlisted, as many as the heads
    QT_HP_HEAD_WIDTH,     // unlisted, the width split evenly
    QT_HP_TOKEN_WIDTH,    // of the embeddings, where they are projected to the width
    QT_HP_OUTPUT_WIDTH,   // of the stack's result, likewise
    QT_HP_MEMORY_WIDTH,   // of what cross attention reads
    QT_HP_POSITIONS,      // rows of their table, if there is one
    QT_HP_FIRST_POSITION, // the row of a sequence's first token
    QT_HP_SEGMENTS,
    QT_HP_EXPERTS,
    QT_HP_CHOSEN_EXPERTS, // for each token
    QT_HP_EXPERT_WIDTH,
    QT_HP_EXPERT_STEP, // the last block of every so many has experts
    QT_HP_FARTHEST,    // distances are clamped to this, if it is positive
    QT_HP_BUCKETS,     // into which T5 sorts them
    QT_HP_CLASSES,
    QT_HP_PADDING_ID, // that QT_POOL_LAST_UNPADDED passes over
    QT_HP_POOLING,
    QT_HP_GAIN_OFFSET,   // a norm's gain is this plus its weight
    QT_HP_WINDOW_PERIOD, // of QT_WINDOW_PERIODIC

    // Flags.
    QT_HP_CAUSAL,
    QT_HP_PRE_NORM,
    QT_HP_RMS_NORM, // and no norm has a bias
    QT_HP_EMBEDDING_NORM,
    QT_HP_FINAL_NORM,
    QT_HP_SCALES_TOKENS,   // by sqrt(width)
    QT_HP_SCALES_SCORES,   // by 1 / sqrt(head width)
    QT_HP_SCALES_BY_DEPTH, // the scores of block i by 1 / (i + 1)
    QT_HP_LEARNED_POSITIONS,
    QT_HP_FROZEN_POSITIONS,
    QT_HP_SINUSOIDS,
    QT_HP_VASWANI_SINUSOIDS, // with the frequencies of the paper, and not fairseq's
    QT_HP_ROTARY,
    QT_HP_QK_NORM,
    QT_HP_RELATIVE,      // attention, as in XLNet
    QT_HP_SKIPS_PADDING, // as in qt_stack
    QT_HP_SEGMENTS_ARE_TOKENS,
    QT_HP_SHARES_TOKENS, // with the encoder
    QT_HP_SCALES_OUTPUT, // of the stack, by 1 / sqrt(width)
    QT_HP_GATED,         // in a family whose feed-forward layers may be either
    QT_HP_TIED,          // the output layer is the token table

    // Flags that transformers reads by Python's truth.
    QT_HP_QKV_BIAS,
    QT_HP_NORMALISES_CHOSEN, // the weights of a token's experts add up to 1
    QT_HP_BALANCES_EXPERTS,  // training adds the auxiliary loss
    QT_HP_OUT_BIAS,
    QT_HP_FFN_BIAS,

    // Rates of dropout, as in qt_stack and qt_head.
    QT_HP_DROPOUT,
    QT_HP_EMBEDDING_DROPOUT,
    QT_HP_ATTENTION_DROPOUT,
    QT_HP_ATTENDED_DROPOUT,
    QT_HP_ACTIVATION_DROPOUT,
    QT_HP_FINAL_DROPOUT,
    QT_HP_ROUTER_JITTER,
    QT_HP_CLASSIFIER_DROPOUT, // for a head's table to refer to
    QT_HP_HEAD_INPUT_DROPOUT,
    QT_HP_HEAD_OUTPUT_DROPOUT,

    // A qt_activation_kind each.
    QT_HP_ACTIVATION,
    QT_HP_HEAD_ACTIVATION,

    QT_HP_EPSILON,      // of the norms
    QT_HP_QUERY_SCALAR, // unless 0, it stands for the head width in QT_HP_SCALES_SCORES
    QT_HP_SCORE_CAP,    // soft-capping, of attention's scores...
    QT_HP_LOGIT_CAP,    // ...and of the logits. Each is 0 for none, which a null key means
    QT_HP_DEVIATION,    // of a fresh matrix
    QT_HP_BALANCE,      // the factor of the experts' auxiliary loss
    QT_HP_REQUIRED,     // no value: the key must be absent, or hold the row's text

    // These follow from the others.
    QT_HP_ALWAYS,
    QT_HP_ONE,
    QT_HP_TWO,
    QT_HP_TWO_WIDTHS,
    QT_HP_THREE_WIDTHS,
    QT_HP_FOUR_WIDTHS,
    QT_HP_WIDTH_PER_HEAD,
    QT_HP_QUERY_WIDTH,
    QT_HP_KEY_WIDTH,
    QT_HP_QKV_WIDTH,
    QT_HP_TWO_FFN_WIDTHS,
    QT_HP_UNTIED,
    QT_HP_PROJECTS_TOKENS,
    QT_HP_PROJECTS_OUTPUT,
    QT_HP_MEMORY_IS_AS_WIDE,
    QT_HP_COUNT,
} qt_hparam;

typedef struct qt_hparams {
    double of[QT_HP_COUNT];
    const json_t *dense_blocks; // borrowed: the numbers of further blocks without experts; or NULL
    qt_rope rope;
    qt_rope sliding_rope; // no pairs unless the layers that slide have their own
    int64_t window;       // in tokens; 0 if no layer slides
    bool slides[QT_MAX_LAYERS];
    int64_t cache_window; // of QT_WINDOW_IN_CACHE; or 0
} qt_hparams;

static inline int64_t qt_hp_int(const qt_hparams *hp, qt_hparam which) {
    return (int64_t)hp->of[which];
}

static inline float qt_hp_float(const qt_hparams *hp, qt_hparam which) {
    return (float)hp->of[which];
}

static inline bool qt_hp_is(const qt_hparams *hp, qt_hparam which) {
    return hp->of[which] != 0;
}

// A row of a table of settings. Rows are read in order, and a table ends with {0}.
typedef struct qt_setting {
    qt_hparam hparam;
    const char *key; // in the config; NULL if the family fixes the value
    // The value without the key. If there are two, `usual` is for an absent key and `same_as` for a null one.
    double usual;
    qt_hparam same_as;
    const char *text;        // in their place, for an activation's key or a requirement
    bool negated;            // a flag whose key says the opposite
    bool own_key_only;       // a size's common name is that of the encoder's
    int64_t plus;            // is added to a size
    int64_t lowest, highest; // of a size, where they are not the usual ones
    const char *flag;        // the option of `train` that sets the key in a pretrained model
} qt_setting;

// Which layers of a decoder from transformers attend within a sliding window.
typedef enum qt_window_rule {
    QT_NO_WINDOW,
    QT_WINDOW_IN_CACHE, // none does, but the cache forgets
    QT_WINDOW_IF_GIVEN, // every layer, if there is a sliding_window
    QT_WINDOW_IF_USED,  // every layer, with use_sliding_window
    // The rest follow layer_types, if there are any.
    QT_WINDOW_EVERY_LAYER, // Mistral's
    QT_WINDOW_PERIODIC,    // Gemma's: all but the last of each QT_HP_WINDOW_PERIOD layers
    QT_WINDOW_LATE_LAYERS, // Qwen's: with use_sliding_window, from max_window_layers on
} qt_window_rule;

// A model's config, while it is being read.
typedef struct qt_config {
    qt_settings settings;
    bool of_transformers; // so a size's common name, such as hidden_size, overrides the family's own
    bool for_export;      // so what only running needs is left unread
} qt_config;

// Fails, saying that the model uses what the format describes, and what can still be done with it.
void qt_config_refuse(qt_config *config, const char *format, ...) QT_PRINTF(2);
// Refuses a key that holds any text but this.
void qt_config_require(qt_config *config, const char *key, const char *text);

// `table` may be NULL.
void qt_read_settings(qt_config *config, const qt_setting *table, qt_hparams *hp);
// Fills in the heads' sizes if no table did, and checks that they fit.
void qt_settle_heads(qt_config *config, qt_hparams *hp);
bool qt_slides_periodically(int64_t layer, int64_t period);
void qt_read_window(qt_config *config, qt_window_rule rule, qt_hparams *hp);

// At least 0 and below 1.
float qt_read_rate(qt_settings *settings, const char *key, double fallback);
