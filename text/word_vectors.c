#include "text/word_vectors.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WIDTH = 16384 };

static bool is_space(char c) {
    return c == ' ' || c == '\t';
}

// Takes up to `most` fields off the end, and never the first. Some of GloVe's words hold spaces.
static int64_t cut_fields(qt_text *line, int64_t most) {
    int64_t fields = 0;
    for (; fields < most; fields++) {
        size_t end = line->size;
        while (end && is_space(line->data[end - 1]))
            end--;
        while (end && !is_space(line->data[end - 1]))
            end--;
        while (end && is_space(line->data[end - 1]))
            end--;
        if (!end)
            break;
        line->size = end;
    }
    return fields;
}

static bool read_numbers(const char *text, int64_t width, float *values) {
    for (int64_t i = 0; i < width; i++) {
        char *end = NULL;
        values[i] = strtof(text, &end);
        if (end == text || !isfinite(values[i]) || (*end && !is_space(*end)))
            return false;
        text = end;
    }
    return true;
}

// Then the line has a number too many.
static bool ends_in_number(qt_text word) {
    qt_text rest = word;
    if (!cut_fields(&rest, 1))
        return false;
    char *end = NULL;
    (void)strtod(rest.data + rest.size, &end);
    return end == word.data + word.size && memchr(rest.data + rest.size, '.', word.size - rest.size);
}

static qt_status start(qt_word_vectors *vectors, const qt_line_reader *reader, qt_text line, int64_t rows,
                       qt_error *err) {
    vectors->width = cut_fields(&line, MAX_WIDTH + 1);
    if (vectors->width < 1 || vectors->width > MAX_WIDTH)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: line %" PRId64 ": is not a word with 1 to %d numbers after it; give vectors in "
                       "GloVe's text form",
                       reader->name, reader->line_number, MAX_WIDTH);
    QT_TRY(QT_NEW(&vectors->arena, vectors->found, rows, err));
    return QT_NEW(&vectors->arena, vectors->values, rows * vectors->width, err);
}

static qt_status read_line(qt_word_vectors *vectors, const qt_line_reader *reader, qt_text line,
                           qt_vocabulary *words, int64_t most, qt_error *err) {
    qt_text word = line;
    bool whole = cut_fields(&word, vectors->width) == vectors->width && !ends_in_number(word);
    int64_t id = qt_name_map_find(&words->ids, word.data, word.size);
    if (whole && id < 0 && qt_vocabulary_size(words) < most) {
        id = qt_vocabulary_size(words);
        QT_TRY(qt_vocabulary_add(words, word, 0, err));
    }
    if (whole && id >= 0 && !vectors->found[id])
        whole = vectors->found[id] =
            read_numbers(word.data + word.size, vectors->width, vectors->values + id * vectors->width);
    if (whole)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: line %" PRId64 ": is not a word with %" PRId64
                   " numbers after it, each with a decimal point; correct it, or get the file again",
                   reader->name, reader->line_number, vectors->width);
}

static bool gives_sizes(qt_text line) {
    return strspn(line.data, "0123456789 \t") == line.size && cut_fields(&line, 2) == 1;
}

qt_status qt_word_vectors_read(qt_word_vectors *vectors, const char *path, qt_vocabulary *words, int64_t most,
                               const qt_reporter *reporter, qt_error *err) {
    QT_AUTO(qt_line_reader) reader = {0};
    QT_TRY(qt_line_reader_open(&reader, path, err));
    for (;;) {
        qt_text line;
        QT_TRY(qt_check_stop(reporter, err));
        QT_TRY(qt_line_reader_next(&reader, &line, err));
        if (!line.data)
            break;
        if (!qt_text_trim(line).size || (!vectors->width && gives_sizes(line)))
            continue;
        if (!vectors->width)
            QT_TRY(start(vectors, &reader, line, qt_max(most, qt_vocabulary_size(words)), err));
        QT_TRY(read_line(vectors, &reader, line, words, most, err));
    }
    if (!vectors->width)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: holds no vectors; give a file in GloVe's text form", path);
    return QT_OK;
}

void qt_word_vectors_release(qt_word_vectors *vectors) {
    qt_arena_release(&vectors->arena);
    *vectors = (qt_word_vectors){0};
}
