// The tables of Llama's that other decoders share.
#pragma once

#include "families/family.h"

// A relative's own table comes after this one. It gives the width of the feed-forward layer, the positions,
// the key heads, the width of a head and the biases.
extern const qt_setting qt_llama_settings[];
extern const qt_layer_row qt_llama_layers[], qt_lm_head_layers[], qt_score_layers[];
extern const qt_setting qt_llama_head_settings[];
extern const qt_head_form qt_llama_heads[];
extern const char *const qt_llama_spare[];
extern const qt_gguf_key qt_llama_gguf_keys[];
// An objection, where llama.cpp takes the heads to fill the width.
const char *qt_gguf_needs_full_heads(const qt_hparams *hp);

// The keys of biases are harmless to a relative whose table does not read them.
#define QT_LLAMA_KEYS_AND(also_read)                                                         \
    {                                                                                        \
        .read = QT_ROPE_KEYS " sliding_window use_sliding_window max_window_layers "         \
                             "layer_types " also_read,                                       \
        .harmless = "pretraining_tp attention_bias mlp_bias", .refused = "rope_interleaved", \
    }

#define QT_LLAMA_KEYS QT_LLAMA_KEYS_AND("")

// The rows of qt_llama_gguf_keys, for a relative that has more.
#define QT_LLAMA_GGUF_KEYS                                                                            \
    {".context_length", QT_HP_POSITIONS}, {".embedding_length", QT_HP_WIDTH},                         \
        {".block_count", QT_HP_LAYERS}, {".feed_forward_length", QT_HP_FFN_WIDTH},                    \
        {".attention.head_count", QT_HP_HEADS}, {".attention.head_count_kv", QT_HP_KEY_HEADS},        \
        {".attention.key_length", QT_HP_HEAD_WIDTH}, {".attention.value_length", QT_HP_HEAD_WIDTH}, { \
        ".attention.layer_norm_rms_epsilon", QT_HP_EPSILON                                            \
    }

#define QT_GGUF_ASSUMES_SILU .assumes = {{"hidden_act", "silu swish"}}
