// A table's rows as examples: one text or two, in tokens or in words, with a class or a number.
#include "model/recurrent/recurrent.h"
#include "tasks/batch.h"
#include "tasks/framing.h"
#include "tasks/labelled/label_sets.h"
#include "tasks/words.h"

#include <inttypes.h>

enum { USUAL_BATCH_SIZE = 32, MOST_WORDS = 1 << 20 };

// Rows that something is said about once.
typedef struct tally {
    size_t count, first;
} tally;

typedef struct reading {
    qt_split *split;
    const qt_model *model;
    qt_table table;
    qt_columns columns;
    tally truncated, empty;
    qt_ids tokens[2];
    int64_t room;
    qt_word_encoder words;
} reading;

static void reading_release(reading *r) {
    qt_table_release(&r->table);
    qt_ids_release(&r->tokens[0]);
    qt_ids_release(&r->tokens[1]);
    qt_word_encoder_release(&r->words);
}

static void note(tally *rows, size_t row) {
    if (!rows->count++)
        rows->first = row;
}

typedef qt_status row_adder(reading *r, size_t row, bool *has_empty_text, qt_error *err);

static qt_status add_rows(reading *r, row_adder *add, qt_error *err) {
    for (size_t row = 0; row < r->table.rows.count; row++) {
        bool has_empty_text = false;
        QT_TRY(qt_check_stop(r->split->task->reporter, err));
        QT_TRY(add(r, row, &has_empty_text, err));
        if (has_empty_text)
            note(&r->empty, row);
    }
    return QT_OK;
}

static qt_status label_rows(const reading *r, qt_error *err) {
    const qt_table *labels = r->split->task->options.unlabelled ? NULL : &r->table;
    return qt_label_examples(&r->split->examples, r->model, labels, r->columns.label, NULL,
                             r->table.rows.count, err);
}

static void report_empty_texts(const reading *r) {
    const qt_table *table = &r->table;
    if (r->empty.count)
        qt_report(r->split->task->reporter, QT_LEVEL_NOTICE,
                  "%s: %zu of %zu rows have an empty text and are used all the same, first in %s %" PRId64,
                  table->path, r->empty.count, table->rows.count, table->line_noun,
                  qt_table_line(table, r->empty.first));
}

// ---- In tokens

// "longest_first" of transformers' fast tokenizers: the shorter text keeps up to half the room.
static void truncate_texts(qt_id_run texts[2], size_t room, bool from_left) {
    int shorter = texts[0].count > texts[1].count ? 1 : 0;
    size_t kept[2];
    kept[shorter] = texts[shorter].count < room / 2 ? texts[shorter].count : room / 2;
    kept[1 - shorter] = room - kept[shorter];
    for (int i = 0; i < 2; i++) {
        if (from_left && kept[i] < texts[i].count)
            texts[i].ids += texts[i].count - kept[i];
        texts[i].count = kept[i];
    }
}

static qt_status add_token_row(reading *r, size_t row, bool *has_empty_text, qt_error *err) {
    qt_tokenizer *tokenizer = r->split->task->codec.tokenizer;
    qt_id_run texts[2] = {0};
    for (int i = 0; i < r->columns.text_count; i++) {
        qt_text cell = qt_table_cell(&r->table, row, r->columns.texts[i]);
        r->tokens[i].count = 0;
        if (qt_tokenize(tokenizer, cell, &r->tokens[i], NULL, err) != QT_OK)
            return qt_table_locate(&r->table, row, r->columns.texts[i], err);
        texts[i] = (qt_id_run){r->tokens[i].items, r->tokens[i].count};
        *has_empty_text |= !texts[i].count;
    }
    if (texts[0].count + texts[1].count > (size_t)r->room) {
        note(&r->truncated, row);
        truncate_texts(texts, (size_t)r->room, qt_tokenizer_facts_of(tokenizer)->truncates_left);
    }
    int32_t length = 0;
    QT_TRY(qt_add_framed(r->split, r->model, texts, r->columns.text_count, NULL, &length, err));
    if (length)
        return QT_OK;
    qt_error_set(err, QT_ERR_INPUT, "the text is empty; fill it in, or remove the row");
    return qt_table_locate(&r->table, row, r->columns.texts[0], err);
}

static const char *limit_name(const qt_task *task, const qt_model *model) {
    if (task->context == model->body.max_positions)
        return "the model's positions";
    return task->context == qt_tokenizer_facts_of(task->codec.tokenizer)->max_length ? "model_max_length"
                                                                                     : "--context";
}

static qt_status read_token_rows(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    (void)name;
    const qt_task *task = split->task;
    QT_AUTO(reading) r = {.split = split, .model = model};
    const qt_table *table = &r.table;
    const char *path = split->examples.path;
    bool has_sets = model->head_kind == QT_HEAD_LABELS;
    QT_TRY(has_sets ? qt_read_label_set_table(&r.table, &r.columns, task, path, task->reporter, err)
                    : qt_read_text_table(&r.table, &r.columns, task, path, NULL, task->reporter, err));
    QT_TRY(qt_room_in_frame(task, r.columns.text_count, &r.room, err));
    QT_TRY(add_rows(&r, add_token_row, err));
    QT_TRY(has_sets ? qt_read_label_sets(split, model, table, &r.columns, err) : label_rows(&r, err));
    const char *const *names = table->columns.items;
    bool labelled = !task->options.unlabelled && r.columns.label >= 0;
    bool pair = r.columns.text_count == 2;
    qt_report(task->reporter, QT_LEVEL_INFO, "%s: %zu rows; text '%s%s%s%s%s'", table->path,
              table->rows.count, names[r.columns.texts[0]], pair ? "' with '" : "",
              pair ? names[r.columns.texts[1]] : "", labelled ? "', label '" : "",
              labelled ? names[r.columns.label] : "");
    if (r.truncated.count)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: %zu of %zu rows are cut to the %" PRId64 " tokens of %s, first in %s %" PRId64,
                  table->path, r.truncated.count, table->rows.count, task->context, limit_name(task, model),
                  table->line_noun, qt_table_line(table, r.truncated.first));
    report_empty_texts(&r);
    return QT_OK;
}

const qt_reader qt_token_row_reader = {read_token_rows, &qt_shuffled_batching,
                                       .flags = QT_USES_LABELS | QT_USES_TEXT_COLUMNS};

const qt_reader qt_label_set_reader = {read_token_rows, &qt_shuffled_batching,
                                       .flags = QT_USES_LABELS | QT_USES_TEXT_COLUMNS | QT_USES_CLASS_NAMES};

// ---- In words

static qt_status add_word_row(reading *r, size_t row, bool *has_empty_text, qt_error *err) {
    for (int i = 0; i < r->columns.text_count; i++) {
        qt_text text = qt_table_cell(&r->table, row, r->columns.texts[i]);
        *has_empty_text |= !qt_text_trim(text).size;
        r->words.segment = i;
        QT_TRY(qt_prepare_line(&r->words.preparer, &text, err));
        QT_TRY(qt_add_words(&r->words, text, err));
    }
    qt_example_side *side = &r->split->examples.sides[QT_TARGET];
    return qt_end_example(side, side->ids.count, err);
}

static qt_status read_word_rows(qt_split *split, const qt_model *model, const char *name, qt_error *err) {
    (void)name;
    const qt_task *task = split->task;
    const qt_task_head *head = &model->recurrent->heads[model->head_index];
    QT_AUTO(reading) r = {.split = split, .model = model, .words = qt_word_encoder_for(split)};
    r.words.keeps_spelling = model->recurrent->reads_spelling;
    r.words.in_pairs = head->reads_pairs;
    r.words.most_words = task->context;
    QT_TRY(qt_read_text_table(&r.table, &r.columns, task, split->examples.path, model->head_settings,
                              task->reporter, err));
    if (head->name && head->reads_pairs && r.columns.text_count != 2)
        return qt_table_fail_columns(&r.table, "the model's head reads pairs of texts",
                                     "name them with --text and --text-pair", err);
    if (head->name && !head->reads_pairs && r.columns.text_count == 2)
        return qt_table_fail_columns(&r.table, "the model's head reads one text", "name it with --text", err);
    QT_TRY(add_rows(&r, add_word_row, err));
    report_empty_texts(&r);
    if (r.words.cut_texts)
        qt_report(task->reporter, QT_LEVEL_NOTICE,
                  "%s: %" PRId64 " texts are cut to the %" PRId64 " words of --context", r.table.path,
                  r.words.cut_texts, task->context);
    qt_warn_of_unknown_words(&r.words);
    return label_rows(&r, err);
}

const qt_reader qt_word_row_reader = {read_word_rows, &qt_bucketed_batching, USUAL_BATCH_SIZE, MOST_WORDS,
                                      QT_USES_LABELS | QT_USES_TEXT_COLUMNS};
