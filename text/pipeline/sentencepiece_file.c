// The file is a protocol buffer: each field is a varint of its number and wire type, then its value.
#include "text/pipeline/sentencepiece_file.h"

#include "base/text_decoder.h"

#include <math.h>
#include <string.h>

enum { MOST_PIECES = 1 << 22, LONGEST_PIECE = 8000 };

typedef enum wire_type { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 } wire_type;

#define TAG(number, type) ((number) << 3 | (type))

enum { MODEL_PIECE = TAG(1, BYTES), MODEL_TRAINER = TAG(2, BYTES), MODEL_NORMALIZER = TAG(3, BYTES) };
enum { PIECE_TEXT = TAG(1, BYTES), PIECE_SCORE = TAG(2, FIXED32), PIECE_KIND = TAG(3, VARINT) };
enum { MODEL_TYPE = TAG(3, VARINT), SPACE_AS_SUFFIX = TAG(24, VARINT), BYTE_FALLBACK = TAG(35, VARINT) };
enum {
    CHARACTER_MAP = TAG(2, BYTES),
    DUMMY_PREFIX = TAG(3, VARINT),
    SQUEEZES_SPACES = TAG(4, VARINT),
    ESCAPES_SPACES = TAG(5, VARINT),
};
enum { TYPE_UNIGRAM = 1, TYPE_BPE = 2 };

typedef struct field {
    uint64_t tag, number; // `number` is a varint's value
    qt_text bytes;        // any other value
} field;

static bool take_bytes(qt_text *rest, uint64_t size, qt_text *bytes) {
    if (size > rest->size)
        return false;
    *bytes = (qt_text){rest->data, size};
    *rest = (qt_text){rest->data + size, rest->size - size};
    return true;
}

static bool take_varint(qt_text *rest, uint64_t *value) {
    *value = 0;
    qt_text byte;
    for (int shift = 0; shift < 64 && take_bytes(rest, 1, &byte); shift += 7) {
        *value |= (uint64_t)(byte.data[0] & 0x7f) << shift;
        if (!(byte.data[0] & 0x80))
            return true;
    }
    return false;
}

static qt_status fail_damaged(qt_error *err) {
    return QT_FAIL(err, QT_ERR_INPUT,
                   "is not a SentencePiece model, or is damaged; give the .model file that spm_train wrote");
}

static qt_status take_field(qt_text *rest, field *f, qt_error *err) {
    *f = (field){0};
    if (!take_varint(rest, &f->tag))
        return fail_damaged(err);
    wire_type type = f->tag & 7;
    bool whole = false;
    if (type == VARINT || type == BYTES)
        whole = take_varint(rest, &f->number) && (type == VARINT || take_bytes(rest, f->number, &f->bytes));
    else if (type == FIXED32 || type == FIXED64)
        whole = take_bytes(rest, type == FIXED32 ? 4 : 8, &f->bytes);
    return whole ? QT_OK : fail_damaged(err);
}

static qt_status fail_unsupported(const char *feature, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "a model %s is not supported; split the text with spm_encode, and leave the model out",
                   feature);
}

static qt_status read_piece(qt_text message, qt_arena *arena, qt_sentencepiece_file *file, qt_error *err) {
    qt_scored_piece piece = {.kind = QT_PIECE_NORMAL};
    for (field f; message.size;) {
        QT_TRY(take_field(&message, &f, err));
        if (f.tag == PIECE_TEXT)
            piece.text = f.bytes;
        else if (f.tag == PIECE_SCORE && f.bytes.size == sizeof piece.score)
            memcpy(&piece.score, f.bytes.data, sizeof piece.score);
        else if (f.tag == PIECE_KIND && (f.number < QT_PIECE_NORMAL || f.number > QT_PIECE_BYTE))
            return fail_damaged(err);
        else if (f.tag == PIECE_KIND)
            piece.kind = (qt_piece_kind)f.number;
    }
    if (!piece.text.size || piece.text.size > LONGEST_PIECE || !isfinite(piece.score) ||
        qt_valid_text_prefix(piece.text.data, piece.text.size) < piece.text.size)
        return fail_damaged(err);
    if (file->pieces.count == MOST_PIECES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "more than the limit of %d pieces; check the path",
                       MOST_PIECES);
    if (piece.kind == QT_PIECE_USER_DEFINED)
        QT_TRY(QT_PUSH(arena, &file->user_defined, piece.text, err));
    return QT_PUSH(arena, &file->pieces, piece, err);
}

static qt_status read_trainer(qt_text message, qt_sentencepiece_file *file, qt_error *err) {
    for (field f; message.size;) {
        QT_TRY(take_field(&message, &f, err));
        if (f.tag == MODEL_TYPE && f.number != TYPE_UNIGRAM && f.number != TYPE_BPE)
            return fail_unsupported("of words or characters", err);
        if (f.tag == SPACE_AS_SUFFIX && f.number)
            return fail_unsupported("with treat_whitespace_as_suffix", err);
        if (f.tag == MODEL_TYPE)
            file->is_bpe = f.number == TYPE_BPE;
        if (f.tag == BYTE_FALLBACK)
            file->byte_fallback = f.number;
    }
    return QT_OK;
}

static qt_status read_rules(qt_text table, qt_sentencepiece_file *file, qt_error *err) {
    uint32_t trie_size = 0;
    qt_text size;
    if (!take_bytes(&table, sizeof trie_size, &size))
        return fail_damaged(err);
    memcpy(&trie_size, size.data, sizeof trie_size);
    if (!take_bytes(&table, trie_size, &file->trie))
        return fail_damaged(err);
    file->replacements = table;
    return QT_OK;
}

static qt_status read_normalizer(qt_text message, qt_sentencepiece_file *file, qt_error *err) {
    for (field f; message.size;) {
        QT_TRY(take_field(&message, &f, err));
        if (f.tag == ESCAPES_SPACES && !f.number)
            return fail_unsupported("without escape_whitespaces", err);
        if (f.tag == CHARACTER_MAP && f.bytes.size)
            QT_TRY(read_rules(f.bytes, file, err));
        if (f.tag == DUMMY_PREFIX)
            file->adds_prefix_space = f.number;
        if (f.tag == SQUEEZES_SPACES)
            file->squeezes_spaces = f.number;
    }
    return QT_OK;
}

qt_status qt_sentencepiece_parse(qt_text bytes, qt_arena *arena, qt_sentencepiece_file *file, qt_error *err) {
    *file = (qt_sentencepiece_file){.adds_prefix_space = true, .squeezes_spaces = true};
    bool has_normalizer = false; // it comes after the pieces, so a file that was cut short lacks it
    for (field f; bytes.size;) {
        QT_TRY(take_field(&bytes, &f, err));
        has_normalizer |= f.tag == MODEL_NORMALIZER;
        if (f.tag == MODEL_PIECE)
            QT_TRY(read_piece(f.bytes, arena, file, err));
        if (f.tag == MODEL_TRAINER)
            QT_TRY(read_trainer(f.bytes, file, err));
        if (f.tag == MODEL_NORMALIZER)
            QT_TRY(read_normalizer(f.bytes, file, err));
    }
    if (!file->pieces.count || !has_normalizer)
        return fail_damaged(err);
    for (size_t i = 0; i < file->pieces.count && file->is_bpe; i++)
        if (file->pieces.items[i].kind == QT_PIECE_UNUSED)
            return fail_unsupported("of BPE with unused pieces", err);
    return QT_OK;
}
