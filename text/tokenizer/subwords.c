#include "text/tokenizer/subwords.h"

#include <string.h>

enum { CACHE_BITS = 16, CACHED_BYTES = 26, CACHED_PIECES = 6, MAX_VOCABULARY_BYTES = 64 << 20 };
enum { USUAL_ADDED_TOKENS = 1024 }; // at most

// One cache line. A word has one place, and takes it from whatever was there.
typedef struct qt_cached_word {
    int32_t ids[CACHED_PIECES];
    uint8_t starts[CACHED_PIECES], ends[CACHED_PIECES];
    uint8_t count, size;
    char text[CACHED_BYTES];
} cached_word;

qt_status qt_subwords_name(qt_subwords *model, int32_t id, qt_text text, qt_token_kind kind, qt_error *err) {
    if (id >= QT_MAX_TOKENS)
        return QT_DAMAGED(err, "token %.100s has the id %d, over the limit of %d", text.data, id,
                          QT_MAX_TOKENS - 1);
    if (text.size > QT_MAX_TOKEN_BYTES)
        return QT_DAMAGED(err, "token %d is longer than the limit of %d bytes", id, QT_MAX_TOKEN_BYTES);
    while (model->tokens.count <= (size_t)id)
        QT_TRY(QT_PUSH(model->arena, &model->tokens, (qt_token_entry){0}, err));
    model->tokens.items[id].kind = kind;
    return qt_text_copy(model->arena, text, &model->tokens.items[id].text, err);
}

static qt_status add_token(qt_subwords *model, int32_t id, qt_text text, size_t *total_bytes, qt_error *err) {
    if ((size_t)id < model->tokens.count && model->tokens.items[id].text.data)
        return QT_DAMAGED(err, "tokens %.100s and %.100s both have the id %d",
                          model->tokens.items[id].text.data, text.data, id);
    *total_bytes += text.size;
    if (*total_bytes > MAX_VOCABULARY_BYTES)
        return QT_DAMAGED(err, "the tokens are longer than the limit of %d bytes in all",
                          MAX_VOCABULARY_BYTES);
    int byte = model->byte_fallback ? qt_byte_of_token(text) : -1;
    if (byte >= 0)
        model->byte_ids[byte] = id;
    QT_TRY(qt_subwords_name(model, id, text, byte >= 0 ? QT_TOKEN_BYTE : QT_TOKEN_PLAIN, err));
    model->own_count++;
    return qt_name_map_put(&model->ids, model->arena, model->tokens.items[id].text.data, text.size, id, err);
}

static qt_status restore_nul(const char *key, qt_buffer *token, qt_error *err) {
    qt_buffer_truncate(token, 0);
    for (const char *found = NULL; (found = strstr(key, QT_NUL_IN_KEY));
         key = found + strlen(QT_NUL_IN_KEY)) {
        qt_buffer_append(token, key, (size_t)(found - key));
        qt_buffer_append(token, "", 1);
    }
    qt_buffer_append_text(token, key);
    return qt_buffer_check(token, err);
}

// An object from tokens to ids or, for Unigram, a list of tokens with scores.
static qt_status read_tokens(qt_subwords *model, json_t *vocabulary, bool is_list, qt_error *err) {
    size_t count = is_list ? json_array_size(vocabulary) : json_object_size(vocabulary);
    if (count == 0)
        return QT_DAMAGED(err, "vocab is not %s of tokens", is_list ? "a list" : "an object");
    QT_TRY(qt_name_map_reserve(&model->ids, model->arena, count, err));
    QT_TRY(QT_RESERVE(model->arena, &model->tokens, count + USUAL_ADDED_TOKENS, err));
    size_t total_bytes = 0;
    for (size_t id = 0; id < json_array_size(vocabulary); id++) {
        const json_t *entry = json_array_get(vocabulary, id);
        qt_text text = qt_string_text(json_array_get(entry, 0));
        if (!text.data || !json_is_number(json_array_get(entry, 1)))
            return QT_DAMAGED(err, "entry %zu of vocab is not a token with a score", id);
        QT_TRY(add_token(model, (int32_t)id, text, &total_bytes, err));
    }
    QT_AUTO(qt_buffer) restored = {0};
    const char *token = NULL;
    json_t *value = NULL;
    json_object_foreach(vocabulary, token, value) {
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= QT_MAX_TOKENS)
            return QT_DAMAGED(err, "the id of token %.100s is not a whole number from 0 to %d", token,
                              QT_MAX_TOKENS - 1);
        QT_TRY(restore_nul(token, &restored, err));
        QT_TRY(add_token(model, (int32_t)id, qt_text_in(&restored), &total_bytes, err));
    }
    return QT_OK;
}

const char *qt_subwords_type(const json_t *model) {
    if (qt_json_get_string(model, "type"))
        return qt_json_get_string(model, "type");
    if (json_is_array(json_object_get(model, "vocab")))
        return "Unigram";
    if (json_object_get(model, "merges"))
        return "BPE";
    return json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

qt_status qt_subwords_read(qt_subwords *model, const json_t *description, qt_error *err) {
    static const struct {
        const char *type;
        qt_status (*read)(qt_subwords *model, qt_settings *fields);
    } KINDS[] = {{"BPE", qt_read_merges},
                 {"WordPiece", qt_read_wordpiece},
                 {"Unigram", qt_read_unigram},
                 {"WordLevel", qt_read_word_level}};
    qt_settings fields = qt_part_settings(description, err);
    qt_text type = qt_settings_text(&fields, "type", qt_subwords_type(description));
    model->byte_fallback = qt_settings_bool(&fields, "byte_fallback", false);
    QT_TRY(fields.status);
    for (size_t byte = 0; byte < QT_COUNT(model->byte_ids); byte++)
        model->byte_ids[byte] = QT_NO_TOKEN;
    QT_TRY(QT_NEW(model->arena, model->cache, 1 << CACHE_BITS, err));
    for (size_t i = 0; i < QT_COUNT(KINDS); i++) {
        if (!qt_text_equals(type, KINDS[i].type))
            continue;
        QT_TRY(
            read_tokens(model, json_object_get(description, "vocab"), KINDS[i].read == qt_read_unigram, err));
        return KINDS[i].read(model, &fields);
    }
    qt_status status = qt_refuse_part(err);
    qt_error_locate(err, "%.100s", type.data);
    return status;
}

qt_status qt_subwords_fill_trie(qt_subwords *model, qt_error *err) {
    size_t usual_nodes = 2 * model->tokens.count;
    QT_TRY(qt_pair_reserve(&model->trie.edges, model->arena, usual_nodes, err));
    for (size_t id = 0; id < model->tokens.count; id++)
        QT_TRY(qt_trie_put(&model->trie, model->arena, model->tokens.items[id].text, (int32_t)id, err));
    return QT_OK;
}

bool qt_subwords_have_every_byte(const qt_subwords *model) {
    for (size_t byte = 0; byte < QT_COUNT(model->byte_ids); byte++)
        if (model->byte_ids[byte] == QT_NO_TOKEN)
            return false;
    return true;
}

bool qt_subwords_have_bytes(const qt_subwords *model, qt_text text) {
    for (size_t i = 0; i < text.size; i++)
        if (model->byte_ids[(uint8_t)text.data[i]] == QT_NO_TOKEN)
            return false;
    return true;
}

qt_status qt_subwords_need_unknown(const qt_subwords *model, qt_text text, qt_error *err) {
    if (model->unknown != QT_NO_TOKEN)
        return QT_OK;
    return QT_DAMAGED(err, "has no token for \"%.*s\" and none for unknown text",
                      (int)(text.size < 100 ? text.size : 100), text.data);
}

static cached_word *cache_slot(qt_subwords *model, qt_text word) {
    uint64_t hash = word.size;
    for (size_t i = 0; i < word.size; i++)
        hash = (hash << 7 | hash >> 57) ^ (uint8_t)word.data[i];
    return &model->cache[hash * 0x9e3779b97f4a7c15ULL >> (64 - CACHE_BITS)];
}

qt_status qt_subwords_split(qt_subwords *model, qt_text word, qt_pieces *pieces, qt_error *err) {
    pieces->count = 0;
    cached_word *slot = word.size <= CACHED_BYTES ? cache_slot(model, word) : NULL;
    if (slot && slot->size == word.size && memcmp(slot->text, word.data, word.size) == 0) {
        for (int i = 0; i < slot->count; i++)
            QT_TRY(qt_pieces_add(pieces, slot->ids[i], slot->starts[i], slot->ends[i], err));
        return QT_OK;
    }
    QT_TRY(model->split(model, word, pieces, err));
    if (!slot || pieces->count > CACHED_PIECES)
        return QT_OK;
    slot->count = (uint8_t)pieces->count;
    slot->size = (uint8_t)word.size;
    memcpy(slot->text, word.data, word.size);
    for (size_t i = 0; i < pieces->count; i++) {
        slot->ids[i] = pieces->items[i].id;
        slot->starts[i] = (uint8_t)pieces->items[i].start;
        slot->ends[i] = (uint8_t)pieces->items[i].end;
    }
    return QT_OK;
}

size_t qt_subwords_part_end(const qt_subwords *model, qt_text word, size_t start) {
    enum { MARK_SIZE = sizeof QT_SPACE_MARK - 1 };
    if (!model->words_start_at_marks)
        return word.size;
    bool after_mark = true;
    for (size_t at = start; at + MARK_SIZE <= word.size; at += qt_character_size(word.data[at])) {
        bool is_mark = memcmp(word.data + at, QT_SPACE_MARK, MARK_SIZE) == 0;
        if (is_mark && !after_mark)
            return at;
        after_mark = is_mark;
    }
    return word.size;
}
