// Pairs of texts for a translator of transformers': two files side by side, or two columns of a table.
#include "model/decoding/settings.h"
#include "tasks/batch.h"
#include "tasks/labelled/columns.h"
#include "tasks/parallel/corpus.h"

#include <string.h>

// Each in the order of preference, after the language's own code.
static const char *const usual_names[QT_SIDES][8] = {
    [QT_SOURCE] = {"source", "src", "input", "article", "document", "dialogue", "text"},
    [QT_TARGET] = {"target", "tgt", "output", "summary", "highlights", "translation"},
};

enum { MOST_NAMES = 1 + QT_COUNT(usual_names[0]) };

// Appends the names that a side's column may have, and gives the new end of the list.
static const char **list_names(const qt_task *task, qt_side side, const char **names) {
    const qt_dataset_options *given = &task->options.dataset;
    const char *language = side == QT_SOURCE ? given->source_language : given->target_language;
    if (task->options.text_columns[side] || language)
        *names++ = task->options.text_columns[side] ? task->options.text_columns[side] : language;
    for (const char *const *name = usual_names[side]; *name; name++)
        *names++ = *name;
    return names;
}

static qt_status find_column(const qt_task *task, const qt_table *table, qt_side side, int taken, int *column,
                             qt_error *err) {
    const char *named = task->options.text_columns[side];
    if (named)
        return qt_find_named_column(table, side == QT_SOURCE ? "text" : "text-pair", named, column, err);
    const char *names[MOST_NAMES] = {0};
    list_names(task, side, names);
    QT_TRY(qt_guess_column(table, names, taken, column, err));
    if (*column >= 0)
        return QT_OK;
    return qt_table_fail_columns(
        table, side == QT_SOURCE ? "no column is named like a source" : "no column is named like a target",
        "name the source with --text and the target with --text-pair", err);
}

static qt_status read_column(qt_split *split, const qt_model *model, const qt_table *table, qt_side side,
                             int column, qt_error *err) {
    qt_sentence_sink sink = qt_sink_for(split, model, side);
    QT_AUTO(qt_line_encoder) encoder = qt_side_encoder(split->task, side, table->path);
    for (size_t row = 0; row < table->rows.count; row++) {
        qt_text cell = qt_table_cell(table, row, column);
        QT_TRY(qt_check_stop(split->task->reporter, err));
        encoder.preparer.lines = qt_table_line(table, row) - 1;
        QT_TRY(qt_add_text(sink, &encoder, cell, err));
        if (side == QT_SOURCE || split->for_training)
            continue;
        qt_buffer_append(&split->examples.reference_text, cell.data, strnlen(cell.data, cell.size));
        qt_buffer_append(&split->examples.reference_text, "", 1);
    }
    return qt_buffer_check(&split->examples.reference_text, err);
}

static qt_status read_table(qt_split *split, const qt_model *model, qt_error *err) {
    const qt_task *task = split->task;
    qt_examples *examples = &split->examples;
    const char *likely[QT_SIDES * MOST_NAMES] = {0};
    list_names(task, QT_TARGET, list_names(task, QT_SOURCE, likely));
    QT_AUTO(qt_table) table = {0};
    qt_table_options reading = {likely, task->options.dataset.encoding, .reporter = task->reporter};
    QT_TRY(qt_table_read(&table, examples->path, &reading, err));
    int columns[QT_SIDES] = {-1, -1};
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        QT_TRY(find_column(task, &table, side, columns[QT_SOURCE], &columns[side], err));
    for (qt_side side = QT_SOURCE; side < QT_SIDES; side++)
        QT_TRY(read_column(split, model, &table, side, columns[side], err));
    QT_TRY(QT_NEW(&examples->arena, examples->table_lines, table.rows.count, err));
    for (size_t row = 0; row < table.rows.count; row++)
        examples->table_lines[row] = qt_table_line(&table, row);
    return qt_index_references(examples, err);
}

static qt_status read_pairs(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    qt_examples *examples = &split->examples;
    QT_TRY(qt_codec_sentence_end(&split->task->codec, &examples->sentence_end, err));
    QT_TRY(split->task->format == QT_DATA_TEXT ? qt_read_corpus(split, model, name, err)
                                               : read_table(split, model, err));
    return qt_decoder_start(model, &examples->sentence_start, err);
}

const qt_reader qt_text_pair_reader = {read_pairs, &qt_sorted_batching,
                                       .flags = QT_USES_PAIRS | QT_USES_PREFIX};
