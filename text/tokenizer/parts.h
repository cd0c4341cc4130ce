// What a tokenizer is made of. Text passes the added tokens, the normaliser, the added tokens that are
// matched in normal form, the pre-tokenizer and the model, in that order.
#pragma once

#include "text/tokenizer/steps.h"
#include "text/tokenizer/subwords.h"

// A token that is found in the text before the model sees it.
typedef struct qt_added_token {
    int32_t id;
    bool strips_left, strips_right, whole_word, normalized;
    // The peer decodes a token that was ever listed as normalized in its normal form, and skips it only if
    // that is special. `normal_form` is empty where it is the token's own text.
    bool was_normalized;
    qt_text normal_form;
    bool ignored; // a special token that split_special_tokens makes ordinary text
} qt_added_token;

typedef struct qt_added_set {
    qt_trie trie; // to indices of `added`
    bool first_bytes[256];
} qt_added_set;

typedef struct qt_frame_part {
    int32_t id; // QT_NO_TOKEN for a text
    int32_t text;
    int32_t segment;
} qt_frame_part;

typedef QT_VECTOR(qt_frame_part) qt_frame;

struct qt_tokenizer {
    qt_arena *arena;
    qt_tokenizer_facts facts;
    qt_preparation preparation;
    qt_subwords model;
    struct qt_sentencepiece *splitters[QT_SIDES]; // Marian's, in place of the pre-tokenizer; else NULL
    QT_VECTOR(qt_added_token) added;
    qt_name_map added_indices;
    json_t *named_tokens;       // from names such as bos_token to texts; or NULL
    qt_added_set added_sets[2]; // those matched in the text as it is, and in its normal form
    qt_frame frames[2];         // for one text, and for a pair
    bool trims_spans;           // of the spaces at either end
    bool keeps_prefix_space;    // but not of the one that starts the text
    QT_VECTOR(struct qt_token_decoder) decoders;
};

// The limit for what the steps may make of a text of that size.
size_t qt_swollen_size(size_t size);
// An added token or one of the model's; else QT_NO_TOKEN.
int32_t qt_tokenizer_find(const qt_tokenizer *tokenizer, qt_text text);

// A flag that qt_add_common_settings left in the description.
bool qt_setting_is_on(const json_t *description, const char *name);
// What the decoders get for a token that there is.
qt_text qt_token_for_decoding(const qt_tokenizer *tokenizer, int32_t id, bool *is_special);
qt_status qt_read_added_tokens(qt_tokenizer *tokenizer, const json_t *description, qt_error *err);
qt_status qt_read_post_processor(qt_tokenizer *tokenizer, const json_t *description, qt_error *err);
qt_status qt_read_decoder(qt_tokenizer *tokenizer, const json_t *description, qt_error *err);

qt_status qt_open_splitters(qt_tokenizer *tokenizer, const qt_state_dict *dict, qt_error *err);
// For a tokenizer that has them: appends the ids of a text without added tokens.
qt_status qt_split_and_look_up(qt_tokenizer *tokenizer, qt_side side, qt_text text, qt_ids *ids,
                               qt_error *err);

typedef struct qt_added_match {
    int32_t id;
    size_t start, end; // with the white space that it strips; both the text's size after the last one
    size_t resume;     // where the search goes on
} qt_added_match;

// Moves `*match`, zeroed at first, on to the next added token: the leftmost, and of those the longest.
bool qt_next_added_token(const qt_tokenizer *tokenizer, bool normalized, qt_text text, qt_added_match *match);
