// The pairs of a stored header, while they are being understood. Each is taken once, and one that nobody
// takes is refused, since it may change the model's function. Private to this folder.
#pragma once

#include "base/settings.h"
#include "convert/gguf/header.h"
#include "families/family.h"

#define QT_GGUF_GET_FRESH "get a fresh copy of the file"

typedef struct qt_gguf_keys {
    qt_bytes header;
    qt_state_dict read; // its metadata has the single values, as text
    json_t *arrays;
    qt_gguf_reader in;
    const char *section;  // what stands for the start of a key that begins with a dot
    qt_settings settings; // has the first failure
    json_t *taken;        // the values that were asked for, with their types
} qt_gguf_keys;

qt_status qt_gguf_keys_open(qt_gguf_keys *keys, const qt_state_dict *dict, qt_error *err);
void qt_gguf_keys_release(qt_gguf_keys *keys);

// As the functions of base/settings.h. Sizes are from 0 to INT32_MAX.
int64_t qt_gguf_take_size(qt_gguf_keys *keys, const char *key, int64_t fallback);
double qt_gguf_take_number(qt_gguf_keys *keys, const char *key, double fallback);
bool qt_gguf_take_bool(qt_gguf_keys *keys, const char *key, bool fallback);
const char *qt_gguf_take_text(qt_gguf_keys *keys, const char *key, const char *fallback);

// Arrays have at most QT_MAX_TOKENS items, and live as long as the keys. `*count` is 0 without the key.
qt_status qt_gguf_take_texts(qt_gguf_keys *keys, const char *key, qt_text **items, size_t *count);
// Of 32-bit integers or floats.
qt_status qt_gguf_take_numbers(qt_gguf_keys *keys, const char *key, double **items, size_t *count);
// Of 8-bit integers.
qt_status qt_gguf_take_bytes(qt_gguf_keys *keys, const char *key, qt_text *bytes);

// Fails, saying that the model uses what the format describes.
qt_status qt_gguf_refuse(qt_gguf_keys *keys, const char *format, ...) QT_PRINTF(2);
// Refuses a key of the section that was not taken, unless `harmless` accepts its name after the section.
qt_status qt_gguf_check_section(qt_gguf_keys *keys, bool (*harmless)(const char *key, const char *value));

// The config.json of the dict, which is of that family.
qt_status qt_gguf_read_config(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                              json_t **config);
// For that: adds the settings of rotary positions.
qt_status qt_gguf_read_rope(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                            const qt_hparams *hp, json_t *config);
// Attaches the tokenizer's files and generation_config.json, if the header has a tokenizer.
qt_status qt_gguf_read_tokenizer(qt_gguf_keys *keys, qt_state_dict *dict);
// Attaches the modules of an embedder, if it is one.
qt_status qt_gguf_read_pooling(qt_gguf_keys *keys, qt_state_dict *dict, const qt_family *family);
