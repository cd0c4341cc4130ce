#include "tasks/tagged/file.h"

#include "tasks/labelled/columns.h"
#include "tasks/labelled/labels.h"
#include "text/table/lists.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MOST_FIELDS = 64, SNIFFED_LINES = 500, CONLLU_FIELDS = 10, CONLLU_TAG = 4 };

static const char *const word_columns[] = {"tokens", "words", NULL};
static const char *const tag_columns[] = {"ner_tags", "tags", "labels", "ner",
                                          "pos_tags", "upos", "label",  NULL};

typedef struct reading {
    qt_tagged_file *file;
    const qt_task *task;
    const char *path;
    qt_arena *arena;
    qt_buffer text; // of the words so far
    size_t first_word;
    qt_name_map tags;
    qt_line_reader lines;
    qt_table table;
    qt_cell_list lists[2];
} reading;

static void reading_release(reading *r) {
    qt_buffer_release(&r->text);
    qt_line_reader_release(&r->lines);
    qt_table_release(&r->table);
    qt_cell_list_release(&r->lists[0]);
    qt_cell_list_release(&r->lists[1]);
}

// `tag` has no data if there is none.
static qt_status add_word(reading *r, qt_text word, qt_text tag, int64_t line, qt_error *err) {
    qt_tagged_file *file = r->file;
    int64_t index = tag.data ? qt_name_map_find(&r->tags, tag.data, tag.size) : 0;
    if (index < 0) {
        index = (int64_t)file->tags.count;
        QT_TRY(qt_text_copy(r->arena, tag, &tag, err));
        QT_TRY(qt_name_map_put(&r->tags, r->arena, tag.data, tag.size, index, err));
        QT_TRY(QT_PUSH(r->arena, &file->tags, ((qt_tag){tag.data, line}), err));
    }
    qt_buffer_append_text(&r->text, file->words.count > r->first_word ? " " : "");
    if (r->text.size + word.size > QT_MAX_TEXT_BYTES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%s: has a text over the limit of %zu bytes; split it",
                       r->path, QT_MAX_TEXT_BYTES);
    qt_tagged_word added = {(uint32_t)r->text.size, (uint32_t)(r->text.size + word.size), (int32_t)index};
    qt_buffer_append(&r->text, word.data, word.size);
    return QT_PUSH(r->arena, &file->words, added, err);
}

static qt_status add_text(reading *r, qt_text text, int64_t line, qt_error *err) {
    qt_tagged_text added = {
        .first_word = r->first_word, .word_count = r->file->words.count - r->first_word, .line = line};
    QT_TRY(qt_check_stop(r->task->reporter, err));
    QT_TRY(qt_text_copy(r->arena, text, &added.text, err));
    r->first_word = r->file->words.count;
    return QT_PUSH(r->arena, &r->file->texts, added, err);
}

static qt_status end_words(reading *r, int64_t line, qt_error *err) {
    QT_TRY(qt_buffer_check(&r->text, err));
    QT_TRY(add_text(r, qt_text_in(&r->text), line, err));
    qt_buffer_truncate(&r->text, 0);
    return QT_OK;
}

// ---- CoNLL

typedef struct fields {
    qt_text items[MOST_FIELDS];
    size_t count;
    bool is_conllu;
} fields;

// A word may hold a space where tabs part the fields.
static void split_line(qt_text line, fields *all) {
    const char *separators = memchr(line.data, '\t', line.size) ? "\t" : " ";
    all->count = 0;
    for (const char *at = line.data; *at && all->count < MOST_FIELDS; at += *at != 0) {
        qt_text field = {at, strcspn(at, separators)};
        at += field.size;
        if (qt_text_trim(field).size || field.size > 1) // a no-break space may be a word
            all->items[all->count++] = qt_text_trim(field).size ? qt_text_trim(field) : field;
    }
    if (!qt_text_trim(line).size || qt_text_starts_with(line, qt_text_of("-DOCSTART-")))
        all->count = 0;
    all->is_conllu = all->count == CONLLU_FIELDS && *separators == '\t' && isdigit((unsigned char)*line.data);
}

// `width` is that of the lines so far, or 0. "# O" is the word # with its tag.
static bool is_comment(qt_text line, const fields *all, size_t width) {
    bool sets_something = strstr(line.data, " = ") || qt_text_starts_with(line, qt_text_of("# new"));
    return qt_text_starts_with(line, qt_text_of("# ")) && (sets_something || (width && all->count != width));
}

static bool is_header(const fields *all, int64_t line) {
    return line == 1 && all->count > 1 &&
           qt_is_among_names(all->items[0],
                             (const char *const[]){"word", "words", "token", "tokens", NULL}) &&
           (qt_is_among_names(all->items[all->count - 1], tag_columns) ||
            qt_is_column_name(all->items[all->count - 1], "tag"));
}

static bool looks_like_tag(qt_text field) {
    return qt_text_equals(field, "O") ||
           (field.size > 2 && strchr("BIESLU", field.data[0]) && field.data[1] == '-');
}

static bool has_conll_ending(const char *path) {
    static const char *const endings[] = {".conll", ".conllu", ".iob", ".iob2", ".bio"};
    for (size_t i = 0; i < QT_COUNT(endings); i++)
        if (qt_path_has_ending(path, endings[i]))
            return true;
    return false;
}

typedef enum likeness { UNLIKE, MAYBE, SURELY } likeness;

// It may be if all lines have as many fields, of one word each, and some sentence ends among them.
static qt_status sniff(const qt_task *task, const char *path, likeness *found, qt_error *err) {
    QT_AUTO(qt_line_reader) lines = {0};
    QT_TRY(qt_line_reader_open_data(&lines, path, task->options.dataset.encoding, err));
    size_t width = 0;
    bool is_regular = true;
    bool has_tags = true;
    bool has_break = false;
    bool is_conllu = false;
    for (qt_text line; lines.line_number < SNIFFED_LINES;) {
        fields all;
        QT_TRY(qt_line_reader_next(&lines, &line, err));
        if (!line.data)
            break;
        split_line(line, &all);
        has_break |= width && !all.count;
        if (!all.count || is_comment(line, &all, width) || is_header(&all, lines.line_number))
            continue;
        is_conllu = all.is_conllu && (is_conllu || !width);
        is_regular &= all.count > 1 && !memchr(all.items[0].data, ' ', all.items[0].size) &&
                      (!width || all.count == width);
        has_tags &= all.count > 1 && looks_like_tag(all.items[all.count - 1]);
        width = all.count;
    }
    bool is_sure = has_conll_ending(path) || (width && (has_tags || is_conllu));
    *found = is_sure ? SURELY : width && is_regular && has_break ? MAYBE : UNLIKE;
    return QT_OK;
}

qt_status qt_is_surely_conll(const qt_task *task, const char *path, bool *is_conll, qt_error *err) {
    likeness found = UNLIKE;
    QT_TRY(sniff(task, path, &found, err));
    *is_conll = found == SURELY;
    return QT_OK;
}

// From 1; 0 for a file that has only words.
static qt_status choose_tag_field(const reading *r, const fields *all, size_t *field, qt_error *err) {
    const char *named = r->task->options.label_column;
    *field = all->is_conllu ? CONLLU_TAG : all->count > 1 ? all->count : 0;
    if (!named)
        return QT_OK;
    char *end = NULL;
    *field = strtoul(named, &end, 10);
    if (!*end && *field >= 2 && *field <= all->count)
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: has %zu columns without names, so --label takes the number of the tags' column, from 2", r->path,
        all->count);
}

static qt_status read_conll(reading *r, qt_error *err) {
    size_t width = 0;
    size_t tag = 0;
    for (int64_t first_line = 0;;) {
        qt_text line;
        fields all = {0};
        QT_TRY(qt_line_reader_next(&r->lines, &line, err));
        int64_t number = r->lines.line_number;
        if (line.data)
            split_line(line, &all);
        if (!all.count && r->file->words.count > r->first_word)
            QT_TRY(end_words(r, first_line, err));
        if (!line.data)
            return QT_OK;
        if (!all.count || is_comment(line, &all, width) || is_header(&all, number))
            continue;
        if (!width)
            QT_TRY(choose_tag_field(r, &all, &tag, err));
        if (width && all.count != width)
            return QT_FAIL(err, QT_ERR_INPUT,
                           "%s: line %" PRId64
                           ": has %zu columns, and the lines before it %zu; give each word a "
                           "line with all of them",
                           r->path, number, all.count, width);
        width = all.count;
        // CoNLL-U also lists contractions, as 1-2, and words that are left out, as 1.1.
        if (all.is_conllu && strspn(line.data, "0123456789") < all.items[0].size)
            continue;
        first_line = r->file->words.count > r->first_word ? first_line : number;
        bool has_tag = tag && !r->task->options.unlabelled;
        QT_TRY(
            add_word(r, all.items[all.is_conllu], has_tag ? all.items[tag - 1] : (qt_text){0}, number, err));
    }
}

// ---- Lines and tables

static qt_status read_lines(reading *r, qt_error *err) {
    for (qt_text line;;) {
        QT_TRY(qt_line_reader_next(&r->lines, &line, err));
        if (!line.data)
            return QT_OK;
        QT_TRY(add_text(r, line, r->lines.line_number, err));
    }
}

static qt_status find_word_lists(const qt_table *table, const qt_task *task, int *column, qt_error *err) {
    const char *named = task->options.text_columns[0];
    if (named)
        QT_TRY(qt_find_named_column(table, "text", named, column, err));
    else
        QT_TRY(qt_guess_column(table, word_columns, -1, column, err));
    for (size_t row = 0; *column >= 0 && row < table->rows.count; row++)
        if (!qt_cell_is_list(qt_table_cell(table, row, *column)))
            *column = -1;
    return QT_OK;
}

qt_status qt_has_word_lists(const qt_table *table, const qt_task *task, bool *has, qt_error *err) {
    int column = -1;
    QT_TRY(find_word_lists(table, task, &column, err));
    *has = column >= 0;
    return QT_OK;
}

static qt_status read_row_of_words(reading *r, size_t row, int words, int tags, qt_error *err) {
    const qt_table *table = &r->table;
    int64_t line = qt_table_line(table, row);
    QT_TRY(qt_read_cell_list(&r->lists[0], table, row, words, " ", err));
    size_t count = r->lists[0].items.count;
    if (tags >= 0)
        QT_TRY(qt_read_cell_list(&r->lists[1], table, row, tags, " ,", err));
    if (tags >= 0 && r->lists[1].items.count != count) {
        qt_error_set(err, QT_ERR_INPUT, "has %zu tags for %zu words; give each word one",
                     r->lists[1].items.count, count);
        return qt_table_locate(table, row, tags, err);
    }
    for (size_t i = 0; i < count; i++)
        QT_TRY(add_word(r, r->lists[0].items.items[i], tags < 0 ? (qt_text){0} : r->lists[1].items.items[i],
                        line, err));
    return end_words(r, line, err);
}

static qt_status read_table(reading *r, qt_error *err) {
    const qt_task_options *options = &r->task->options;
    const qt_table *table = &r->table;
    qt_columns columns;
    int words = -1;
    QT_TRY(qt_read_columns(&r->table, &columns, r->path, options, r->task->reporter, err));
    QT_TRY(find_word_lists(table, r->task, &words, err));
    int tags = options->unlabelled ? -1 : columns.label;
    if (!options->label_column && !options->unlabelled)
        QT_TRY(qt_guess_column(table, tag_columns, words, &tags, err));
    // Beside a raw text, a single label is the text's.
    if (words < 0 && tags >= 0 && options->labels_optional && !options->label_column)
        tags = -1;
    r->file->has_words = words >= 0 || tags >= 0;
    r->file->line_noun = table->line_noun;
    if (words < 0)
        QT_TRY(qt_guess_column(table, word_columns, tags, &words, err));
    if (columns.text_count == 1 && (words < 0 || options->text_columns[0]))
        words = columns.texts[0];
    if (words < 0)
        return qt_table_fail_columns(table, "no single column is named like words or like a text",
                                     "name it with --text", err);
    for (size_t row = 0; row < table->rows.count; row++)
        QT_TRY(r->file->has_words
                   ? read_row_of_words(r, row, words, tags, err)
                   : add_text(r, qt_table_cell(table, row, words), qt_table_line(table, row), err));
    return QT_OK;
}

qt_status qt_tagged_file_read(qt_tagged_file *file, const qt_task *task, const char *path, qt_arena *owner,
                              qt_error *err) {
    QT_AUTO(reading) r = {file, task, path, .arena = owner};
    likeness found = UNLIKE;
    QT_TRY(sniff(task, path, &found, err));
    // Whoever needs tags has not brought plain text.
    bool needs_tags = !task->options.unlabelled && !task->options.labels_optional;
    file->has_words =
        found == SURELY ||
        (found == MAYBE && (needs_tags || task->format != QT_DATA_TEXT || task->options.label_column));
    file->line_noun = "line";
    if (!file->has_words && task->format != QT_DATA_TEXT)
        return read_table(&r, err);
    QT_TRY(qt_line_reader_open_data(&r.lines, path, task->options.dataset.encoding, err));
    return file->has_words ? read_conll(&r, err) : read_lines(&r, err);
}

qt_status qt_classes_of_tags(qt_classes *classes, const qt_task *task, const char *path, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_tagged_file file = {0};
    QT_TRY(qt_tagged_file_read(&file, task, path, &scratch, err));
    if (!file.tags.count)
        return qt_fail_unlabelled(task, path, err);
    for (size_t i = 0; i < file.tags.count; i++)
        QT_TRY_AT(qt_classes_note(classes, qt_text_of(file.tags.items[i].name), err), err, "%s", path);
    if (classes->names.count < 2)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: holds only the tag '%.40s', so there is nothing to tell apart; check --label",
                       path, file.tags.items[0].name);
    return qt_classes_sort(classes, err);
}
