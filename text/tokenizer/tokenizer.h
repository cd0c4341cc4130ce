// The tokenizer of a Hugging Face model: text to ids and back, as transformers' AutoTokenizer does it.
#pragma once

#include "ckpt/state_dict.h"
#include "text/vocabulary.h"

typedef struct qt_tokenizer qt_tokenizer;

// What transformers has on record for a type of model.
typedef struct qt_usual_tokenizer {
    const char *class; // such as "BertTokenizer"; or NULL
    bool overrules;    // the class that the folder names
    bool heeds_fix_mistral_regex;
} qt_usual_tokenizer;

// The families lie above this floor, so a caller brings qt_tokenizer_of_type. `type` may be NULL.
typedef qt_usual_tokenizer qt_tokenizer_registry(const char *type);

// Whether the checkpoint carries a tokenizer's files.
bool qt_has_tokenizer(const qt_state_dict *dict);
// From tokenizer.json, else vocab.txt, else vocab.json with merges.txt or with Marian's two models. It lives
// as long as `owner`.
qt_status qt_tokenizer_open(const qt_state_dict *dict, qt_tokenizer_registry *registry, qt_arena *owner,
                            qt_tokenizer **tokenizer, qt_error *err);

// From what a tokenizer.json holds, which is not kept.
qt_status qt_tokenizer_from_json(const json_t *description, const char *origin, qt_arena *owner,
                                 qt_tokenizer **tokenizer, qt_error *err);
// Detaches vocab.json, merges.txt and vocab.txt if tokenizer.json is there and the tokenizer's class is known
// to need nothing else.
qt_status qt_tokenizer_drop_twins(qt_state_dict *dict, qt_tokenizer_registry *registry, qt_error *err);

// Each id is QT_NO_TOKEN if the tokenizer has none for the role.
typedef struct qt_tokenizer_facts {
    const char *origin; // for messages: the file that it was read from
    int32_t size;       // one more than the largest id
    int32_t bos, eos, unknown, pad, mask, cls, sep;
    int32_t frame_tokens[2]; // that qt_tokenizer_frame adds to one text, and to a pair
    int32_t max_length;      // model_max_length, with the frame; 0 if there is none
    bool truncates_left, pads_left;
    bool gives_segments; // if not, transformers passes the model no token_type_ids
} qt_tokenizer_facts;

const qt_tokenizer_facts *qt_tokenizer_facts_of(const qt_tokenizer *tokenizer);
// An object from names such as bos_token to the tokens' texts, or NULL.
const json_t *qt_tokenizer_named_tokens(const qt_tokenizer *tokenizer);
// Refuses a tokenizer that cannot be that of an embedding with so many rows. It may have a few ids beyond
// them.
qt_status qt_tokenizer_check_fit(const qt_tokenizer *tokenizer, int64_t rows, qt_error *err);
// Of an id below the size, as the files spell it; `data` is NULL if no token has it.
qt_text qt_token_text(const qt_tokenizer *tokenizer, int32_t id);
bool qt_token_is_special(const qt_tokenizer *tokenizer, int32_t id);

// Appends the ids of UTF-8 text, without a frame. Unless `spans` is NULL, it gets two numbers for each token:
// the byte of `text` at which it starts, and the one before which it ends. One caller at a time.
qt_status qt_tokenize(qt_tokenizer *tokenizer, qt_text text, qt_ids *ids, qt_ids *spans, qt_error *err);
// The same for a translator's source or target, which only Marian's tokenizer tells apart.
qt_status qt_tokenize_side(qt_tokenizer *tokenizer, qt_side side, qt_text text, qt_ids *ids, qt_error *err);

// Appends one text, or two, in the frame that the model expects, such as [CLS] A [SEP] B [SEP].
// `segments` (or NULL) gets a token type for each id, and `starts` (or NULL) where each text lies in the
// frame.
qt_status qt_tokenizer_frame(const qt_tokenizer *tokenizer, const qt_id_run *texts, int text_count,
                             qt_ids *ids, qt_ids *segments, int32_t starts[2], qt_error *err);

// Appends the text of the ids as UTF-8; bytes that form no character become U+FFFD.
void qt_tokenizer_decode(const qt_tokenizer *tokenizer, qt_id_run run, bool skip_special, qt_buffer *text);

// ---- For formats that store a tokenizer in their own way

typedef enum qt_token_kind { QT_TOKEN_PLAIN, QT_TOKEN_ADDED, QT_TOKEN_SPECIAL, QT_TOKEN_BYTE } qt_token_kind;

typedef struct qt_token_entry {
    qt_text text; // as the tokenizer's files spell it; `data` is NULL for an id that no token has
    qt_token_kind kind;
} qt_token_entry;

// A BPE tokenizer of one of two kinds. One spells bytes in GPT-2's alphabet, and cuts words by one pattern.
// The other is SentencePiece's: it marks spaces, cuts no words, and has <0xNN> for what has no token.
// Or else T5's unigram model, which has scores in place of merges, and no bytes; or BERT's WordPiece.
typedef struct qt_tokenizer_listing {
    const qt_token_entry *tokens; // by id
    const qt_text (*merges)[2];   // by rank
    size_t merge_count;
    const char *oddity; // NULL, or what it does that makes it neither kind; then the rest is not set
    bool byte_level;
    bool adds_prefix_space;
    bool splits_digits;        // each digit is a word of its own, before the pattern applies
    const char *split_pattern; // NULL unless it is byte-level
    const double *scores;      // of a unigram model's own tokens; else NULL
    size_t score_count;
    qt_text charsmap;         // with them: the whole table of its normalizer
    bool ignores_merges;      // for a word that is a token
    const bool *strips_right; // by id: the token takes the spaces after it (rstrip); NULL if none does
    bool is_wordpiece, lowers_case, strips_accents;
    int32_t unknown; // WordPiece's
} qt_tokenizer_listing;

qt_status qt_tokenizer_list(const qt_tokenizer *tokenizer, qt_arena *arena, qt_tokenizer_listing *listing,
                            qt_error *err);

// Whether the merges leave some token's text in two pieces, and whether in two or more. Programs that merge
// by other rules differ only there.
qt_status qt_tokenizer_find_unmerged(const qt_tokenizer *tokenizer, bool *in_two, bool *in_several,
                                     qt_error *err);

// A file of a model's folder as UTF-8, however it was saved. An empty one is an error.
qt_status qt_read_folder_text(const qt_attachment *file, qt_buffer *text, qt_error *err);
// The attachment of that name as a JSON object. Leaves `*object` alone if there is no such file.
qt_status qt_read_folder_json(const qt_state_dict *dict, const char *name, json_t **object, qt_error *err);
