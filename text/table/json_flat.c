// The common kind of JSON table: records with the same keys in the same order, and values without escapes or
// nesting. Copying those straight into cells is several times as fast as building Jansson's objects. Any
// other text, valid or not, is left to json_table.c, which gives the same cells and every message.
#include "text/table/formats.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KEYS = 256, EXACT_DIGITS = 15, INTEGER_DIGITS = 18 };

typedef struct scanner {
    qt_table *table;
    const char *at;
    bool in_array; // or else each record has a line
    bool has_reals;
    qt_text keys[MOST_KEYS];
    size_t key_count;
} scanner;

static void skip_space(scanner *s) {
    while (*s->at == ' ' || *s->at == '\t' || (s->in_array && *s->at == '\n'))
        s->at++;
}

static bool take(scanner *s, char mark) {
    skip_space(s);
    if (*s->at != mark)
        return false;
    s->at++;
    return true;
}

static bool take_string(scanner *s, qt_text *text) {
    if (!take(s, '"'))
        return false;
    const char *start = s->at;
    while ((uint8_t)*s->at >= ' ' && *s->at != '"' && *s->at != '\\')
        s->at++;
    *text = (qt_text){start, (size_t)(s->at - start)};
    return *s->at == '"' && take(s, '"');
}

static size_t take_digits(scanner *s) {
    const char *start = s->at;
    while (isdigit((unsigned char)*s->at))
        s->at++;
    return (size_t)(s->at - start);
}

static bool add_number(scanner *s) {
    const char *start = s->at;
    s->at += *s->at == '-';
    const char *first = s->at;
    size_t digits = take_digits(s);
    if (!digits || (*first == '0' && digits > 1))
        return false;
    bool has_fraction = *s->at == '.';
    s->at += has_fraction;
    size_t decimals = take_digits(s);
    bool has_exponent = *s->at == 'e' || *s->at == 'E';
    s->at += has_exponent;
    s->at += has_exponent && (*s->at == '+' || *s->at == '-');
    if ((has_fraction && !decimals) || (has_exponent && !take_digits(s)))
        return false;
    qt_text written = {start, (size_t)(s->at - start)};
    if (!has_fraction && !has_exponent) {
        qt_table_add_cell(s->table, written);
        return digits <= INTEGER_DIGITS && !qt_text_equals(written, "-0");
    }
    s->has_reals = true;
    bool is_spelled_as_cell = !has_exponent && digits + decimals <= EXACT_DIGITS && s->at[-1] != '0' &&
                              strncmp(first, "0.0000", strlen("0.0000")) != 0;
    if (is_spelled_as_cell) {
        qt_table_add_cell(s->table, written);
        return true;
    }
    double value = strtod(start, NULL);
    qt_table_add_real(s->table, value);
    return isfinite(value);
}

static bool add_value(scanner *s) {
    static const char *const words[][2] = {{"true", "true"}, {"false", "false"}, {"null", ""}};
    skip_space(s);
    if (*s->at == '-' || isdigit((unsigned char)*s->at))
        return add_number(s);
    for (size_t i = 0; i < QT_COUNT(words); i++)
        if (strncmp(s->at, words[i][0], strlen(words[i][0])) == 0) {
            s->at += strlen(words[i][0]);
            qt_table_add_cell(s->table, qt_text_of(words[i][1]));
            return true;
        }
    qt_text text;
    if (!take_string(s, &text))
        return false;
    qt_table_add_cell(s->table, text);
    return true;
}

static bool are_equal(qt_text a, qt_text b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

// The first record gives the keys, each once, and the others repeat them.
static bool take_key(scanner *s, size_t column) {
    qt_text key;
    if (!take_string(s, &key) || !take(s, ':'))
        return false;
    if (s->table->rows.count)
        return column < s->key_count && are_equal(key, s->keys[column]);
    for (size_t i = 0; i < column; i++)
        if (are_equal(key, s->keys[i]))
            return false;
    if (column == MOST_KEYS)
        return false;
    s->keys[s->key_count++] = key;
    return true;
}

static bool add_cells(scanner *s) {
    size_t column = 0;
    if (!take(s, '{'))
        return false;
    do
        if (!take_key(s, column++) || !add_value(s))
            return false;
    while (take(s, ','));
    return take(s, '}') && column == s->key_count;
}

static qt_status add_rows(scanner *s, bool *is_flat, qt_error *err) {
    for (int64_t number = 1; add_cells(s); number++) {
        QT_TRY(qt_table_end_row(s->table, number, s->table->cells.size, err));
        if (s->in_array && take(s, ','))
            continue;
        if (!take(s, s->in_array ? ']' : '\n'))
            break;
        while (take(s, '\n'))
            number++;
        *is_flat = !*s->at;
        if (*is_flat || s->in_array)
            break;
    }
    return QT_OK;
}

qt_status qt_table_read_flat_json(qt_table *table, qt_text text, bool *is_flat, qt_error *err) {
    scanner s = {.table = table, .at = text.data};
    s.in_array = take(&s, '[');
    *is_flat = false;
    QT_TRY(add_rows(&s, is_flat, err));
    if (!*is_flat) {
        table->rows.count = 0;
        qt_buffer_truncate(&table->cells, 0);
        return QT_OK;
    }
    table->line_noun = s.in_array ? "record" : "line";
    if (s.has_reals)
        table->decimal_mark = '.';
    for (size_t i = 0; i < s.key_count; i++) {
        const char *name = qt_arena_copy(&table->arena, s.keys[i].data, s.keys[i].size);
        QT_TRY(name ? QT_PUSH(&table->arena, &table->columns, name, err) : QT_FAIL_MEMORY(err));
    }
    return QT_OK;
}
