// The tables that Gemma 2 and Gemma 3 share.
#pragma once

#include "families/llama.h"

// A family's own table comes after this one. It gives the vocabulary, the positions, the caps and the period
// of the sliding window.
extern const qt_setting qt_gemma_settings[];
extern const qt_setting qt_gemma_head_settings[], qt_gemma_classifier_settings[];
extern const qt_layer_row qt_gemma_layers[];

// llama.cpp has no key for query_pre_attn_scalar. It knows the model of 27 billion weights by its layers.
double qt_gemma_gguf_query_scalar(const qt_hparams *hp, int64_t layers_of_27b);
const char *qt_gemma_gguf_objection(const qt_hparams *hp);

#define QT_GGUF_ASSUMES_GELU_TANH                                                           \
    .assumes = {{"hidden_activation", "gelu_pytorch_tanh gelu_new gelu_fast gelu_accurate " \
                                      "gelu_python_tanh"}}
