#include "convert/gguf/import/keys.h"

#include "base/path.h"
#include "text/tokenizer/description.h"

#include <stdarg.h>
#include <stdio.h>

qt_status qt_gguf_keys_open(qt_gguf_keys *keys, const qt_state_dict *dict, qt_error *err) {
    keys->arrays = json_object();
    keys->taken = json_object();
    if (!keys->arrays || !keys->taken)
        return QT_FAIL_MEMORY(err);
    keys->settings =
        (qt_settings){keys->taken, .remedy = QT_GGUF_GET_FRESH, .python_types = true, .err = err};
    QT_TRY(qt_attachment_open(qt_state_dict_attachment(dict, QT_GGUF_HEADER_ATTACHMENT), &keys->header, err));
    keys->in = (qt_gguf_reader){.dict = &keys->read,
                                .cursor = {.data = keys->header.data, .size = keys->header.size},
                                .arrays = keys->arrays};
    return qt_gguf_read_header(&keys->in, err);
}

void qt_gguf_keys_release(qt_gguf_keys *keys) {
    json_decref(keys->arrays);
    json_decref(keys->taken);
    qt_state_dict_release(&keys->read);
    qt_bytes_release(&keys->header);
    *keys = (qt_gguf_keys){0};
}

qt_status qt_gguf_refuse(qt_gguf_keys *keys, const char *format, ...) {
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    qt_settings_fail(
        &keys->settings, QT_ERR_UNSUPPORTED,
        "the model uses %s, which qtool cannot follow; under llama.cpp's names the file can still "
        "be inspected, converted, and quantized without data",
        what);
    return keys->settings.status;
}

static const char *whole_key(qt_gguf_keys *keys, const char *key) {
    const char *whole = qt_arena_format(&keys->read.arena, "%s%s", key[0] == '.' ? keys->section : "", key);
    if (!whole)
        qt_settings_fail(&keys->settings, QT_ERR_MEMORY, "out of memory");
    return whole ? whole : "";
}

// Puts the value where the settings find it, and gives its key there.
static const char *take(qt_gguf_keys *keys, const char *key, bool as_text) {
    const char *whole = whole_key(keys, key);
    json_t *text = json_object_get(keys->read.metadata, whole);
    if (json_object_get(keys->arrays, whole))
        qt_gguf_refuse(keys, "a list for %s", whole);
    if (!text || keys->settings.status != QT_OK)
        return whole;
    json_t *typed = NULL;
    if (!as_text)
        keys->settings.status = qt_json_load(json_string_value(text), json_string_length(text),
                                             JSON_DECODE_ANY, &typed, NULL, keys->settings.err);
    if (keys->settings.status == QT_OK)
        keys->settings.status =
            qt_json_set(keys->taken, whole, typed ? typed : json_incref(text), keys->settings.err);
    return whole;
}

int64_t qt_gguf_take_size(qt_gguf_keys *keys, const char *key, int64_t fallback) {
    return qt_settings_int(&keys->settings, take(keys, key, false), fallback, 0, INT32_MAX);
}

double qt_gguf_take_number(qt_gguf_keys *keys, const char *key, double fallback) {
    return qt_settings_within(&keys->settings, take(keys, key, false), fallback, 0, 1e30);
}

bool qt_gguf_take_bool(qt_gguf_keys *keys, const char *key, bool fallback) {
    return qt_settings_bool(&keys->settings, take(keys, key, false), fallback);
}

const char *qt_gguf_take_text(qt_gguf_keys *keys, const char *key, const char *fallback) {
    return qt_settings_string(&keys->settings, take(keys, key, true), fallback);
}

typedef struct item_kind {
    qt_gguf_value first, last;
    const char *name;
} item_kind;

// Leaves the cursor at the first item. The header's reader has seen that all of them lie within it.
static qt_status open_array(qt_gguf_keys *keys, const char *key, item_kind kind, qt_gguf_value *type,
                            size_t *count) {
    const char *whole = whole_key(keys, key);
    const json_t *place = json_object_get(keys->arrays, whole);
    *count = 0;
    if (!place || keys->settings.status != QT_OK)
        return keys->settings.status;
    keys->in.cursor.at = (size_t)json_integer_value(place);
    uint64_t stored_type = qt_gguf_integer(&keys->in, 4);
    uint64_t stored_count = qt_gguf_integer(&keys->in, 8);
    if (stored_type < kind.first || stored_type > kind.last || stored_count > QT_MAX_TOKENS) {
        qt_settings_expect(&keys->settings, whole, "a list of at most %d %s", QT_MAX_TOKENS, kind.name);
        return keys->settings.status;
    }
    *type = (qt_gguf_value)stored_type;
    *count = stored_count;
    return qt_json_set(keys->taken, whole, json_true(), keys->settings.err);
}

qt_status qt_gguf_take_texts(qt_gguf_keys *keys, const char *key, qt_text **items, size_t *count) {
    QT_TRY(open_array(keys, key, (item_kind){QT_GGUF_STRING, QT_GGUF_STRING, "texts"},
                      &(qt_gguf_value){QT_GGUF_STRING}, count));
    QT_TRY(QT_NEW(&keys->read.arena, *items, *count, keys->settings.err));
    for (size_t i = 0; i < *count; i++) {
        size_t size = qt_gguf_integer(&keys->in, 8);
        (*items)[i] = (qt_text){(const char *)qt_cursor_take(&keys->in.cursor, size), size};
    }
    return keys->in.cursor.overrun ? QT_GGUF_FAIL_TRUNCATED(keys->settings.err) : QT_OK;
}

qt_status qt_gguf_take_numbers(qt_gguf_keys *keys, const char *key, double **items, size_t *count) {
    qt_gguf_value type = QT_GGUF_I32;
    QT_TRY(open_array(keys, key, (item_kind){QT_GGUF_U32, QT_GGUF_F32, "32-bit numbers"}, &type, count));
    QT_TRY(QT_NEW(&keys->read.arena, *items, *count, keys->settings.err));
    for (size_t i = 0; i < *count; i++) {
        uint64_t bits = qt_gguf_integer(&keys->in, 4);
        qt_dtype_to_f64(type == QT_GGUF_F32 ? QT_F32 : QT_I32, &bits, 0, 1, &(*items)[i]);
    }
    return QT_OK;
}

qt_status qt_gguf_take_bytes(qt_gguf_keys *keys, const char *key, qt_text *bytes) {
    QT_TRY(open_array(keys, key, (item_kind){QT_GGUF_U8, QT_GGUF_I8, "bytes"}, &(qt_gguf_value){QT_GGUF_U8},
                      &bytes->size));
    bytes->data = (const char *)qt_cursor_take(&keys->in.cursor, bytes->size);
    return keys->in.cursor.overrun ? QT_GGUF_FAIL_TRUNCATED(keys->settings.err) : QT_OK;
}

qt_status qt_gguf_check_section(qt_gguf_keys *keys, bool (*harmless)(const char *key, const char *value)) {
    const char *start = whole_key(keys, ".");
    json_t *const kinds[] = {keys->read.metadata, keys->arrays};
    for (size_t kind = 0; kind < QT_COUNT(kinds); kind++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(kinds[kind], key, value) {
            const char *text = json_is_string(value) ? json_string_value(value) : "a list";
            if (qt_starts_with(key, start) && !json_object_get(keys->taken, key) &&
                !harmless(key + strlen(start), text))
                return qt_gguf_refuse(keys, "the key %.200s (%.60s)", key, text);
        }
    }
    return keys->settings.status;
}
