// Python's operators. What it would raise an error for is refused with the rest.
#include "text/jinja/builtins.h"

static jinja_value refuse(qt_jinja_run *run, qt_text symbol, jinja_value left, jinja_value right) {
    jinja_value lacking = left.kind == QT_VALUE_UNDEFINED ? left : right;
    if (lacking.kind == QT_VALUE_UNDEFINED)
        return qt_jinja_refuse(run, "an operator on", lacking);
    return qt_jinja_fail(run, "'%.*s' does not work on %s and %s", QT_JINJA_SHOWN(symbol),
                         qt_value_noun(left), qt_value_noun(right));
}

// A long double holds any integer exactly.
static int order_numbers(jinja_value a, jinja_value b) {
    long double x = a.kind == QT_VALUE_REAL ? a.real : (long double)a.number;
    long double y = b.kind == QT_VALUE_REAL ? b.real : (long double)b.number;
    return (x > y) - (x < y);
}

static bool have_equal_items(qt_jinja_run *run, jinja_value a, jinja_value b) {
    bool equal = qt_jinja_descend(run) && a.values->count == b.values->count;
    for (size_t i = 0; equal && i < a.values->count; i++) {
        const jinja_value *other =
            a.kind == QT_VALUE_DICT ? qt_value_find(run, b, a.values->items[i++]) : &b.values->items[i];
        equal = other && qt_values_equal(run, a.values->items[i], *other);
    }
    run->depth--;
    return equal;
}

bool qt_values_equal(qt_jinja_run *run, jinja_value a, jinja_value b) {
    if (!qt_jinja_spend(run, 1, a.text.size == b.text.size ? a.text.size / 8 : 0))
        return false;
    if (qt_value_is_number(a) && qt_value_is_number(b))
        return order_numbers(a, b) == 0;
    if (a.kind != b.kind)
        return false;
    if (a.kind <= QT_VALUE_STRING)
        return a.kind != QT_VALUE_STRING || qt_texts_equal(a.text, b.text);
    if (a.kind > QT_VALUE_RANGE)
        qt_jinja_refuse(run, "comparing", a);
    return a.kind <= QT_VALUE_RANGE && have_equal_items(run, a, b);
}

static int order_sizes(size_t a, size_t b) {
    return (a > b) - (a < b);
}

int qt_values_order(qt_jinja_run *run, jinja_value a, jinja_value b) {
    if (qt_value_is_number(a) && qt_value_is_number(b))
        return order_numbers(a, b);
    if (a.kind == QT_VALUE_STRING && b.kind == QT_VALUE_STRING) { // UTF-8 sorts as its characters do
        size_t shared = a.text.size < b.text.size ? a.text.size : b.text.size;
        int order = qt_jinja_spend(run, 0, shared / 8) ? memcmp(a.text.data, b.text.data, shared) : 0;
        return order ? order : order_sizes(a.text.size, b.text.size);
    }
    if (a.kind != b.kind || !qt_value_is_list(a)) {
        refuse(run, qt_text_of("<"), a, b);
        return 0;
    }
    for (size_t i = 0; i < a.values->count && i < b.values->count; i++)
        if (!qt_values_equal(run, a.values->items[i], b.values->items[i]))
            return run->status == QT_OK ? qt_values_order(run, a.values->items[i], b.values->items[i]) : 0;
    return order_sizes(a.values->count, b.values->count);
}

static bool contains(qt_jinja_run *run, jinja_value container, jinja_value item) {
    if (container.kind == QT_VALUE_STRING && item.kind == QT_VALUE_STRING)
        return qt_jinja_spend(run, 0, container.text.size + item.text.size) &&
               memmem(container.text.data, container.text.size, item.text.data, item.text.size);
    if (container.kind == QT_VALUE_DICT)
        return qt_value_find(run, container, item);
    if (container.kind == QT_VALUE_STRING || (container.kind == QT_VALUE_VIEW && item.kind > QT_VALUE_STRING))
        refuse(run, qt_text_of("in"), item, container);
    const jinja_values *items = qt_value_items(run, container);
    for (size_t i = 0; i < items->count && run->status == QT_OK; i++)
        if (qt_values_equal(run, items->items[i], item))
            return true;
    return false;
}

bool qt_values_compare(qt_jinja_run *run, qt_text symbol, jinja_value left, jinja_value right) {
    char first = symbol.data[0];
    if (first == '=' || first == '!')
        return qt_values_equal(run, left, right) == (first == '=');
    if (first != '<' && first != '>')
        return contains(run, right, left) == qt_text_equals(symbol, "in");
    int order = qt_values_order(run, left, right);
    return order == 0 ? qt_is_among_words(symbol, "<= >=") : (order < 0) == (first == '<');
}

static jinja_value concatenate(qt_jinja_run *run, jinja_value left, jinja_value right) {
    qt_buffer text = {0};
    qt_jinja_append(run, &text, qt_value_text(run, left));
    qt_jinja_append(run, &text, qt_value_text(run, right));
    return qt_string_from(run, &text);
}

static void extend(qt_jinja_run *run, jinja_value list, jinja_value more) {
    for (size_t i = 0; i < more.values->count && run->status == QT_OK; i++)
        qt_value_push(run, list, more.values->items[i]);
}

// Two strings, lists or tuples.
static jinja_value add(qt_jinja_run *run, jinja_value left, jinja_value right) {
    if (qt_value_is_list(left)) {
        jinja_value list = qt_new_container(run, left.kind);
        extend(run, list, left);
        extend(run, list, right);
        return list;
    }
    if (!left.is_markup && !right.is_markup)
        return concatenate(run, left, right);
    jinja_value sum = concatenate(run, qt_escape_html(run, left), qt_escape_html(run, right));
    sum.is_markup = true;
    return sum;
}

static jinja_value repeat(qt_jinja_run *run, jinja_value sequence, int64_t times) {
    if (qt_value_is_list(sequence)) {
        jinja_value list = qt_new_container(run, sequence.kind);
        for (int64_t i = 0; i < times && qt_jinja_spend(run, 1, 0); i++)
            extend(run, list, sequence);
        return list;
    }
    qt_buffer text = {0};
    for (int64_t i = 0; i < times && qt_jinja_spend(run, 1, 0); i++)
        qt_jinja_append(run, &text, sequence.text);
    sequence.text = qt_string_from(run, &text).text;
    return sequence;
}

static bool is_sequence(jinja_value value) {
    return value.kind == QT_VALUE_STRING || qt_value_is_list(value);
}

jinja_value qt_value_operate(qt_jinja_run *run, qt_text symbol, jinja_value left, jinja_value right) {
    if (qt_text_equals(symbol, "~"))
        return concatenate(run, left, right);
    if (qt_value_is_number(left) && qt_value_is_number(right))
        return qt_calculate(run, symbol, left, right);
    if (qt_text_equals(symbol, "+") && left.kind == right.kind && is_sequence(left))
        return add(run, left, right);
    if (qt_text_equals(symbol, "*") && is_sequence(left) && qt_value_is_whole(right))
        return repeat(run, left, right.number);
    if (qt_text_equals(symbol, "*") && is_sequence(right) && qt_value_is_whole(left))
        return repeat(run, right, left.number);
    if (qt_text_equals(symbol, "%") && left.kind == QT_VALUE_STRING && !left.is_markup)
        return qt_format_percent(run, left.text,
                                 right.kind == QT_VALUE_TUPLE ? right.values
                                                              : &(jinja_values){&right, .count = 1});
    return refuse(run, symbol, left, right);
}
