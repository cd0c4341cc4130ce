// The readers of the two kinds of file. Private to this folder.
#pragma once

#include "text/table/scanner.h"
#include "text/table/table.h"

// TSV and CSV. `table->cells` holds the file's text, which ends with LF, and the cells overwrite it.
qt_status qt_table_read_delimited(qt_table *table, const qt_table_options *options, qt_error *err);

qt_status qt_table_read_json(qt_table *table, qt_text text, qt_error *err);
// Its quick way, which leaves the table empty unless the text `is_flat`.
qt_status qt_table_read_flat_json(qt_table *table, qt_text text, bool *is_flat, qt_error *err);
void qt_table_add_real(qt_table *table, double value);

typedef struct qt_table_start {
    qt_scanner at_header;
    size_t titles;        // records above the header that are not empty
    bool has_row_numbers; // in a first column that the header leaves out
} qt_table_start;

// Finds a delimited file's dialect and its header, from its first records. `text` ends with LF and NUL.
// Fails if what would be the header, or what lies above it, looks like data.
qt_status qt_find_header(const char *path, const char *text, const char *const *likely_names,
                         qt_table_start *start, qt_error *err);
