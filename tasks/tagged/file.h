// Texts whose words have a tag each, as people save them: CoNLL's columns, CoNLL-U, or a table with a list of
// words and a list of tags. Texts without tags are a table's cells, or a file's lines.
#pragma once

#include "base/arena.h"
#include "base/text_file.h"

struct qt_table;
struct qt_task;

typedef struct qt_tagged_word {
    uint32_t start, end; // in the bytes of its text
    int32_t tag;         // among the file's; once the examples are made, the model's class
} qt_tagged_word;

typedef struct qt_tagged_text {
    qt_text text; // words that were given singly have a space between them
    size_t first_word, word_count;
    int64_t line;
} qt_tagged_text;

typedef struct qt_tag {
    const char *name;
    int64_t line; // where it first occurs
} qt_tag;

typedef struct qt_tagged_file {
    QT_VECTOR(qt_tagged_text) texts;
    QT_VECTOR(qt_tagged_word) words;
    QT_VECTOR(qt_tag) tags; // empty if it has none
    bool has_words;         // else the tokenizer is yet to find them
    const char *line_noun;
} qt_tagged_file;

// Fills a zeroed one.
qt_status qt_tagged_file_read(qt_tagged_file *file, const struct qt_task *task, const char *path,
                              qt_arena *owner, qt_error *err);

// Whether a file of text can only be in CoNLL's columns: by its name, or by tags such as O and B-PER.
qt_status qt_is_surely_conll(const struct qt_task *task, const char *path, bool *is_conll, qt_error *err);
// Whether a table has a column with lists of words.
qt_status qt_has_word_lists(const struct qt_table *table, const struct qt_task *task, bool *has,
                            qt_error *err);
