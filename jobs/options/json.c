// Options from a JSON object, and messages that spell them as its keys do.
#include "base/nearest_name.h"
#include "jobs/options/options.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const double LARGEST_SIZE = 1e15;

void qt_append_keyword(qt_buffer *out, const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        qt_buffer_append(out, name[i] == '-' ? "_" : &name[i], 1);
}

// "--bits and --target-size clash" becomes "the options bits and target_size clash".
static void append_in_keywords(qt_buffer *out, const char *message) {
    bool is_first = true;
    for (const char *at = message; *at;) {
        if (!qt_starts_with(at, "--") || (at > message && at[-1] != ' ') || qt_starts_with(at, "--help")) {
            qt_buffer_append(out, at++, 1);
            continue;
        }
        const char *name = at + strlen("--");
        at = name + strcspn(name, " ,;:");
        bool begins_list = qt_starts_with(at, " and --") || qt_starts_with(at, ", --");
        if (is_first)
            qt_buffer_append_text(out, begins_list ? "the options " : "the option ");
        qt_append_keyword(out, name, (size_t)(at - name));
        is_first = false;
    }
}

// Without memory for the keywords, the flags will do.
static const char *respell(const qt_options *options, const char *message, qt_buffer *spelled) {
    if (options->from_json)
        append_in_keywords(spelled, message);
    return options->from_json && !spelled->failed ? qt_buffer_text(spelled) : message;
}

void qt_explain_options(const qt_options *options, const char *message, qt_error *err) {
    QT_AUTO(qt_buffer) spelled = {0};
    qt_error_set(err, QT_ERR_USAGE, "%s", respell(options, message, &spelled));
}

void qt_notice_no_effect(const qt_options *options, const char *name, const char *why_format, ...) {
    if (!qt_is_asked_for(options, name))
        return;
    char message[QT_MESSAGE_BYTES];
    int length = snprintf(message, sizeof message, "--%s has no effect", name);
    va_list arguments;
    va_start(arguments, why_format);
    vsnprintf(message + length, sizeof message - (size_t)length, why_format, arguments);
    va_end(arguments);
    QT_AUTO(qt_buffer) spelled = {0};
    qt_report(options->reporter, QT_LEVEL_NOTICE, "%s", respell(options, message, &spelled));
}

bool qt_json_takes(const qt_option *row, qt_option_filter filter) {
    if (filter.only)
        return qt_option_name_is_among(row->name, filter.only);
    return !row->command_only && !qt_option_name_is_among(row->name, filter.except);
}

static qt_status fail_unknown(const qt_options *options, const char *key, qt_option_filter filter,
                              qt_error *err) {
    qt_nearest_name nearest = {.wanted = key};
    QT_EACH_OPTION (option, options) {
        if (qt_json_takes(option->row, filter) && option->row->kind < QT_OPTION_NO_EFFECT)
            qt_nearest_name_offer(&nearest, option->row->name);
    }
    const char *name = nearest.names[0] ? nearest.names[0] : "none";
    QT_AUTO(qt_buffer) keyword = {0};
    qt_append_keyword(&keyword, name, strlen(name));
    return QT_FAIL(err, QT_ERR_USAGE, "unknown option %.200s; the nearest is %s", key,
                   qt_buffer_text(&keyword));
}

static qt_status check_number(const json_t *value, qt_option_range range, bool is_whole, qt_error *err) {
    double number = json_number_value(value);
    if ((is_whole ? json_is_integer(value) : json_is_number(value)) && number >= range.min &&
        number <= range.max)
        return QT_OK;
    const char *noun = is_whole ? "a whole number" : "a number";
    if (range.is_open && range.max > INT32_MAX)
        return QT_FAIL(err, QT_ERR_USAGE, "give %s of at least %.10g", noun, range.min);
    return QT_FAIL(err, QT_ERR_USAGE, "give %s from %.10g to %.10g", noun, range.min, range.max);
}

// JSON has types, so a number is never given as a string, nor a switch as a number.
static qt_status check_type(const qt_option *row, const json_t *value, qt_error *err) {
    if (!row->value_name)
        return json_is_boolean(value) ? QT_OK : QT_FAIL(err, QT_ERR_USAGE, "give true or false");
    if (row->kind >= QT_OPTION_CUSTOM || (row->choices && json_is_integer(value)))
        return QT_OK;
    if (qt_option_takes_recipe(row) && !json_is_string(value))
        return json_is_object(value) ? QT_OK
                                     : QT_FAIL(err, QT_ERR_USAGE, "give a path, or the recipe as an object");
    if (strcmp(row->value_name, "JSON") == 0 && !json_is_string(value))
        return json_is_object(value) ? QT_OK : QT_FAIL(err, QT_ERR_USAGE, "give an object");
    if (row->kind == QT_OPTION_SIZE && !json_is_string(value))
        return check_number(value, (qt_option_range){.min = 1, .max = LARGEST_SIZE}, false, err);
    if (row->choices || row->kind >= QT_OPTION_STRING)
        return json_is_string(value) ? QT_OK : QT_FAIL(err, QT_ERR_USAGE, "give a string");
    return check_number(value, qt_range_of(row), row->kind < QT_OPTION_FLOAT, err);
}

// 0.1 rather than 0.10000000000000001, since files and messages keep the text.
static qt_status spell_briefly(const json_t *value, size_t layout, qt_buffer *text, qt_error *err) {
    QT_TRY(qt_json_format_as(value, layout | JSON_REAL_PRECISION(DBL_DIG), text, err));
    json_auto_t *read_back = json_loads(qt_buffer_text(text), JSON_DECODE_ANY, NULL);
    if (json_equal(read_back, value))
        return QT_OK;
    qt_buffer_truncate(text, 0);
    return qt_json_format_as(value, layout, text, err);
}

// As it would be typed after the flag.
static qt_status spell_value(const qt_option *row, const json_t *value, qt_buffer *text, qt_error *err) {
    if (json_is_string(value))
        qt_buffer_append_text(text, json_string_value(value));
    else if (row->kind == QT_OPTION_SIZE)
        qt_buffer_format(text, "%.0f", floor(json_number_value(value)));
    else // a recipe's messages and results name lines
        QT_TRY(spell_briefly(value, qt_option_takes_recipe(row) ? JSON_INDENT(1) : JSON_COMPACT, text, err));
    return qt_buffer_check(text, err);
}

static qt_status read_value(qt_options *options, qt_bound_option *option, const json_t *value,
                            const char *label, qt_error *err) {
    qt_option row = *option->row;
    const char *if_true = row.bare_value ? row.bare_value : row.json_true;
    if (if_true && json_is_boolean(value))
        return json_is_true(value) ? qt_apply_option(options, option, if_true, label, err) : QT_OK;
    if (row.json_from_zero)
        row.min = 0;
    QT_TRY_AT(check_type(&row, value, err), err, "%s", label);
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(spell_value(&row, value, &text, err));
    qt_bound_option in_json = *option;
    in_json.row = &row;
    QT_TRY(qt_apply_option(options, &in_json, qt_buffer_text(&text), label, err));
    option->given = in_json.given;
    return QT_OK;
}

static qt_status read_member(qt_options *options, const char *key, const json_t *value,
                             qt_option_filter filter, qt_error *err) {
    qt_bound_option *option = qt_find_option(options, key);
    if (!option || !qt_json_takes(option->row, filter))
        return fail_unknown(options, key, filter, err);
    const char *label = qt_arena_format(options->arena, "option %s", key);
    if (!label)
        return QT_FAIL_MEMORY(err);
    if (option->row->kind != QT_OPTION_STRINGS || !json_is_array(value))
        return json_is_null(value) ? QT_OK : read_value(options, option, value, label, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        QT_TRY(read_value(options, option, json_array_get(value, i), label, err));
    return QT_OK;
}

qt_status qt_read_json_options(qt_options *options, const char *text, qt_option_filter filter,
                               qt_error *err) {
    options->from_json = true;
    if (!text)
        return QT_OK;
    json_auto_t *object = NULL;
    QT_TRY_AT(qt_json_parse(text, strlen(text), &object, err), err, "the options");
    if (!json_is_object(object))
        return QT_FAIL(err, QT_ERR_USAGE, "the options are not a JSON object; write {\"name\": value}");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        QT_TRY(read_member(options, key, value, filter, err));
    }
    return QT_OK;
}
