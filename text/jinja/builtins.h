// Filters, tests, methods and functions. Each is a row of a table. Private to this folder.
#pragma once

#include "text/jinja/value.h"

typedef struct qt_arguments {
    const jinja_values *positional;
    jinja_value keywords; // a dict
} qt_arguments;

enum { QT_MOST_PARAMETERS = 4 };

// One use of a builtin.
typedef struct qt_builtin_call {
    qt_jinja_run *run;
    const char *noun; // such as "filter"
    qt_text name;
    jinja_value input;                            // what is filtered or tested, or the method's owner
    const jinja_value *given[QT_MOST_PARAMETERS]; // for each parameter, its value or NULL
    qt_arguments arguments;
} qt_builtin_call;

typedef struct qt_builtin {
    const char *names;      // with spaces between them. A row without ends the table
    const char *parameters; // likewise. "_" cannot be named. NULL leaves `arguments` to the function
    size_t required;
    jinja_value (*run)(const qt_builtin_call *call);
} qt_builtin;

extern const qt_builtin qt_text_filters[], qt_sequence_filters[], qt_jinja_tests[], qt_string_methods[];

jinja_value qt_jinja_filter(qt_jinja_run *run, qt_text name, jinja_value input, qt_arguments arguments);
jinja_value qt_jinja_test(qt_jinja_run *run, qt_text name, jinja_value input, qt_arguments arguments);
// Of a method or a function.
jinja_value qt_jinja_call(qt_jinja_run *run, jinja_value callee, qt_arguments arguments);
bool qt_is_jinja_function(qt_text name);

// ---- For the rows' functions. An `index` counts parameters, and a value of the wrong kind is a fault.

static inline bool qt_call_is(const qt_builtin_call *call, const char *names) {
    return qt_is_among_words(call->name, names);
}

// Whether it is given, and is not none.
static inline bool qt_call_has(const qt_builtin_call *call, int index) {
    return call->given[index] && call->given[index]->kind != QT_VALUE_NONE;
}

static inline jinja_value qt_call_value(const qt_builtin_call *call, int index, jinja_value otherwise) {
    return call->given[index] ? *call->given[index] : otherwise;
}

static inline bool qt_call_flag(const qt_builtin_call *call, int index) {
    return call->given[index] && qt_value_is_true(*call->given[index]);
}

jinja_value qt_call_refuse(const qt_builtin_call *call);
int64_t qt_call_integer(const qt_builtin_call *call, int index, int64_t otherwise);
qt_text qt_call_string(const qt_builtin_call *call, int index);

// ---- What filters share with methods and operators

// `characters.data` is NULL for white space.
qt_text qt_strip(qt_jinja_run *run, qt_text text, bool left, bool right, qt_text characters);
// A negative `most` is no limit.
jinja_value qt_replace(qt_jinja_run *run, qt_text text, qt_text old, qt_text replacement, int64_t most);
jinja_value qt_split_lines(qt_jinja_run *run, qt_text text, bool keeps_endings);
jinja_value qt_join(qt_jinja_run *run, const jinja_values *parts, qt_text separator);
// Python's % and str.format, in formatting.c.
jinja_value qt_format_percent(qt_jinja_run *run, qt_text format, const jinja_values *values);
jinja_value qt_format_braces(qt_jinja_run *run, qt_text format, qt_arguments arguments);
// A list of the dict's pairs, in the order of their keys.
jinja_value qt_sorted_pairs(qt_jinja_run *run, jinja_value dict);
