// Calling a row of a table, and the rows of functions and of the containers' methods.
#include "text/jinja/builtins.h"

#include <locale.h>
#include <time.h>

jinja_value qt_call_refuse(const qt_builtin_call *call) {
    return qt_jinja_refuse_name(call->run, call->noun, call->name);
}

int64_t qt_call_integer(const qt_builtin_call *call, int index, int64_t otherwise) {
    jinja_value value = qt_call_value(call, index, qt_integer_value(otherwise));
    if (qt_value_is_whole(value))
        return value.number;
    qt_call_refuse(call);
    return otherwise;
}

qt_text qt_call_string(const qt_builtin_call *call, int index) {
    jinja_value value = qt_call_value(call, index, QT_UNDEFINED);
    if (value.kind == QT_VALUE_STRING)
        return value.text;
    qt_call_refuse(call);
    return qt_text_of("");
}

// ---- Methods

static jinja_value get(const qt_builtin_call *call) {
    const jinja_value *found = qt_value_find(call->run, call->input, *call->given[0]);
    return found ? *found : qt_call_value(call, 1, QT_NONE_VALUE);
}

static jinja_value view(const qt_builtin_call *call) {
    return qt_dict_view(call->run, call->input, call->name);
}

// Nothing can change a list or a dict, so it is its own copy.
static jinja_value copy(const qt_builtin_call *call) {
    return call->input;
}

static jinja_value count_or_find(const qt_builtin_call *call) {
    bool counts = qt_call_is(call, "count");
    int64_t count = 0;
    for (size_t i = 0; i < call->input.values->count && call->run->status == QT_OK; i++) {
        count += qt_values_equal(call->run, call->input.values->items[i], *call->given[0]);
        if (count && !counts)
            return qt_integer_value((int64_t)i);
    }
    return counts ? qt_integer_value(count) : qt_call_refuse(call);
}

static jinja_value cycle(const qt_builtin_call *call) {
    const jinja_values *choices = call->arguments.positional;
    if (!choices->count || call->arguments.keywords.values->count)
        return qt_call_refuse(call);
    return choices->items[call->input.values->turn % choices->count];
}

static const qt_builtin CONTAINER_METHODS[] = {
    {"get", "_ _", 1, get},    {"items keys values", "", 0, view},
    {"copy", "", 0, copy},     {"count index", "_", 1, count_or_find},
    {"cycle", NULL, 0, cycle}, {0},
};

// ---- Functions

static jinja_value raise_exception(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    qt_text message = qt_value_text(run, *call->given[0]);
    if (run->status == QT_OK)
        run->status = QT_FAIL(run->err, QT_ERR_INPUT, "line %d: the template objects: \"%.*s\"", run->line,
                              (int)qt_jinja_shown_size(message, 300), message.data);
    return QT_UNDEFINED;
}

static jinja_value range(const qt_builtin_call *call) {
    enum { LONGEST_RANGE = 100000 }; // as in Jinja's sandbox
    int64_t at = call->given[1] ? qt_call_integer(call, 0, 0) : 0;
    int64_t stop = qt_call_integer(call, call->given[1] ? 1 : 0, 0);
    int64_t step = qt_call_integer(call, 2, 1);
    if (!step)
        return qt_call_refuse(call);
    jinja_value made = qt_new_container(call->run, QT_VALUE_RANGE);
    while (call->run->status == QT_OK && (step < 0 ? at > stop : at < stop)) {
        if (made.values->count == LONGEST_RANGE)
            return qt_jinja_fail(call->run, "a range is longer than the limit of %d", LONGEST_RANGE);
        qt_value_push(call->run, made, qt_integer_value(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return made;
}

static void put_pairs(const qt_builtin_call *call, jinja_value made, jinja_value source) {
    qt_jinja_run *run = call->run;
    if (source.kind == QT_VALUE_UNDEFINED)
        qt_call_refuse(call);
    const jinja_values *pairs = qt_value_items(
        run, source.kind == QT_VALUE_DICT ? qt_dict_view(run, source, qt_text_of("items")) : source);
    for (size_t i = 0; i < pairs->count && run->status == QT_OK; i++) {
        const jinja_values *pair = qt_value_items(run, pairs->items[i]);
        if (pair->count != 2)
            qt_call_refuse(call);
        else if (made.kind == QT_VALUE_NAMESPACE)
            qt_namespace_put(run, made, pair->items[0], pair->items[1]);
        else
            qt_value_put(run, made, pair->items[0], pair->items[1]);
    }
}

static jinja_value make_mapping(const qt_builtin_call *call) {
    const jinja_values *sources = call->arguments.positional;
    if (sources->count > 1)
        return qt_call_refuse(call);
    jinja_value made =
        qt_new_container(call->run, qt_call_is(call, "dict") ? QT_VALUE_DICT : QT_VALUE_NAMESPACE);
    if (sources->count)
        put_pairs(call, made, sources->items[0]);
    put_pairs(call, made, call->arguments.keywords);
    return made;
}

// False for a code that is not supported. Python's time has no zone, so %z and %Z are empty.
static bool append_time(qt_buffer *out, char code, bool is_padded, const struct tm *now, locale_t locale) {
    if (code == 'z' || code == 'Z')
        return is_padded;
    char field[64] = "";
    if (!code || !strchr(is_padded ? "aAbBcdDeFHIjmMpRSTuUwWxXyY%" : "deHIjmMS", code))
        return false;
    strftime_l(field, sizeof field, (char[]){'%', code, 0}, now, locale);
    size_t padding = is_padded ? 0 : strspn(field, "0 ");
    qt_buffer_append_text(out, field[padding] ? field + padding : "0");
    return true;
}

// Python leaves the names of days and months in English, whatever the locale.
static jinja_value format_now(const qt_builtin_call *call) {
    enum { STEPS_PER_BYTE = 10, STEPS = 100 };
    qt_text format = qt_call_string(call, 0);
    struct tm now;
    locale_t english = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    bool works = qt_jinja_spend(call->run, STEPS + STEPS_PER_BYTE * format.size, 0) && english &&
                 localtime_r(&(time_t){time(NULL)}, &now) && !memchr(format.data, 0, format.size);
    qt_buffer text = {0};
    for (size_t i = 0; works && i < format.size; i++) {
        if (format.data[i] != '%') {
            qt_buffer_append(&text, format.data + i, 1);
            continue;
        }
        bool is_padded = ++i == format.size || format.data[i] != '-';
        i += !is_padded;
        works = i < format.size && append_time(&text, format.data[i], is_padded, &now, english);
    }
    if (english)
        freelocale(english);
    jinja_value made = qt_string_from(call->run, &text);
    return works ? made : qt_call_refuse(call);
}

static const qt_builtin FUNCTIONS[] = {
    {"namespace dict", NULL, 0, make_mapping},          {"range", "_ _ _", 1, range},
    {"raise_exception", "message", 1, raise_exception}, {"strftime_now", "format", 1, format_now},
    {"cycler joiner lipsum", NULL, 0, qt_call_refuse},  {0},
};

// ---- Calling

static const qt_builtin *find_row(const qt_builtin *table, qt_text name) {
    for (; table->names; table++)
        if (qt_is_among_words(name, table->names))
            return table;
    return NULL;
}

bool qt_is_jinja_function(qt_text name) {
    return find_row(FUNCTIONS, name);
}

// Fills `given`. False unless each argument has a parameter, and each required parameter an argument.
static bool match_arguments(qt_builtin_call *call, const qt_builtin *row) {
    const jinja_values *positional = call->arguments.positional;
    qt_text rest = qt_text_of(row->parameters);
    size_t used = 0;
    qt_text name;
    for (size_t i = 0; i < QT_MOST_PARAMETERS && qt_next_word(&rest, &name); i++) {
        if (i < positional->count)
            call->given[i] = &positional->items[i];
        else if (!qt_text_equals(name, "_"))
            call->given[i] = qt_value_find(call->run, call->arguments.keywords, qt_string_value(name));
        if (!call->given[i] && i < row->required)
            return false;
        used += call->given[i] != NULL;
    }
    return used == positional->count + call->arguments.keywords.values->count / 2;
}

static jinja_value call_row(qt_builtin_call call, const qt_builtin *row) {
    enum { STEPS = 8 }; // for finding the row
    bool fits = qt_jinja_descend(call.run) && qt_jinja_spend(call.run, STEPS, 0) && row &&
                (!row->parameters || match_arguments(&call, row));
    jinja_value result = fits ? row->run(&call) : qt_call_refuse(&call);
    call.run->depth--;
    return call.run->status == QT_OK ? result : QT_UNDEFINED;
}

jinja_value qt_jinja_filter(qt_jinja_run *run, qt_text name, jinja_value input, qt_arguments arguments) {
    const qt_builtin *row = find_row(qt_text_filters, name);
    return call_row((qt_builtin_call){run, "filter", name, input, .arguments = arguments},
                    row ? row : find_row(qt_sequence_filters, name));
}

jinja_value qt_jinja_test(qt_jinja_run *run, qt_text name, jinja_value input, qt_arguments arguments) {
    return call_row((qt_builtin_call){run, "test", name, input, .arguments = arguments},
                    find_row(qt_jinja_tests, name));
}

jinja_value qt_jinja_call(qt_jinja_run *run, jinja_value callee, qt_arguments arguments) {
    qt_text name = callee.text;
    if (callee.kind == QT_VALUE_FUNCTION)
        return call_row((qt_builtin_call){run, "function", name, .arguments = arguments},
                        find_row(FUNCTIONS, name));
    if (callee.kind != QT_VALUE_METHOD)
        return qt_jinja_refuse(run, "calling", callee);
    jinja_value owner = *callee.owner;
    if (owner.is_markup)
        return qt_jinja_refuse(run, "a method of", owner);
    qt_jinja_spend(run, 0, owner.text.size);
    return call_row((qt_builtin_call){run, "method", name, owner, .arguments = arguments},
                    find_row(owner.kind == QT_VALUE_STRING ? qt_string_methods : CONTAINER_METHODS, name));
}
