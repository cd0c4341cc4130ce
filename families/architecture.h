// The layers of one transformer: its family's tables, worked out with its config and with the tensors that it
// has. model/ binds an architecture, and convert/gguf/ exports one.
#pragma once

#include "families/family.h"

typedef struct qt_layer {
    const qt_layer_row *row;
    bool in_encoder, in_head;
    int64_t block;             // -1 outside them
    int64_t expert;            // whose matrix it is; else 0
    const char *module;        // the name of its sublayer, for messages; NULL outside the blocks
    const char *weight, *bias; // the tensors' whole names; the second may be NULL
    const char *tied_to;       // or NULL
    qt_shape shape, bias_shape;
    bool inputs_first; // the weight is [inputs, outputs]
    float gain_offset; // of a norm
    qt_init init, bias_init;
} qt_layer;

typedef enum qt_architecture_use {
    QT_TO_RUN,    // a checkpoint, whose tensors choose its head and among the rows for a place
    QT_TO_MAKE,   // a fresh model, whose config names its class
    QT_TO_EXPORT, // a language model, by its config alone. Names lack the prefix
} qt_architecture_use;

typedef struct qt_architecture {
    // Set these, and leave the rest zeroed.
    const qt_family *family;
    qt_architecture_use use;
    const qt_state_dict *existing; // the checkpoint, or a fresh model's donor; or NULL

    bool of_gguf; // the checkpoint to run has llama.cpp's names, axes and order of rows
    qt_config config;
    qt_hparams encoder, body; // the head's are among the body's
    const qt_head_form *head; // or NULL
    qt_head_kind head_kind;
    QT_VECTOR(qt_layer) layers; // in the order in which they are saved
    qt_arena arena;
} qt_architecture;

qt_status qt_architecture_make(qt_architecture *arch, const json_t *config, qt_error *err);
void qt_architecture_release(qt_architecture *arch);

// The existing tensor of that name, or NULL. A donor's may lack the prefix.
const qt_tensor *qt_architecture_find(const qt_architecture *arch, const char *name);

// llama.cpp's name for a row's "weight" or "bias". `block` is -1 outside them. NULL when memory runs out.
const char *qt_gguf_name_of(qt_arena *arena, const qt_layer_row *row, int64_t block, const char *part);

// llama.cpp does not scale a stack's output, so in GGUF the gains of its last norm hold that factor. It is 0
// for any other layer.
float qt_gguf_gain_factor(const qt_architecture *arch, const qt_layer *layer);

// The class that config.json names, or "".
const char *qt_recorded_class(const json_t *config);
// Its problem_type, for a head that scores whole sequences.
const char *qt_problem_type(qt_head_kind kind);
