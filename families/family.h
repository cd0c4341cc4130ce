// A family of models, as data: its settings, its layers and its heads, and how other programs know it. Each
// is one file here and one row in table.c. architecture.h turns the tables into the tensors of one model.
#pragma once

#include "ckpt/state_dict.h"
#include "families/heads.h"
#include "families/hparams.h"
#include "text/tokenizer/tokenizer.h"

// Where a layer goes in a transformer; see qt_stack, qt_block and qt_head. GGUF files have this order.
typedef enum qt_place {
    QT_AT_NOTHING, // a fresh model saves it, and nothing reads it

    QT_AT_TOKENS,
    QT_AT_POSITIONS,
    QT_AT_SINUSOIDS, // computed, and never saved
    QT_AT_SEGMENTS,
    QT_AT_BUCKET_BIAS, // T5's: what each head adds to the score of a key, by its distance
    QT_AT_TOKEN_NOISE, // the layer that fairseq adds for Quant-Noise
    QT_AT_TOKEN_PROJECTION,
    QT_AT_EMBEDDING_NORM,
    QT_AT_AFTER_EMBEDDING,
    QT_AT_FINAL_NORM,
    QT_AT_FINAL_PROJECTION,

    // In each block.
    QT_AT_ATTENTION_NORM,
    QT_AT_QKV, // one below the other; it fills the next three places
    QT_AT_Q,
    QT_AT_K,
    QT_AT_V,
    QT_AT_OUT,
    QT_AT_Q_NORM,
    QT_AT_K_NORM,
    QT_AT_ATTENTION_RESULT_NORM, // of what the sublayer adds to the residual stream
    QT_AT_DISTANCES,
    QT_AT_POSITION_BIAS,
    QT_AT_SEGMENT_BIAS,
    QT_AT_CONTENT_BIAS,
    QT_AT_SEGMENT_KEYS,
    QT_AT_CROSS_NORM,
    QT_AT_CROSS_QKV,
    QT_AT_CROSS_Q,
    QT_AT_CROSS_K,
    QT_AT_CROSS_V,
    QT_AT_CROSS_OUT,
    QT_AT_FFN_NORM,
    QT_AT_FFN_RESULT_NORM,
    QT_AT_GATE_AND_UP, // one below the other
    QT_AT_GATE,
    QT_AT_UP,
    QT_AT_DOWN,
    QT_AT_ROUTER, // a block with experts has these four in place of the three above
    QT_AT_EXPERT_GATE,
    QT_AT_EXPERT_UP,
    QT_AT_EXPERT_DOWN,

    // In the head.
    QT_AT_TRANSFORM,
    QT_AT_HEAD_NORM,
    QT_AT_OUTPUT,
    QT_AT_OUTPUT_BIAS,
    QT_AT_END_TRANSFORM,
    QT_AT_END_NORM,
    QT_AT_END_OUTPUT,
    QT_AT_ANSWER_TRANSFORM,
    QT_AT_ANSWER_OUTPUT,
    QT_PLACE_COUNT,
} qt_place;

// How a fresh tensor starts.
typedef struct qt_init {
    enum { QT_INIT_CONSTANT, QT_INIT_UNIFORM, QT_INIT_NORMAL } kind;
    double scale;    // the value, the bound or the deviation
    bool zeroes_row; // for an embedding's padding
    int64_t row;
} qt_init;

// As PyTorch starts a layer with that many inputs.
qt_init qt_uniform_for(int64_t inputs);

struct qt_layer;

// A row of a table of layers: a weight, and perhaps a bias. Rows are in the order in which a fresh model
// saves them, those of a block lie together, and a table ends with {0}. Of several rows for one place, the
// first that applies fills it.
typedef struct qt_layer_row {
    qt_place place;
    // After the prefix of its stack and block. A * stands for "weight" and for "bias", and a # for the number
    // of an expert.
    const char *name;
    // llama.cpp's name, without its ending, and without its block unless a # stands for that.
    const char *gguf;
    qt_hparam shape[3];
    qt_hparam bias;         // it has one if this holds. A norm has one unless it is an RMS norm
    qt_hparam when, unless; // the row applies if the first holds and the second does not
    qt_hparam tied;         // if this holds, it is the token table that came last
    bool optional;          // it applies only to a checkpoint that has the weight...
    qt_hparam made_if;      // ...and to a fresh model if this holds
    bool frozen;            // it is a buffer, which training leaves alone
    qt_role role;           // where name and shape would mislead roles.h
    // Without this, gains start as 1, other vectors as 0, and the rest normal with QT_HP_DEVIATION.
    void (*start)(struct qt_layer *layer, const qt_hparams *hp);
} qt_layer_row;

// The role of a matrix that is stored as [inputs, outputs...].
#define QT_INPUTS_FIRST \
    { QT_ROLE_MATRIX, .input_axes = 1 << 0 }

static inline bool qt_has_inputs_first(const qt_layer_row *row) {
    return row->role.input_axes == 1 << 0;
}

struct qt_architecture;

// For what a table cannot say. It runs once the tables of settings are read.
typedef void qt_adjustment(struct qt_architecture *arch, qt_hparams *hp);

typedef struct qt_stack_form {
    const char *prefix; // of its tensors. transformers leaves it out in a model that is saved without a head
    const char *blocks; // what comes between that and a block's number
    const qt_setting *settings[2];
    qt_adjustment *adjust;
    const qt_layer_row *layers;
} qt_stack_form;

// A table of heads ends with {0}. A checkpoint has the last one whose marker it holds.
typedef struct qt_head_form {
    qt_head_kind kind;        // QT_HEAD_CLASSES stands for QT_HEAD_NUMBER and QT_HEAD_LABELS too
    const char *class_ending; // "ForMaskedLM"
    const char *marker;       // a tensor that only this head has; NULL for the head that a body has anyway
    bool ends_follow_starts;
    const qt_setting *settings;
    qt_adjustment *adjust;
    const qt_layer_row *layers; // with whole names
} qt_head_form;

// The keys of a config beside those in the tables of settings, with a space between them.
// tests/peers/hf/test_settings.py fails when the installed transformers has one that a family does not know.
typedef struct qt_config_keys {
    const char *read;     // by a function
    const char *harmless; // to float32 arithmetic, with the heads that qtool runs
    const char *refused;  // unless false, 0 or empty
} qt_config_keys;

// transformers stores a tied tensor once, and ties it again when it loads. That goes by names alone, so a tie
// holds for every model that has them, and only one family lists it. A table ends with {0}.
typedef struct qt_tie {
    const char *target, *name;
    bool by_default;       // when the config is silent; else that depends on the model's type
    const char *marker;    // a tensor that shows that the model has this head; NULL to ask the config
    const char *neighbour; // a tensor that shows that a missing target has this name; or NULL
} qt_tie;

typedef struct qt_gguf_key {
    const char *key; // after the architecture's name
    qt_hparam value;
} qt_gguf_key;

enum { QT_GGUF_USUAL_ROPES = 1 << QT_ROPE_DEFAULT | 1 << QT_ROPE_LINEAR | 1 << QT_ROPE_YARN };

// How llama.cpp knows a family.
typedef struct qt_gguf_form {
    const char *name;        // NULL if qtool cannot write it
    const qt_gguf_key *keys; // ends with {0}
    // Settings that llama.cpp does not read, each with the JSON texts that mean what it computes.
    struct qt_gguf_assumption {
        const char *key, *values;
    } assumes[3];
    bool only_embeds;             // qtool writes it only with the modules of sentence-transformers
    bool interleaves_rotary_rows; // it turns rows 2i and 2i + 1 of a head together
    unsigned rope_types;          // that it takes beside QT_GGUF_USUAL_ROPES, a bit each
    bool has_window;              // as a key
    int window_period; // it heeds that key as QT_WINDOW_PERIODIC does; 0 if it attends to every token anyway
    double (*query_scalar)(const qt_hparams *hp);   // the QT_HP_QUERY_SCALAR that it assumes; or NULL
    const char *(*objection)(const qt_hparams *hp); // why it cannot run a model, or NULL
} qt_gguf_form;

// What runs a family, in model/.
typedef enum qt_network { QT_TRANSFORMER, QT_LSTM, QT_QUANT_LSTM, QT_AWD_LSTM, QT_BILSTM } qt_network;

// A setting of a recurrent model that an option may give.
typedef struct qt_flag_default {
    const char *setting;
    const char *json; // NULL if it follows from others
} qt_flag_default;

struct qt_shape_reader;

typedef struct qt_family {
    const char *name; // an architecture's "name", which is config.json's model_type
    qt_network network;
    // Shell patterns for tensors that have no bearing on the function, then NULL. The first that matches
    // decides, and one that starts with ! says no.
    const char *const *spare;

    // A transformer.
    qt_stack_form encoder, body; // the first has no layers unless it translates
    const qt_head_form *heads;
    qt_config_keys keys;
    qt_gguf_form gguf;

    // One from transformers.
    const char *class_stem; // "Bert", as in BertForMaskedLM
    // The object in the config that holds the body's settings, if the model has other parts too. The tensors
    // of those are spare.
    const char *text_config;
    qt_window_rule window;
    qt_rope_form rope;
    const qt_tie *ties;
    // Every name that a checkpoint may give the token table which both stacks share, then NULL; or NULL.
    const char *const *token_tables;
    qt_usual_tokenizer tokenizer;

    // One from fairseq.
    const char *fairseq_task; // as its checkpoints record it; NULL for any other family

    // A recurrent one.
    bool reads_series;            // of numbers, and no words
    bool models_language;         // or can, under that head
    bool has_tasks;               // and a named head for each, as in jiant
    bool rounds_values;           // its weights and inputs, as it trains
    bool ends_in_batch_norm;      // which its output layer reads; that layer has no bias
    const char *head_prefix;      // of the layers of its one head, if that is not "head."
    const qt_flag_default *flags; // ends with {0}
    // Adds the settings that a bare state dict shows. Gives the ending of a tensor that it lacks, or NULL.
    const char *(*read_shapes)(struct qt_shape_reader *reader, json_t *settings);
} qt_family;

// Every family, then NULL.
extern const qt_family *const qt_families[];

// In capitals or not. NULL for an unknown name, and for none.
const qt_family *qt_family_named(const char *name);
// NULL unless the architecture is one of fairseq's.
const qt_family *qt_fairseq_family(const json_t *architecture);
// The family that runs the dict. Fails if there is none.
qt_status qt_family_of(const qt_state_dict *dict, const qt_family **family, qt_error *err);

// Whether the dict is one of fairseq's models, which read words by dictionaries unless they carry other
// means.
bool qt_is_fairseq_model(const qt_state_dict *dict);

// The part of a config that has the settings of the family's body.
json_t *qt_body_config(const qt_family *family, const json_t *config);

bool qt_is_spare(const qt_family *family, const char *tensor);
// The name of a stack's token table, after the prefix.
const char *qt_tokens_name(const qt_stack_form *stack);

// `name` if the dict has that tensor, and else the first of the family's `token_tables` that it has.
const char *qt_stored_tokens_name(const qt_family *family, const qt_state_dict *dict, const char *name);

// Refuses the keys that would change the family's function, and that nobody reads.
void qt_check_keys(qt_config *config, const qt_family *family);
