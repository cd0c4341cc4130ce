// Marian's tokenizer. Each side's SentencePiece model cuts its text into pieces, and vocab.json numbers
// those.
#include "text/pipeline/sentencepiece.h"
#include "text/tokenizer/parts.h"

#include <string.h>

static const char *const FILES[QT_SIDES] = {"source.spm", "target.spm"};

static qt_status open_splitter(qt_tokenizer *tokenizer, const qt_state_dict *dict, qt_side side,
                               qt_error *err) {
    const char *name = qt_arena_format(tokenizer->arena, QT_FOLDER_PREFIX "%s", FILES[side]);
    const char *origin = qt_arena_format(tokenizer->arena, "%s: %s", qt_dict_path(dict), FILES[side]);
    if (!name || !origin)
        return QT_FAIL_MEMORY(err);
    const qt_attachment *file = qt_state_dict_attachment(dict, name);
    if (!file)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: is missing, and MarianTokenizer needs it; put it in the folder", origin);
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_attachment_open(file, &bytes, err));
    return qt_sentencepiece_open((qt_text){(const char *)bytes.data, bytes.size}, origin, tokenizer->arena,
                                 &tokenizer->splitters[side], err);
}

qt_status qt_open_splitters(qt_tokenizer *tokenizer, const qt_state_dict *dict, qt_error *err) {
    if (tokenizer->model.unknown == QT_NO_TOKEN)
        return QT_DAMAGED(err, "%s: lacks the unknown token", tokenizer->facts.origin);
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        QT_TRY(open_splitter(tokenizer, dict, side, err));
    return QT_OK;
}

static qt_status look_up(const qt_tokenizer *tokenizer, qt_text piece, qt_ids *ids, qt_error *err) {
    int32_t id = qt_tokenizer_find(tokenizer, piece);
    return qt_ids_push(ids, id == QT_NO_TOKEN ? tokenizer->model.unknown : id, err);
}

qt_status qt_split_and_look_up(qt_tokenizer *tokenizer, qt_side side, qt_text text, qt_ids *ids,
                               qt_error *err) {
    // A code such as >>fra<< tells a multilingual model what to translate into.
    const char *end =
        qt_text_starts_with(text, qt_text_of(">>")) ? memmem(text.data, text.size, "<<", 2) : NULL;
    if (end) {
        size_t size = (size_t)(end + 2 - text.data);
        QT_TRY(look_up(tokenizer, (qt_text){text.data, size}, ids, err));
        text = (qt_text){text.data + size, text.size - size};
    }
    QT_AUTO(qt_buffer) pieces = {0};
    QT_TRY(qt_sentencepiece_apply(tokenizer->splitters[side], text, &pieces, err));
    for (size_t start = 0, size = 0; start < pieces.size; start += size + 1) {
        const char *space = memchr(pieces.data + start, ' ', pieces.size - start);
        size = space ? (size_t)(space - pieces.data) - start : pieces.size - start;
        QT_TRY(look_up(tokenizer, (qt_text){pieces.data + start, size}, ids, err));
    }
    return QT_OK;
}
