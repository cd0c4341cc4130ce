// The filters that go through their input. Jinja's generators are lazy and these are not, which would show
// only in a namespace that changes meanwhile, so that is refused.
#include "text/jinja/builtins.h"

static jinja_value copy_items(qt_jinja_run *run, qt_value_kind kind, const jinja_values *items,
                              bool reverses) {
    jinja_value made = qt_new_container(run, kind);
    for (size_t i = 0; i < items->count && run->status == QT_OK; i++)
        qt_value_push(run, made, items->items[reverses ? items->count - 1 - i : i]);
    return made;
}

static jinja_value length(const qt_builtin_call *call) {
    jinja_value input = call->input;
    if (input.kind == QT_VALUE_UNDEFINED)
        return qt_integer_value(0);
    if (input.kind == QT_VALUE_STRING)
        return qt_integer_value(qt_count_characters(call->run, input.text));
    if (input.kind < QT_VALUE_STRING || input.kind > QT_VALUE_VIEW)
        return qt_jinja_refuse(call->run, "the length of", input);
    return qt_integer_value((int64_t)input.values->count / (input.kind == QT_VALUE_DICT ? 2 : 1));
}

static jinja_value first_or_last(const qt_builtin_call *call) {
    bool is_last = qt_call_is(call, "last");
    if (is_last && (call->input.kind == QT_VALUE_GENERATOR || call->input.is_markup))
        return qt_jinja_refuse(call->run, "the last of", call->input);
    const jinja_values *items = qt_value_items(call->run, call->input);
    return items->count ? items->items[is_last ? items->count - 1 : 0] : QT_UNDEFINED;
}

static jinja_value list(const qt_builtin_call *call) {
    return copy_items(call->run, QT_VALUE_LIST, qt_value_items(call->run, call->input), false);
}

static jinja_value reverse(const qt_builtin_call *call) {
    if (call->input.kind == QT_VALUE_STRING)
        return qt_value_slice(call->run, call->input,
                              (jinja_value[]){QT_NONE_VALUE, QT_NONE_VALUE, qt_integer_value(-1)});
    qt_value_kind kind = call->input.kind == QT_VALUE_GENERATOR ? QT_VALUE_LIST : QT_VALUE_GENERATOR;
    return copy_items(call->run, kind, qt_value_items(call->run, call->input), true);
}

static jinja_value pairs(const qt_builtin_call *call) {
    if (call->input.kind == QT_VALUE_UNDEFINED)
        return qt_new_container(call->run, QT_VALUE_GENERATOR);
    if (call->input.kind != QT_VALUE_DICT)
        return qt_jinja_refuse(call->run, "the items of", call->input);
    jinja_value made = qt_dict_view(call->run, call->input, qt_text_of("items"));
    made.kind = QT_VALUE_GENERATOR;
    return made;
}

// One part of a path: an index if it is all digits, and otherwise a key.
static jinja_value path_step(qt_jinja_run *run, jinja_value part) {
    size_t digits = 0;
    while (digits < part.text.size && part.text.data[digits] >= '0' && part.text.data[digits] <= '9')
        digits++;
    return digits && digits == part.text.size ? qt_read_number(run, part.text) : part;
}

// What a path such as "function.name" leads to. `path` and `otherwise` may be NULL or none.
static jinja_value follow(qt_jinja_run *run, jinja_value item, const jinja_value *path,
                          const jinja_value *otherwise) {
    if (!path || path->kind == QT_VALUE_NONE)
        return item;
    bool is_text = path->kind == QT_VALUE_STRING;
    for (qt_text rest = path->text; qt_jinja_spend(run, 1, rest.size);) {
        if (item.kind == QT_VALUE_NAMESPACE || item.kind == QT_VALUE_LOOP)
            return qt_jinja_refuse(run, "a filter on the attributes of", item);
        const char *dot = is_text ? memchr(rest.data, '.', rest.size) : NULL;
        qt_text part = {rest.data, dot ? (size_t)(dot - rest.data) : rest.size};
        item = qt_value_item(run, item, is_text ? path_step(run, qt_string_value(part)) : *path);
        if (item.kind == QT_VALUE_UNDEFINED && otherwise && otherwise->kind != QT_VALUE_NONE)
            item = *otherwise;
        if (!dot)
            break;
        rest = (qt_text){dot + 1, rest.size - part.size - 1};
    }
    return item;
}

// What items are compared by: the end of `path`, by default in lower case.
static const jinja_values *keys_of(qt_jinja_run *run, const jinja_values *items, const jinja_value *path,
                                   bool keeps_case) {
    jinja_value keys = qt_new_container(run, QT_VALUE_LIST);
    for (size_t i = 0; i < items->count && run->status == QT_OK; i++) {
        jinja_value key = follow(run, items->items[i], path, NULL);
        bool lowers = key.kind == QT_VALUE_STRING && !keeps_case;
        qt_value_push(run, keys, lowers ? qt_change_case(run, key.text, QT_LOWER_CASE) : key);
    }
    return keys.values;
}

// By insertion, which keeps equal items in order, and is quick enough for the lists of a prompt.
static jinja_value sorted(qt_jinja_run *run, const jinja_values *items, const jinja_value *path,
                          bool keeps_case, bool descends) {
    jinja_value *keys = keys_of(run, items, path, keeps_case)->items;
    jinja_value made = copy_items(run, QT_VALUE_LIST, items, false);
    for (size_t i = 1; i < items->count && run->status == QT_OK; i++) {
        jinja_value key = keys[i];
        size_t at = i;
        for (; at && qt_jinja_spend(run, 1, 0); at--) {
            int order = qt_values_order(run, key, keys[at - 1]);
            if (descends ? order <= 0 : order >= 0)
                break;
            keys[at] = keys[at - 1];
            made.values->items[at] = made.values->items[at - 1];
        }
        keys[at] = key;
        made.values->items[at] = items->items[i];
    }
    return made;
}

static jinja_value sort(const qt_builtin_call *call) {
    const jinja_value *path = call->given[2];
    if (path && path->kind == QT_VALUE_STRING && memchr(path->text.data, ',', path->text.size))
        return qt_call_refuse(call);
    return sorted(call->run, qt_value_items(call->run, call->input), path, qt_call_flag(call, 1),
                  qt_call_flag(call, 0));
}

jinja_value qt_sorted_pairs(qt_jinja_run *run, jinja_value dict) {
    jinja_value place = qt_integer_value(0);
    return sorted(run, qt_dict_view(run, dict, qt_text_of("items")).values, &place, true, false);
}

static jinja_value sort_dict(const qt_builtin_call *call) {
    qt_text by = call->given[1] ? qt_call_string(call, 1) : qt_text_of("key");
    if (call->input.kind != QT_VALUE_DICT || !qt_is_among_words(by, "key value"))
        return qt_call_refuse(call);
    jinja_value place = qt_integer_value(qt_text_equals(by, "value"));
    return sorted(call->run, qt_dict_view(call->run, call->input, qt_text_of("items")).values, &place,
                  qt_call_flag(call, 0), qt_call_flag(call, 2));
}

static jinja_value extreme(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    const jinja_values *items = qt_value_items(run, call->input);
    const jinja_values *keys = keys_of(run, items, call->given[1], qt_call_flag(call, 0));
    size_t best = 0;
    for (size_t i = 1; i < keys->count && qt_jinja_spend(run, 1, 0); i++) {
        int order = qt_values_order(run, keys->items[i], keys->items[best]);
        if (qt_call_is(call, "max") ? order > 0 : order < 0)
            best = i;
    }
    return items->count ? items->items[best] : QT_UNDEFINED;
}

static jinja_value unique(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    const jinja_values *items = qt_value_items(run, call->input);
    const jinja_values *keys = keys_of(run, items, call->given[1], qt_call_flag(call, 0));
    jinja_value seen = qt_new_container(run, QT_VALUE_DICT);
    jinja_value made = qt_new_container(run, QT_VALUE_GENERATOR);
    for (size_t i = 0; i < keys->count; i++) {
        if (!qt_value_find(run, seen, keys->items[i]))
            qt_value_push(run, made, items->items[i]);
        qt_value_put(run, seen, keys->items[i], QT_NONE_VALUE);
    }
    return made;
}

// Python's releases differ in how they add up more than two floats.
static jinja_value sum(const qt_builtin_call *call) {
    const jinja_values *terms =
        keys_of(call->run, qt_value_items(call->run, call->input), call->given[0], true);
    jinja_value total = qt_call_value(call, 1, qt_integer_value(0));
    for (size_t i = 0; i < terms->count; i++)
        total = qt_value_operate(call->run, qt_text_of("+"), total, terms->items[i]);
    bool is_unclear = total.kind == QT_VALUE_REAL && terms->count + (call->given[1] != NULL) > 2;
    return is_unclear || total.kind == QT_VALUE_STRING ? qt_call_refuse(call) : total;
}

static jinja_value join(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    const jinja_values *parts = keys_of(run, qt_value_items(run, call->input), call->given[1], true);
    for (size_t i = 0; i < parts->count; i++)
        parts->items[i] = qt_string_value(qt_value_text(run, parts->items[i]));
    return qt_join(run, parts, qt_value_text(run, qt_call_value(call, 0, QT_UNDEFINED)));
}

// `map` and `select` take anything that is false for an empty list.
static const jinja_values *items_if_any(const qt_builtin_call *call) {
    return qt_value_is_true(call->input) ? qt_value_items(call->run, call->input) : &call->run->no_values;
}

// Applies the filter or test that the argument at `index` names, with the arguments after that.
static jinja_value apply_named(const qt_builtin_call *call, size_t index, jinja_value item) {
    const jinja_values *given = call->arguments.positional;
    if (given->items[index].kind != QT_VALUE_STRING)
        return qt_call_refuse(call);
    jinja_values rest = {given->items + index + 1, .count = given->count - index - 1};
    qt_arguments arguments = {&rest, call->arguments.keywords};
    return (qt_call_is(call, "map") ? qt_jinja_filter : qt_jinja_test)(call->run, given->items[index].text,
                                                                       item, arguments);
}

static jinja_value map(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    jinja_value keywords = call->arguments.keywords;
    const jinja_value *path = qt_value_find(run, keywords, qt_string_value(qt_text_of("attribute")));
    const jinja_value *otherwise = qt_value_find(run, keywords, qt_string_value(qt_text_of("default")));
    bool names_filter = call->arguments.positional->count;
    if (!names_filter && (!path || keywords.values->count / 2 != (otherwise ? 2 : 1)))
        return qt_call_refuse(call);
    const jinja_values *items = items_if_any(call);
    jinja_value made = qt_new_container(run, QT_VALUE_GENERATOR);
    for (size_t i = 0; i < items->count && run->status == QT_OK; i++)
        qt_value_push(run, made,
                      names_filter ? apply_named(call, 0, items->items[i])
                                   : follow(run, items->items[i], path, otherwise));
    return made;
}

static jinja_value select_items(const qt_builtin_call *call) {
    qt_jinja_run *run = call->run;
    const jinja_values *given = call->arguments.positional;
    size_t paths = qt_call_is(call, "selectattr rejectattr");
    if (given->count < paths)
        return qt_call_refuse(call);
    bool keeps = qt_call_is(call, "select selectattr");
    const jinja_values *items = items_if_any(call);
    jinja_value made = qt_new_container(run, QT_VALUE_GENERATOR);
    for (size_t i = 0; i < items->count && qt_jinja_spend(run, 1, 0); i++) {
        jinja_value value = follow(run, items->items[i], paths ? given->items : NULL, NULL);
        if (qt_value_is_true(given->count > paths ? apply_named(call, paths, value) : value) == keeps)
            qt_value_push(run, made, items->items[i]);
    }
    return made;
}

const qt_builtin qt_sequence_filters[] = {
    {"length count", "", 0, length},
    {"items", "", 0, pairs},
    {"list", "", 0, list},
    {"join", "d attribute", 0, join},
    {"first last", "", 0, first_or_last},
    {"select reject selectattr rejectattr", NULL, 0, select_items},
    {"map", NULL, 0, map},
    {"reverse", "", 0, reverse},
    {"sort", "reverse case_sensitive attribute", 0, sort},
    {"dictsort", "case_sensitive by reverse", 0, sort_dict},
    {"min max", "case_sensitive attribute", 0, extreme},
    {"unique", "case_sensitive attribute", 0, unique},
    {"sum", "attribute start", 0, sum},
    {0},
};
