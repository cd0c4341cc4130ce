#include "base/python_json.h"

#include <ctype.h>
#include <string.h>

enum { MAX_INTEGER_DIGITS = 18 };

typedef struct token {
    const char *start;
    size_t size; // 0 at the end of the text
} token;

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || character == '-' || character == '+' || character == '.';
}

// A string with its quotes, a number or word, or any one other character.
static token next_token(token previous, const char *end) {
    const char *start = previous.start + previous.size;
    const char *at = start;
    if (at < end && *at == '"') {
        for (at++; at < end && *at != '"'; at++)
            if (*at == '\\' && at + 1 < end)
                at++;
        if (at < end)
            at++;
    } else {
        while (at < end && is_word_character(*at))
            at++;
        if (at == start && at < end)
            at++;
    }
    return (token){start, (size_t)(at - start)};
}

static bool is(token word, const char *text) {
    return word.size == strlen(text) && memcmp(word.start, text, word.size) == 0;
}

static bool is_long_integer(token word) {
    size_t sign = word.start[0] == '-';
    for (size_t i = sign; i < word.size; i++)
        if (!isdigit((unsigned char)word.start[i]))
            return false;
    return word.size - sign > MAX_INTEGER_DIGITS;
}

qt_status qt_python_json_load(const char *text, size_t size, json_t **value, json_error_t *fault,
                              qt_error *err) {
    QT_TRY(qt_json_load(text, size, JSON_ALLOW_NUL, value, fault, err));
    if (*value) // most texts need no mending
        return QT_OK;
    QT_AUTO(qt_buffer) strict = {0};
    const char *end = text + size;
    for (token word = next_token((token){text, 0}, end); word.size; word = next_token(word, end)) {
        if (is(word, "NaN") || is(word, "Infinity") || is(word, "-Infinity"))
            qt_buffer_append_text(&strict, "null");
        else
            qt_buffer_append(&strict, word.start, word.size);
        if (is_long_integer(word))
            qt_buffer_append_text(&strict, ".0");
    }
    QT_TRY(qt_buffer_check(&strict, err));
    return qt_json_load(strict.data, strict.size, JSON_ALLOW_NUL, value, fault, err);
}

qt_status qt_python_json_parse(const char *text, size_t size, json_t **object, qt_error *err) {
    json_error_t fault;
    QT_TRY(qt_python_json_load(text, size, object, &fault, err));
    if (!*object)
        return QT_FAIL(err, QT_ERR_INPUT, "line %d: not valid JSON (%s); mend it or download it again",
                       fault.line, fault.text);
    return json_is_object(*object) ? QT_OK
                                   : QT_FAIL(err, QT_ERR_INPUT, "is not a JSON object; download it again");
}

static bool is_key(token word, const char *key) {
    return word.size == strlen(key) + 2 && word.start[0] == '"' &&
           memcmp(word.start + 1, key, word.size - 2) == 0;
}

// The value of the key's last occurrence, which is the one that counts. If there is none, the place after the
// last token inside the object, with size 0.
static token find_value(const char *text, const char *end, const char *key) {
    token value = {NULL, 0};
    token previous = {text, 0};
    bool within_value = false;
    int64_t depth = 0;
    for (token word = next_token(previous, end); word.size; word = next_token(word, end)) {
        if (isspace((unsigned char)word.start[0]))
            continue;
        if (is(word, "{") || is(word, "["))
            depth++;
        else if (is(word, "}") || is(word, "]"))
            depth--;
        if (depth == 0)
            break;
        if (depth == 1 && is(word, ":")) {
            within_value = is_key(previous, key);
            value = within_value ? (token){NULL, 0} : value;
        } else if (depth == 1 && is(word, ",")) {
            within_value = false;
        } else if (within_value) {
            value.start = value.start ? value.start : word.start;
            value.size = (size_t)(word.start + word.size - value.start);
        }
        previous = word;
    }
    return value.start ? value : (token){previous.start + previous.size, 0};
}

qt_status qt_python_json_set(qt_buffer *text, const char *key, const char *value, qt_error *err) {
    const char *start = qt_buffer_text(text);
    token old = find_value(start, start + text->size, key);
    size_t before = (size_t)(old.start - start);
    QT_AUTO(qt_buffer) edited = {0};
    qt_buffer_append(&edited, start, before);
    if (old.size == 0)
        qt_buffer_format(&edited, "%s\n  \"%s\": ", before && start[before - 1] == '{' ? "" : ",", key);
    qt_buffer_append_text(&edited, value);
    qt_buffer_append(&edited, old.start + old.size, text->size - before - old.size);
    QT_TRY(qt_buffer_check(&edited, err));
    qt_buffer replaced = *text;
    *text = edited;
    edited = replaced;
    return QT_OK;
}

static token next_word(token previous, const char *end) {
    token word = next_token(previous, end);
    while (word.size && isspace((unsigned char)word.start[0]))
        word = next_token(word, end);
    return word;
}

static int nesting(token word) {
    return (is(word, "{") || is(word, "[")) - (is(word, "}") || is(word, "]"));
}

// The last token of the value that follows `colon`.
static token end_of_value(token colon, const char *end) {
    token word = next_word(colon, end);
    for (int64_t depth = nesting(word); word.size && depth > 0; depth += nesting(word))
        word = next_word(word, end);
    return word;
}

// What is kept moves down in place, behind the token that is being read.
void qt_python_json_remove(qt_buffer *text, const char *key) {
    const char *end = text->data + text->size;
    size_t kept = 0;
    int64_t depth = 0;
    for (token word = {text->data, 0}; word.start + word.size < end;) {
        const char *from = word.start + word.size;
        word = next_word(word, end);
        if (depth <= 2 && is_key(word, key) && is(next_word(word, end), ":")) {
            word = end_of_value(next_word(word, end), end);
            if (is(next_word(word, end), ","))
                word = next_word(word, end);
            else if (kept && text->data[kept - 1] == ',')
                kept--;
            continue;
        }
        depth += nesting(word);
        size_t size = (size_t)(word.start + word.size - from);
        memmove(text->data + kept, from, size);
        kept += size;
    }
    qt_buffer_truncate(text, kept);
}
