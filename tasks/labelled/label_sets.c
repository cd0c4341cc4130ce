#include "tasks/labelled/label_sets.h"

#include "tasks/scoring.h"
#include "text/table/lists.h"

#include <math.h>

#define BETWEEN_LABELS ",;|"

typedef struct reading {
    const qt_table *table;
    const qt_columns *columns;
    const char *named;    // by --label
    QT_VECTOR(int) flags; // the columns of 0 and 1
    qt_cell_list list;
    qt_classes classes;
    qt_arena arena;
} reading;

static void reading_release(reading *r) {
    qt_cell_list_release(&r->list);
    qt_classes_release(&r->classes);
    qt_arena_release(&r->arena);
}

qt_status qt_read_label_set_table(qt_table *table, qt_columns *columns, const qt_task *task, const char *path,
                                  const qt_reporter *reporter, qt_error *err) {
    qt_task loose = *task;
    const char *named = task->options.label_column;
    if (named && strchr(named, ','))
        loose.options.label_column = NULL;
    QT_TRY(qt_read_text_table(table, columns, &loose, path, NULL, reporter, err));
    return named && strchr(named, ',') ? qt_table_find_column(table, named, false, &columns->label, err)
                                       : QT_OK;
}

// 0, 1, or -1 for anything else.
static int flag_in(qt_text cell) {
    double value = 0;
    cell = qt_text_trim(cell);
    if (qt_cell_truth(cell) >= 0)
        return qt_cell_truth(cell);
    if (qt_text_equals(cell, "0.") || qt_text_equals(cell, "1.")) // as NumPy prints them
        cell.size = 1;
    return qt_parse_number(cell, '.', &value) && (value == 0 || value == 1) ? (int)value : -1;
}

static qt_status find_named_flags(reading *r, qt_error *err) {
    qt_names names = {0};
    QT_TRY(qt_split_at_commas(r->named, &r->arena, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        int column = -1;
        QT_TRY(qt_find_named_column(r->table, "label", names.items[i], &column, err));
        QT_TRY(QT_PUSH(&r->arena, &r->flags, column, err));
    }
    return QT_OK;
}

// Finds none unless each class has one.
static qt_status find_flags_of_classes(reading *r, qt_error *err) {
    for (size_t i = 0; i < r->classes.names.count; i++) {
        int column = -1;
        QT_TRY(qt_table_find_column(r->table, r->classes.names.items[i], false, &column, err));
        if (column < 0) {
            r->flags.count = 0;
            break;
        }
        QT_TRY(QT_PUSH(&r->arena, &r->flags, column, err));
    }
    return QT_OK;
}

static qt_status find_all_flags(reading *r, qt_error *err) {
    const qt_table *table = r->table;
    for (int column = 0; column < (int)table->columns.count; column++) {
        bool holds_flags = !qt_is_counter_name(table->columns.items[column]);
        for (size_t row = 0; holds_flags && row < table->rows.count; row++)
            holds_flags = flag_in(qt_table_cell(table, row, column)) >= 0;
        if (holds_flags)
            QT_TRY(QT_PUSH(&r->arena, &r->flags, column, err));
    }
    return QT_OK;
}

// Leaves `flags` empty for a column of lists.
static qt_status find_flags(reading *r, qt_error *err) {
    bool has_column = r->columns->label >= 0;
    if (r->named)
        return has_column ? QT_OK : find_named_flags(r, err);
    QT_TRY(find_flags_of_classes(r, err));
    if (!r->flags.count && !has_column)
        QT_TRY(find_all_flags(r, err));
    if (r->flags.count || has_column)
        return QT_OK;
    return qt_table_fail_columns(r->table, "no column is named like labels, and none holds only 0 and 1",
                                 "name one with lists, or several with commas between, with --label", err);
}

static qt_status read_list(reading *r, size_t row, qt_error *err) {
    return qt_read_cell_list(&r->list, r->table, row, r->columns->label, BETWEEN_LABELS, err);
}

// Their common length if all lists have a 0 or 1 for each of several classes, and else 0.
static qt_status measure_vectors(reading *r, size_t *length, qt_error *err) {
    for (size_t row = 0; row < r->table->rows.count; row++) {
        QT_TRY(read_list(r, row, err));
        bool fits = r->list.items.count > 1 && (!row || r->list.items.count == *length);
        for (size_t i = 0; fits && i < r->list.items.count; i++)
            fits = flag_in(r->list.items.items[i]) >= 0;
        *length = fits ? r->list.items.count : 0;
        if (!fits)
            break;
    }
    return QT_OK;
}

// ---- For a new head

static qt_status classes_of_lists(reading *r, qt_classes *classes, qt_error *err) {
    size_t length = 0;
    QT_TRY(measure_vectors(r, &length, err));
    for (size_t i = 0; i < length; i++)
        QT_TRY(qt_classes_add(classes, qt_arena_format(&classes->arena, "%zu", i), err));
    for (size_t row = 0; !length && row < r->table->rows.count; row++) {
        QT_TRY(read_list(r, row, err));
        for (size_t i = 0; i < r->list.items.count; i++)
            if (qt_classes_note(classes, r->list.items.items[i], err) != QT_OK)
                return qt_table_locate(r->table, row, r->columns->label, err);
    }
    if (!classes->names.count)
        return qt_table_fail_columns(r->table, "no row has a label", "name another column with --label", err);
    return qt_classes_sort(classes, err);
}

qt_status qt_classes_of_label_sets(qt_classes *classes, const qt_task *task, const char *path,
                                   qt_error *err) {
    QT_AUTO(qt_table) table = {0};
    qt_columns columns;
    QT_TRY(qt_read_label_set_table(&table, &columns, task, path, NULL, err));
    QT_AUTO(reading) r = {&table, &columns, .named = task->options.label_column};
    QT_TRY(find_flags(&r, err));
    for (size_t i = 0; i < r.flags.count; i++)
        QT_TRY(qt_classes_add(classes,
                              qt_arena_string(&classes->arena, table.columns.items[r.flags.items[i]]), err));
    return r.flags.count ? QT_OK : classes_of_lists(&r, classes, err);
}

// ---- Targets

static qt_status read_flags(reading *r, qt_label_target *targets, qt_error *err) {
    const qt_table *table = r->table;
    size_t width = r->classes.names.count;
    bool *taken = NULL;
    QT_TRY(QT_NEW(&r->arena, taken, width, err));
    for (size_t i = 0; i < r->flags.count; i++) {
        int column = r->flags.items[i];
        int32_t class = 0;
        QT_TRY_AT(qt_class_of_label(&r->classes, qt_text_of(table->columns.items[column]), &class, err), err,
                  "%s: in the header", table->path);
        taken[class] = true;
        for (size_t row = 0; row < table->rows.count; row++) {
            int flag = flag_in(qt_table_cell(table, row, column));
            if (flag < 0)
                return qt_table_fail_cell(table, row, column,
                                          "is neither 0 nor 1; correct it, or remove the row", err);
            targets[row * width + (size_t) class].number = (float)flag;
        }
    }
    for (size_t class = 0; class < width; class ++)
        if (!taken[class])
            return QT_FAIL(err, QT_ERR_INPUT, "%s: has no column for the model's label '%.40s'; add one",
                           table->path, r->classes.names.items[class]);
    return QT_OK;
}

static qt_status read_lists(reading *r, qt_label_target *targets, qt_error *err) {
    size_t width = r->classes.names.count;
    size_t length = 0;
    QT_TRY(measure_vectors(r, &length, err));
    if (length > 2 && length != width)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: each row has %zu values of 0 or 1, and the model %zu labels; check --label",
                       r->table->path, length, width);
    for (size_t row = 0; row < r->table->rows.count; row++) {
        QT_TRY(read_list(r, row, err));
        for (size_t i = 0; i < r->list.items.count; i++) {
            qt_text item = r->list.items.items[i];
            int32_t class = (int32_t)i;
            if (length != width && qt_class_of_label(&r->classes, item, &class, err) != QT_OK)
                return qt_table_locate(r->table, row, r->columns->label, err);
            targets[row * width + (size_t) class].number = length == width ? (float)flag_in(item) : 1;
        }
    }
    return QT_OK;
}

qt_status qt_read_label_sets(qt_split *split, const qt_model *model, const qt_table *table,
                             const qt_columns *columns, qt_error *err) {
    qt_examples *examples = &split->examples;
    examples->targets_each = qt_model_classes(model);
    size_t bytes = table->rows.count * (size_t)examples->targets_each * sizeof(qt_label_target);
    qt_label_target *targets = qt_buffer_extend(&examples->targets, bytes);
    if (!targets)
        return QT_FAIL_MEMORY(err);
    memset(targets, 0, bytes);
    if (split->task->options.unlabelled)
        return QT_OK;
    QT_AUTO(reading) r = {table, columns, .named = split->task->options.label_column};
    QT_TRY(qt_classes_of_model(&r.classes, model, err));
    QT_TRY(find_flags(&r, err));
    return r.flags.count ? read_flags(&r, targets, err) : read_lists(&r, targets, err);
}

void qt_label_classes(const qt_split *split, qt_pick pick, qt_batch *batch) {
    int64_t width = split->examples.targets_each;
    qt_buffer_append(&batch->numbers, qt_example_targets(&split->examples) + pick.sample * width,
                     (size_t)width * sizeof(float));
    batch->predictions += width;
}

// ---- Scores. A label applies if its probability is above one half.

static qt_status add_label_sets(qt_scoring *s, qt_error *err) {
    const qt_model_input *input = &s->batch.input;
    int64_t width = qt_model_classes(s->model);
    if (!s->hits)
        QT_TRY(QT_NEW(&s->arena, s->hits, width, err));
    qt_value *features = qt_model_features(s->model, s->tape, input);
    QT_TRY(qt_add_losses(s, qt_model_loss_of_features(s->model, s->tape, input, features, 0), err));
    float *logits = NULL;
    QT_TRY(qt_download_value(s->tape, qt_model_logits(s->model, s->tape, features), &logits, err));
    for (int64_t row = 0; row < input->target.count; row++) {
        bool is_exact = true;
        for (int64_t class = 0; class < width; class ++) {
            bool found = logits[row * width + class] > 0;
            bool wanted = input->numbers[row * width + class] > 0;
            s->hits[class].found += found;
            s->hits[class].wanted += wanted;
            s->hits[class].right += found && wanted;
            is_exact &= found == wanted;
        }
        s->correct += is_exact;
    }
    return QT_OK;
}

static qt_status finish_label_sets(qt_scoring *s, qt_scores *scores, qt_error *err) {
    (void)err;
    qt_score_hits(scores, s->hits, qt_model_classes(s->model));
    scores->of[QT_METRIC_EXACT_MATCH] = 100 * (double)s->correct / (double)s->split->samples;
    return QT_OK;
}

// A text's divergence is the sum of its labels', and each of those counts as a prediction.
static qt_status compare_label_sets(qt_scoring *s, qt_error *err) {
    float *logits[2] = {0};
    QT_TRY(qt_download_both_logits(s, logits, err));
    for (int64_t i = 0; i < s->batch.predictions; i++)
        s->divergence +=
            (double)qt_model_classes(s->model) * qt_divergence_of_label(logits[0][i], logits[1][i]);
    return QT_OK;
}

const qt_scorer qt_label_set_scorer = {add_label_sets, finish_label_sets, compare_label_sets,
                                       .smooths = false};
