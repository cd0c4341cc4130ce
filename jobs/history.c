#include "jobs/history.h"

#include "convert/history/recorded.h"
#include "regexes/recipe.h"
#include "regexes/yaml.h"
#include "tasks/split.h"
#include "train/resume.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A longer recipe is known by its fingerprint. The manifest has each tensor's encoding anyway.
enum { MAX_RECIPE_BYTES = 2000 };

// These say where and how a job runs, and leave its model the same; or a fingerprint stands for them.
#define UNRECORDED                                                                                        \
    "output to report write-recipe write-vocab measurements save-dir dry-run allow-collapse profile "     \
    "stop-time-hours log-interval threads max-memory device force encoding decimal-mark dict-dir config " \
    "data "                                                                                               \
    "calibration quantization-config-path finetune-from-model restore-file"
// The names of the values that are words of qtool's own, or keys of a model. Any other text may be private.
#define PUBLIC_VALUES "NAME NAME|FILE LANG SPLIT MARKER PATH"

// ---- Options

static bool is_recorded(const qt_bound_option *option) {
    const qt_option *row = option->row;
    if (!option->given || row->command_only || row->kind >= QT_OPTION_NO_EFFECT)
        return false;
    if (row->part == QT_PART_BATCH || qt_turns_off(row, option->given))
        return false;
    return !qt_option_name_is_among(row->name, UNRECORDED);
}

static json_t *number_json(double number) {
    return number == floor(number) && fabs(number) < 0x1p53 ? json_integer((json_int_t)number)
                                                            : qt_json_number(number);
}

// A path or a column's name gives way to what the help calls it.
static json_t *text_json(const qt_option *row, const char *text) {
    if (row->choices)
        return json_string(row->choices[qt_find_choice(row->choices, text)]);
    bool may_be_file = strstr(row->value_name, "FILE") != NULL;
    bool is_numbers = !text[strspn(text, "0123456789,. ")] && !qt_option_takes_path(row) && !may_be_file;
    bool is_public = qt_option_name_is_among(row->value_name, PUBLIC_VALUES) && !strchr(text, '/') &&
                     !(may_be_file && (strchr(text, '.') || qt_path_exists(text)));
    return is_numbers || is_public ? qt_json_text(text) : json_string(may_be_file ? "FILE" : row->value_name);
}

// Pairs and objects of numbers, which JSON and the command line space and bracket differently.
static json_t *custom_json(const char *text) {
    QT_AUTO(qt_buffer) bare = {0};
    for (; *text; text++)
        if (!strchr(" ()[]'", *text))
            qt_buffer_append(&bare, text, 1);
    return bare.failed ? NULL : qt_json_text(qt_buffer_text(&bare));
}

static json_t *list_json(const qt_option *row, const qt_names *values) {
    json_auto_t *list = json_array();
    for (size_t i = 0; i < values->count; i++)
        if (json_array_append_new(list, text_json(row, values->items[i])) != 0)
            return NULL;
    return json_incref(list);
}

// The same for every spelling of a value: 4 and 4.0, 2MB and 2000000.
static json_t *value_json(const qt_bound_option *option) {
    const qt_option *row = option->row;
    if (!row->value_name)
        return json_true();
    switch (row->kind) {
    case QT_OPTION_STRINGS:
        return list_json(row, option->field);
    case QT_OPTION_SIZE:
        return json_integer((json_int_t) * (const uint64_t *)option->field);
    case QT_OPTION_CUSTOM:
        return strchr(option->given, '/') ? json_string(row->value_name) : custom_json(option->given);
    default:
        return row->choices || row->kind == QT_OPTION_STRING ? text_json(row, option->given)
                                                             : number_json(strtod(option->given, NULL));
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

qt_status qt_step_set_options(json_t *step, const json_t *options, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_names names = {0};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)options, name, value) {
        QT_TRY(QT_PUSH(&scratch, &names, name, err));
    }
    if (names.count)
        qsort((void *)names.items, names.count, sizeof *names.items, compare_names);
    json_auto_t *sorted = json_object();
    for (size_t i = 0; i < names.count; i++)
        QT_TRY(
            qt_json_set(sorted, names.items[i], json_incref(json_object_get(options, names.items[i])), err));
    return qt_json_set(step, "options", json_incref(sorted), err);
}

static qt_status add_options(const qt_request *request, json_t *step, qt_error *err) {
    json_auto_t *options = json_object();
    QT_EACH_OPTION (option, &request->options) {
        if (is_recorded(option))
            QT_TRY(qt_json_set(options, option->row->name, value_json(option), err));
    }
    if (request->common.seed == 1)
        json_object_del(options, "seed");
    return qt_step_set_options(step, options, err);
}

// ---- The recipe

static qt_status yaml_json(const qt_yaml *node, bool is_root, json_t **value, qt_error *err) {
    if (node->kind == QT_YAML_SCALAR) {
        if (node->plain)
            QT_TRY(qt_json_load(node->text, strlen(node->text), JSON_DECODE_ANY, value, NULL, err));
        *value = *value ? *value : qt_json_text(node->text);
        return *value ? QT_OK : QT_FAIL_MEMORY(err);
    }
    *value = node->kind == QT_YAML_MAP ? json_object() : json_array();
    for (size_t i = 0; i < node->entries.count; i++) {
        const qt_yaml_entry *entry = &node->entries.items[i];
        // The flags of `train:` are among the options.
        static const char *const LEFT_OUT[] = {"input", "output", "data", "tasks", "train", "$schema", NULL};
        if (is_root && entry->key && qt_find_choice(LEFT_OUT, entry->key) >= 0)
            continue;
        json_auto_t *item = NULL;
        QT_TRY(yaml_json(entry->value, false, &item, err));
        QT_TRY(entry->key ? qt_json_set(*value, entry->key, json_incref(item), err)
                          : qt_json_append(*value, json_incref(item), err));
    }
    return *value ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status add_recipe(const qt_recipe *recipe, json_t *step, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const qt_yaml *root = NULL;
    QT_TRY(qt_yaml_parse(&scratch, recipe->text, strlen(recipe->text), &root, err));
    json_auto_t *rules = NULL;
    QT_TRY(yaml_json(root, true, &rules, err));
    if (!json_object_size(rules))
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_json_format(rules, &text, err));
    return qt_json_set(step, "recipe",
                       text.size <= MAX_RECIPE_BYTES
                           ? json_incref(rules)
                           : qt_fingerprint_json(qt_fingerprint_bytes(0, text.data, text.size)),
                       err);
}

qt_status qt_step_of_request(const qt_request *request, const qt_recipe *recipe, json_t **step,
                             qt_error *err) {
    *step = json_pack("{ss ss}", "command", request->job->name, "tool", QT_OWN_TOOL);
    QT_TRY(add_options(request, *step, err));
    bool is_own = recipe && recipe->text && !qt_given_text(&request->options, "preset");
    return is_own ? add_recipe(recipe, *step, err) : QT_OK;
}

// ---- What came before

static qt_status adopt_own_run(qt_state_dict *dict, qt_error *err) {
    json_auto_t *step =
        json_pack("{ss sO}", "command", "train", "tool", json_object_get(dict->provenance, "tool"));
    if (!step)
        return QT_FAIL_MEMORY(err);
    qt_position at = {0};
    qt_status status = qt_recorded_position(dict, &at, err);
    if (status == QT_ERR_MEMORY)
        return status;
    if (status == QT_OK && at.update) {
        QT_TRY(qt_step_score(step, "epoch", (double)qt_latest_epoch(&at), err));
        QT_TRY(qt_step_score(step, "update", (double)at.update, err));
    }
    return qt_history_append(dict, step, err);
}

qt_status qt_history_adopt(qt_state_dict *dict, qt_error *err) {
    if (qt_history(dict))
        return QT_OK;
    if (qt_step_is(dict->provenance, "train"))
        return adopt_own_run(dict, err);
    return qt_adopt_recorded_scores(dict, NULL, NULL, err);
}

// ---- Data

static uint64_t add_column(uint64_t so_far, const qt_buffer *column) {
    return qt_fingerprint_bytes(so_far, column->data, column->size);
}

uint64_t qt_split_fingerprint(const qt_split *split) {
    const qt_examples *examples = &split->examples;
    uint64_t sum = add_column(0, &examples->targets);
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        sum = add_column(add_column(sum, &examples->sides[side].ids.bytes), &examples->sides[side].ends);
    int64_t count = qt_example_count(examples);
    if (examples->series && count) {
        qt_range last = qt_example_range(&examples->sides[QT_TARGET], count - 1);
        size_t values = (size_t)((last.start + last.length) * examples->channels);
        sum = qt_fingerprint_bytes(sum, examples->series, values * sizeof(float));
    }
    for (size_t i = 0; i < split->part_count; i++) {
        uint64_t of_part = qt_split_fingerprint(&split->parts[i]);
        sum = qt_fingerprint_bytes(sum, &of_part, sizeof of_part);
    }
    return sum;
}
