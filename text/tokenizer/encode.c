// Text to ids.
#include "text/tokenizer/parts.h"

#include <stdlib.h>

// No real rules come near this: the longest decomposition makes 33 bytes of 3.
enum { MAX_SWELLING = 64 };

typedef struct encoder {
    qt_tokenizer *tokenizer;
    qt_side side;
    qt_text text;
    qt_ids *ids, *spans;
    size_t first_id;
    qt_aligned *scratch; // two for the normaliser, then one for each step of the pre-tokenizer
    size_t scratch_count;
    qt_pieces pieces;
} encoder;

static void encoder_release(encoder *state) {
    for (size_t i = 0; state->scratch && i < state->scratch_count; i++)
        qt_aligned_release(&state->scratch[i]);
    free(state->scratch);
    qt_pieces_release(&state->pieces);
}

size_t qt_swollen_size(size_t size) {
    size_t limit = MAX_SWELLING * size + QT_MAX_TOKEN_BYTES;
    return limit < INT32_MAX ? limit : INT32_MAX;
}

static bool spells_space(int32_t point) {
    return point == qt_letter_of_byte(' ') || qt_is_white_space(point);
}

// Takes a character off the span for each space at that end of the token.
static qt_span trim(const encoder *state, qt_span span, qt_text token) {
    size_t start = (size_t)span.start;
    size_t end = (size_t)span.end;
    size_t leading = qt_skip_class(token, 0, spells_space);
    bool is_first = state->ids->count == state->first_id || start == 0;
    if (is_first && state->tokenizer->keeps_prefix_space && leading &&
        leading == qt_character_size(token.data[0]))
        leading = 0;
    for (size_t at = 0; at < leading && start < end; at += qt_character_size(token.data[at]))
        qt_take_character(state->text.data, &start);
    for (size_t at = qt_skip_class_back(token, token.size, 0, spells_space); at < token.size && start < end;
         at += qt_character_size(token.data[at]))
        qt_take_character_back(state->text.data, &end);
    return (qt_span){(int32_t)start, (int32_t)end};
}

// `spelling` is the token, or all that an added one took from the text.
static qt_status emit(encoder *state, qt_piece piece, qt_stretch word, const qt_text *spelling,
                      qt_error *err) {
    if (state->spans) {
        qt_span span = {qt_stretch_span(word, (size_t)piece.start).start,
                        qt_stretch_span(word, (size_t)piece.end - 1).end};
        if (state->tokenizer->trims_spans)
            span = trim(state, span, *spelling);
        QT_TRY(qt_ids_reserve(state->spans, 2, err));
        state->spans->items[state->spans->count++] = span.start;
        state->spans->items[state->spans->count++] = span.end;
    }
    return qt_ids_push(state->ids, piece.id, err);
}

static qt_status encode_word(void *context, qt_stretch word, qt_error *err) {
    encoder *state = context;
    qt_subwords *model = &state->tokenizer->model;
    for (size_t start = 0, end = 0; start < word.text.size; start = end) {
        end = qt_subwords_part_end(model, word.text, start);
        qt_stretch part = qt_stretch_part(word, start, end);
        QT_TRY(qt_subwords_split(model, part.text, &state->pieces, err));
        for (size_t i = 0; i < state->pieces.count; i++) {
            qt_piece piece = state->pieces.items[i];
            // Unigram spells an unknown piece as the text does.
            qt_text spelling = model->unigram.scores && piece.id == model->unknown
                                   ? qt_stretch_part(part, (size_t)piece.start, (size_t)piece.end).text
                                   : model->tokens.items[piece.id].text;
            QT_TRY(emit(state, piece, part, &spelling, err));
        }
    }
    return QT_OK;
}

// SentencePiece does not tell where its pieces lay, so each has the span of the whole stretch.
static qt_status encode_pieces(encoder *state, qt_stretch stretch, qt_error *err) {
    QT_AUTO(qt_ids) ids = {0};
    QT_TRY(qt_split_and_look_up(state->tokenizer, state->side, stretch.text, &ids, err));
    for (size_t i = 0; i < ids.count; i++)
        QT_TRY(emit(state, (qt_piece){ids.items[i], 0, (int32_t)stretch.text.size}, stretch, &stretch.text,
                    err));
    return QT_OK;
}

static qt_status encode_stretch(encoder *state, qt_stretch stretch, bool normalized, qt_error *err) {
    const qt_preparation *preparation = &state->tokenizer->preparation;
    qt_word_cutter cutter = {&preparation->pre_tokenizer, state->scratch + 2, encode_word, state};
    for (qt_added_match match = {0};;) {
        size_t done = match.end;
        bool found = qt_next_added_token(state->tokenizer, normalized, stretch.text, &match);
        if (match.start > done) {
            qt_stretch between = qt_stretch_part(stretch, done, match.start);
            if (normalized) {
                QT_TRY(state->tokenizer->splitters[state->side] ? encode_pieces(state, between, err)
                                                                : qt_cut_words(&cutter, between, err));
            } else {
                QT_TRY(qt_normalize(&preparation->normalizer, &between, state->scratch, err));
                QT_TRY(encode_stretch(state, between, true, err));
            }
        }
        if (!found)
            return QT_OK;
        qt_stretch token = qt_stretch_part(stretch, match.start, match.end);
        QT_TRY(emit(state, (qt_piece){match.id, 0, (int32_t)token.text.size}, token, &token.text, err));
    }
}

static qt_status tokenize(qt_tokenizer *tokenizer, qt_side side, qt_text text, qt_ids *ids, qt_ids *spans,
                          qt_error *err) {
    if (text.size > QT_MAX_TEXT_BYTES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "the text is longer than the limit of %zu bytes; split it",
                       QT_MAX_TEXT_BYTES);
    size_t valid = qt_valid_utf8_prefix(text);
    if (valid < text.size)
        return QT_FAIL(err, QT_ERR_INPUT, "byte %zu of the text is not valid UTF-8; convert it to UTF-8",
                       valid + 1);
    QT_AUTO(encoder) state = {.tokenizer = tokenizer,
                              .side = side,
                              .text = text,
                              .ids = ids,
                              .spans = spans,
                              .first_id = ids->count,
                              .scratch_count = 2 + tokenizer->preparation.pre_tokenizer.count};
    state.scratch = calloc(state.scratch_count, sizeof *state.scratch);
    if (!state.scratch)
        return QT_FAIL_MEMORY(err);
    for (size_t i = 0; i < state.scratch_count; i++) {
        state.scratch[i].tracks = spans || tokenizer->preparation.needs_spans;
        state.scratch[i].limit = qt_swollen_size(text.size);
    }
    QT_TRY_AT(encode_stretch(&state, (qt_stretch){.text = text}, false, err), err, "%s",
              tokenizer->facts.origin);
    return QT_OK;
}

qt_status qt_tokenize(qt_tokenizer *tokenizer, qt_text text, qt_ids *ids, qt_ids *spans, qt_error *err) {
    return tokenize(tokenizer, QT_SOURCE, text, ids, spans, err);
}

qt_status qt_tokenize_side(qt_tokenizer *tokenizer, qt_side side, qt_text text, qt_ids *ids, qt_error *err) {
    return tokenize(tokenizer, side, text, ids, NULL, err);
}
