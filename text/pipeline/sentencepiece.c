// The model becomes a tokenizer.json. Its ids are the 256 bytes, the unknown token, and then the pieces that
// text can match. What has no piece falls back to bytes, since SentencePiece gives such text as it is.
#include "text/pipeline/sentencepiece.h"

#include "base/json.h"
#include "text/pipeline/sentencepiece_file.h"
#include "text/tokenizer/tokenizer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { UNKNOWN_ID = 256, FIRST_PIECE_ID };
#define BYTE_FORMAT "<0x%02X>"

struct qt_sentencepiece {
    qt_tokenizer *tokenizer;
    QT_VECTOR(qt_scored_piece) pieces; // by id
    qt_sentencepiece_file file;
    qt_buffer line;
    qt_ids ids;
};

static void release_buffers(void *resource) {
    qt_sentencepiece *model = resource;
    qt_buffer_release(&model->line);
    qt_ids_release(&model->ids);
}

static int compare_scores(const void *left, const void *right) {
    const qt_scored_piece *a = left;
    const qt_scored_piece *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return strcmp(a->text.data, b->text.data);
}

static qt_status add_piece(qt_sentencepiece *model, qt_arena *arena, qt_scored_piece piece, qt_error *err) {
    piece.text.data = piece.text.data ? qt_arena_copy(arena, piece.text.data, piece.text.size) : NULL;
    return piece.text.data ? QT_PUSH(arena, &model->pieces, piece, err) : QT_FAIL_MEMORY(err);
}

// The best first, which is the order of BPE's merges.
static qt_status list_pieces(qt_sentencepiece *model, qt_arena *arena, qt_error *err) {
    const qt_sentencepiece_file *file = &model->file;
    float least = 0;
    for (size_t i = 0; i < file->pieces.count; i++)
        if (file->pieces.items[i].kind == QT_PIECE_NORMAL)
            least = fminf(least, file->pieces.items[i].score);
    for (int byte = 0; byte < UNKNOWN_ID; byte++) {
        char text[sizeof "<0xFF>"];
        snprintf(text, sizeof text, BYTE_FORMAT, (uint8_t)byte);
        QT_TRY(add_piece(model, arena, (qt_scored_piece){qt_text_of(text), least, QT_PIECE_BYTE}, err));
    }
    // No space is left in the text that is matched.
    QT_TRY(add_piece(model, arena, (qt_scored_piece){qt_text_of("unknown piece"), least, QT_PIECE_UNKNOWN},
                     err));
    for (size_t i = 0; i < file->pieces.count; i++) {
        qt_scored_piece piece = file->pieces.items[i];
        if (piece.kind == QT_PIECE_USER_DEFINED) // above any other, and the longer the better
            piece.score = 0.1F * (float)(piece.text.size - 1);
        if (piece.kind == QT_PIECE_NORMAL || piece.kind == QT_PIECE_USER_DEFINED)
            QT_TRY(add_piece(model, arena, piece, err));
    }
    qsort(model->pieces.items + FIRST_PIECE_ID, model->pieces.count - FIRST_PIECE_ID, sizeof(qt_scored_piece),
          compare_scores);
    return QT_OK;
}

// BPE joins any two neighbours that spell a piece.
static qt_status describe_merges(const qt_sentencepiece *model, const json_t *vocabulary, json_t *merges,
                                 qt_error *err) {
    for (size_t id = FIRST_PIECE_ID; id < model->pieces.count; id++) {
        qt_text whole = model->pieces.items[id].text;
        for (qt_text right = whole; qt_next_character(&right) && right.size;) {
            size_t left = whole.size - right.size;
            if (json_object_getn(vocabulary, whole.data, left) && json_object_get(vocabulary, right.data))
                QT_TRY(qt_json_append(merges, json_pack("[s%, s]", whole.data, left, right.data), err));
        }
    }
    return QT_OK;
}

static qt_status describe_model(const qt_sentencepiece *model, json_t *description, qt_error *err) {
    bool is_bpe = model->file.is_bpe;
    json_auto_t *vocabulary = is_bpe ? json_object() : json_array();
    for (size_t id = 0; id < model->pieces.count; id++) {
        const qt_scored_piece *piece = &model->pieces.items[id];
        QT_TRY(is_bpe ? qt_json_set(vocabulary, piece->text.data, json_integer((json_int_t)id), err)
                      : qt_json_append(vocabulary, json_pack("[s, f]", piece->text.data, piece->score), err));
        if (is_bpe && piece->kind == QT_PIECE_USER_DEFINED) // it merges with nothing
            QT_TRY(qt_json_append(json_object_get(description, "added_tokens"),
                                  json_pack("{s:I, s:s, s:b, s:b}", "id", (json_int_t)id, "content",
                                            piece->text.data, "normalized", true, "special", false),
                                  err));
    }
    json_t *own = json_pack("{s:s, s:O, s:b}", "type", is_bpe ? "BPE" : "Unigram", "vocab", vocabulary,
                            "byte_fallback", true);
    QT_TRY(qt_json_set(description, "model", own, err));
    QT_TRY(is_bpe ? qt_json_set(own, "merges", json_array(), err)
                  : qt_json_set(own, "unk_id", json_integer(UNKNOWN_ID), err));
    return is_bpe ? describe_merges(model, vocabulary, json_object_get(own, "merges"), err) : QT_OK;
}

// If no piece does, each word can be split on its own.
static bool any_piece_spans_words(const qt_sentencepiece *model) {
    for (size_t id = FIRST_PIECE_ID; id < model->pieces.count; id++)
        if (strstr(model->pieces.items[id].text.data + 1, QT_SPACE_SYMBOL))
            return true;
    return false;
}

qt_status qt_sentencepiece_open(qt_text bytes, const char *origin, qt_arena *arena, qt_sentencepiece **opened,
                                qt_error *err) {
    qt_sentencepiece *model = NULL;
    QT_TRY(QT_NEW(arena, model, 1, err));
    QT_TRY(qt_arena_adopt(arena, release_buffers, model, err));
    QT_TRY_AT(qt_sentencepiece_parse(bytes, arena, &model->file, err), err, "%s", origin);
    QT_TRY(list_pieces(model, arena, err));
    json_auto_t *description = json_pack("{s:[], s:{s:s, s:s, s:s, s:b}}", "added_tokens", "pre_tokenizer",
                                         "type", "Metaspace", "replacement", QT_SPACE_SYMBOL,
                                         "prepend_scheme", "never", "split", !any_piece_spans_words(model));
    QT_TRY(describe_model(model, description, err));
    QT_TRY(qt_tokenizer_from_json(description, origin, arena, &model->tokenizer, err));
    *opened = model;
    return QT_OK;
}

qt_status qt_sentencepiece_apply(qt_sentencepiece *model, qt_text line, qt_buffer *out, qt_error *err) {
    qt_sentencepiece_normalize(&model->file, line, &model->line);
    QT_TRY(qt_buffer_check(&model->line, err));
    model->ids.count = 0;
    QT_TRY(qt_tokenize(model->tokenizer, qt_text_in(&model->line), &model->ids, NULL, err));
    bool in_unknown = false;
    for (size_t i = 0; i < model->ids.count; i++) {
        int32_t id = model->ids.items[i];
        bool unknown = id < UNKNOWN_ID && !model->file.byte_fallback;
        qt_buffer_append(out, " ", i && !(unknown && in_unknown));
        if (unknown)
            qt_buffer_append(out, &(uint8_t){(uint8_t)id}, 1);
        else
            qt_buffer_append_text(out, model->pieces.items[id].text.data);
        in_unknown = unknown;
    }
    return qt_buffer_check(out, err);
}
