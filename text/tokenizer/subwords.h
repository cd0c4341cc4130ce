// The model of a tokenizer: its tokens, and the way in which it splits one word into them.
#pragma once

#include "text/merges.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/description.h"
#include "text/tokenizer/tokenizer.h"

typedef struct qt_subwords qt_subwords;

struct qt_subwords {
    qt_arena *arena;
    // Adds the pieces of a word that is not empty to `pieces`, which is.
    qt_status (*split)(const qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err);
    QT_VECTOR(qt_token_entry) tokens; // by id; added tokens join them later
    qt_name_map ids;                  // of the model's own tokens
    size_t own_count;
    int32_t unknown;
    bool byte_fallback;
    int32_t byte_ids[256];  // all QT_NO_TOKEN without byte_fallback
    qt_text prefix, suffix; // of a piece that continues a word, and of one that ends it
    qt_trie trie;           // WordPiece and Unigram
    struct {
        qt_merge_table table;
        bool is_used, has_unknown, fuses_unknown, prefers_whole_words;
    } bpe;
    struct {
        int32_t longest_word; // in characters
        int32_t prefix_node;
        bool is_used, has_usual_prefix;
    } wordpiece;
    struct {
        double *scores, unknown_score;
    } unigram;
    bool words_start_at_marks; // no token reaches back over the first U+2581 of a run
    struct qt_cached_word *cache;
};

// The type of a model in tokenizer.json, which older files do not state.
const char *qt_subwords_type(const json_t *model);
qt_status qt_subwords_read(qt_subwords *model, const json_t *description, qt_error *err);
// Gives `id` to a copy of the text.
qt_status qt_subwords_name(qt_subwords *model, int32_t id, qt_text text, qt_token_kind kind, qt_error *err);

static inline int32_t qt_subwords_find(const qt_subwords *model, qt_text text) {
    return (int32_t)qt_name_map_find(&model->ids, text.data, text.size);
}

// Replaces `pieces` with those of a word that is not empty.
qt_status qt_subwords_split(qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err);
// Where the part of `word` from `start` on ends that can be split without the rest.
size_t qt_subwords_part_end(const qt_subwords *model, qt_text word, size_t start);

// ---- For each kind of model, once its tokens are read

qt_status qt_read_merges(qt_subwords *model, qt_settings *fields);
qt_status qt_read_wordpiece(qt_subwords *model, qt_settings *fields);
qt_status qt_read_word_level(qt_subwords *model, qt_settings *fields);
qt_status qt_read_unigram(qt_subwords *model, qt_settings *fields);

qt_status qt_subwords_fill_trie(qt_subwords *model, qt_error *err);
bool qt_subwords_have_every_byte(const qt_subwords *model);
bool qt_subwords_have_bytes(const qt_subwords *model, qt_text text);
// Fails if there is no token for unknown text, such as `text`.
qt_status qt_subwords_need_unknown(const qt_subwords *model, qt_text text, qt_error *err);
