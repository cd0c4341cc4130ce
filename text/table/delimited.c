#include "text/table/delimited.h"

#include "text/table/scanner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SURVEYED_RECORDS = 100, MAX_TITLE_RECORDS = 30 };

typedef struct record_shape {
    const char *start;
    int64_t line;
    size_t fields, filled;
    bool has_likely_name;
    long long number; // that its first cell spells, or -1
} record_shape;

// How well a dialect explains the first records.
typedef struct reading {
    qt_scanner at_header;
    size_t titles; // records above the header that are not empty
    size_t merit;
    bool has_row_numbers; // in a first column that the header leaves out
} reading;

static bool is_likely_name(qt_text text, const char *const *names) {
    for (; names && *names; names++)
        if (qt_is_column_name(text, *names))
            return true;
    return false;
}

static long long whole_number(qt_text cell) {
    cell = qt_text_trim(cell);
    bool is_whole = cell.size > 0 && cell.size < 16 && strspn(cell.data, "0123456789") == cell.size;
    return is_whole ? strtoll(cell.data, NULL, 10) : -1;
}

static record_shape scan_shape(qt_scanner *scanner, const char *const *likely_names) {
    record_shape shape = {.start = scanner->at, .line = scanner->line};
    for (qt_field field = {0}; !field.last; shape.fields++) {
        field = qt_scan_field(scanner);
        shape.number = shape.fields ? shape.number : whole_number(field.text);
        shape.filled += qt_text_trim(field.text).size > 0;
        shape.has_likely_name |= is_likely_name(field.text, likely_names);
    }
    return shape;
}

static size_t count_with_fields(const record_shape *shapes, size_t count, size_t fields) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += shapes[i].fields == fields;
    return found;
}

// R writes a number before each row, and no name for that column. No two of them are alike.
static bool heads_numbered_rows(const record_shape *header, size_t count) {
    bool heads = count > 2 && header->filled > 1 && header->number < 0;
    for (size_t i = 1; heads && i < count; i++) {
        heads = header[i].fields == header->fields + 1 && header[i].number >= 0;
        for (size_t earlier = 1; heads && earlier < i; earlier++)
            heads = header[earlier].number != header[i].number;
    }
    return heads;
}

// The first record as wide as most, and more than a title in its first cell. One with a likely name comes
// first: it is as good as any cell of the data that happens to spell such a name, and lies above it.
static size_t find_header(const record_shape *shapes, size_t count) {
    size_t usual = 0;
    for (size_t i = 0; i < count; i++)
        if (count_with_fields(shapes, count, shapes[i].fields) >= count_with_fields(shapes, count, usual))
            usual = shapes[i].fields;
    size_t limit = count < MAX_TITLE_RECORDS ? count : MAX_TITLE_RECORDS;
    for (size_t i = 0; i + 1 < limit; i++)
        if (shapes[i].has_likely_name && (shapes[i].filled > 1 || usual == 1))
            return i;
    for (size_t i = 0; i < limit; i++)
        if (heads_numbered_rows(shapes + i, count - i) ||
            (shapes[i].fields == usual && (shapes[i].filled > 1 || usual <= 1)))
            return i;
    return 0;
}

static reading try_dialect(qt_scanner scanner, const char *const *likely_names) {
    record_shape shapes[SURVEYED_RECORDS];
    size_t count = 0;
    while (*scanner.at && count < SURVEYED_RECORDS) {
        shapes[count] = scan_shape(&scanner, likely_names);
        count += shapes[count].filled > 0;
    }
    if (!count)
        return (reading){.at_header = scanner};
    size_t header = find_header(shapes, count);
    const record_shape *shape = &shapes[header];
    bool numbered = heads_numbered_rows(shape, count - header);
    size_t agreeing = numbered ? count - header : count_with_fields(shape, count - header, shape->fields);
    bool counts = shape->has_likely_name || (shape->fields > 1 && 2 * agreeing > count);
    return (reading){{scanner.dialect, shape->start, shape->line},
                     header,
                     (shape->has_likely_name ? SURVEYED_RECORDS : 0) + (counts ? agreeing : 0),
                     numbered};
}

static reading choose_dialect(qt_text text, const char *const *likely_names) {
    char separators[] = "\t;,|";
    qt_scanner start = {.at = text.data, .line = 1};
    if (strncmp(text.data, "sep=", 4) == 0 && text.data[4] != '\n' && text.data[5] == '\n') { // Excel's hint
        separators[0] = text.data[4];
        separators[1] = '\0';
        start = (qt_scanner){.at = text.data + 6, .line = 2};
    }
    reading best = {.at_header = start};
    for (const char *separator = separators; *separator; separator++) {
        start.dialect = (qt_dialect){*separator, *separator != '\t' || qt_tsv_is_quoted(start.at)};
        reading tried = try_dialect(start, likely_names);
        if (separator == separators || tried.merit > best.merit)
            best = tried;
    }
    return best;
}

static qt_status unquote(qt_arena *arena, qt_field field, qt_text *cell, qt_error *err) {
    *cell = field.text;
    if (!field.quoted || !memchr(field.text.data, '"', field.text.size))
        return QT_OK;
    char *plain = NULL;
    QT_TRY(QT_NEW(arena, plain, field.text.size, err));
    *cell = (qt_text){plain, 0};
    for (size_t i = 0; i < field.text.size; i += 1 + (field.text.data[i] == '"'))
        plain[cell->size++] = field.text.data[i];
    return QT_OK;
}

// Empty cells at its end do not count.
static qt_status read_row(qt_table *table, qt_scanner *scanner, qt_table_row *row, qt_error *err) {
    qt_scanner ahead = *scanner;
    size_t fields = scan_shape(&ahead, NULL).fields;
    qt_text *cells = NULL;
    *row = (qt_table_row){.line = scanner->line};
    if (fields > QT_MAX_COLUMNS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: line %" PRId64 ": more than the limit of %d columns; check the file", table->path,
                       row->line, QT_MAX_COLUMNS);
    QT_TRY(QT_NEW(&table->arena, cells, fields, err));
    row->cells = cells;
    for (size_t i = 0; i < fields; i++) {
        int64_t line = scanner->line;
        qt_field field = qt_scan_field(scanner);
        if (field.broken)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: line %" PRId64 ": a quotation mark opens cell %zu and does not close it; put "
                           "the whole cell in quotation marks, and double those inside it",
                           table->path, line, i + 1);
        QT_TRY(unquote(&table->arena, field, &cells[i], err));
        if (qt_text_trim(cells[i]).size)
            row->count = i + 1;
    }
    return QT_OK;
}

static qt_status read_header(qt_table *table, qt_scanner *scanner, qt_error *err) {
    qt_table_row header;
    QT_TRY(read_row(table, scanner, &header, err));
    for (size_t i = 0; i < header.count; i++) {
        qt_text cell = qt_text_trim(header.cells[i]);
        const char *name = qt_arena_copy(&table->arena, cell.data, cell.size);
        QT_TRY(name ? QT_PUSH(&table->arena, &table->columns, name, err) : QT_FAIL_MEMORY(err));
    }
    return QT_OK;
}

static bool repeats_header(const qt_table *table, const qt_table_row *row) {
    bool same = row->count == table->columns.count;
    for (size_t i = 0; same && i < row->count; i++)
        same = qt_text_equals(qt_text_trim(row->cells[i]), table->columns.items[i]);
    return same;
}

qt_status qt_table_read_delimited(qt_table *table, qt_text text, const char *const *likely_names,
                                  const qt_reporter *reporter, qt_error *err) {
    reading chosen = choose_dialect(text, likely_names);
    qt_scanner scanner = chosen.at_header;
    if (!*scanner.at)
        return QT_OK;
    if (chosen.titles)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: line %" PRId64 " is taken for the header, and what lies above it is left out",
                  table->path, scanner.line);
    if (chosen.has_row_numbers)
        QT_TRY(QT_PUSH(&table->arena, &table->columns, "", err));
    QT_TRY(read_header(table, &scanner, err));
    int64_t repeats = 0;
    while (*scanner.at) {
        qt_table_row row;
        QT_TRY(read_row(table, &scanner, &row, err));
        if (row.count > table->columns.count)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: line %" PRId64 ": has %zu cells, and the header has %zu; name every column, "
                           "and put a cell that holds the separator in quotation marks",
                           table->path, row.line, row.count, table->columns.count);
        if (repeats_header(table, &row))
            repeats++;
        else if (row.count)
            QT_TRY(QT_PUSH(&table->arena, &table->rows, row, err));
    }
    if (repeats)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: rows that repeat the header are left out (%" PRId64 " here)", table->path, repeats);
    return QT_OK;
}
