// JSON's objects as a table's rows, and their keys as its columns.
#include "text/table/formats.h"
#include "text/table/json_records.h"

#include <stdio.h>
#include <string.h>

enum { MAX_JSON_KEYS = 4096 };

typedef struct json_reading {
    qt_table *table;
    qt_name_map keys;
    bool holds_columns; // the last record
} json_reading;

static qt_status add_key(json_reading *reading, const char *key, qt_error *err) {
    qt_table *table = reading->table;
    if (qt_name_map_find(&reading->keys, key, strlen(key)) >= 0)
        return QT_OK;
    if (table->columns.count == MAX_JSON_KEYS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: more than the limit of %d different keys; give each record the same keys",
                       table->path, MAX_JSON_KEYS);
    const char *name = qt_arena_string(&table->arena, key);
    if (!name)
        return QT_FAIL_MEMORY(err);
    QT_TRY(QT_PUSH(&table->arena, &table->columns, name, err));
    return qt_name_map_put(&reading->keys, &table->arena, name, strlen(name), 0, err);
}

void qt_table_add_real(qt_table *table, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    qt_table_add_cell(table, qt_text_of(text));
}

// Null is an empty cell, and what is no string is spelled as JSON.
static qt_status add_value(qt_table *table, const json_t *value, qt_error *err) {
    if (json_is_real(value)) {
        table->decimal_mark = '.';
        qt_table_add_real(table, json_real_value(value));
        return QT_OK;
    }
    QT_AUTO(qt_buffer) text = {0};
    if (json_is_string(value))
        qt_buffer_append(&text, json_string_value(value), json_string_length(value));
    else if (value && !json_is_null(value))
        QT_TRY(qt_json_format(value, &text, err));
    qt_table_add_cell(table, qt_text_in(&text));
    return qt_buffer_check(&text, err);
}

// Whether every value is a collection of cells, as where pandas saves a whole table in one object.
static bool holds_columns(json_t *object) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        if (!json_is_object(value) && (!json_is_array(value) || json_is_object(json_array_get(value, 0))))
            return false;
    }
    return json_object_size(object) > 0;
}

static qt_status add_record(void *user, qt_json_record record, qt_error *err) {
    json_reading *reading = user;
    qt_table *table = reading->table;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(record.object, key, value) QT_TRY(add_key(reading, key, err));
    for (size_t i = 0; i < table->columns.count; i++)
        QT_TRY(add_value(table, json_object_get(record.object, table->columns.items[i]), err));
    table->line_noun = record.noun;
    reading->holds_columns = holds_columns(record.object);
    return qt_table_end_row(table, record.number, table->cells.size, err);
}

qt_status qt_table_read_json(qt_table *table, qt_text text, qt_error *err) {
    json_reading reading = {.table = table};
    bool is_flat = false;
    QT_TRY(qt_table_read_flat_json(table, text, &is_flat, err));
    if (!is_flat)
        QT_TRY(qt_visit_json_records(table->path, text, add_record, &reading, err));
    if (table->rows.count == 1 && reading.holds_columns)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: is one object that holds the whole table; save an object for each row, as "
                       "pandas' to_json(orient=\"records\") does",
                       table->path);
    return qt_table_index_names(table, err);
}
