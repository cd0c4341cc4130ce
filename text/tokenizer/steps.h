// Normalisers and pre-tokenizers, taken apart into steps. A step rewrites text or cuts it.
#pragma once

#include "text/tokenizer/aligned.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/finder.h"

typedef struct qt_step qt_step;

// `in` is never empty.
typedef qt_status qt_rewrite(const qt_step *step, qt_stretch in, qt_aligned *out, qt_error *err);
// Writes what a character becomes, and returns how many characters that is.
typedef int (*qt_character_map)(int32_t point, int32_t mapped[3]);

// What becomes of a match when text is cut.
typedef enum qt_cut {
    QT_CUT_REMOVED,
    QT_CUT_ISOLATED,
    QT_CUT_WITH_PREVIOUS,
    QT_CUT_WITH_NEXT,
    QT_CUT_CONTIGUOUS
} qt_cut;

struct qt_step {
    qt_rewrite *rewrite; // NULL for a cut
    qt_finder pattern;   // to cut at, or to replace
    qt_text text;        // to put in
    union {
        struct {
            qt_cut kind;
            bool inverted;
        } cut;
        struct {
            qt_character_map function;
            int16_t ascii[128]; // its results, or -1 where that is not one ASCII character
        } map;
        struct {
            bool left, right;
        } strip;
        struct {
            bool unless_there, only_at_start;
        } prepend;
        struct {
            bool compatible, composed;
        } form;
        qt_charsmap charsmap;
    };
};

typedef QT_VECTOR(qt_step) qt_steps;

qt_rewrite qt_map_characters, qt_replace_matches, qt_prepend_text, qt_strip_white_space, qt_spell_bytes;
qt_rewrite qt_to_normal_form;

qt_step qt_map_step(qt_character_map function);
// SentencePiece's table of replacements, from base 64.
qt_status qt_charsmap_step(qt_step *step, qt_text encoded, qt_arena *arena, qt_error *err);

// The table of such a step. Its `data` is NULL for any other step.
qt_text qt_charsmap_of(const qt_step *step);

// All that happens to text before its words are looked up.
typedef struct qt_preparation {
    qt_arena *arena;
    qt_steps normalizer, pre_tokenizer;
    bool needs_spans; // a step asks where a part lay before it was normalised
} qt_preparation;

qt_status qt_read_normalizer(qt_preparation *preparation, const json_t *description, qt_error *err);
// Whether those are the steps of a BertNormalizer that cleans the text and sets ideographs apart.
bool qt_is_bert_normalizer(const qt_steps *steps, bool *strips_accents, bool *lowers_case);
qt_status qt_read_pre_tokenizer(qt_preparation *preparation, const json_t *description, qt_error *err);

// Replaces `*stretch` with its normal form, which may lie in either of `scratch`.
qt_status qt_normalize(const qt_steps *normalizer, qt_stretch *stretch, qt_aligned scratch[2], qt_error *err);

typedef struct qt_word_cutter {
    const qt_steps *steps;
    qt_aligned *scratch; // one for each step
    qt_status (*take_word)(void *context, qt_stretch word, qt_error *err);
    void *context;
} qt_word_cutter;

qt_status qt_cut_words(const qt_word_cutter *cutter, qt_stretch stretch, qt_error *err);
