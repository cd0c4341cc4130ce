// What transformers adds to a tokenizer's own file: the defaults of its class, and the folder's settings.
#pragma once

#include "text/tokenizer/fields.h"

// The classes of transformers that treat their files in a way of their own.
typedef enum qt_family_kind {
    QT_FAMILY_PLAIN,
    QT_FAMILY_BERT,
    QT_FAMILY_GPT2,
    QT_FAMILY_ROBERTA,
    QT_FAMILY_QWEN2,
    QT_FAMILY_LLAMA
} qt_family_kind;

// In the order in which transformers adds those that are missing.
enum { QT_ROLES = 7 };
extern const char *const QT_ROLE_KEYS[QT_ROLES];

typedef struct qt_tokenizer_family {
    const char
        *names; // of its classes without "Tokenizer", and of the model types that use it, between spaces
    qt_family_kind kind;
    const char *tokens[QT_ROLES];
    bool mask_strips_left;
    const char *more_tokens[2];
} qt_tokenizer_family;

// Each file is NULL if the folder lacks it.
typedef struct qt_tokenizer_settings {
    json_t *config;         // tokenizer_config.json
    json_t *special_tokens; // special_tokens_map.json
    json_t *added_tokens;   // added_tokens.json
    json_t *model_config;   // config.json
    const qt_tokenizer_family *family;
} qt_tokenizer_settings;

void qt_tokenizer_settings_release(qt_tokenizer_settings *settings);

// The tokenizer's class, or else the model's type, or NULL.
const char *qt_tokenizer_family_name(const qt_tokenizer_settings *settings);
// An unknown name gives a plain family with no tokens.
const qt_tokenizer_family *qt_find_tokenizer_family(const char *name);

// Puts the roles into `description`, and adds the tokens that only the settings name.
qt_status qt_add_configured_tokens(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);
// After that: gives a description with nothing but a vocabulary the other parts that its family has.
qt_status qt_add_family_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);
// Last: overrides what the class takes from its settings, whatever tokenizer.json says.
qt_status qt_override_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);
