// Series as a model's examples.
#include "tasks/series/series.h"

#include "base/json.h"
#include "base/numbers.h"
#include "model/recurrent/recurrent.h"
#include "tasks/batch.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_BATCH_SIZE = 32 };
static const double largest_input = 1e15; // whose square still fits a float

qt_status qt_series_read(qt_series *series, const char *path, const char *split,
                         const qt_series_layout *layout, const qt_reporter *reporter, qt_error *err) {
    *series = (qt_series){.table = {.path = path}, .label = -1, .sequence = -1, .time = -1};
    series->table.reporter = reporter;
    QT_TRY(qt_path_has_ending(path, ".npz") ? qt_series_from_arrays(series, path, split, layout, err)
                                            : qt_series_from_table(series, path, layout, reporter, err));
    if (series->steps > INT32_MAX)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s: more than the limit of %d time steps; use a part of it",
                       path, INT32_MAX);
    return QT_OK;
}

qt_status qt_series_step(const qt_series *series, int64_t step, double *values, qt_error *err) {
    if (series->values) {
        memcpy(values, series->values + step * series->channels, (size_t)series->channels * sizeof *values);
        return QT_OK;
    }
    const qt_table *table = &series->table;
    qt_text rest = qt_table_row_cells(table, series->rows[step]);
    for (int column = 0; column < (int)table->columns.count; column++) {
        qt_text cell = qt_next_cell(&rest);
        int channel = series->channel_of[column];
        if (channel >= 0)
            QT_TRY(qt_table_number(table, series->rows[step], column, cell, &values[channel], err));
    }
    return QT_OK;
}

void qt_series_release(qt_series *series) {
    qt_table_release(&series->table);
    qt_arena_release(&series->arena);
    *series = (qt_series){0};
}

static qt_status check_channels(const qt_series *series, const qt_model *model, qt_error *err) {
    if (series->channels == model->recurrent->channels)
        return QT_OK;
    QT_AUTO(qt_buffer) names = {0};
    for (size_t i = 0; i < series->features.count && i < 20; i++)
        qt_buffer_format(&names, "%s'%.40s'", i ? ", " : " (", series->features.items[i]);
    return QT_FAIL(err, QT_ERR_INPUT, "%s: has %" PRId64 " features%s%s, and %s reads %" PRId64 "; %s",
                   series->table.path, series->channels, qt_buffer_text(&names), names.size ? ")" : "",
                   qt_model_path(model), model->recurrent->channels,
                   names.size ? "name them in order with --features" : "give other data");
}

static qt_status standardise(qt_examples *examples, const qt_series *series, const qt_model *model,
                             int64_t *negatives, qt_error *err) {
    const json_t *means = json_object_get(model->dict->architecture, "feature_means");
    const json_t *deviations = json_object_get(model->dict->architecture, "feature_deviations");
    QT_AUTO(qt_arena) scratch = {0};
    double *values = NULL;
    QT_TRY(QT_NEW(&scratch, values, series->channels, err));
    qt_standard *standards = NULL;
    QT_TRY(QT_NEW(&scratch, standards, series->channels, err));
    for (size_t channel = 0; channel < (size_t)series->channels; channel++)
        standards[channel] =
            (qt_standard){json_number_value(json_array_get(means, channel)),
                          deviations ? json_number_value(json_array_get(deviations, channel)) : 1};
    QT_TRY(QT_NEW(&examples->arena, examples->series, series->steps * series->channels, err));
    float *next = examples->series;
    for (int64_t step = 0; step < series->steps; step++) {
        QT_TRY(qt_series_step(series, step, values, err));
        for (size_t channel = 0; channel < (size_t)series->channels; channel++) {
            double value = (values[channel] - standards[channel].mean) / standards[channel].deviation;
            if (!(fabs(value) < largest_input))
                return QT_FAIL(
                    err, QT_ERR_INPUT,
                    "%s: %s %" PRId64 ": feature %zu is %g, far beyond what the model can read; correct it, "
                    "or remove the row",
                    series->table.path, series->table.line_noun,
                    qt_table_line(&series->table, series->rows[step]), channel + 1, values[channel]);
            *next++ = (float)value;
            *negatives += value < -1e-9; // a stored figure is rounded
        }
    }
    return QT_OK;
}

// A window ends at each step, so that every row gets an answer. The first of a sequence are shorter.
static qt_status cut_examples(qt_example_side *side, const qt_series *series, int64_t window, qt_error *err) {
    for (int64_t s = 0; !window && s < series->sequences; s++)
        QT_TRY(qt_end_example(side, series->starts[s + 1], err));
    if (!window)
        return QT_OK;
    side->count = series->steps;
    int64_t *starts = qt_buffer_extend(&side->starts, (size_t)side->count * sizeof *starts);
    int64_t *ends = qt_buffer_extend(&side->ends, (size_t)side->count * sizeof *ends);
    if (!starts || !ends)
        return QT_FAIL_MEMORY(err);
    for (int64_t s = 0; s < series->sequences; s++)
        for (int64_t end = series->starts[s] + 1; end <= series->starts[s + 1]; end++) {
            uint32_t row = series->rows[end - 1]; // windows keep the order of the file
            starts[row] = qt_max(series->starts[s], end - window);
            ends[row] = end;
        }
    return QT_OK;
}

// For sequences that are predicted whole: their names, and the rows that hold their labels.
static qt_status describe_sequences(qt_examples *examples, const qt_series *series, uint32_t *last_rows,
                                    qt_error *err) {
    for (int64_t s = 0; s < series->sequences; s++) {
        last_rows[s] = series->rows[series->starts[s + 1] - 1];
        if (series->sequence < 0)
            continue;
        qt_text name = qt_text_trim(qt_table_cell(&series->table, last_rows[s], series->sequence));
        QT_TRY(qt_text_copy(&examples->arena, name, &name, err));
        QT_TRY(QT_PUSH(&examples->arena, &examples->names, name.data, err));
    }
    return QT_OK;
}

static void notice_changing_labels(const qt_series *series, const qt_reporter *reporter) {
    const qt_table *table = &series->table;
    for (int64_t s = 0; s < series->sequences; s++)
        for (int64_t step = series->starts[s] + 1; step < series->starts[s + 1]; step++) {
            qt_text a = qt_text_trim(qt_table_cell(table, series->rows[step - 1], series->label));
            qt_text b = qt_text_trim(qt_table_cell(table, series->rows[step], series->label));
            if (qt_texts_equal(a, b))
                continue;
            qt_report(reporter, QT_LEVEL_NOTICE,
                      "%s: %s %" PRId64
                      ": the label changes within a sequence, and only its last row's counts; "
                      "--window predicts one for each row",
                      table->path, table->line_noun, qt_table_line(table, series->rows[step]));
            return;
        }
}

static qt_status read_series(qt_examples *examples, const qt_task *task, const qt_model *model,
                             const char *split, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    QT_AUTO(qt_series) series = {0};
    qt_series_layout layout;
    QT_TRY(qt_series_layout_of(&layout, &task->options, model->dict->architecture, &scratch, err));
    QT_TRY(qt_series_read(&series, examples->path, split, &layout, task->reporter, err));
    QT_TRY(check_channels(&series, model, err));
    int64_t negatives = 0;
    QT_TRY(standardise(examples, &series, model, &negatives, err));
    examples->channels = series.channels;
    if (negatives && model->recurrent->zeroes_negative_input)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: %.0f%% of the inputs are negative%s, and with --unsigned-io the model reads those as "
                  "zeros, as it does in Brevitas",
                  examples->path, ceil(100 * (double)negatives / (double)(series.steps * series.channels)),
                  json_object_get(model->dict->architecture, "feature_means") ? " once scaled" : "");
    size_t count = (size_t)(layout.window ? series.steps : series.sequences);
    uint32_t *label_rows = NULL; // a window's is its own
    if (!layout.window) {
        QT_TRY(QT_NEW(&scratch, label_rows, count, err));
        QT_TRY(describe_sequences(examples, &series, label_rows, err));
    }
    if (!layout.window && !layout.unlabelled)
        notice_changing_labels(&series, task->reporter);
    const qt_table *labels = layout.unlabelled ? NULL : &series.table;
    QT_TRY(qt_label_examples(examples, model, labels, series.label, label_rows, count, err));
    qt_table_release(&series.table); // since the examples of a narrow table are larger than it is
    return cut_examples(&examples->sides[QT_TARGET], &series, layout.window, err);
}

static qt_status read_split(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    qt_status status = read_series(&split->examples, split->task, model, name, err);
    return qt_name_file_if_memory(status, split->examples.path, err);
}

const qt_reader qt_series_reader = {read_split, &qt_bucketed_batching, USUAL_BATCH_SIZE,
                                    .flags = QT_USES_LABELS | QT_USES_SERIES};
