// Jinja's tests, as in `x is defined`.
#include "text/jinja/builtins.h"

#define KIND(name) (1U << QT_VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(RANGE))

static jinja_value is_of_kind(const qt_builtin_call *call) {
    static const struct {
        const char *name;
        unsigned kinds;
    } KINDS[] = {
        {"defined", ~KIND(UNDEFINED)},
        {"string", KIND(STRING)},
        {"none", KIND(NONE)},
        {"mapping", KIND(DICT)},
        {"undefined", KIND(UNDEFINED)},
        {"boolean", KIND(BOOLEAN)},
        {"integer", KIND(INTEGER)},
        {"float", KIND(REAL)},
        {"number", KIND(BOOLEAN) | KIND(INTEGER) | KIND(REAL)},
        {"sequence", SEQUENCES},
        {"iterable", SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
        {"callable", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(METHOD) | KIND(FUNCTION)},
    };
    for (size_t i = 0; i < QT_COUNT(KINDS); i++)
        if (qt_text_equals(call->name, KINDS[i].name))
            return qt_boolean_value(KINDS[i].kinds >> call->input.kind & 1);
    return qt_call_refuse(call);
}

static jinja_value compares(const qt_builtin_call *call) {
    static const char *const SYMBOLS[][2] = {{"eq equalto", "=="},    {"ne", "!="},
                                             {"lt lessthan", "<"},    {"le", "<="},
                                             {"gt greaterthan", ">"}, {"ge", ">="}};
    qt_text symbol = call->name;
    for (size_t i = 0; i < QT_COUNT(SYMBOLS); i++)
        if (qt_call_is(call, SYMBOLS[i][0]))
            symbol = qt_text_of(SYMBOLS[i][1]);
    return qt_boolean_value(qt_values_compare(call->run, symbol, call->input, *call->given[0]));
}

// Whether equal numbers or strings are one object is Python's own affair.
static jinja_value is_same(const qt_builtin_call *call) {
    jinja_value other = qt_call_value(call, 0, qt_boolean_value(qt_call_is(call, "true")));
    if (other.kind != call->input.kind)
        return qt_boolean_value(false);
    if (other.kind != QT_VALUE_NONE && other.kind != QT_VALUE_BOOLEAN)
        return qt_call_refuse(call);
    return qt_boolean_value(qt_values_equal(call->run, call->input, other));
}

static jinja_value leaves_rest(const qt_builtin_call *call) {
    jinja_value rest = qt_value_operate(call->run, qt_text_of("%"), call->input,
                                        qt_call_value(call, 0, qt_integer_value(2)));
    return qt_boolean_value(qt_values_equal(call->run, rest, qt_integer_value(qt_call_is(call, "odd"))));
}

const qt_builtin qt_jinja_tests[] = {
    {"defined string none mapping undefined boolean integer float number sequence iterable callable", "", 0,
     is_of_kind},
    {"eq equalto == ne != lt lessthan < le <= gt greaterthan > ge >= in", "_", 1, compares},
    {"true false", "", 0, is_same},
    {"sameas", "other", 1, is_same},
    {"odd even", "", 0, leaves_rest},
    {"divisibleby", "num", 1, leaves_rest},
    {0},
};
