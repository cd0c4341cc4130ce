// Attributes, items and slices, as in Jinja's immutable sandbox.
#include "text/jinja/builtins.h"

static jinja_value missing(qt_text name) {
    return (jinja_value){QT_VALUE_UNDEFINED, .text = name};
}

static jinja_value bind_method(qt_jinja_run *run, jinja_value owner, qt_text name) {
    jinja_value *kept = qt_jinja_allocate(run, sizeof *kept);
    if (!kept)
        return QT_UNDEFINED;
    *kept = owner;
    return (jinja_value){QT_VALUE_METHOD, .text = name, .owner = kept};
}

static jinja_value loop_attribute(qt_jinja_run *run, jinja_value loop, qt_text name) {
    int64_t index = (int64_t)loop.values->turn;
    int64_t length = (int64_t)loop.values->count;
    const struct {
        const char *name;
        jinja_value value;
    } attributes[] = {
        {"index", qt_integer_value(index + 1)},
        {"index0", qt_integer_value(index)},
        {"revindex", qt_integer_value(length - index)},
        {"revindex0", qt_integer_value(length - index - 1)},
        {"length", qt_integer_value(length)},
        {"first", qt_boolean_value(index == 0)},
        {"last", qt_boolean_value(index == length - 1)},
        {"depth", qt_integer_value(1)},
        {"depth0", qt_integer_value(0)},
        {"previtem", index ? loop.values->items[index - 1] : QT_UNDEFINED},
        {"nextitem", index + 1 < length ? loop.values->items[index + 1] : QT_UNDEFINED},
    };
    for (size_t i = 0; i < QT_COUNT(attributes); i++)
        if (qt_text_equals(name, attributes[i].name))
            return attributes[i].value;
    return qt_is_among_words(name, "cycle changed") ? bind_method(run, loop, name) : missing(name);
}

static const char OF_NUMBERS[] =
    "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex "
    "hex imag is_integer numerator real to_bytes";

// Python's own attributes come before a dict's keys, whether they can be run here or not.
static const struct {
    const char *methods;
    const char *forbidden; // methods that would change the value, which the sandbox makes undefined
    const char *refused;   // other attributes
} ATTRIBUTES[] = {
    [QT_VALUE_BOOLEAN] = {"", "", OF_NUMBERS},
    [QT_VALUE_INTEGER] = {"", "", OF_NUMBERS},
    [QT_VALUE_REAL] = {"", "", OF_NUMBERS},
    [QT_VALUE_STRING] =
        {"capitalize casefold center count encode endswith expandtabs find format format_map "
         "index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
         "isprintable isspace istitle isupper join ljust lower lstrip maketrans partition "
         "removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
         "splitlines startswith strip swapcase title translate upper zfill",
         "", "escape striptags unescape"},
    [QT_VALUE_LIST] = {"copy count index", "append clear extend insert pop remove reverse sort", ""},
    [QT_VALUE_TUPLE] = {"count index", "", ""},
    [QT_VALUE_DICT] = {"copy fromkeys get items keys values", "clear pop popitem setdefault update", ""},
    [QT_VALUE_RANGE] = {"count index", "", "start step stop"},
    [QT_VALUE_VIEW] = {"isdisjoint", "", "mapping"},
    [QT_VALUE_GENERATOR] = {"", "", "close gi_running gi_suspended gi_yieldfrom send throw"},
};

jinja_value qt_value_attribute(qt_jinja_run *run, jinja_value owner, qt_text name) {
    if (qt_text_starts_with(name, qt_text_of("__")))
        return qt_jinja_fail(run, "the attribute '%.*s' is not allowed", QT_JINJA_SHOWN(name));
    if (owner.kind == QT_VALUE_LOOP)
        return loop_attribute(run, owner, name);
    if (owner.kind == QT_VALUE_NONE || owner.kind == QT_VALUE_METHOD)
        return missing(name);
    if (owner.kind == QT_VALUE_NAMESPACE) {
        run->namespace_uses++;
    } else if (owner.kind == QT_VALUE_UNDEFINED || owner.kind > QT_VALUE_GENERATOR) {
        return qt_jinja_refuse(run, "an attribute of", owner);
    } else if (name.size && qt_jinja_spend(run, 4, 0)) {
        if (qt_is_among_words(name, ATTRIBUTES[owner.kind].methods))
            return bind_method(run, owner, name);
        if (qt_is_among_words(name, ATTRIBUTES[owner.kind].forbidden))
            return missing(name);
        if (qt_is_among_words(name, ATTRIBUTES[owner.kind].refused))
            return qt_jinja_refuse_name(run, "attribute", name);
    }
    bool has_keys = owner.kind == QT_VALUE_DICT || owner.kind == QT_VALUE_NAMESPACE;
    const jinja_value *found = has_keys ? qt_value_find(run, owner, qt_string_value(name)) : NULL;
    return found ? *found : missing(name);
}

// The characters from `start` up to `stop`, which lie within the string.
static jinja_value substring(qt_jinja_run *run, jinja_value string, int64_t start, int64_t stop) {
    size_t first = 0;
    for (int64_t i = 0; i < start; i++)
        first += qt_character_size(string.text.data[first]);
    size_t end = first;
    for (int64_t i = start; i < stop; i++)
        end += qt_character_size(string.text.data[end]);
    qt_jinja_spend(run, 0, end);
    string.text = (qt_text){string.text.data + first, end - first};
    return string;
}

static int64_t length_of(qt_jinja_run *run, jinja_value sequence) {
    return sequence.kind == QT_VALUE_STRING ? qt_count_characters(run, sequence.text)
                                            : (int64_t)sequence.values->count;
}

static bool has_positions(jinja_value value) {
    return qt_value_is_list(value) || value.kind == QT_VALUE_STRING || value.kind == QT_VALUE_RANGE;
}

jinja_value qt_value_item(qt_jinja_run *run, jinja_value owner, jinja_value index) {
    if (owner.kind == QT_VALUE_UNDEFINED)
        return qt_jinja_refuse(run, "an item of", owner);
    const jinja_value *found = owner.kind == QT_VALUE_DICT && index.kind <= QT_VALUE_STRING
                                   ? qt_value_find(run, owner, index)
                                   : NULL;
    if (found)
        return *found;
    if (index.kind == QT_VALUE_STRING)
        return qt_value_attribute(run, owner, index.text);
    if (!qt_value_is_whole(index) || !has_positions(owner))
        return QT_UNDEFINED;
    int64_t length = length_of(run, owner);
    int64_t at = index.number + (index.number < 0 ? length : 0);
    if (at < 0 || at >= length)
        return QT_UNDEFINED;
    return owner.kind == QT_VALUE_STRING ? substring(run, owner, at, at + 1) : owner.values->items[at];
}

static int64_t clamp_bound(jinja_value bound, int64_t length, int64_t step, bool is_start) {
    int64_t low = step < 0 ? -1 : 0;
    int64_t high = length + low;
    if (bound.kind == QT_VALUE_NONE)
        return is_start == (step < 0) ? high : low;
    int64_t at = bound.number + (bound.number < 0 ? length : 0);
    return at < low ? low : at > high ? high : at;
}

jinja_value qt_value_slice(qt_jinja_run *run, jinja_value owner, const jinja_value bounds[3]) {
    if (!has_positions(owner))
        return qt_jinja_refuse(run, "a slice of", owner);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != QT_VALUE_NONE && !qt_value_is_whole(bounds[i]))
            return qt_jinja_refuse(run, "slicing at", bounds[i]);
    int64_t step = bounds[2].kind == QT_VALUE_NONE ? 1 : bounds[2].number;
    if (step == 0 || step > INT32_MAX || step < INT32_MIN)
        return qt_jinja_fail(run, "the step of a slice is 0, or too large");
    int64_t length = length_of(run, owner);
    int64_t start = clamp_bound(bounds[0], length, step, true);
    int64_t stop = clamp_bound(bounds[1], length, step, false);
    if (owner.kind == QT_VALUE_STRING && step == 1)
        return substring(run, owner, start, stop);
    const jinja_values *items = qt_value_items(run, owner);
    jinja_value chosen = qt_new_container(run, owner.kind == QT_VALUE_STRING ? QT_VALUE_LIST : owner.kind);
    for (int64_t at = start; run->status == QT_OK && (step < 0 ? at > stop : at < stop); at += step)
        qt_value_push(run, chosen, items->items[at]);
    if (owner.kind != QT_VALUE_STRING)
        return chosen;
    owner.text = qt_join(run, chosen.values, qt_text_of("")).text;
    return owner;
}

void qt_namespace_put(qt_jinja_run *run, jinja_value owner, jinja_value name, jinja_value value) {
    run->namespace_uses++;
    if (owner.kind != QT_VALUE_NAMESPACE)
        qt_jinja_refuse(run, "setting an attribute of", owner);
    else if (name.kind == QT_VALUE_STRING && qt_text_starts_with(name.text, qt_text_of("_")))
        qt_jinja_fail(run, "a namespace may not hold '%.*s'", QT_JINJA_SHOWN(name.text));
    else
        qt_value_put(run, owner, name, value);
}
