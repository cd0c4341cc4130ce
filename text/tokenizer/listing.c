// A tokenizer in the few terms that other formats have for one. Every step must fit those terms.
#include "text/tokenizer/parts.h"

// The steps of the normalizer and then of the pre-tokenizer, with a place in them.
typedef struct step_cursor {
    const qt_preparation *preparation;
    size_t at;
} step_cursor;

// NULL after the last.
static const qt_step *next_step(const step_cursor *steps) {
    const qt_steps *first = &steps->preparation->normalizer;
    const qt_steps *second = &steps->preparation->pre_tokenizer;
    if (steps->at < first->count)
        return &first->items[steps->at];
    return steps->at - first->count < second->count ? &second->items[steps->at - first->count] : NULL;
}

static bool take(step_cursor *steps, bool (*fits)(const qt_step *step)) {
    bool found = next_step(steps) && fits(next_step(steps));
    steps->at += found;
    return found;
}

static bool composes(const qt_step *step) {
    return step->rewrite == qt_to_normal_form && step->form.composed && !step->form.compatible;
}

static bool isolates_digits(const qt_step *step) {
    return !step->rewrite && step->pattern.is_member == qt_is_numeric && step->cut.kind == QT_CUT_ISOLATED;
}

// Keeping only the matches is the same, for a pattern that matches all of a text. The well-known ones do.
static bool isolates_matches(const qt_step *step) {
    return !step->rewrite && step->pattern.expression &&
           (step->cut.kind == QT_CUT_ISOLATED || (step->cut.kind == QT_CUT_REMOVED && step->cut.inverted));
}

static bool spells_bytes(const qt_step *step) {
    return step->rewrite == qt_spell_bytes;
}

static bool prepends_space(const qt_step *step) {
    return step->rewrite == qt_prepend_text && qt_text_equals(step->text, " ");
}

static bool prepends_mark(const qt_step *step) {
    return step->rewrite == qt_prepend_text && qt_text_equals(step->text, QT_SPACE_MARK);
}

static bool marks_spaces(const qt_step *step) {
    return step->rewrite == qt_replace_matches && qt_text_equals(step->pattern.text, " ") &&
           qt_text_equals(step->text, QT_SPACE_MARK);
}

static bool cuts_at(const qt_step *step, const char *text) {
    return !step->rewrite && step->pattern.text.data && qt_text_equals(step->pattern.text, text) &&
           !step->cut.inverted;
}

static bool cuts_at_spaces(const qt_step *step) {
    return cuts_at(step, " ");
}

static bool cuts_before_marks(const qt_step *step) {
    return cuts_at(step, QT_SPACE_MARK) && step->cut.kind == QT_CUT_WITH_NEXT;
}

static bool any_merge_ends_before_mark(const qt_tokenizer_listing *listing) {
    for (size_t rank = 0; rank < listing->merge_count; rank++)
        if (qt_text_starts_with(listing->merges[rank][1], qt_text_of(QT_SPACE_MARK)))
            return true;
    return false;
}

static const char *describe_bytes(step_cursor *steps, qt_tokenizer_listing *listing) {
    listing->adds_prefix_space = take(steps, prepends_space);
    listing->splits_digits = take(steps, isolates_digits);
    listing->adds_prefix_space |= take(steps, prepends_space);
    const qt_step *cut = next_step(steps);
    if (take(steps, isolates_matches))
        listing->split_pattern = cut->pattern.text.data;
    listing->adds_prefix_space |= take(steps, prepends_space);
    return listing->split_pattern && take(steps, spells_bytes) && !next_step(steps)
               ? NULL
               : "splits words otherwise than by one pattern";
}

// Gemma has a tab in place of <0x09>.
static bool spells_every_byte(const qt_subwords *model) {
    for (size_t byte = 0; byte < QT_COUNT(model->byte_ids); byte++)
        if (model->byte_ids[byte] == QT_NO_TOKEN &&
            (byte >= 0x80 || qt_subwords_find(model, (qt_text){&(char){(char)byte}, 1}) == QT_NO_TOKEN))
            return false;
    return true;
}

static const char *describe_marks(step_cursor *steps, const qt_subwords *model,
                                  qt_tokenizer_listing *listing) {
    listing->adds_prefix_space = take(steps, prepends_space) || take(steps, prepends_mark);
    if (!take(steps, marks_spaces))
        return "neither spells bytes as GPT-2 does nor marks spaces as SentencePiece does";
    take(steps, cuts_at_spaces); // none is left
    if (!listing->adds_prefix_space)
        listing->adds_prefix_space = take(steps, prepends_mark);
    if (!any_merge_ends_before_mark(listing))
        take(steps, cuts_before_marks);
    if (next_step(steps))
        return "splits words before its SentencePiece-style merges";
    return spells_every_byte(model) ? NULL : "lacks a token to fall back on for each byte";
}

static bool has_charsmap(const qt_step *step) {
    return qt_charsmap_of(step).data != NULL;
}

static bool removes_white_space(const qt_step *step) {
    return !step->rewrite && step->pattern.is_member == qt_is_white_space && step->cut.kind == QT_CUT_REMOVED;
}

static const char *describe_unigram(step_cursor *steps, const qt_subwords *model,
                                    qt_tokenizer_listing *listing) {
    const qt_step *first = next_step(steps);
    if (model->byte_fallback || !take(steps, has_charsmap) || !take(steps, removes_white_space) ||
        !take(steps, marks_spaces) || !take(steps, prepends_mark) || !take(steps, cuts_before_marks) ||
        next_step(steps))
        return "is a unigram model that prepares text otherwise than T5's does";
    listing->charsmap = qt_charsmap_of(first);
    listing->scores = model->unigram.scores;
    listing->score_count = model->own_count;
    listing->adds_prefix_space = true;
    return NULL;
}

static bool cuts_at_class(const qt_step *step, qt_character_class is_member, qt_cut kind) {
    return !step->rewrite && step->pattern.is_member == is_member && step->cut.kind == kind &&
           !step->cut.inverted;
}

static const char *describe_wordpiece(const qt_tokenizer *tokenizer, qt_tokenizer_listing *listing) {
    const qt_steps *cuts = &tokenizer->preparation.pre_tokenizer;
    listing->is_wordpiece = true;
    listing->unknown = tokenizer->model.unknown;
    for (size_t i = 0; i < tokenizer->added.count; i++)
        if (listing->tokens[tokenizer->added.items[i].id].kind != QT_TOKEN_SPECIAL ||
            tokenizer->added.items[i].ignored)
            return "has added tokens that are not special";
    if (!qt_is_bert_normalizer(&tokenizer->preparation.normalizer, &listing->strips_accents,
                               &listing->lowers_case))
        return "changes the text otherwise than BERT's does";
    bool cuts_as_bert = cuts->count == 2 &&
                        cuts_at_class(&cuts->items[0], qt_is_white_space, QT_CUT_REMOVED) &&
                        cuts_at_class(&cuts->items[1], qt_is_punctuation, QT_CUT_ISOLATED);
    return cuts_as_bert && tokenizer->model.wordpiece.has_usual_prefix
               ? NULL
               : "splits words otherwise than BERT's does";
}

static const char *describe(const qt_tokenizer *tokenizer, qt_tokenizer_listing *listing) {
    const qt_preparation *preparation = &tokenizer->preparation;
    const qt_subwords *model = &tokenizer->model;
    if (model->wordpiece.is_used)
        return describe_wordpiece(tokenizer, listing);
    if ((!model->bpe.is_used && !model->unigram.scores) || model->prefix.size || model->suffix.size)
        return "is neither byte-level BPE nor BPE with byte fallback";
    for (size_t i = 0; i < tokenizer->added.count; i++) {
        const qt_added_token *token = &tokenizer->added.items[i];
        if (token->strips_left || token->whole_word || token->ignored)
            return "has added tokens with lstrip or single_word, or sets split_special_tokens";
    }
    for (size_t i = 0; i < preparation->pre_tokenizer.count; i++)
        listing->byte_level |= spells_bytes(&preparation->pre_tokenizer.items[i]);
    step_cursor steps = {preparation, 0};
    if (model->unigram.scores)
        return describe_unigram(&steps, model, listing);
    take(&steps, composes); // it leaves ordinary text alone
    const char *oddity =
        listing->byte_level ? describe_bytes(&steps, listing) : describe_marks(&steps, model, listing);
    return oddity && steps.at < preparation->normalizer.count ? "changes the text before it splits it"
                                                              : oddity;
}

qt_status qt_tokenizer_list(const qt_tokenizer *tokenizer, qt_arena *arena, qt_tokenizer_listing *listing,
                            qt_error *err) {
    const qt_subwords *model = &tokenizer->model;
    qt_text(*merges)[2] = NULL;
    QT_TRY(QT_NEW(arena, merges, model->bpe.table.merges.count, err));
    for (size_t i = 0; i < model->bpe.table.merges.count; i++) {
        merges[i][0] = model->tokens.items[model->bpe.table.merges.items[i].left].text;
        merges[i][1] = model->tokens.items[model->bpe.table.merges.items[i].right].text;
    }
    *listing = (qt_tokenizer_listing){.tokens = model->tokens.items,
                                      .merges = (const qt_text(*)[2])merges,
                                      .merge_count = model->bpe.table.merges.count,
                                      .ignores_merges = model->bpe.prefers_whole_words};
    bool *strips_right = NULL;
    for (size_t i = 0; i < tokenizer->added.count; i++) {
        if (!tokenizer->added.items[i].strips_right)
            continue;
        if (!strips_right)
            QT_TRY(QT_NEW(arena, strips_right, model->tokens.count, err));
        strips_right[tokenizer->added.items[i].id] = true;
    }
    listing->strips_right = strips_right;
    listing->oddity = describe(tokenizer, listing);
    return QT_OK;
}

qt_status qt_tokenizer_find_unmerged(const qt_tokenizer *tokenizer, bool *in_two, bool *in_several,
                                     qt_error *err) {
    qt_subwords model = tokenizer->model;
    model.bpe.prefers_whole_words = false;
    QT_AUTO(qt_pieces) pieces = {0};
    *in_two = *in_several = false;
    for (size_t id = 0; id < model.tokens.count; id++) {
        const qt_token_entry *token = &model.tokens.items[id];
        if (token->kind != QT_TOKEN_PLAIN || !token->text.size)
            continue;
        pieces.count = 0;
        QT_TRY(model.split(&model, token->text, &pieces, err));
        *in_two |= pieces.count == 2;
        *in_several |= pieces.count >= 2;
    }
    return QT_OK;
}
