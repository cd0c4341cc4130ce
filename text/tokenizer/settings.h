// What transformers 5 makes of a tokenizer's files. AutoTokenizer picks a class. TokenizersBackend takes
// tokenizer.json as it is; any other class keeps only its vocabulary, merges and post-processor, and builds
// the rest from tokenizer_config.json.
#pragma once

#include "text/tokenizer/description.h"
#include "text/tokenizer/tokenizer.h"

// In the order in which transformers adds those that are missing.
enum { QT_ROLES = 7 };
extern const char *const QT_ROLE_KEYS[QT_ROLES];

typedef struct qt_rebuilding qt_rebuilding;
typedef qt_status qt_class_builder(qt_rebuilding *parts);

typedef struct qt_tokenizer_class {
    const char *names;            // without "Tokenizer", between spaces
    const char *model;            // the type of model that it builds; NULL if it builds nothing
    qt_class_builder *build;      // all but the model's vocabulary and merges
    bool reads_older_files;       // vocab.txt for WordPiece, or vocab.json and merges.txt for BPE
    const char *tokens[QT_ROLES]; // its defaults; "" is none, whatever tokenizer.json pads with
    const char *named_tokens;     // further defaults: names and tokens in turn, between spaces
    const char *extra_tokens;     // special tokens without a name, unless the settings list their own
    bool has_sentinels;           // <extra_id_0> and so on are among those
    bool mask_strips_left;
    bool has_splitters;         // source.spm and target.spm beside vocab.json; it passes over tokenizer.json
    bool resets_special_tokens; // they lose flags such as lstrip
    bool pads_left, gives_segments;
} qt_tokenizer_class;

// Each file is NULL if the folder lacks it.
typedef struct qt_tokenizer_settings {
    json_t *config;           // tokenizer_config.json
    json_t *special_tokens;   // special_tokens_map.json
    json_t *added_tokens;     // added_tokens.json
    json_t *model_config;     // config.json
    bool has_whole_file;      // tokenizer.json
    qt_usual_tokenizer usual; // for the type that config.json gives
    const qt_tokenizer_class *class;
} qt_tokenizer_settings;

void qt_tokenizer_settings_release(qt_tokenizer_settings *settings);

// Sets `class` as AutoTokenizer does. `mentions_bytes` is whether tokenizer.json has a ByteLevel part.
qt_status qt_choose_tokenizer_class(qt_tokenizer_settings *settings, bool mentions_bytes, qt_error *err);

// These three complete `description`, in this order: with its added and named tokens, with the parts that its
// class builds, and with the settings that every class has.
qt_status qt_add_configured_tokens(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);
qt_status qt_rebuild_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);
qt_status qt_add_common_settings(const qt_tokenizer_settings *settings, json_t *description, qt_error *err);

qt_class_builder qt_build_bert, qt_build_gpt2, qt_build_gpt_neox, qt_build_mpnet, qt_build_roberta,
    qt_build_qwen2, qt_build_llama, qt_build_code_llama, qt_build_gemma, qt_build_xlnet, qt_build_xlm_roberta,
    qt_build_camembert, qt_build_t5, qt_build_marian;
