// Values as text: Python's str and repr, its JSON, and HTML's escapes.
#include "text/jinja/builtins.h"

#include <inttypes.h>
#include <stdio.h>
#include <utf8proc.h>

static void put(qt_jinja_run *run, qt_buffer *out, const char *text) {
    qt_jinja_append(run, out, qt_text_of(text));
}

// `context` is what the caller of put_escaped gave. Leaves `escape` empty for a character that stays.
enum { ESCAPE_BYTES = 24 };
typedef void escaper(int32_t point, int context, char escape[static ESCAPE_BYTES]);

static void put_escaped(qt_jinja_run *run, qt_buffer *out, qt_text text, escaper *spell, int context) {
    size_t written = 0;
    for (size_t at = 0; at < text.size && qt_jinja_spend(run, 0, 2);) {
        size_t start = at;
        char escape[ESCAPE_BYTES] = "";
        spell(qt_take_character(text.data, &at), context, escape);
        if (escape[0] && qt_jinja_spend(run, 2, 0)) {
            qt_jinja_append(run, out, (qt_text){text.data + written, start - written});
            put(run, out, escape);
            written = at;
        }
    }
    qt_jinja_append(run, out, (qt_text){text.data + written, text.size - written});
}

// With a backslash and the matching one of `letters`, if it is among `characters`.
static bool spell_by_letter(int32_t point, const char *characters, const char *letters, char *escape) {
    const char *place = point && point < 0x80 ? strchr(characters, point) : NULL;
    if (place)
        snprintf(escape, ESCAPE_BYTES, "\\%c", letters[place - characters]);
    return place;
}

// Python prints all but separators and "other" characters, which are the last of utf8proc's categories.
static bool is_printable(int32_t point) {
    utf8proc_category_t category = utf8proc_category(point);
    return point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void spell_python(int32_t point, int quote, char escape[static ESCAPE_BYTES]) {
    if (point == quote)
        snprintf(escape, ESCAPE_BYTES, "\\%c", quote);
    else if (!spell_by_letter(point, "\\\n\r\t", "\\nrt", escape) && !is_printable(point))
        snprintf(escape, ESCAPE_BYTES,
                 point < 0x100     ? "\\x%02x"
                 : point < 0x10000 ? "\\u%04x"
                                   : "\\U%08x",
                 point);
}

static void spell_json(int32_t point, int only_ascii, char escape[static ESCAPE_BYTES]) {
    if (spell_by_letter(point, "\"\\\b\f\n\r\t", "\"\\bfnrt", escape))
        return;
    if (only_ascii && point >= 0x10000) // as a pair of UTF-16's surrogates
        snprintf(escape, ESCAPE_BYTES, "\\u%04x\\u%04x", 0xd800 + ((point - 0x10000) >> 10),
                 0xdc00 + (point & 0x3ff));
    else if (point < ' ' || (only_ascii && point > '~'))
        snprintf(escape, ESCAPE_BYTES, "\\u%04x", point);
}

static void spell_html(int32_t point, int unused, char escape[static ESCAPE_BYTES]) {
    (void)unused;
    if (point == '"' || point == '\'')
        snprintf(escape, ESCAPE_BYTES, "&#%d;", point);
    else if (point == '&' || point == '<' || point == '>')
        snprintf(escape, ESCAPE_BYTES, "&%s;", point == '&' ? "amp" : point == '<' ? "lt" : "gt");
}

jinja_value qt_escape_html(qt_jinja_run *run, jinja_value value) {
    if (value.is_markup)
        return value;
    qt_buffer text = {0};
    put_escaped(run, &text, qt_value_text(run, value), spell_html, 0);
    value = qt_string_from(run, &text);
    value.is_markup = true;
    return value;
}

static void put_repr(qt_jinja_run *run, qt_buffer *out, jinja_value value);

static void put_string_repr(qt_jinja_run *run, qt_buffer *out, qt_text text) {
    const char *quote = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? "\"" : "'";
    put(run, out, quote);
    put_escaped(run, out, text, spell_python, *quote);
    put(run, out, quote);
}

static void put_container_repr(qt_jinja_run *run, qt_buffer *out, jinja_value value) {
    bool is_dict = value.kind == QT_VALUE_DICT;
    put(run, out, is_dict ? "{" : value.kind == QT_VALUE_LIST ? "[" : "(");
    for (size_t i = 0; i < value.values->count && run->status == QT_OK; i++) {
        put(run, out, !i ? "" : is_dict && i % 2 ? ": " : ", ");
        put_repr(run, out, value.values->items[i]);
    }
    put(run, out, is_dict ? "}" : value.kind == QT_VALUE_LIST ? "]" : value.values->count == 1 ? ",)" : ")");
}

static void put_repr(qt_jinja_run *run, qt_buffer *out, jinja_value value) {
    if (!qt_jinja_descend(run) || value.kind > QT_VALUE_DICT || value.is_markup)
        qt_jinja_refuse(run, "printing", value);
    else if (value.kind > QT_VALUE_STRING)
        put_container_repr(run, out, value);
    else if (value.kind == QT_VALUE_STRING)
        put_string_repr(run, out, value.text);
    else if (value.kind == QT_VALUE_REAL)
        qt_append_real(run, out, value.real);
    else if (value.kind == QT_VALUE_INTEGER && qt_jinja_spend(run, 4, 0))
        qt_buffer_format(out, "%" PRId64, value.number);
    else if (value.kind == QT_VALUE_BOOLEAN)
        put(run, out, value.number ? "True" : "False");
    else
        put(run, out, value.kind == QT_VALUE_NONE ? "None" : "Undefined");
    run->depth--;
}

qt_text qt_value_text(qt_jinja_run *run, jinja_value value) {
    if (value.kind == QT_VALUE_STRING)
        return value.text;
    if (value.kind == QT_VALUE_UNDEFINED)
        return qt_text_of("");
    qt_buffer text = {0};
    put_repr(run, &text, value);
    return qt_string_from(run, &text).text;
}

typedef struct json_writer {
    qt_jinja_run *run;
    const qt_json_style *style;
    qt_buffer text;
    int level;
} json_writer;

static void put_json(json_writer *w, jinja_value value);

static void break_line(json_writer *w) {
    if (!w->style->indent.data)
        return;
    put(w->run, &w->text, "\n");
    for (int i = 0; i < w->level && qt_jinja_spend(w->run, 0, 1); i++)
        qt_jinja_append(w->run, &w->text, w->style->indent);
}

// A key that is no string is quoted too.
static void put_json_pair(json_writer *w, const jinja_values *pair) {
    const char *quote = pair->items[0].kind == QT_VALUE_STRING ? "" : "\"";
    put(w->run, &w->text, quote);
    put_json(w, pair->items[0]);
    put(w->run, &w->text, quote);
    qt_jinja_append(w->run, &w->text, w->style->colon);
    put_json(w, pair->items[1]);
}

static void put_json_container(json_writer *w, jinja_value value) {
    bool is_dict = value.kind == QT_VALUE_DICT;
    if (is_dict)
        value = w->style->sorts_keys ? qt_sorted_pairs(w->run, value)
                                     : qt_dict_view(w->run, value, qt_text_of("items"));
    put(w->run, &w->text, is_dict ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < value.values->count && w->run->status == QT_OK; i++) {
        qt_jinja_append(w->run, &w->text, i ? w->style->comma : qt_text_of(""));
        break_line(w);
        if (is_dict)
            put_json_pair(w, value.values->items[i].values);
        else
            put_json(w, value.values->items[i]);
    }
    w->level--;
    if (value.values->count)
        break_line(w);
    put(w->run, &w->text, is_dict ? "}" : "]");
}

static void put_json(json_writer *w, jinja_value value) {
    qt_jinja_run *run = w->run;
    if (!qt_jinja_descend(run) || value.kind == QT_VALUE_UNDEFINED || value.kind > QT_VALUE_DICT) {
        qt_jinja_refuse(run, "the JSON of", value);
    } else if (value.kind > QT_VALUE_STRING) {
        put_json_container(w, value);
    } else if (value.kind == QT_VALUE_STRING) {
        put(run, &w->text, "\"");
        put_escaped(run, &w->text, value.text, spell_json, w->style->only_ascii);
        put(run, &w->text, "\"");
    } else if (value.kind >= QT_VALUE_INTEGER) {
        put_repr(run, &w->text, value);
    } else {
        put(run, &w->text, value.kind == QT_VALUE_NONE ? "null" : value.number ? "true" : "false");
    }
    run->depth--;
}

jinja_value qt_value_to_json(qt_jinja_run *run, jinja_value value, const qt_json_style *style) {
    json_writer w = {run, style, .level = 0};
    put_json(&w, value);
    return qt_string_from(run, &w.text);
}
