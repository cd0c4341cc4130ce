// What goes into a GGUF file, settled before any tensor is read. Private to this folder.
#pragma once

#include "base/reporter.h"
#include "ckpt/encodings/ggml.h"
#include "convert/gguf/header.h"
#include "families/family.h"

#define QT_GGUF_OTHER_FORMATS "use --to qtool or --to hf"

typedef struct qt_gguf_tensor {
    const char *name; // llama.cpp's
    const qt_tensor *source;
    bool transposes; // the source is [inputs, outputs]
    bool needs_f32;
    bool keeps_dtype;         // as an F64 vector or an F8 matrix, which is how a GGUF file had it
    float added;              // to each value of a vector
    float factor;             // of each, before that; 0 for none
    int64_t rotary_head;      // if not 0, the halves of each run of so many rows are interleaved
    int64_t matrix, matrices; // its place in a stack of experts and their number, or both 0
    // Set by qt_gguf_choose_type().
    qt_shape shape;
    const qt_ggml_type *blocks; // or NULL
    qt_dtype dtype;             // without `blocks`
    size_t bytes;
} qt_gguf_tensor;

typedef struct qt_gguf_export {
    const qt_state_dict *dict;
    const char *path;
    const qt_reporter *reporter;
    qt_state_dict made; // tensors that only llama.cpp needs; its arena serves the whole export
    qt_gguf_pairs pairs;
    QT_VECTOR(qt_gguf_tensor) tensors;
    uint64_t alignment;
    bool embeds;
    bool lowers_case; // the model does, before its tokenizer
} qt_gguf_export;

void qt_gguf_export_release(qt_gguf_export *out);

// Those that go to GGUF and back, with commas between.
void qt_gguf_list_families(qt_buffer *names);
// The `rotary_head` of a layer's tensors.
int64_t qt_gguf_rotary_head(const qt_family *family, const qt_layer_row *row, const qt_hparams *hp);

// Adds the keys of rotary positions and of the sliding window, and the tensors that those need. It may
// shorten the positions, so it comes before their key.
qt_status qt_gguf_describe_positions(qt_gguf_export *out, const qt_family *family, qt_hparams *hp,
                                     qt_error *err);

// Whichever of the two below suits the model.
qt_status qt_gguf_describe(qt_gguf_export *out, int64_t *file_type, qt_error *err);
// Each adds the pairs and the tensors: of a Hugging Face model, and of one that came from a GGUF file.
// The second leaves out general.file_type, and gives its value, or -1.
qt_status qt_gguf_describe_model(qt_gguf_export *out, qt_error *err);
qt_status qt_gguf_describe_from_header(qt_gguf_export *out, const qt_attachment *header, int64_t *file_type,
                                       qt_error *err);
// Adds the tokenizer and chat template of a model that has `rows` embeddings.
qt_status qt_gguf_describe_tokenizer(qt_gguf_export *out, int64_t rows, qt_error *err);
// For that: adds the ids of the tokens that frame a text or end it. `tokens` is the tokenizer's listing.
qt_status qt_gguf_put_special_tokens(qt_gguf_export *out, const qt_tokenizer *tokenizer,
                                     const qt_token_entry *tokens, int64_t rows, qt_error *err);

// Gives experts' matrices, which are named as by qt_name_in_stack, their stack's name and their place in it.
qt_status qt_gguf_find_stacks(qt_gguf_export *out, qt_error *err);
// Fails unless it has the type of the first of its stack.
qt_status qt_gguf_check_stack(const qt_gguf_tensor *tensor, qt_error *err);

static inline const char *qt_gguf_type_name(const qt_gguf_tensor *tensor) {
    return tensor->blocks ? tensor->blocks->name : qt_dtype_name(tensor->dtype);
}

qt_status qt_gguf_choose_type(qt_gguf_tensor *tensor, qt_error *err);
// Its bytes as the file holds them.
qt_status qt_gguf_open_tensor(const qt_gguf_tensor *tensor, qt_bytes *bytes, qt_error *err);
