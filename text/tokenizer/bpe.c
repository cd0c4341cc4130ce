// The BPE model of tokenizer.json: its merges, and the pieces that a word starts as.
#include "base/path.h"
#include "text/tokenizer/subwords.h"

#include <string.h>

// Each piece starts where the last one ended, even if a character between them was dropped: so do the peer's.
static qt_status add_piece(qt_pieces *pieces, int32_t id, size_t size, qt_text word, qt_error *err) {
    size_t start = pieces->count ? (size_t)pieces->items[pieces->count - 1].end : 0;
    return qt_pieces_add(pieces, id, start < word.size ? start : word.size - 1,
                         start + size < word.size ? start + size : word.size, err);
}

static qt_text spell(const qt_subwords *model, qt_text word, size_t start, size_t end, qt_buffer *spelling) {
    if (!model->prefix.size && !model->suffix.size)
        return (qt_text){word.data + start, end - start};
    qt_buffer_truncate(spelling, 0);
    qt_buffer_append(spelling, model->prefix.data, start ? model->prefix.size : 0);
    qt_buffer_append(spelling, word.data + start, end - start);
    qt_buffer_append(spelling, model->suffix.data, end == word.size ? model->suffix.size : 0);
    return qt_text_in(spelling);
}

static qt_status split_by_merges(const qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err) {
    int32_t whole = model->bpe.prefers_whole_words ? qt_subwords_find(model, word) : QT_NO_TOKEN;
    if (whole != QT_NO_TOKEN)
        return qt_pieces_add(pieces, whole, 0, word.size, err);
    size_t unknown_bytes = 0; // that have no piece yet
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        end += qt_character_size(word.data[start]);
        qt_text character = spell(model, word, start, end, &pieces->spelling);
        int32_t id = qt_subwords_find(model, character);
        if (id == QT_NO_TOKEN && qt_subwords_have_bytes(model, character)) {
            for (size_t i = 0; i < character.size; i++)
                QT_TRY(add_piece(pieces, model->byte_ids[(uint8_t)character.data[i]], 1, word, err));
            continue;
        }
        if (unknown_bytes && (id != QT_NO_TOKEN || !model->bpe.fuses_unknown)) {
            QT_TRY(add_piece(pieces, model->unknown, unknown_bytes, word, err));
            unknown_bytes = 0;
        }
        if (id != QT_NO_TOKEN) {
            QT_TRY(add_piece(pieces, id, end - start, word, err));
        } else if (model->bpe.has_unknown) {
            QT_TRY(qt_subwords_need_unknown(model, character, err));
            unknown_bytes += end - start;
        }
    }
    QT_TRY(qt_buffer_check(&pieces->spelling, err));
    if (unknown_bytes)
        QT_TRY(add_piece(pieces, model->unknown, unknown_bytes, word, err));
    return qt_merge_pieces(&model->bpe.table, pieces, err);
}

// A merge is "left right", or a list of the two.
static bool read_parts(const json_t *entry, qt_text parts[2]) {
    qt_text line = qt_string_text(entry);
    const char *space = line.data ? memchr(line.data, ' ', line.size) : NULL;
    if (space) {
        parts[0] = (qt_text){line.data, (size_t)(space - line.data)};
        parts[1] = (qt_text){space + 1, line.size - parts[0].size - 1};
        return true;
    }
    parts[0] = qt_string_text(json_array_get(entry, 0));
    parts[1] = qt_string_text(json_array_get(entry, 1));
    return json_array_size(entry) == 2 && parts[0].data && parts[1].data;
}

static qt_status add_merge(qt_subwords *model, const json_t *entry, qt_buffer *joined, qt_error *err) {
    qt_text parts[3];
    if (!read_parts(entry, parts) || parts[1].size < model->prefix.size)
        return QT_DAMAGED(err, "is not a pair of tokens");
    qt_buffer_truncate(joined, 0);
    qt_buffer_append(joined, parts[0].data, parts[0].size);
    qt_buffer_append(joined, parts[1].data + model->prefix.size, parts[1].size - model->prefix.size);
    QT_TRY(qt_buffer_check(joined, err));
    parts[2] = qt_text_in(joined);
    int32_t ids[3];
    for (int i = 0; i < 3; i++) {
        ids[i] = qt_subwords_find(model, parts[i]);
        if (ids[i] == QT_NO_TOKEN)
            return QT_DAMAGED(err, "\"%.*s\" is not in the vocabulary",
                              (int)(parts[i].size < 100 ? parts[i].size : 100), parts[i].data);
    }
    if (strncmp(parts[1].data, QT_SPACE_MARK, strlen(QT_SPACE_MARK)) == 0 &&
        !qt_ends_with(model->tokens.items[ids[0]].text.data, QT_SPACE_MARK))
        model->words_start_at_marks = false;
    return qt_merge_table_add(&model->bpe.table, model->arena, (qt_merge){ids[0], ids[1], ids[2]}, err);
}

qt_status qt_read_merges(qt_subwords *model, qt_settings *fields) {
    qt_error *err = fields->err;
    model->split = split_by_merges;
    model->bpe.is_used = true;
    model->prefix = qt_settings_token(fields, model->arena, "continuing_subword_prefix", "");
    model->suffix = qt_settings_token(fields, model->arena, "end_of_word_suffix", "");
    model->bpe.has_unknown = qt_json_get(fields->object, "unk_token");
    model->unknown = model->bpe.has_unknown
                         ? qt_subwords_find(model, qt_settings_text(fields, "unk_token", NULL))
                         : QT_NO_TOKEN;
    model->bpe.fuses_unknown = qt_settings_bool(fields, "fuse_unk", false);
    model->bpe.prefers_whole_words = qt_settings_bool(fields, "ignore_merges", false);
    QT_TRY(fields->status);
    if (json_number_value(json_object_get(fields->object, "dropout")) != 0)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "dropout makes the ids random and is not supported; set it to null");
    // Llama 2 takes a whole text as one word. In parts it is split sooner, and the parts are in the cache.
    model->words_start_at_marks = (model->bpe.has_unknown || qt_subwords_have_every_byte(model)) &&
                                  !model->prefix.size && !model->suffix.size &&
                                  !model->bpe.prefers_whole_words &&
                                  qt_subwords_find(model, qt_text_of(QT_SPACE_MARK)) != QT_NO_TOKEN;
    const json_t *merges = json_object_get(fields->object, "merges");
    if (!json_is_array(merges))
        return QT_DAMAGED(err, "merges is not a list");
    QT_TRY(qt_pair_reserve(&model->bpe.table.ranks, model->arena, json_array_size(merges), err));
    QT_TRY(QT_RESERVE(model->arena, &model->bpe.table.merges, json_array_size(merges), err));
    QT_AUTO(qt_buffer) joined = {0};
    for (size_t i = 0; i < json_array_size(merges); i++)
        QT_TRY_AT(add_merge(model, json_array_get(merges, i), &joined, err), err, "merge %zu", i + 1);
    return QT_OK;
}
