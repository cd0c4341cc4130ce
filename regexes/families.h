// Tensors that a plan must treat specially: those that llama.cpp needs in floats, and saved masks.
#pragma once

#include "ckpt/state_dict.h"

// Then its tensors have llama.cpp's names, and their inputs along the last axis.
static inline bool qt_is_from_gguf(const qt_state_dict *dict) {
    return qt_state_dict_attachment(dict, QT_GGUF_HEADER_ATTACHMENT) != NULL;
}

#define QT_GGUF_TOKEN_TYPES "token_types.weight"
#define QT_GGUF_TOKEN_TABLE "token_embd.weight"
#define QT_GGUF_ROPE_DIVISORS "rope_freqs.weight"
#define QT_GGUF_SHORT_DIVISORS "rope_factors_short.weight"
#define QT_GGUF_LONG_DIVISORS "rope_factors_long.weight"

// Whether it is a language model from GGUF that nobody has renamed.
static inline bool qt_has_gguf_names(const qt_state_dict *dict) {
    return qt_is_from_gguf(dict) && qt_state_dict_find(dict, QT_GGUF_TOKEN_TABLE);
}

// By a tensor's name in GGUF. llama.cpp computes with the first kind only in F32, and aborts on any other
// type. It never quantizes the second kind, which includes the first.
bool qt_llama_cpp_needs_f32(const char *name);
bool qt_llama_cpp_never_quantizes(const char *name);

// The causal mask [1, 1, N, N] that GPT-2 and its relatives save in each layer. It is no weight.
bool qt_tensor_is_mask(const qt_tensor *tensor);
// An encoding that holds such a mask exactly; dense if that would save nothing.
qt_encoding qt_mask_encoding(const qt_tensor *mask);
