#include "text/table/table.h"

#include "base/name_map.h"
#include "text/table/delimited.h"
#include "text/table/json_records.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { COLUMNS_SHOWN = 20, MAX_JSON_KEYS = 4096 };

typedef struct json_reading {
    qt_table *table;
    qt_name_map columns;
} json_reading;

static qt_status column_of_key(json_reading *reading, const char *key, int64_t *column, qt_error *err) {
    qt_table *table = reading->table;
    *column = qt_name_map_find(&reading->columns, key, strlen(key));
    if (*column >= 0)
        return QT_OK;
    if (table->columns.count == MAX_JSON_KEYS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: more than the limit of %d different keys; give each record the same keys",
                       table->path, MAX_JSON_KEYS);
    *column = (int64_t)table->columns.count;
    const char *name = qt_arena_string(&table->arena, key);
    if (!name)
        return QT_FAIL_MEMORY(err);
    QT_TRY(QT_PUSH(&table->arena, &table->columns, name, err));
    return qt_name_map_put(&reading->columns, &table->arena, name, strlen(name), *column, err);
}

// Null is an empty cell, and what is no string is spelled as JSON.
static qt_status cell_of(qt_arena *arena, const json_t *value, qt_text *cell, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    if (json_is_string(value))
        qt_buffer_append(&text, json_string_value(value), json_string_length(value));
    else if (json_is_real(value))
        qt_buffer_format(&text, "%.15g", json_real_value(value));
    else if (!json_is_null(value))
        QT_TRY(qt_json_format(value, &text, err));
    *cell = (qt_text){qt_arena_copy(arena, qt_buffer_text(&text), text.size), text.size};
    return cell->data ? qt_buffer_check(&text, err) : QT_FAIL_MEMORY(err);
}

static qt_status add_record(void *user, qt_json_record record, qt_error *err) {
    json_reading *reading = user;
    qt_table *table = reading->table;
    const char *key = NULL;
    json_t *value = NULL;
    int64_t column = 0;
    json_object_foreach(record.object, key, value) QT_TRY(column_of_key(reading, key, &column, err));
    qt_text *cells = NULL;
    QT_TRY(QT_NEW(&table->arena, cells, table->columns.count, err));
    json_object_foreach(record.object, key, value) {
        QT_TRY(column_of_key(reading, key, &column, err));
        QT_TRY(cell_of(&table->arena, value, &cells[column], err));
    }
    table->line_noun = record.noun;
    qt_table_row row = {record.number, table->columns.count, cells};
    return json_object_size(record.object) ? QT_PUSH(&table->arena, &table->rows, row, err) : QT_OK;
}

qt_status qt_table_read(qt_table *table, const char *path, const char *const *likely_names,
                        const qt_reporter *reporter, qt_error *err) {
    *table = (qt_table){.path = path, .line_noun = "line"};
    qt_text text;
    QT_TRY(qt_read_text_file(&table->arena, path, &text, err));
    if (qt_looks_like_json(path, text))
        QT_TRY(qt_visit_json_records(path, text, add_record, &(json_reading){.table = table}, err));
    else
        QT_TRY(qt_table_read_delimited(table, text, likely_names, reporter, err));
    if (!table->rows.count)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: holds no rows; a table needs a header and rows below it",
                       path);
    return QT_OK;
}

void qt_table_release(qt_table *table) {
    qt_arena_release(&table->arena);
    *table = (qt_table){0};
}

static bool is_filler(char c) {
    return c == ' ' || c == '_' || c == '-';
}

bool qt_is_column_name(qt_text text, const char *name) {
    text = qt_text_trim(text);
    for (size_t i = 0;; i++, name++) {
        while (i < text.size && is_filler(text.data[i]))
            i++;
        while (is_filler(*name))
            name++;
        if (i == text.size || !*name)
            return i == text.size && !*name;
        if (tolower((unsigned char)text.data[i]) != tolower((unsigned char)*name))
            return false;
    }
}

int qt_table_find_column(const qt_table *table, const char *name) {
    int similar = -1;
    for (int i = 0; i < (int)table->columns.count; i++) {
        if (strcmp(table->columns.items[i], name) == 0)
            return i;
        if (similar < 0 && qt_is_column_name(qt_text_of(table->columns.items[i]), name))
            similar = i;
    }
    return similar;
}

qt_status qt_table_fail_columns(const qt_table *table, const char *problem, const char *remedy,
                                qt_error *err) {
    QT_AUTO(qt_buffer) names = {0};
    for (size_t i = 0; i < table->columns.count && i < COLUMNS_SHOWN; i++)
        qt_buffer_format(&names, "%s'%.40s'", i ? ", " : "", table->columns.items[i]);
    return QT_FAIL(err, QT_ERR_INPUT, "%s: %s; its columns are %s%s; %s", table->path, problem,
                   qt_buffer_text(&names), table->columns.count > COLUMNS_SHOWN ? " and more" : "", remedy);
}

qt_status qt_table_locate(const qt_table *table, size_t row, int column, qt_error *err) {
    qt_error_locate(err, "%s: %s %" PRId64 ": column '%.40s'", table->path, table->line_noun,
                    table->rows.items[row].line, table->columns.items[column]);
    return err->status;
}
