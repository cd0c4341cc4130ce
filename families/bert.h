// The tables of BERT's that other encoders share.
#pragma once

#include "families/family.h"

// A linear layer with a bias.
#define QT_BIASED(outputs, inputs) .shape = {outputs, inputs}, .bias = QT_HP_ALWAYS

// A masked head's output layer has its bias under a second name too, which may be the only one saved. Untied,
// transformers has both, and uses the output layer's.
// clang-format off
#define QT_MASKED_OUTPUT(head)                                                                              \
    {QT_AT_OUTPUT, head ".decoder.weight", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}, .tied = QT_HP_TIED},   \
    {QT_AT_NOTHING, head ".bias", .shape = {QT_HP_VOCABULARY}, .when = QT_HP_UNTIED},                       \
    {QT_AT_OUTPUT_BIAS, head ".decoder.bias", .shape = {QT_HP_VOCABULARY}, .optional = true,                \
     .made_if = QT_HP_UNTIED},                                                                              \
    {QT_AT_OUTPUT_BIAS, head ".bias", .shape = {QT_HP_VOCABULARY}}
// clang-format on

#define QT_TAGGER(own_settings)                                                                  \
    {                                                                                            \
        QT_HEAD_TAGS, "ForTokenClassification", "classifier.weight", .settings = (own_settings), \
                                                                     .layers = qt_tagger_layers  \
    }

// llama.cpp has only the tanh approximation of GELU, which is within 5e-4 of it.
#define QT_BERT_GGUF(activation_key)                                                                    \
    {                                                                                                   \
        "bert", qt_bert_gguf_keys, .only_embeds = true, .assumes = {                                    \
            {activation_key, "gelu gelu_python gelu_new gelu_pytorch_tanh gelu_python_tanh gelu_fast"}, \
            {"position_embedding_type", "absolute"}                                                     \
        }                                                                                               \
    }

#define QT_BERT_KEYS \
    { .harmless = "embedding_size attention_dropout sliding_window layer_types", .refused = "is_decoder" }

extern const qt_setting qt_bert_settings[], qt_masked_settings[], qt_tagger_settings[];
extern const qt_layer_row qt_bert_layers[], qt_span_layers[], qt_tagger_layers[];
extern const qt_head_form qt_roberta_heads[];
extern const qt_gguf_key qt_bert_gguf_keys[];
extern const char *const qt_bert_spare[];
