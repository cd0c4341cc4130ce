// llama.cpp's terms for a tokenizer, for writing one and for reading one. Private to this folder.
#pragma once

#include "text/words.h"

typedef enum qt_gguf_token_type {
    QT_GGUF_NORMAL = 1,
    QT_GGUF_UNKNOWN,
    QT_GGUF_CONTROL,
    QT_GGUF_USER_DEFINED,
    QT_GGUF_UNUSED,
    QT_GGUF_BYTE,
} qt_gguf_token_type;

// A pre-tokenizer. llama.cpp has a fixed set of splitting patterns, each under a name.
typedef struct qt_gguf_splitter {
    const char *name, *pattern;
    const char *aliases; // further names that mean the same, with a space between them
    bool splits_digits;
    bool ignores_merges; // for a word that is a token
    bool adds_bos;       // unless the file says otherwise
} qt_gguf_splitter;

// Ends with {0}.
extern const qt_gguf_splitter qt_gguf_splitters[];

// The keys of the tokens that end generation, after "tokenizer.ggml". The first is EOS.
enum { QT_GGUF_STOP_KEYS = 3 };
extern const char *const qt_gguf_stop_keys[QT_GGUF_STOP_KEYS];

// GGUF has no key for a token that takes the spaces after it (rstrip). llama.cpp does that to most added
// tokens if the model has this in its name, and then needs the four tokens that it knows by their spelling.
#define QT_GGUF_STRIPPING_NAME "Phi-3"
#define QT_GGUF_STRIPPING_NEEDS "</s> <unk> <s> <|endoftext|>"
bool qt_gguf_name_strips(const char *model_name);
bool qt_gguf_token_strips(qt_text token, bool is_added);

// llama.cpp stops at some tokens by their spelling, so those can do without a key.
bool qt_gguf_stops_by_name(qt_text token);
