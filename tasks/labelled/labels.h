// A table's labels and a classifier's classes, for every kind of model.
//
// The spelling of a whole number (1, 1.0, 1,0) does not tell labels apart. Letter case does only where both
// spellings are classes.
#pragma once

#include "base/path.h"
#include "model/model.h"
#include "text/table/numbers.h"

typedef struct qt_classes {
    QT_VECTOR(const char *) names;
    qt_name_map spellings; // by name
    qt_name_map aliases;   // by name without case, and by index unless a name is itself a number
    const char **seen;     // how the table first spelled each
    qt_buffer key;         // of the label last looked up
    qt_arena arena;
} qt_classes;

// From its "id2label".
qt_status qt_classes_of_model(qt_classes *classes, const qt_model *model, qt_error *err);
// A column's distinct labels, in the order of numbers or of the alphabet. A missing label is an error.
qt_status qt_classes_of_column(qt_classes *classes, const qt_table *table, int column, qt_error *err);
void qt_classes_release(qt_classes *classes);
// Writes them as a head's "id2label".
qt_status qt_record_classes(json_t *head, const char *const *names, size_t count, qt_error *err);
// Appends the names in the value of a flag, which has commas between them. NULL has none.
qt_status qt_split_at_commas(const char *list, qt_arena *arena, qt_names *names, qt_error *err);

// Reports the classes of a column that a new head is to learn. Fewer than two are an error.
qt_status qt_classes_announce(const qt_classes *classes, const qt_table *table, int column,
                              const qt_reporter *reporter, qt_error *err);
int32_t qt_classes_find(qt_classes *classes, qt_text label); // or -1

// The same, but an unknown label is an error.
qt_status qt_class_of_label(qt_classes *classes, qt_text label, int32_t *class, qt_error *err);

// For labels that do not fill a column: adds one unless it is there, and sorts them as a column's are.
qt_status qt_classes_note(qt_classes *classes, qt_text label, qt_error *err);
qt_status qt_classes_sort(qt_classes *classes, qt_error *err);

// What a model is to predict: a class, or a number as its head gives it.
typedef union qt_label_target {
    int32_t label;
    float number;
} qt_label_target;

// Target i is that of row rows[i], or with NULL of row i. An unknown or missing label is an error.
qt_status qt_read_targets(const qt_model *model, const qt_table *table, int column, const uint32_t *rows,
                          size_t count, qt_label_target *targets, qt_error *err);
// F1's, as long as `classes` lives; NULL unless there are two.
static inline const char *qt_positive_class(const qt_classes *classes) {
    return classes->names.count == 2 ? classes->names.items[1] : NULL;
}

// A constant gets the deviation 1. `path` is for the message about a spread that overflows.
qt_status qt_standard_of(double centre, double spread, const char *path, qt_standard *standard,
                         qt_error *err);

// Whether a column holds measurements, and not the names of classes.
qt_status qt_column_is_continuous(const qt_table *table, int column, bool *continuous, qt_error *err);

// ---- Between the files of this folder.

// Leaves a label's spelling in `classes->key`.
void qt_spell_label(qt_classes *classes, qt_text label, bool without_case);
qt_status qt_classes_add(qt_classes *classes, const char *name, qt_error *err); // borrows the name
void qt_classes_list(const qt_classes *classes, qt_buffer *text);
// The length of the whole number that the text spells, without a fraction of zeros; or 0.
size_t qt_whole_number_length(const char *text);
qt_status qt_fail_missing_label(const qt_table *table, size_t row, int column, qt_error *err);
