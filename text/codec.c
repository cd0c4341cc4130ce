#include "text/codec.h"

#include "text/pipeline/attached_pipeline.h"
#include "text/tokenizer/characters.h"

#include <inttypes.h>
#include <stdlib.h>

const qt_codec_kind *const qt_codec_kinds[] = {&qt_dictionary_codec, &qt_word_list_codec, &qt_tokenizer_codec,
                                               NULL};

const qt_codec_kind *qt_codec_kind_in(const qt_state_dict *dict, const qt_codec_kind *usual) {
    if (usual && usual->is_in(dict))
        return usual;
    for (size_t i = 0; qt_codec_kinds[i]; i++)
        if (qt_codec_kinds[i]->is_in(dict))
            return qt_codec_kinds[i];
    return usual;
}

qt_status qt_codec_open(qt_codec *codec, const qt_codec_kind *kind, const qt_state_dict *dict,
                        qt_tokenizer_registry *registry, bool has_source, qt_error *err) {
    codec->kind = kind;
    codec->registry = registry;
    return kind->open(codec, dict, has_source, err);
}

qt_status qt_codec_attach(const qt_codec *codec, qt_state_dict *dict, qt_error *err) {
    if (!codec->kind->attach)
        return QT_OK;
    QT_TRY(qt_pipeline_attach(codec->pipeline, dict, err));
    return codec->kind->attach(codec, dict, err);
}

void qt_codec_release(qt_codec *codec) {
    qt_vocabulary_release(&codec->source);
    qt_vocabulary_release(&codec->target);
    qt_arena_release(&codec->arena);
    *codec = (qt_codec){0};
}

int32_t qt_codec_size(const qt_codec *codec, qt_side side) {
    if (codec->tokenizer)
        return qt_tokenizer_facts_of(codec->tokenizer)->size;
    return qt_vocabulary_size(qt_codec_words(codec, side));
}

const char *qt_codec_origin(const qt_codec *codec, qt_side side) {
    if (codec->tokenizer)
        return qt_tokenizer_facts_of(codec->tokenizer)->origin;
    return qt_codec_words(codec, side)->origin;
}

qt_text qt_codec_token(const qt_codec *codec, qt_side side, int32_t id) {
    if (id < 0 || id >= qt_codec_size(codec, side))
        return (qt_text){0};
    if (codec->tokenizer)
        return qt_token_text(codec->tokenizer, id);
    const qt_symbol *symbol = &qt_codec_words(codec, side)->symbols.items[id];
    return (qt_text){symbol->text, symbol->size};
}

qt_marks qt_codec_marks(const qt_codec *codec) {
    return codec->kind->marks(codec);
}

qt_status qt_codec_sentence_end(const qt_codec *codec, int32_t *id, qt_error *err) {
    *id = qt_codec_marks(codec).boundary;
    if (*id != QT_NO_TOKEN)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: has no token that ends a sentence; give the model a %s with one, such as </s>",
                   qt_codec_origin(codec, QT_TARGET), codec->kind->name);
}

int32_t qt_codec_first_difference(const qt_codec *a, const qt_codec *b, qt_side side) {
    int32_t id = 0;
    for (; id < qt_codec_size(a, side) && id < qt_codec_size(b, side); id++) {
        qt_text ours = qt_codec_token(a, side, id);
        qt_text theirs = qt_codec_token(b, side, id);
        if (ours.size != theirs.size || (ours.size && !qt_texts_equal(ours, theirs)))
            return id;
    }
    return qt_codec_size(a, side) == qt_codec_size(b, side) ? -1 : id;
}

// ---- From text to ids

qt_line_encoder qt_line_encoder_for(const qt_codec *codec, qt_side side, const char *name,
                                    const qt_reporter *reporter) {
    return (qt_line_encoder){.codec = codec,
                             .marks = qt_codec_marks(codec),
                             .preparer = {.pipeline = codec->pipeline,
                                          .side = side,
                                          .name = name,
                                          .reporter = reporter,
                                          .vocabulary = qt_codec_words(codec, side)}};
}

static qt_status look_up_words(qt_line_encoder *encoder, qt_text line, qt_ids *ids, qt_error *err) {
    for (qt_text word; qt_next_word(&line, &word);) {
        int32_t id = qt_vocabulary_find(encoder->preparer.vocabulary, word, encoder->marks.unknown,
                                        &encoder->unknown_words);
        QT_TRY(qt_ids_push(ids, id, err));
    }
    return QT_OK;
}

static qt_status tokenize_line(const qt_line_encoder *encoder, qt_text line, qt_ids *ids, qt_error *err) {
    QT_AUTO(qt_buffer) whole = {0};
    if (encoder->prefix) {
        qt_buffer_append_text(&whole, encoder->prefix);
        qt_buffer_append(&whole, line.data, line.size);
        QT_TRY(qt_buffer_check(&whole, err));
        line = qt_text_in(&whole);
    }
    return qt_tokenize_side(encoder->codec->tokenizer, encoder->preparer.side, line, ids, err);
}

qt_status qt_encode_line(qt_line_encoder *encoder, qt_text line, qt_ids *ids, qt_error *err) {
    size_t before = ids->count;
    QT_TRY(qt_prepare_line(&encoder->preparer, &line, err));
    encoder->prepared = line;
    if (encoder->codec->tokenizer)
        QT_TRY_AT(tokenize_line(encoder, line, ids, err), err, "%s: line %" PRId64, encoder->preparer.name,
                  encoder->preparer.lines);
    else
        QT_TRY(look_up_words(encoder, line, ids, err));
    encoder->tokens += (int64_t)(ids->count - before);
    return QT_OK;
}

// Unknown words stay as they were written.
void qt_append_opening(const qt_line_encoder *encoder, qt_buffer *text) {
    qt_text line = encoder->prepared;
    if (encoder->codec->tokenizer) {
        qt_buffer_append(text, line.data, line.size);
        return;
    }
    for (qt_text word; qt_next_word(&line, &word);) {
        qt_buffer_append_text(text, text->size ? " " : "");
        qt_buffer_append(text, word.data, word.size);
    }
}

void qt_line_encoder_release(qt_line_encoder *encoder) {
    qt_preparer_release(&encoder->preparer);
}

qt_status qt_codec_frame(const qt_codec *codec, qt_id_run run, qt_ids *ids, qt_error *err) {
    if (codec->tokenizer)
        return qt_tokenizer_frame(codec->tokenizer, &run, 1, ids, NULL, NULL, err);
    return qt_ids_append(ids, run, err);
}

// ---- From ids to text

void qt_codec_spell(const qt_codec *codec, qt_side side, qt_id_run run, qt_buffer *text) {
    codec->kind->spell(codec, side, run, text);
}

// For a token that may be part of a character, which decoding would turn into U+FFFD. False for any other.
static bool spell_bytes(const qt_tokenizer_listing *listing, int32_t id, qt_buffer *bytes) {
    qt_text text = listing->tokens[id].text;
    if (listing->tokens[id].kind == QT_TOKEN_BYTE) {
        const char digits[] = {text.data[3], text.data[4], 0}; // <0xNN>
        qt_buffer_append(bytes, &(uint8_t){(uint8_t)strtol(digits, NULL, 16)}, 1);
        return true;
    }
    for (size_t at = 0; listing->byte_level && at < text.size;) {
        int byte = qt_byte_of_letter(qt_take_character(text.data, &at));
        if (byte < 0)
            return false;
        qt_buffer_append(bytes, &(uint8_t){(uint8_t)byte}, 1);
    }
    return listing->byte_level;
}

// Each is spelled after a letter, since at the start of a text it could lose a space.
qt_status qt_codec_spell_each(const qt_codec *codec, int64_t count, qt_arena *arena, qt_text *spelled,
                              qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_ids) ids = {0};
    QT_AUTO(qt_buffer) opening = {0};
    QT_AUTO(qt_line_encoder) encoder =
        qt_line_encoder_for(codec, QT_TARGET, qt_codec_origin(codec, QT_TARGET), NULL);
    qt_tokenizer_listing listing = {0};
    if (codec->tokenizer)
        QT_TRY(qt_tokenizer_list(codec->tokenizer, &scratch, &listing, err));
    QT_TRY(qt_encode_line(&encoder, qt_text_of("a"), &ids, err));
    QT_TRY(qt_ids_reserve(&ids, 1, err));
    qt_codec_spell(codec, QT_TARGET, (qt_id_run){ids.items, ids.count}, &opening);
    for (int32_t id = 0; id < count && id < qt_codec_size(codec, QT_TARGET); id++) {
        QT_AUTO(qt_buffer) bytes = {0};
        size_t skipped = 0;
        if (!listing.tokens || !spell_bytes(&listing, id, &bytes)) {
            qt_buffer_truncate(&bytes, 0);
            ids.items[ids.count] = id;
            qt_codec_spell(codec, QT_TARGET, (qt_id_run){ids.items, ids.count + 1}, &bytes);
            skipped = opening.size < bytes.size ? opening.size : bytes.size;
        }
        QT_TRY(qt_buffer_check(&bytes, err));
        qt_text added = {qt_buffer_text(&bytes) + skipped, bytes.size - skipped};
        QT_TRY(qt_text_copy(arena, added, &spelled[id], err));
    }
    return qt_buffer_check(&opening, err);
}

// A token can read otherwise at the start of a text, so a continuation is what it adds to its prompt's text.
static void continue_tokens(const qt_tokenizer *tokenizer, qt_id_run run, size_t start, qt_buffer *text) {
    QT_AUTO(qt_buffer) prompt = {0};
    QT_AUTO(qt_buffer) whole = {0};
    qt_tokenizer_decode(tokenizer, (qt_id_run){run.ids, start}, true, &prompt);
    qt_tokenizer_decode(tokenizer, run, true, &whole);
    if (qt_text_starts_with(qt_text_in(&whole), qt_text_in(&prompt)))
        qt_buffer_append(text, qt_buffer_text(&whole) + prompt.size, whole.size - prompt.size);
    else
        qt_tokenizer_decode(tokenizer, (qt_id_run){run.ids + start, run.count - start}, true, text);
    text->failed |= prompt.failed || whole.failed;
}

void qt_codec_decode(const qt_codec *codec, qt_id_run run, size_t start, qt_detokenizer asked,
                     qt_buffer *text) {
    if (codec->tokenizer)
        continue_tokens(codec->tokenizer, run, start, text);
    else
        qt_codec_spell(codec, QT_TARGET, (qt_id_run){run.ids + start, run.count - start}, text);
    qt_detokenizer detokenizer = qt_pipeline_detokenizer(codec->pipeline, asked);
    qt_detokenize(&detokenizer, text);
}
