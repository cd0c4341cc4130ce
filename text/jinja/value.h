// The values of a running template, which behave as Python's do. Private to this folder.
//
// The first fault is remembered in the run. After it every function still returns a value, which means
// nothing.
#pragma once

#include "text/jinja/syntax.h"

// The kinds up to a string are scalars, and those up to a dict are plain data.
typedef enum qt_value_kind {
    QT_VALUE_UNDEFINED, // `text` may name what was missing
    QT_VALUE_NONE,
    QT_VALUE_BOOLEAN,
    QT_VALUE_INTEGER,
    QT_VALUE_REAL, // always finite
    QT_VALUE_STRING,
    QT_VALUE_LIST,
    QT_VALUE_TUPLE,
    QT_VALUE_DICT,
    QT_VALUE_RANGE,
    QT_VALUE_VIEW,      // a dict's keys, values or items
    QT_VALUE_GENERATOR, // what filters such as `map` give: it is true, has no length, and serves once
    QT_VALUE_NAMESPACE,
    QT_VALUE_LOOP, // the variable `loop`
    QT_VALUE_MACRO,
    QT_VALUE_METHOD,   // its name is `text`
    QT_VALUE_FUNCTION, // likewise
} qt_value_kind;

typedef struct jinja_value jinja_value;

// Those of a dict or a namespace are its keys and their values in turn.
typedef struct jinja_values {
    jinja_value *items;
    size_t count, capacity;
    size_t turn; // of a loop
    bool spent;  // of a generator
} jinja_values;

struct jinja_value {
    qt_value_kind kind;
    bool is_markup; // a string that went through `safe`, and escapes the HTML in what is added to it
    qt_text text;
    union {
        int64_t number;
        double real;
        jinja_values *values;
        const jinja_value *owner; // of a method
        const struct jinja_closure *closure;
    };
};

#define QT_UNDEFINED ((jinja_value){.kind = QT_VALUE_UNDEFINED})
#define QT_NONE_VALUE ((jinja_value){.kind = QT_VALUE_NONE})

typedef struct qt_jinja_run {
    qt_arena arena;
    int64_t work; // steps and bytes so far
    int depth, line;
    int64_t namespace_uses;
    jinja_values no_values; // stands in after a fault
    qt_status status;
    qt_error *err;
} qt_jinja_run;

// ---- value.c

jinja_value qt_jinja_fail(qt_jinja_run *run, const char *format, ...) QT_PRINTF(2);
// Fails for something that is done to a value of this kind: "ACTION a list is not supported".
jinja_value qt_jinja_refuse(qt_jinja_run *run, const char *action, jinja_value value);
// "the NOUN 'NAME' is not supported, or not with these values"
jinja_value qt_jinja_refuse_name(qt_jinja_run *run, const char *noun, qt_text name);
const char *qt_value_noun(jinja_value value);
// Counts steps, or bytes that are made or read, against the limit. False after any fault.
bool qt_jinja_spend(qt_jinja_run *run, size_t steps, size_t bytes);
// Each call is undone by lowering `depth` again.
bool qt_jinja_descend(qt_jinja_run *run);
// Zeroed, and owned by the run. NULL after any fault.
void *qt_jinja_allocate(qt_jinja_run *run, size_t bytes);

static inline jinja_value qt_boolean_value(bool truth) {
    return (jinja_value){QT_VALUE_BOOLEAN, .number = truth};
}

static inline jinja_value qt_integer_value(int64_t number) {
    return (jinja_value){QT_VALUE_INTEGER, .number = number};
}

static inline jinja_value qt_string_value(qt_text text) {
    return (jinja_value){QT_VALUE_STRING, .text = text};
}

static inline bool qt_value_is_whole(jinja_value value) {
    return value.kind == QT_VALUE_INTEGER || value.kind == QT_VALUE_BOOLEAN;
}

static inline bool qt_value_is_number(jinja_value value) {
    return qt_value_is_whole(value) || value.kind == QT_VALUE_REAL;
}

static inline bool qt_value_is_list(jinja_value value) {
    return value.kind == QT_VALUE_LIST || value.kind == QT_VALUE_TUPLE;
}

// Moves the buffer's text into the run.
jinja_value qt_string_from(qt_jinja_run *run, qt_buffer *buffer);
void qt_jinja_append(qt_jinja_run *run, qt_buffer *buffer, qt_text text);

jinja_value qt_new_container(qt_jinja_run *run, qt_value_kind kind);
void qt_value_push(qt_jinja_run *run, jinja_value container, jinja_value item);
// In a dict or a namespace. NULL if it is not there.
jinja_value *qt_value_find(qt_jinja_run *run, jinja_value container, jinja_value key);
void qt_value_put(qt_jinja_run *run, jinja_value container, jinja_value key, jinja_value item);
// `part` is "keys", "values" or "items".
jinja_value qt_dict_view(qt_jinja_run *run, jinja_value dict, qt_text part);
jinja_value qt_value_from_json(qt_jinja_run *run, const json_t *json);

bool qt_value_is_true(jinja_value value);
// What a loop over it goes through.
const jinja_values *qt_value_items(qt_jinja_run *run, jinja_value value);
int64_t qt_count_characters(qt_jinja_run *run, qt_text text);

// ---- numbers.c

jinja_value qt_real_value(qt_jinja_run *run, double real);
double qt_number_as_real(jinja_value number);
// + - * / // % or **, on two numbers.
jinja_value qt_calculate(qt_jinja_run *run, qt_text symbol, jinja_value a, jinja_value b);
jinja_value qt_apply_sign(qt_jinja_run *run, bool negates, jinja_value value);
// As Python's repr.
void qt_append_real(qt_jinja_run *run, qt_buffer *out, double real);
// The number that int() or else float() reads in the text, or none.
jinja_value qt_read_number(qt_jinja_run *run, qt_text text);

// ---- operators.c

bool qt_values_equal(qt_jinja_run *run, jinja_value a, jinja_value b);
// Below, at or above 0.
int qt_values_order(qt_jinja_run *run, jinja_value a, jinja_value b);
// == != < <= > >=, "in" or "not in".
bool qt_values_compare(qt_jinja_run *run, qt_text symbol, jinja_value left, jinja_value right);
jinja_value qt_value_operate(qt_jinja_run *run, qt_text symbol, jinja_value left, jinja_value right);

// ---- access.c

jinja_value qt_value_attribute(qt_jinja_run *run, jinja_value owner, qt_text name);
jinja_value qt_value_item(qt_jinja_run *run, jinja_value owner, jinja_value index);
jinja_value qt_value_slice(qt_jinja_run *run, jinja_value owner, const jinja_value bounds[3]);
void qt_namespace_put(qt_jinja_run *run, jinja_value owner, jinja_value name, jinja_value value);

// ---- printing.c

qt_text qt_value_text(qt_jinja_run *run, jinja_value value); // as Python's str
jinja_value qt_escape_html(qt_jinja_run *run, jinja_value value);

// The arguments of json.dumps.
typedef struct qt_json_style {
    qt_text indent; // `data` is NULL for a single line
    qt_text comma, colon;
    bool only_ascii, sorts_keys;
} qt_json_style;

jinja_value qt_value_to_json(qt_jinja_run *run, jinja_value value, const qt_json_style *style);

// ---- letter_case.c

typedef enum qt_letter_case { QT_LOWER_CASE, QT_UPPER_CASE, QT_CAPITALIZED, QT_TITLE_CASE } qt_letter_case;

// As Python's lower, upper, capitalize and title.
jinja_value qt_change_case(qt_jinja_run *run, qt_text text, qt_letter_case wanted);
