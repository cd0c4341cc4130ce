#include "tasks/labelled/columns.h"

#include "base/json.h"

// GLUE's files and the data sets on Hugging Face spell them so. A plain name wins over a vague one.
static const char *const plain_labels[] = {"label", "labels", "gold_label", NULL};
static const char *const vague_labels[] = {"quality",  "is_duplicate", "score",  "target", "class",
                                           "category", "sentiment",    "rating", NULL};
// Each in the order of preference.
static const char *const pair_names[][2] = {{"sentence1", "sentence2"},   {"#1 String", "#2 String"},
                                            {"question1", "question2"},   {"premise", "hypothesis"},
                                            {"question", "sentence"},     {"question", "passage"},
                                            {"text1", "text2"},           {"text_a", "text_b"},
                                            {"sentence_a", "sentence_b"}, {"text", "text_pair"}};
static const char *const text_names[] = {"sentence", "text",  "review",   "content",      "comment",
                                         "message",  "tweet", "document", "comment_text", NULL};

enum { MAX_LIKELY_NAMES = 64 };

typedef struct name_list {
    const char *items[MAX_LIKELY_NAMES + 1];
    size_t count;
} name_list;

static void add_name(name_list *list, const char *name) {
    if (name && list->count < MAX_LIKELY_NAMES)
        list->items[list->count++] = name;
}

static void add_names(name_list *list, const char *const *names) {
    for (; *names; names++)
        add_name(list, *names);
}

bool qt_is_counter_name(const char *name) {
    static const char *const names[] = {"",   "id", "idx",        "index",        "row", "no",
                                        "nr", "#",  "Unnamed: 0", "Unnamed: 0.1", NULL};
    return qt_is_among_names(qt_text_of(name), names);
}

qt_status qt_find_named_column(const qt_table *table, const char *flag, const char *name, int *column,
                               qt_error *err) {
    QT_TRY(qt_table_find_column(table, name, false, column, err));
    if (*column >= 0)
        return QT_OK;
    QT_AUTO(qt_buffer) problem = {0};
    qt_buffer_format(&problem, "no column '%s' for --%s", name, flag);
    return qt_table_fail_columns(table, qt_buffer_text(&problem),
                                 "name one of them, or add a header if the file has none", err);
}

qt_status qt_guess_column(const qt_table *table, const char *const *names, int taken, int *column,
                          qt_error *err) {
    for (*column = -1; *names && *column < 0; names++) {
        QT_TRY(qt_table_find_column(table, *names, true, column, err));
        *column = *column == taken ? -1 : *column;
    }
    return QT_OK;
}

static qt_status guess_label(const qt_table *table, bool is_needed, int *label, qt_error *err) {
    QT_TRY(qt_guess_column(table, plain_labels, -1, label, err));
    if (*label >= 0)
        return QT_OK;
    int other = -1;
    QT_TRY(qt_guess_column(table, vague_labels, -1, label, err));
    QT_TRY(qt_guess_column(table, vague_labels, *label, &other, err));
    if (other < 0 || !is_needed)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: the columns '%.40s' and '%.40s' are both named like a label; choose one with --label",
                   table->path, table->columns.items[*label], table->columns.items[other]);
}

static qt_status read_table(qt_table *table, const char *path, const char *label_name,
                            const char *const *other_names, const qt_task_options *options,
                            bool rows_are_samples, const qt_reporter *reporter, qt_error *err) {
    name_list likely = {0};
    add_name(&likely, label_name);
    add_names(&likely, other_names);
    if (!options->label_column) {
        add_names(&likely, plain_labels);
        add_names(&likely, vague_labels);
    }
    qt_table_options reading = {likely.items, options->dataset.encoding, .reporter = reporter};
    reading.keeps_empty_rows = options->unlabelled && rows_are_samples; // or later answers would move up
    if (options->decimal_mark)
        reading.decimal_mark = strcmp(options->decimal_mark, "comma") == 0 ? ',' : '.';
    return qt_table_read(table, path, &reading, err);
}

static qt_status find_label(const qt_table *table, const char *name, const qt_task_options *options,
                            int *label, qt_error *err) {
    const qt_task_kind *kind = qt_task_kind_named(options->name);
    bool is_needed = !options->unlabelled && !(kind && kind->predicts_tokens);
    if (!name)
        return guess_label(table, is_needed, label, err);
    return options->unlabelled ? qt_table_find_column(table, name, false, label, err)
                               : qt_find_named_column(table, "label", name, label, err);
}

qt_status qt_read_labelled_table(qt_table *table, int *label, const char *path, const char *label_name,
                                 const char *const *other_names, const qt_task_options *options,
                                 bool rows_are_samples, const qt_reporter *reporter, qt_error *err) {
    QT_TRY(read_table(table, path, label_name, other_names, options, rows_are_samples, reporter, err));
    return find_label(table, label_name, options, label, err);
}

qt_status qt_require_label_column(const qt_table *table, int label, qt_error *err) {
    if (label >= 0)
        return QT_OK;
    return qt_table_fail_columns(table, "no column is named like a label",
                                 "name it with --label, or add a header if the file has none", err);
}

static qt_status guess_texts(const qt_table *table, qt_columns *columns, qt_error *err) {
    int *texts = columns->texts;
    for (size_t i = 0; i < QT_COUNT(pair_names); i++) {
        for (int k = 0; k < 2; k++)
            QT_TRY(qt_guess_column(table, (const char *const[]){pair_names[i][k], NULL}, columns->label,
                                   &texts[k], err));
        if (texts[0] >= 0 && texts[1] >= 0) {
            columns->text_count = 2;
            return QT_OK;
        }
    }
    QT_TRY(qt_guess_column(table, text_names, columns->label, &texts[0], err));
    if (texts[0] < 0 && table->columns.count == 2 && columns->label >= 0 &&
        !qt_is_counter_name(table->columns.items[1 - columns->label])) {
        texts[0] = 1 - columns->label;
        qt_report(table->reporter, QT_LEVEL_NOTICE,
                  "%s: column '%.40s' is taken for the text, being the only one beside the label",
                  table->path, table->columns.items[texts[0]]);
    }
    columns->text_count = texts[0] >= 0;
    return QT_OK;
}

// Leaves `text_count` 0 unless the table has all of them.
static qt_status find_recorded_texts(const qt_table *table, const char *const names[2], qt_columns *columns,
                                     qt_error *err) {
    int count = 0;
    for (; count < 2 && names[count]; count++) {
        QT_TRY(qt_table_find_column(table, names[count], false, &columns->texts[count], err));
        if (columns->texts[count] < 0)
            return QT_OK;
    }
    columns->text_count = count;
    return QT_OK;
}

static qt_status read_recorded_columns(qt_table *table, qt_columns *columns, const char *path,
                                       const qt_task_options *options, const json_t *head_settings,
                                       const qt_reporter *reporter, qt_error *err) {
    static const char *const text_flags[] = {"text", "text-pair"};
    *columns = (qt_columns){.label = -1};
    if (options->text_columns[1] && !options->text_columns[0])
        return QT_FAIL(err, QT_ERR_USAGE, "--text-pair names the second text; name the first with --text");
    const char *label = options->label_column ? NULL : qt_json_get_string(head_settings, "label_column");
    const char *const texts[2] = {qt_json_get_string(head_settings, "text_column"),
                                  qt_json_get_string(head_settings, "pair_column")};
    name_list likely = {0};
    add_name(&likely, label);
    add_name(&likely, options->text_columns[0] ? options->text_columns[0] : texts[0]);
    for (size_t i = 0; i < QT_COUNT(pair_names) && !options->text_columns[0]; i++)
        add_name(&likely, pair_names[i][0]);
    if (!options->text_columns[0])
        add_names(&likely, text_names);
    QT_TRY(read_table(table, path, options->label_column, likely.items, options, true, reporter, err));

    if (label)
        QT_TRY(qt_table_find_column(table, label, false, &columns->label, err));
    if (columns->label < 0)
        QT_TRY(find_label(table, options->label_column, options, &columns->label, err));
    for (int i = 0; i < 2 && options->text_columns[i]; i++, columns->text_count++)
        QT_TRY(qt_find_named_column(table, text_flags[i], options->text_columns[i], &columns->texts[i], err));
    if (!columns->text_count)
        QT_TRY(find_recorded_texts(table, texts, columns, err));
    return columns->text_count ? QT_OK : guess_texts(table, columns, err);
}

qt_status qt_read_columns(qt_table *table, qt_columns *columns, const char *path,
                          const qt_task_options *options, const qt_reporter *reporter, qt_error *err) {
    return read_recorded_columns(table, columns, path, options, NULL, reporter, err);
}

static qt_status require_texts(const qt_table *table, const qt_columns *columns, qt_error *err) {
    for (size_t row = 0; row < table->rows.count; row++)
        for (int i = 0; i < columns->text_count; i++)
            if (qt_text_trim(qt_table_cell(table, row, columns->texts[i])).size)
                return QT_OK;
    if (columns->text_count)
        return qt_table_fail_columns(table, "every row has an empty text", "name another with --text", err);
    return qt_table_fail_columns(
        table, "no column is named like a text",
        "name it with --text, and a second one with --text-pair, or add a header if the file has none", err);
}

qt_status qt_require_label(const qt_table *table, const qt_columns *columns, qt_error *err) {
    if (columns->label < 0 && table->columns.count == 1)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: is plain text or a single column, and the task needs labels; give a table with a "
                       "text and a label, with tabs or commas and not spaces between them, or for text alone "
                       "pass --task masked_lm or language_modeling",
                       table->path);
    return qt_require_label_column(table, columns->label, err);
}

qt_status qt_is_supervised_table(const qt_table *table, const qt_columns *columns, bool *answer,
                                 qt_error *err) {
    int label = -1;
    QT_TRY(qt_guess_column(table, plain_labels, -1, &label, err));
    *answer = label >= 0 || columns->text_count == 2;
    return QT_OK;
}

qt_status qt_read_text_table(qt_table *table, qt_columns *columns, const qt_task *task, const char *path,
                             const json_t *head_settings, const qt_reporter *reporter, qt_error *err) {
    const qt_task_options *options = &task->options;
    QT_TRY(read_recorded_columns(table, columns, path, options, head_settings, reporter, err));
    if (!options->unlabelled && (!task->kind || task->kind->labelled))
        QT_TRY(qt_require_label(table, columns, err));
    // A single text to predict for may be empty, since it is then read as the unknown word.
    bool asks_one = options->unlabelled && table->rows.count == 1 && task->codec.kind->splits_words;
    return asks_one && columns->text_count ? QT_OK : require_texts(table, columns, err);
}
