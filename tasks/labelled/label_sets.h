// Tables whose rows have any number of labels. They are in one column, as a list of names, of indices or of a
// 0 or 1 for each class; or each class has a column of 0 and 1.
#pragma once

#include "tasks/labelled/columns.h"
#include "tasks/split.h"

// `columns->label` is the one column, or -1.
qt_status qt_read_label_set_table(qt_table *table, qt_columns *columns, const qt_task *task, const char *path,
                                  const qt_reporter *reporter, qt_error *err);
// Gives each row a target for each of the model's classes, 0 or 1.
qt_status qt_read_label_sets(qt_split *split, const qt_model *model, const qt_table *table,
                             const qt_columns *columns, qt_error *err);
