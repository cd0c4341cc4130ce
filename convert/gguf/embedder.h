// What GGUF has for sentence embedders. Private to this folder.
#pragma once

#include "convert/gguf/export.h"
#include "families/embedder.h"

// llama.cpp's pooling types, from 1.
enum { QT_GGUF_POOLINGS = 3 };
extern const qt_pooling_mode qt_gguf_poolings[QT_GGUF_POOLINGS];

// Adds the keys of a model that is an embedder. It fails for another of a family that `only_embeds`.
qt_status qt_gguf_describe_pooling(qt_gguf_export *out, const qt_family *family, const qt_hparams *hp,
                                   qt_error *err);
// Adds all keys but the list of tokens, which it respells.
qt_status qt_gguf_put_wordpiece(qt_gguf_export *out, const qt_tokenizer *tokenizer,
                                qt_tokenizer_listing *listing, int64_t rows, qt_error *err);
