// The filters of single values: texts and numbers.
#include "text/jinja/builtins.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// The input as a string, which stays marked safe if it was.
static jinja_value string(const qt_builtin_call *call) {
    if (call->input.kind == QT_VALUE_STRING)
        return call->input;
    return qt_string_value(qt_value_text(call->run, call->input));
}

static jinja_value safe(const qt_builtin_call *call) {
    jinja_value made = string(call);
    made.is_markup = true;
    return made;
}

static jinja_value escape(const qt_builtin_call *call) {
    return qt_escape_html(call->run, call->input);
}

static jinja_value trim(const qt_builtin_call *call) {
    jinja_value made = string(call);
    if (made.is_markup && qt_call_has(call, 0))
        return qt_call_refuse(call);
    made.text = qt_strip(call->run, made.text, true, true,
                         qt_call_has(call, 0) ? qt_call_string(call, 0) : (qt_text){0});
    return made;
}

static jinja_value change_case(const qt_builtin_call *call) {
    jinja_value made = string(call);
    qt_letter_case wanted = qt_call_is(call, "lower")   ? QT_LOWER_CASE
                            : qt_call_is(call, "upper") ? QT_UPPER_CASE
                                                        : QT_CAPITALIZED;
    made.text = qt_change_case(call->run, made.text, wanted).text;
    return made;
}

static bool parts_words(qt_text text, size_t at) {
    qt_text character = {text.data + at, qt_character_size(text.data[at])};
    return !qt_text_trim(character).size || (*character.data && strchr("-({[<", *character.data));
}

// Jinja's words are not those of Python's title.
static jinja_value title(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    qt_text text = string(call).text;
    qt_buffer out = {0};
    for (size_t start = 0, end = 0; start < text.size && run->status == QT_OK; start = end) {
        size_t second = start + qt_character_size(text.data[start]);
        for (end = second; end < text.size && !parts_words(text, start) && !parts_words(text, end);)
            end += qt_character_size(text.data[end]);
        qt_jinja_append(
            run, &out, qt_change_case(run, (qt_text){text.data + start, second - start}, QT_UPPER_CASE).text);
        qt_jinja_append(run, &out,
                        qt_change_case(run, (qt_text){text.data + second, end - second}, QT_LOWER_CASE).text);
    }
    return qt_string_from(run, &out);
}

static jinja_value replace(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    return qt_replace(run, string(call).text, qt_value_text(run, *call->given[0]),
                      qt_value_text(run, *call->given[1]),
                      qt_call_has(call, 2) ? qt_call_integer(call, 2, -1) : -1);
}

// A string as it is, or a number of spaces.
static qt_text indentation(const qt_builtin_call *call, jinja_value width) {
    if (qt_value_is_whole(width))
        width = qt_value_operate(call->run, qt_text_of("*"), qt_string_value(qt_text_of(" ")), width);
    if (width.kind == QT_VALUE_STRING && !width.is_markup)
        return width.text;
    qt_call_refuse(call);
    return qt_text_of("");
}

static jinja_value indent(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    if (call->input.kind != QT_VALUE_STRING || call->input.is_markup)
        return qt_jinja_refuse(run, "indenting", call->input);
    qt_text margin = indentation(call, qt_call_value(call, 0, qt_integer_value(4)));
    jinja_value ended =
        qt_value_operate(run, qt_text_of("~"), call->input, qt_string_value(qt_text_of("\n")));
    const jinja_values *lines = qt_split_lines(run, ended.text, false).values;
    qt_buffer out = {0};
    for (size_t i = 0; i < lines->count; i++) {
        qt_jinja_append(run, &out, qt_text_of(i ? "\n" : ""));
        if (i ? lines->items[i].text.size || qt_call_flag(call, 2) : qt_call_flag(call, 1))
            qt_jinja_append(run, &out, margin);
        qt_jinja_append(run, &out, lines->items[i].text);
    }
    return qt_string_from(run, &out);
}

static jinja_value format(const qt_builtin_call *call) {
    if (call->arguments.keywords.values->count || call->input.is_markup)
        return qt_call_refuse(call);
    return qt_format_percent(call->run, string(call).text, call->arguments.positional);
}

// transformers' own, which takes arguments of json.dumps and leaves HTML alone.
static jinja_value to_json(const qt_builtin_call *call) {
    qt_json_style style = {.comma = qt_text_of(qt_call_has(call, 1) ? "," : ", "),
                           .colon = qt_text_of(": "),
                           .only_ascii = qt_call_flag(call, 0),
                           .sorts_keys = qt_call_flag(call, 3)};
    if (qt_call_has(call, 1))
        style.indent = indentation(call, *call->given[1]);
    if (qt_call_has(call, 2)) {
        const jinja_values *pair = qt_value_items(call->run, *call->given[2]);
        if (pair->count != 2)
            return qt_call_refuse(call);
        style.comma = pair->items[0].text;
        style.colon = pair->items[1].text;
        for (size_t i = 0; i < pair->count; i++)
            if (pair->items[i].kind != QT_VALUE_STRING || pair->items[i].is_markup)
                return qt_call_refuse(call);
    }
    return qt_value_to_json(call->run, call->input, &style);
}

static jinja_value or_default(const qt_builtin_call *call) {
    bool lacks =
        call->input.kind == QT_VALUE_UNDEFINED || (qt_call_flag(call, 1) && !qt_value_is_true(call->input));
    return lacks ? qt_call_value(call, 0, qt_string_value(qt_text_of(""))) : call->input;
}

static jinja_value convert_number(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    bool wants_real = qt_call_is(call, "float");
    jinja_value number =
        call->input.kind == QT_VALUE_STRING ? qt_read_number(run, call->input.text) : call->input;
    if (number.kind == QT_VALUE_UNDEFINED)
        return qt_jinja_refuse(run, "the number of", number);
    if (!qt_value_is_number(number))
        return qt_call_value(call, 0, wants_real ? qt_real_value(run, 0) : qt_integer_value(0));
    if (wants_real)
        return qt_real_value(run, qt_number_as_real(number));
    if (number.kind != QT_VALUE_REAL)
        return qt_integer_value(number.number);
    return fabs(number.real) < 0x1p63 ? qt_integer_value((int64_t)number.real) : qt_call_refuse(call);
}

static jinja_value absolute(const qt_builtin_call *call) {
    bool is_negative = qt_value_is_number(call->input) && signbit(qt_number_as_real(call->input));
    return qt_apply_sign(call->run, is_negative, call->input);
}

// Both printf and Python round the exact value, with ties to even.
static jinja_value round_number(const qt_builtin_call *call) {
    enum { MOST_PLACES = 20, STEPS = 100 };
    int64_t places = qt_call_integer(call, 0, 0);
    if (!qt_value_is_number(call->input) || places < 0 || places > MOST_PLACES ||
        !qt_jinja_spend(call->run, STEPS, 0))
        return qt_call_refuse(call);
    if (qt_value_is_whole(call->input))
        return qt_integer_value(call->input.number);
    char text[400];
    snprintf(text, sizeof text, "%.*f", (int)places, call->input.real);
    return qt_real_value(call->run, strtod(text, NULL));
}

const qt_builtin qt_text_filters[] = {
    {"tojson", "ensure_ascii indent separators sort_keys", 0, to_json},
    {"trim", "chars", 0, trim},
    {"string", "", 0, string},
    {"default d", "default_value boolean", 0, or_default},
    {"safe", "", 0, safe},
    {"escape e", "", 0, escape},
    {"lower upper capitalize", "", 0, change_case},
    {"title", "", 0, title},
    {"replace", "old new count", 2, replace},
    {"indent", "width first blank", 0, indent},
    {"format", NULL, 0, format},
    {"int float", "default", 0, convert_number},
    {"abs", "", 0, absolute},
    {"round", "precision", 0, round_number},
    {0},
};
