#include "text/jinja/value.h"

#include "text/tokenizer/description.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

// A step counts as so many bytes, so one limit bounds both time and memory.
enum { BYTES_PER_STEP = 16, MAX_WORK = 1 << 28 };

jinja_value qt_jinja_fail(qt_jinja_run *run, const char *format, ...) {
    if (run->status != QT_OK)
        return QT_UNDEFINED;
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    run->status = QT_FAIL(run->err, QT_ERR_UNSUPPORTED, "line %d: %s", run->line, cause);
    return QT_UNDEFINED;
}

const char *qt_value_noun(jinja_value value) {
    static const char *const NOUNS[] = {
        "an undefined value", "none",        "a boolean",   "an integer", "a float",
        "a string",           "a list",      "a tuple",     "a dict",     "a range",
        "a dict's view",      "a generator", "a namespace", "a loop",     "a macro",
        "a method",           "a function"};
    static_assert(QT_COUNT(NOUNS) == QT_VALUE_FUNCTION + 1, "a noun for each kind");
    return value.is_markup ? "a string that is marked safe" : NOUNS[value.kind];
}

jinja_value qt_jinja_refuse(qt_jinja_run *run, const char *action, jinja_value value) {
    if (value.kind == QT_VALUE_UNDEFINED && value.text.size)
        return qt_jinja_fail(run, "'%.*s' is undefined", QT_JINJA_SHOWN(value.text));
    return qt_jinja_fail(run, "%s %s is not supported", action, qt_value_noun(value));
}

jinja_value qt_jinja_refuse_name(qt_jinja_run *run, const char *noun, qt_text name) {
    return qt_jinja_fail(run, "the %s '%.*s' is not supported, or not with these values", noun,
                         QT_JINJA_SHOWN(name));
}

static void run_out_of_memory(qt_jinja_run *run) {
    if (run->status == QT_OK)
        run->status = QT_FAIL_MEMORY(run->err);
}

bool qt_jinja_spend(qt_jinja_run *run, size_t steps, size_t bytes) {
    run->work += (int64_t)(steps * BYTES_PER_STEP + bytes);
    if (run->work > MAX_WORK)
        qt_jinja_fail(run, "takes more than the limit of %d steps or %d bytes", MAX_WORK / BYTES_PER_STEP,
                      MAX_WORK);
    return run->status == QT_OK;
}

bool qt_jinja_descend(qt_jinja_run *run) {
    if (++run->depth > QT_JINJA_MAX_DEPTH)
        qt_jinja_fail(run, "nests deeper than the limit of %d", QT_JINJA_MAX_DEPTH);
    return qt_jinja_spend(run, 1, 0);
}

void qt_jinja_append(qt_jinja_run *run, qt_buffer *buffer, qt_text text) {
    if (qt_jinja_spend(run, 0, text.size) && text.size)
        qt_buffer_append(buffer, text.data, text.size);
}

jinja_value qt_string_from(qt_jinja_run *run, qt_buffer *buffer) {
    bool is_whole = qt_jinja_spend(run, 1, 0) && !buffer->failed;
    qt_text copy = {is_whole ? qt_arena_copy(&run->arena, qt_buffer_text(buffer), buffer->size) : NULL,
                    buffer->size};
    qt_buffer_release(buffer);
    if (!copy.data)
        run_out_of_memory(run);
    return qt_string_value(copy.data ? copy : qt_text_of(""));
}

void *qt_jinja_allocate(qt_jinja_run *run, size_t bytes) {
    void *memory = qt_jinja_spend(run, 0, bytes) ? qt_arena_alloc(&run->arena, 1, bytes) : NULL;
    if (!memory)
        run_out_of_memory(run);
    return memory;
}

jinja_value qt_new_container(qt_jinja_run *run, qt_value_kind kind) {
    jinja_values *values = qt_jinja_allocate(run, sizeof *values);
    return (jinja_value){kind, .values = values ? values : &run->no_values};
}

void qt_value_push(qt_jinja_run *run, jinja_value container, jinja_value item) {
    // Growing leaves the shorter arrays in the arena.
    if (qt_jinja_spend(run, 0, 4 * sizeof item))
        run->status = QT_PUSH(&run->arena, container.values, item, run->err);
}

static bool is_same_key(qt_jinja_run *run, const jinja_value *a, const jinja_value *b) {
    if (a->kind == QT_VALUE_STRING && b->kind == QT_VALUE_STRING)
        return qt_texts_equal(a->text, b->text);
    return qt_values_equal(run, *a, *b);
}

jinja_value *qt_value_find(qt_jinja_run *run, jinja_value container, jinja_value key) {
    if (key.kind > QT_VALUE_STRING)
        qt_jinja_refuse(run, "a key that is", key);
    const jinja_values *pairs = container.values;
    for (size_t i = 0; i + 1 < pairs->count && qt_jinja_spend(run, 0, 1 + key.text.size / 8); i += 2)
        if (is_same_key(run, &pairs->items[i], &key))
            return &pairs->items[i + 1];
    return NULL;
}

void qt_value_put(qt_jinja_run *run, jinja_value container, jinja_value key, jinja_value item) {
    jinja_value *place = qt_value_find(run, container, key);
    if (place) {
        *place = item;
        return;
    }
    qt_value_push(run, container, key);
    qt_value_push(run, container, item);
}

jinja_value qt_dict_view(qt_jinja_run *run, jinja_value dict, qt_text part) {
    jinja_value view = qt_new_container(run, QT_VALUE_VIEW);
    for (size_t i = 0; i + 1 < dict.values->count && run->status == QT_OK; i += 2) {
        const jinja_value *pair = &dict.values->items[i];
        jinja_value item = pair[qt_text_equals(part, "values")];
        if (qt_text_equals(part, "items")) {
            item = qt_new_container(run, QT_VALUE_TUPLE);
            qt_value_push(run, item, pair[0]);
            qt_value_push(run, item, pair[1]);
        }
        qt_value_push(run, view, item);
    }
    return view;
}

// Jansson's parser has bounded the depth.
jinja_value qt_value_from_json(qt_jinja_run *run, const json_t *json) {
    if (json_is_string(json))
        return qt_string_value(qt_string_text(json));
    if (json_is_integer(json))
        return qt_integer_value(json_integer_value(json));
    if (json_is_boolean(json))
        return qt_boolean_value(json_is_true(json));
    if (json_is_real(json))
        return qt_real_value(run, json_real_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return QT_NONE_VALUE;
    jinja_value made = qt_new_container(run, json_is_array(json) ? QT_VALUE_LIST : QT_VALUE_DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        qt_value_push(run, made, qt_value_from_json(run, json_array_get(json, i)));
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach((json_t *)json, key, member) {
        qt_value_push(run, made, qt_string_value(qt_text_of(key)));
        qt_value_push(run, made, qt_value_from_json(run, member));
    }
    return made;
}

bool qt_value_is_true(jinja_value value) {
    if (value.kind <= QT_VALUE_NONE)
        return false;
    if (qt_value_is_number(value))
        return qt_number_as_real(value) != 0;
    if (value.kind == QT_VALUE_STRING)
        return value.text.size != 0;
    return value.kind > QT_VALUE_VIEW || value.values->count;
}

const jinja_values *qt_value_items(qt_jinja_run *run, jinja_value value) {
    if (value.kind == QT_VALUE_GENERATOR) {
        if (value.values->spent)
            qt_jinja_refuse(run, "a second pass over", value);
        value.values->spent = true;
    }
    if (value.kind == QT_VALUE_DICT)
        return qt_dict_view(run, value, qt_text_of("keys")).values;
    if (value.kind >= QT_VALUE_LIST && value.kind <= QT_VALUE_GENERATOR)
        return qt_jinja_spend(run, 0, value.values->count) ? value.values : &run->no_values;
    if (value.kind != QT_VALUE_STRING) {
        if (value.kind != QT_VALUE_UNDEFINED)
            qt_jinja_refuse(run, "going through", value);
        return &run->no_values;
    }
    jinja_value list = qt_new_container(run, QT_VALUE_LIST);
    for (size_t at = 0, size = 0; at < value.text.size && run->status == QT_OK; at += size) {
        size = qt_character_size(value.text.data[at]);
        qt_value_push(run, list, qt_string_value((qt_text){value.text.data + at, size}));
    }
    return list.values;
}

int64_t qt_count_characters(qt_jinja_run *run, qt_text text) {
    int64_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += !qt_continues_character(text.data[i]);
    qt_jinja_spend(run, 0, text.size / 2);
    return count;
}
