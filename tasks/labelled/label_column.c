// What a column of labels holds for a new head to learn: which classes, or measurements.
#include "tasks/labelled/labels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { MAX_CLASSES = 100000 };
enum { RARE_SHARE = 20 }; // fewer than one row in so many
enum { LEAST_ROWS = 5 };  // of a class that differs from another only in case
// The most distinct values that are taken for classes.
enum { FEW_FRACTIONS = 10, FEW_WHOLES = 20, MANY_WHOLES = 100, MOST_WHOLES = 199 };

typedef struct spelling {
    const char *name;
    size_t rows, first_row;
    const struct spelling *usual; // the commonest of those that are spelled nearly alike
} spelling;

typedef QT_VECTOR(spelling) spellings;

static qt_status count_spellings(qt_classes *classes, const qt_table *table, int column, spellings *all,
                                 qt_error *err) {
    qt_name_map places = {0};
    for (size_t row = 0; row < table->rows.count; row++) {
        qt_spell_label(classes, qt_table_cell(table, row, column), false);
        QT_TRY(qt_buffer_check(&classes->key, err));
        int64_t place = qt_name_map_find(&places, classes->key.data, classes->key.size);
        if (place >= 0 && (size_t)place < all->count) {
            all->items[place].rows++;
            continue;
        }
        if (all->count == MAX_CLASSES) {
            qt_error_set(
                err, QT_ERR_UNSUPPORTED,
                "more than the limit of %d different labels; check --label, or pass --task regression",
                MAX_CLASSES);
            return qt_table_locate(table, row, column, err);
        }
        const char *name = qt_arena_copy(&classes->arena, classes->key.data, classes->key.size);
        if (!name)
            return QT_FAIL_MEMORY(err);
        QT_TRY(qt_name_map_put(&places, &classes->arena, name, classes->key.size, (int64_t)all->count, err));
        QT_TRY(QT_PUSH(&classes->arena, all, ((spelling){name, 1, row, NULL}), err));
    }
    return QT_OK;
}

static bool is_one_of(const char *name, const char *const *words) {
    while (*words && strcasecmp(name, *words) != 0)
        words++;
    return *words != NULL;
}

// Some spellings may be a class, and the other labels tell: None is none among numbers, and -1 is none if it
// is rare beside two classes or more that are not negative.
static qt_status refuse_missing(const qt_table *table, int column, const spellings *all, qt_error *err) {
    static const char *const among_numbers[] = {"none",     "null",      "nil",     "na",   "nan",
                                                "n/a",      "?",         "-",       "--",   "inf",
                                                "infinity", "undefined", "missing", "-inf", NULL};
    static const char *const if_rare[] = {"?", "-", "--", NULL};
    size_t words = 0;
    size_t negatives = 0;
    for (const spelling *s = all->items; s < all->items + all->count; s++) {
        bool is_number = qt_cell_is_number(qt_text_of(s->name));
        words += !is_number && !is_one_of(s->name, among_numbers);
        negatives += is_number && s->name[0] == '-';
    }
    for (const spelling *s = all->items; s < all->items + all->count; s++) {
        bool is_rare = s->rows * RARE_SHARE < table->rows.count || (s->rows == 1 && table->rows.count >= 10);
        bool is_minus_one = strcmp(s->name, "-1") == 0 && negatives == 1;
        if (qt_cell_is_missing(qt_text_of(s->name)) ||
            (!words && table->census[column].numbers && is_one_of(s->name, among_numbers)) ||
            (is_rare && all->count > 2 && (is_minus_one || is_one_of(s->name, if_rare))))
            return qt_fail_missing_label(table, s->first_row, column, err);
    }
    return QT_OK;
}

// Without case, full-width letters and a last full stop. True and False go by 1 and 0, so that a column with
// both forms has two classes.
static qt_status spell_loosely(qt_classes *classes, const char *name, qt_error *err) {
    int truth = qt_cell_truth(qt_text_of(name));
    char *plain = (char *)utf8proc_NFKC((const uint8_t *)(truth < 0 ? name : truth ? "1" : "0"));
    if (!plain)
        return QT_FAIL_MEMORY(err);
    qt_text text = qt_text_of(plain);
    text.size -= qt_text_ends_with(text, qt_text_of("."));
    qt_spell_label(classes, text, true);
    free(plain);
    return qt_buffer_check(&classes->key, err);
}

static qt_status find_usual_spellings(qt_classes *classes, spellings *all, qt_error *err) {
    qt_name_map commonest = {0};
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < all->count; i++) {
            spelling *own = &all->items[i];
            QT_TRY(spell_loosely(classes, own->name, err));
            int64_t best = qt_name_map_find(&commonest, classes->key.data, classes->key.size);
            own->usual = best < 0 ? own : &all->items[best];
            if (pass || (best >= 0 && own->usual->rows >= own->rows))
                continue;
            const char *key = qt_arena_copy(&classes->arena, classes->key.data, classes->key.size);
            QT_TRY(key ? qt_name_map_put(&commonest, &classes->arena, key, classes->key.size, (int64_t)i, err)
                       : QT_FAIL_MEMORY(err));
        }
    return QT_OK;
}

// A spelling in a handful of rows is a slip of the hand, and a common one a class, as CM7 is beside Cm7. Of
// slips, only one of letter case finds its class later.
static qt_status is_own_class(const qt_table *table, int column, const spelling *own, bool *is_class,
                              qt_error *err) {
    *is_class = own->usual == own;
    if (*is_class || qt_cell_is_number(qt_text_of(own->name)) || own->rows == 1 ||
        (own->rows < LEAST_ROWS && 2 * own->rows < own->usual->rows))
        return QT_OK;
    *is_class = true;
    if (own->rows * RARE_SHARE >= own->usual->rows)
        return QT_OK;
    QT_AUTO(qt_buffer) problem = {0};
    qt_buffer_format(&problem,
                     "in %zu rows is spelled nearly like '%.40s' in %zu; spell them alike, or if they "
                     "are two classes, rename one",
                     own->rows, own->usual->name, own->usual->rows);
    return qt_table_fail_cell(table, own->first_row, column, qt_buffer_text(&problem), err);
}

static int compare_names(const void *left, const void *right) {
    const char *a = *(const char *const *)left;
    const char *b = *(const char *const *)right;
    bool a_is_number = qt_whole_number_length(a);
    bool b_is_number = qt_whole_number_length(b);
    if (a_is_number != b_is_number)
        return a_is_number ? -1 : 1;
    double difference = a_is_number ? strtod(a, NULL) - strtod(b, NULL) : 0;
    int order = difference < 0 ? -1 : difference > 0 ? 1 : strcasecmp(a, b);
    return order ? order : strcmp(a, b);
}

qt_status qt_classes_of_column(qt_classes *classes, const qt_table *table, int column, qt_error *err) {
    spellings all = {0};
    QT_TRY(count_spellings(classes, table, column, &all, err));
    QT_TRY(refuse_missing(table, column, &all, err));
    QT_TRY(find_usual_spellings(classes, &all, err));
    const char **names = NULL;
    size_t count = 0;
    bool has_numbers = false;
    QT_TRY(QT_NEW(&classes->arena, names, all.count, err));
    for (size_t i = 0; i < all.count; i++)
        has_numbers |= qt_whole_number_length(all.items[i].name) > 0;
    for (size_t i = 0; i < all.count; i++) {
        bool is_class = false;
        int truth = has_numbers ? qt_cell_truth(qt_text_of(all.items[i].name)) : -1;
        QT_TRY(is_own_class(table, column, &all.items[i], &is_class, err));
        if (is_class)
            names[count++] = truth < 0 ? all.items[i].name : truth ? "1" : "0";
    }
    qsort((void *)names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        QT_TRY(qt_classes_add(classes, names[i], err));
    return QT_OK;
}

qt_status qt_classes_note(qt_classes *classes, qt_text label, qt_error *err) {
    qt_spell_label(classes, label, false);
    QT_TRY(qt_buffer_check(&classes->key, err));
    const char *name = qt_buffer_text(&classes->key);
    if (qt_name_map_find(&classes->spellings, name, classes->key.size) >= 0)
        return QT_OK;
    if (!*name)
        return QT_FAIL(err, QT_ERR_INPUT, "a label is empty; fill it in, or remove it");
    if (classes->names.count == MAX_CLASSES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "more than the limit of %d different labels; check --label",
                       MAX_CLASSES);
    return qt_classes_add(classes, qt_arena_string(&classes->arena, name), err);
}

qt_status qt_classes_sort(qt_classes *classes, qt_error *err) {
    const char **names = classes->names.items;
    size_t count = classes->names.count;
    qsort((void *)names, count, sizeof *names, compare_names);
    *classes = (qt_classes){.key = classes->key, .arena = classes->arena};
    for (size_t i = 0; i < count; i++)
        QT_TRY(qt_classes_add(classes, names[i], err));
    return QT_OK;
}

qt_status qt_classes_announce(const qt_classes *classes, const qt_table *table, int column,
                              const qt_reporter *reporter, qt_error *err) {
    const char *name = table->columns.items[column];
    const char *const *names = classes->names.items;
    size_t count = classes->names.count;
    if (count < 2)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: column '%s' holds only the label '%.40s', so there is nothing to tell apart; check "
            "--label",
            table->path, name, names[0]);
    if (count > FEW_WHOLES && 10 * count > 9 * table->rows.count)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: column '%s' holds %zu different labels in %zu rows, so no class can be learned; "
                       "check --label, or pass --task regression for numbers",
                       table->path, name, count, table->rows.count);
    for (size_t i = 1; i < count; i++)
        if (strcasecmp(names[i - 1], names[i]) == 0) {
            qt_report(
                reporter, QT_LEVEL_NOTICE,
                "%s: labels that differ only in letter case, such as '%.40s' and '%.40s', are two classes",
                table->path, names[i - 1], names[i]);
            break;
        }
    QT_AUTO(qt_buffer) list = {0};
    qt_classes_list(classes, &list);
    qt_report(reporter, QT_LEVEL_INFO, "%s: the classes are %s", table->path, qt_buffer_text(&list));
    return QT_OK;
}

typedef struct value_tally {
    double distinct[MOST_WHOLES + 1];
    size_t count; // of those, until they are too many
    size_t fractions;
    double least, most; // without -1
    size_t minus_ones, first_minus_one;
} value_tally;

// A cell that is no number, or an unclear one, is an error later.
static void tally_values(const qt_table *table, int column, value_tally *tally) {
    char mark = table->decimal_mark ? table->decimal_mark : '.';
    *tally = (value_tally){.least = INFINITY, .most = -INFINITY};
    for (size_t row = 0; row < table->rows.count; row++) {
        qt_text cell = qt_table_cell(table, row, column);
        double value = 0;
        if (!qt_parse_number(cell, mark, &value) && !qt_parse_number(cell, mark == '.' ? ',' : '.', &value))
            continue;
        tally->fractions += value != floor(value);
        if (value != -1) {
            tally->least = fmin(tally->least, value);
            tally->most = fmax(tally->most, value);
        } else if (!tally->minus_ones++) {
            tally->first_minus_one = row;
        }
        size_t i = tally->count > MOST_WHOLES ? tally->count : 0;
        while (i < tally->count && tally->distinct[i] != value)
            i++;
        if (i == tally->count && i <= MOST_WHOLES)
            tally->distinct[tally->count++] = value;
    }
}

// Whole numbers are classes as long as they are few. More are allowed if they count up from 0 or 1, and if
// the column is named like labels.
static bool wholes_are_classes(const value_tally *tally, const char *name, size_t rows) {
    static const char *const of_classes[] = {"class", "class_id", "category", "category_id", NULL};
    static const char *const of_labels[] = {"label", "labels", "gold_label", "label_id", NULL};
    if (qt_is_among_names(qt_text_of(name), of_classes))
        return true;
    bool count_up = (tally->least == 0 || tally->least == 1) && tally->most < 1.1 * (double)tally->count;
    bool are_labels = qt_is_among_names(qt_text_of(name), of_labels);
    if (!count_up && tally->count > FEW_FRACTIONS && 2 * tally->count > rows)
        return false;
    return tally->count <= (count_up && are_labels   ? MOST_WHOLES
                            : count_up || are_labels ? MANY_WHOLES
                                                     : FEW_WHOLES);
}

qt_status qt_column_is_continuous(const qt_table *table, int column, bool *continuous, qt_error *err) {
    const qt_column_census *census = &table->census[column];
    size_t rows = table->rows.count;
    value_tally tally;
    tally_values(table, column, &tally);
    if (census->numbers <= census->others)
        *continuous = false;
    else if (tally.fractions)
        *continuous = tally.count > FEW_FRACTIONS || 2 * tally.count > rows;
    else
        *continuous = !wholes_are_classes(&tally, table->columns.items[column], rows);
    bool stands_apart = tally.fractions ? tally.least >= 0 : tally.least > 1;
    if (*continuous && tally.minus_ones && tally.minus_ones * RARE_SHARE < rows && stands_apart)
        return qt_table_fail_cell(
            table, tally.first_minus_one, column,
            "is the only negative value, so it marks a missing label; remove such rows, or "
            "pass --task regression if it is a measurement",
            err);
    return QT_OK;
}
