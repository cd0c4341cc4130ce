// llama.cpp's named mixes of block types, such as Q4_K_M: one type for most matrices, and more bits for some.
#pragma once

#include "ckpt/encodings/ggml.h"

// A model as llama.cpp sees it; convert/gguf/gguf.h fills one.
typedef struct qt_llama_cpp_model {
    const char **names; // for each tensor of the dict; NULL for one that its GGUF file lacks
    bool *transposed;   // likewise: the dict has it as [inputs, outputs]
    // Likewise. The experts of a stack all have its name.
    struct qt_stacked {
        int64_t matrix, matrices; // both 0 outside a stack
        size_t first;             // the tensor that is the stack's matrix 0, or else this one
    } * stacked;
    size_t count;

    int64_t blocks, heads, key_heads, experts; // 0 if it does not say
} qt_llama_cpp_model;

typedef struct qt_mix {
    const char *name;  // as a rule's encoding
    const char *type;  // of most matrices
    int64_t file_type; // its general.file_type
    struct qt_mix_exception {
        int part, when;
        const char *type;
    } exceptions[5]; // the first that applies counts
} qt_mix;

extern const qt_mix qt_mixes[]; // ends with an empty row

// Fills in a type for each of the model's tensors, or NULL where llama.cpp quantizes nothing. Rows that are
// not whole blocks of it are the caller's to see to.
qt_status qt_mix_types(const qt_mix *mix, const qt_llama_cpp_model *model, const qt_ggml_type **types,
                       qt_error *err);
