// Cells that hold a list, as JSON, Python or NumPy write one: ["a", "b"], ['a', 'b'] and [1 2].
#pragma once

#include "text/table/table.h"

// Start from a zeroed one, and read cell after cell into it.
typedef struct qt_cell_list {
    QT_VECTOR(qt_text) items; // each ends with NUL
    qt_buffer bytes;
    qt_arena arena;
} qt_cell_list;

bool qt_cell_is_list(qt_text cell);
// Without brackets, items lie between any of the `separators`. They are valid until the next call.
qt_status qt_read_cell_list(qt_cell_list *list, const qt_table *table, size_t row, int column,
                            const char *separators, qt_error *err);
void qt_cell_list_release(qt_cell_list *list);
