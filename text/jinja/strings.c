// Python's methods of strings.
#include "text/jinja/builtins.h"

#include <ctype.h>

static bool is_stripped(qt_jinja_run *run, qt_text character, qt_text characters) {
    return qt_jinja_spend(run, 0, 1 + characters.size) &&
           (characters.data ? memmem(characters.data, characters.size, character.data, character.size) != NULL
                            : qt_text_trim(character).size == 0);
}

qt_text qt_strip(qt_jinja_run *run, qt_text text, bool left, bool right, qt_text characters) {
    while (left && text.size) {
        size_t size = qt_character_size(text.data[0]);
        if (!is_stripped(run, (qt_text){text.data, size}, characters))
            break;
        text = (qt_text){text.data + size, text.size - size};
    }
    while (right && text.size) {
        size_t start = text.size;
        qt_take_character_back(text.data, &start);
        if (!is_stripped(run, (qt_text){text.data + start, text.size - start}, characters))
            break;
        text.size = start;
    }
    return text;
}

static jinja_value strip(const qt_builtin_call *call) {
    jinja_value made = call->input;
    made.text = qt_strip(call->run, made.text, !qt_call_is(call, "rstrip"), !qt_call_is(call, "lstrip"),
                         qt_call_has(call, 0) ? qt_call_string(call, 0) : (qt_text){0});
    return made;
}

// The first place of `part`, or the last, or NULL.
static const char *search(qt_jinja_run *run, qt_text text, qt_text part, bool from_end) {
    if (!from_end)
        return qt_jinja_spend(run, 0, part.size) ? memmem(text.data, text.size, part.data, part.size) : NULL;
    for (size_t end = text.size + 1; end-- > part.size && qt_jinja_spend(run, 0, 1 + part.size / 8);)
        if (memcmp(text.data + end - part.size, part.data, part.size) == 0)
            return text.data + end - part.size;
    return NULL;
}

// What lies before and after `size` bytes at `place`.
static void cut(qt_text text, const char *place, size_t size, qt_text sides[2]) {
    sides[0] = (qt_text){text.data, (size_t)(place - text.data)};
    sides[1] = (qt_text){place + size, text.size - sides[0].size - size};
}

// A negative `most` is no limit on the cuts.
static jinja_value split_at(qt_jinja_run *run, qt_text text, qt_text separator, int64_t most, bool from_end) {
    jinja_value parts = qt_new_container(run, QT_VALUE_LIST);
    qt_jinja_spend(run, 0, text.size);
    for (const char *found = NULL; most != 0 && (found = search(run, text, separator, from_end));
         most -= most > 0) {
        qt_text sides[2];
        cut(text, found, separator.size, sides);
        qt_value_push(run, parts, qt_string_value(sides[from_end]));
        text = sides[!from_end];
    }
    qt_value_push(run, parts, qt_string_value(text));
    if (!from_end)
        return parts;
    return qt_value_slice(run, parts, (jinja_value[]){QT_NONE_VALUE, QT_NONE_VALUE, qt_integer_value(-1)});
}

static jinja_value split_words(qt_jinja_run *run, qt_text text, int64_t most) {
    jinja_value words = qt_new_container(run, QT_VALUE_LIST);
    for (qt_text word; most != 0 && run->status == QT_OK && qt_next_word(&text, &word); most -= most > 0)
        qt_value_push(run, words, qt_string_value(word));
    text = qt_strip(run, text, true, false, (qt_text){0});
    if (most == 0 && text.size)
        qt_value_push(run, words, qt_string_value(text));
    return words;
}

static jinja_value split(const qt_builtin_call *call) {
    int64_t most = qt_call_integer(call, 1, -1);
    bool from_end = qt_call_is(call, "rsplit");
    if (!qt_call_has(call, 0))
        return from_end && most >= 0 ? qt_call_refuse(call) : split_words(call->run, call->input.text, most);
    qt_text separator = qt_call_string(call, 0);
    return separator.size ? split_at(call->run, call->input.text, separator, most, from_end)
                          : qt_call_refuse(call);
}

static jinja_value partition(const qt_builtin_call *call) {
    qt_text text = call->input.text;
    qt_text separator = qt_call_string(call, 0);
    if (!separator.size)
        return qt_call_refuse(call);
    bool from_end = qt_call_is(call, "rpartition");
    const char *found = search(call->run, text, separator, from_end);
    separator.size = found ? separator.size : 0;
    qt_text sides[2];
    cut(text, found ? found : from_end ? text.data : text.data + text.size, separator.size, sides);
    jinja_value parts = qt_new_container(call->run, QT_VALUE_TUPLE);
    qt_value_push(call->run, parts, qt_string_value(sides[0]));
    qt_value_push(call->run, parts, qt_string_value(separator));
    qt_value_push(call->run, parts, qt_string_value(sides[1]));
    return parts;
}

jinja_value qt_split_lines(qt_jinja_run *run, qt_text text, bool keeps_endings) {
    static const qt_point_range BREAKS[] = {{'\n', '\r'}, {0x1c, 0x1e}, {0x85, 0x85}, {0x2028, 0x2029}};
    jinja_value lines = qt_new_container(run, QT_VALUE_LIST);
    for (size_t start = 0, at = 0; at < text.size && qt_jinja_spend(run, 0, 2);) {
        size_t end = at;
        int32_t point = qt_take_character(text.data, &at);
        bool breaks = qt_is_in_ranges(point, BREAKS, QT_COUNT(BREAKS));
        at += point == '\r' && at < text.size && text.data[at] == '\n';
        if (breaks || at == text.size) {
            end = breaks && !keeps_endings ? end : at;
            qt_value_push(run, lines, qt_string_value((qt_text){text.data + start, end - start}));
            start = at;
        }
    }
    return lines;
}

static jinja_value split_lines(const qt_builtin_call *call) {
    return qt_split_lines(call->run, call->input.text, qt_call_flag(call, 0));
}

jinja_value qt_join(qt_jinja_run *run, const jinja_values *parts, qt_text separator) {
    qt_buffer text = {0};
    for (size_t i = 0; i < parts->count && qt_jinja_spend(run, 1, 0); i++) {
        if (parts->items[i].kind != QT_VALUE_STRING)
            qt_jinja_refuse(run, "joining", parts->items[i]);
        qt_jinja_append(run, &text, i ? separator : qt_text_of(""));
        qt_jinja_append(run, &text, parts->items[i].text);
    }
    return qt_string_from(run, &text);
}

static jinja_value join(const qt_builtin_call *call) {
    return qt_join(call->run, qt_value_items(call->run, *call->given[0]), call->input.text);
}

jinja_value qt_replace(qt_jinja_run *run, qt_text text, qt_text old, qt_text replacement, int64_t most) {
    if (!old.size)
        return qt_jinja_fail(run, "replacing an empty string is not supported");
    return qt_join(run, split_at(run, text, old, most, false).values, replacement);
}

static jinja_value replace(const qt_builtin_call *call) {
    return qt_replace(call->run, call->input.text, qt_call_string(call, 0), qt_call_string(call, 1),
                      qt_call_integer(call, 2, -1));
}

static jinja_value has_affix(const qt_builtin_call *call) {
    jinja_value given = *call->given[0];
    const jinja_values *affixes =
        given.kind == QT_VALUE_TUPLE ? given.values : &(jinja_values){&given, .count = 1};
    for (size_t i = 0; i < affixes->count; i++) {
        jinja_value affix = affixes->items[i];
        if (affix.kind != QT_VALUE_STRING || !qt_jinja_spend(call->run, 1, affix.text.size))
            return qt_call_refuse(call);
        if (qt_call_is(call, "startswith") ? qt_text_starts_with(call->input.text, affix.text)
                                           : qt_text_ends_with(call->input.text, affix.text))
            return qt_boolean_value(true);
    }
    return qt_boolean_value(false);
}

static jinja_value remove_affix(const qt_builtin_call *call) {
    qt_text text = call->input.text;
    qt_text affix = qt_call_string(call, 0);
    if (qt_call_is(call, "removeprefix") && qt_text_starts_with(text, affix))
        text = (qt_text){text.data + affix.size, text.size - affix.size};
    else if (qt_call_is(call, "removesuffix") && qt_text_ends_with(text, affix))
        text.size -= affix.size;
    return qt_string_value(text);
}

static jinja_value find(const qt_builtin_call *call) {
    qt_text text = call->input.text;
    const char *found = search(call->run, text, qt_call_string(call, 0), qt_call_is(call, "rfind rindex"));
    if (!found)
        return qt_call_is(call, "find rfind") ? qt_integer_value(-1) : qt_call_refuse(call);
    return qt_integer_value(
        qt_count_characters(call->run, (qt_text){text.data, (size_t)(found - text.data)}));
}

static jinja_value count(const qt_builtin_call *call) {
    qt_text part = qt_call_string(call, 0);
    if (!part.size)
        return qt_integer_value(qt_count_characters(call->run, call->input.text) + 1);
    return qt_integer_value((int64_t)split_at(call->run, call->input.text, part, -1, false).values->count -
                            1);
}

static jinja_value change_case(const qt_builtin_call *call) {
    qt_letter_case wanted = qt_call_is(call, "lower")   ? QT_LOWER_CASE
                            : qt_call_is(call, "upper") ? QT_UPPER_CASE
                            : qt_call_is(call, "title") ? QT_TITLE_CASE
                                                        : QT_CAPITALIZED;
    return qt_change_case(call->run, call->input.text, wanted);
}

static jinja_value is_space(const qt_builtin_call *call) {
    return qt_boolean_value(call->input.text.size && !qt_text_trim(call->input.text).size);
}

// Only where the ASCII characters settle it.
static jinja_value is_of_class(const qt_builtin_call *call) {
    bool takes_letters = qt_call_is(call, "isalpha isalnum");
    bool takes_digits = !qt_call_is(call, "isalpha");
    bool is_ascii = true;
    for (size_t i = 0; i < call->input.text.size; i++) {
        int byte = (uint8_t)call->input.text.data[i];
        is_ascii &= byte < 0x80;
        if (byte < 0x80 && !(isdigit(byte) ? takes_digits : isalpha(byte) && takes_letters))
            return qt_boolean_value(false);
    }
    return is_ascii ? qt_boolean_value(call->input.text.size) : qt_call_refuse(call);
}

static jinja_value format(const qt_builtin_call *call) {
    return qt_format_braces(call->run, call->input.text, call->arguments);
}

const qt_builtin qt_string_methods[] = {
    {"strip lstrip rstrip", "_", 0, strip},
    {"split rsplit", "sep maxsplit", 0, split},
    {"startswith endswith", "_", 1, has_affix},
    {"replace", "_ _ _", 2, replace},
    {"join", "_", 1, join},
    {"lower upper capitalize title", "", 0, change_case},
    {"format", NULL, 0, format},
    {"splitlines", "keepends", 0, split_lines},
    {"partition rpartition", "_", 1, partition},
    {"removeprefix removesuffix", "_", 1, remove_affix},
    {"find rfind index rindex", "_", 1, find},
    {"count", "_", 1, count},
    {"isspace", "", 0, is_space},
    {"isalpha isalnum isdigit isdecimal isnumeric", "", 0, is_of_class},
    {0},
};
