// Which class or number a label means.
#include "tasks/labelled/labels.h"

#include "base/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLASSES_SHOWN = 12, SEVERAL = INT32_MAX };

size_t qt_whole_number_length(const char *text) {
    size_t sign = text[0] == '-';
    size_t length = sign + strspn(text + sign, "0123456789");
    const char *rest = text + length;
    if (*rest == '.' || *rest == ',')
        rest += 1 + (strspn(rest + 1, "0") == 3 ? 0 : strspn(rest + 1, "0")); // 1,000 may be a thousand
    return length > sign && !*rest ? length : 0;
}

void qt_spell_label(qt_classes *classes, qt_text label, bool without_case) {
    qt_buffer *key = &classes->key;
    qt_fold_text(label, without_case, key);
    const char *text = qt_buffer_text(key);
    char *end = NULL;
    double value = strcasestr(text, "e+") ? strtod(text, &end) : 0;
    if (end && !*end && fabs(value) < 1e15 && value == floor(value)) { // as NumPy saves one
        qt_buffer_truncate(key, 0);
        qt_buffer_format(key, "%.0f", value);
    } else if (qt_whole_number_length(text)) {
        qt_buffer_truncate(key, qt_whole_number_length(text));
    }
}

static int64_t look_up(qt_classes *classes, const qt_name_map *map, qt_text label) {
    qt_spell_label(classes, label, map == &classes->aliases);
    return qt_name_map_find(map, qt_buffer_text(&classes->key), classes->key.size);
}

int32_t qt_classes_find(qt_classes *classes, qt_text label) {
    int64_t index = look_up(classes, &classes->spellings, label);
    if (index < 0)
        index = look_up(classes, &classes->aliases, label);
    if (index < 0 && qt_cell_truth(label) >= 0)
        index = look_up(classes, &classes->spellings, qt_text_of(qt_cell_truth(label) ? "1" : "0"));
    return index == SEVERAL ? -1 : (int32_t)index;
}

// Under the key last looked up.
static qt_status put_key(qt_classes *classes, qt_name_map *map, int64_t index, qt_error *err) {
    QT_TRY(qt_buffer_check(&classes->key, err));
    const char *key = qt_arena_copy(&classes->arena, classes->key.data, classes->key.size);
    return key ? qt_name_map_put(map, &classes->arena, key, classes->key.size, index, err)
               : QT_FAIL_MEMORY(err);
}

// Of two classes that are spelled the same, the first keeps the spelling.
qt_status qt_classes_add(qt_classes *classes, const char *name, qt_error *err) {
    if (!name)
        return QT_FAIL_MEMORY(err);
    int64_t index = (int64_t)classes->names.count;
    if (look_up(classes, &classes->spellings, qt_text_of(name)) < 0) {
        QT_TRY(put_key(classes, &classes->spellings, index, err));
        bool is_first = look_up(classes, &classes->aliases, qt_text_of(name)) < 0;
        QT_TRY(put_key(classes, &classes->aliases, is_first ? index : SEVERAL, err));
    }
    return QT_PUSH(&classes->arena, &classes->names, name, err);
}

static bool has_numbers_for_names(const qt_classes *classes) {
    for (size_t i = 0; i < classes->names.count; i++)
        if (qt_whole_number_length(classes->names.items[i]))
            return true;
    return false;
}

qt_status qt_classes_of_model(qt_classes *classes, const qt_model *model, qt_error *err) {
    const json_t *names = json_object_get(model->head_settings, "id2label");
    char index[32];
    for (size_t i = 0; i < (size_t)qt_model_classes(model); i++) {
        snprintf(index, sizeof index, "%zu", i);
        const char *name = qt_json_get_string(names, index);
        QT_TRY(qt_classes_add(classes,
                              name ? qt_arena_string(&classes->arena, name)
                                   : qt_arena_format(&classes->arena, "LABEL_%zu", i),
                              err));
    }
    // With classes named 1 to 5, a label of 0 is a mistake and not the first of them.
    size_t numbered = has_numbers_for_names(classes) ? 0 : classes->names.count;
    for (size_t i = 0; i < numbered; i++) {
        snprintf(index, sizeof index, "%zu", i);
        qt_spell_label(classes, qt_text_of(index), true);
        QT_TRY(put_key(classes, &classes->aliases, (int64_t)i, err));
    }
    return QT_OK;
}

qt_status qt_record_classes(json_t *head, const char *const *names, size_t count, qt_error *err) {
    json_auto_t *by_index = json_object();
    for (size_t i = 0; i < count; i++) {
        char index[32];
        snprintf(index, sizeof index, "%zu", i);
        QT_TRY(qt_json_set(by_index, index, qt_json_text(names[i]), err));
    }
    return qt_json_set(head, "id2label", json_incref(by_index), err);
}

qt_status qt_split_at_commas(const char *list, qt_arena *arena, qt_names *names, qt_error *err) {
    while (list && *list) {
        size_t length = strcspn(list, ",");
        qt_text name;
        QT_TRY(qt_text_copy(arena, qt_text_trim((qt_text){list, length}), &name, err));
        QT_TRY(QT_PUSH(arena, names, name.data, err));
        list += list[length] ? length + 1 : length;
    }
    return QT_OK;
}

void qt_classes_release(qt_classes *classes) {
    qt_buffer_release(&classes->key);
    qt_arena_release(&classes->arena);
    *classes = (qt_classes){0};
}

void qt_classes_list(const qt_classes *classes, qt_buffer *text) {
    size_t count = classes->names.count;
    for (size_t i = 0; i < count && i < CLASSES_SHOWN; i++)
        qt_buffer_format(text, "%s'%.40s'", i ? ", " : "", classes->names.items[i]);
    if (count > CLASSES_SHOWN)
        qt_buffer_format(text, " and %zu more", count - CLASSES_SHOWN);
}

qt_status qt_fail_missing_label(const qt_table *table, size_t row, int column, qt_error *err) {
    if (qt_text_trim(qt_table_cell(table, row, column)).size)
        return qt_table_fail_cell(table, row, column,
                                  "marks a missing label; fill it in or remove the row, or if it is a class, "
                                  "give that another name",
                                  err);
    qt_error_set(err, QT_ERR_INPUT, "the label is empty; fill it in, or remove the row");
    return qt_table_locate(table, row, column, err);
}

// Says so, once for each class, if the table spells it in two letter cases.
static qt_status note_spelling(qt_classes *classes, const qt_table *table, size_t row, qt_text cell,
                               int32_t label, qt_error *err) {
    if (!classes->seen)
        QT_TRY(QT_NEW(&classes->arena, classes->seen, classes->names.count, err));
    const char **seen = &classes->seen[label];
    qt_spell_label(classes, cell, false);
    QT_TRY(qt_buffer_check(&classes->key, err));
    if (qt_whole_number_length(classes->key.data))
        return QT_OK;
    if (!*seen) {
        *seen = qt_arena_string(&classes->arena, classes->key.data);
        return *seen ? QT_OK : QT_FAIL_MEMORY(err);
    }
    if (**seen && strcmp(*seen, classes->key.data) != 0) {
        qt_report(table->reporter, QT_LEVEL_NOTICE,
                  "%s: %s %" PRId64 ": the labels '%.40s' and '%.40s' are both read as the class '%.40s'",
                  table->path, table->line_noun, qt_table_line(table, row), *seen, classes->key.data,
                  classes->names.items[label]);
        *seen = "";
    }
    return QT_OK;
}

qt_status qt_class_of_label(qt_classes *classes, qt_text label, int32_t *class, qt_error *err) {
    *class = qt_classes_find(classes, label);
    if (*class >= 0)
        return QT_OK;
    QT_TRY(qt_buffer_check(&classes->key, err));
    QT_AUTO(qt_buffer) known = {0};
    qt_classes_list(classes, &known);
    if (!has_numbers_for_names(classes))
        qt_buffer_format(&known, ", or 0 to %zu", classes->names.count - 1);
    return QT_FAIL(
        err, QT_ERR_INPUT,
        "unknown label '%.*s'; the model's are %s; correct it, or choose another column with --label",
        label.size < 60 ? (int)label.size : 60, label.data, qt_buffer_text(&known));
}

static qt_status class_of_row(qt_classes *classes, const qt_table *table, size_t row, int column,
                              int32_t *label, qt_error *err) {
    qt_text cell = qt_text_trim(qt_table_cell(table, row, column));
    // A model may have a class named NA, and then that very spelling means it.
    if (qt_cell_is_missing(cell) && (!cell.size || look_up(classes, &classes->spellings, cell) < 0))
        return qt_fail_missing_label(table, row, column, err);
    if (qt_class_of_label(classes, cell, label, err) == QT_OK)
        return note_spelling(classes, table, row, cell, *label, err);
    return qt_table_locate(table, row, column, err);
}

static qt_status number_of_row(qt_standard standard, const qt_table *table, size_t row, int column,
                               float *number, qt_error *err) {
    double value = 0;
    QT_TRY(qt_table_number(table, row, column, qt_table_cell(table, row, column), &value, err));
    double standardised = (value - standard.mean) / standard.deviation;
    if (fabs(standardised) > sqrtf(FLT_MAX)) {
        qt_error_set(err, QT_ERR_INPUT, "the square of %g does not fit a float; scale the column down",
                     value);
        return qt_table_locate(table, row, column, err);
    }
    *number = (float)standardised;
    return QT_OK;
}

qt_status qt_read_targets(const qt_model *model, const qt_table *table, int column, const uint32_t *rows,
                          size_t count, qt_label_target *targets, qt_error *err) {
    QT_AUTO(qt_classes) classes = {0};
    qt_standard standard = qt_model_number_standard(model);
    if (model->head_kind != QT_HEAD_NUMBER)
        QT_TRY(qt_classes_of_model(&classes, model, err));
    for (size_t i = 0; i < count; i++) {
        size_t row = rows ? rows[i] : i;
        if (model->head_kind == QT_HEAD_NUMBER)
            QT_TRY(number_of_row(standard, table, row, column, &targets[i].number, err));
        else
            QT_TRY(class_of_row(&classes, table, row, column, &targets[i].label, err));
    }
    return QT_OK;
}
