// Tables with a header as people save them: TSV, CSV with commas, semicolons or bars, and JSON Lines.
//
// The content decides the format. Empty rows, titles above the header and repeats of it are left out.
#pragma once

#include "base/reporter.h"
#include "text/words.h"

enum { QT_MAX_COLUMNS = 1 << 16 };

typedef struct qt_table_row {
    int64_t line; // where it starts, from 1
    size_t count; // may be fewer than the columns
    const qt_text *cells;
} qt_table_row;

typedef struct qt_table {
    const char *path;                // borrowed
    const char *line_noun;           // for messages: "line", or "record" in a JSON array
    QT_VECTOR(const char *) columns; // their names
    QT_VECTOR(qt_table_row) rows;    // at least one
    qt_arena arena;
} qt_table;

// `likely_names` ends with NULL, or is NULL. A row that holds one of them is taken for the header.
qt_status qt_table_read(qt_table *table, const char *path, const char *const *likely_names,
                        const qt_reporter *reporter, qt_error *err);
void qt_table_release(qt_table *table);

// Never NULL, and not trimmed.
static inline qt_text qt_table_cell(const qt_table *table, size_t row, int column) {
    const qt_table_row *cells = &table->rows.items[row];
    return (size_t)column < cells->count && cells->cells[column].data ? cells->cells[column]
                                                                      : (qt_text){"", 0};
}

// Letter case, spaces, dashes and underscores do not tell names apart.
bool qt_is_column_name(qt_text text, const char *name);
int qt_table_find_column(const qt_table *table, const char *name); // or -1
// "FILE: PROBLEM; its columns are ...; REMEDY"
qt_status qt_table_fail_columns(const qt_table *table, const char *problem, const char *remedy,
                                qt_error *err);
// "FILE: line N: column 'NAME': " before the message in `err`, whose status it yields.
qt_status qt_table_locate(const qt_table *table, size_t row, int column, qt_error *err);

// With either decimal mark.
bool qt_cell_is_number(qt_text cell);
// A number for each row. The column as a whole says whether a comma is its decimal mark; if it leaves that
// open, as with 1,234 alone, that is an error, and so is an empty cell.
qt_status qt_table_numbers(const qt_table *table, int column, double *numbers, qt_error *err);
