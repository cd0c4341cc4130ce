// A column's numbers, with a decimal point or a decimal comma.
#include "text/table/table.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NUMBER_BYTES = 64 };

// As strtod would read it: ASCII, and thousands set apart by '_' in place of a space or an apostrophe.
static bool simplify(qt_text cell, char plain[MAX_NUMBER_BYTES]) {
    static const struct {
        const char *from;
        char to;
    } signs[] = {{"\u2212", '-'}, {" ", '_'}, {"\u00a0", '_'}, {"\u202f", '_'}, {"'", '_'}, {"\u2019", '_'}};
    size_t size = 0;
    for (size_t at = 0; at < cell.size; size++) {
        if (size + 1 == MAX_NUMBER_BYTES)
            return false;
        size_t length = 1;
        plain[size] = cell.data[at];
        for (size_t i = 0; i < QT_COUNT(signs) && !isdigit((unsigned char)cell.data[at]); i++) {
            size_t bytes = strlen(signs[i].from);
            if (bytes <= cell.size - at && memcmp(cell.data + at, signs[i].from, bytes) == 0) {
                length = bytes;
                plain[size] = signs[i].to;
            }
        }
        at += length;
    }
    plain[size] = '\0';
    return strspn(plain, "0123456789+-.,_eE") == size;
}

// With `decimal` as its decimal mark. The other mark may set thousands apart.
static bool parse(qt_text cell, char decimal, double *number) {
    char plain[MAX_NUMBER_BYTES];
    if (!simplify(qt_text_trim(cell), plain))
        return false;
    const char *first_digit = plain + strspn(plain, "+-");
    char digits[MAX_NUMBER_BYTES] = {0};
    size_t size = 0;
    bool whole = true;
    for (const char *at = plain; *at; at++) {
        if (*at == decimal || (*at != '.' && *at != ',' && *at != '_')) {
            whole &= *at != decimal && tolower(*at) != 'e';
            digits[size++] = *at == decimal ? '.' : *at;
        } else if (!whole || at == first_digit || *first_digit == '0' ||
                   strspn(first_digit, "0123456789") > 3 || strspn(at + 1, "0123456789") != 3) {
            return false;
        }
    }
    char *end = NULL;
    *number = strtod(digits, &end);
    return size && !*end && isfinite(*number);
}

bool qt_cell_is_number(qt_text cell) {
    double number = 0;
    return parse(cell, '.', &number) || parse(cell, ',', &number);
}

static qt_status fail_cell(const qt_table *table, size_t row, int column, const char *problem,
                           qt_error *err) {
    qt_text cell = qt_text_trim(qt_table_cell(table, row, column));
    if (cell.size)
        qt_error_set(err, QT_ERR_INPUT, "'%.*s' %s", cell.size < 60 ? (int)cell.size : 60, cell.data,
                     problem);
    else
        qt_error_set(err, QT_ERR_INPUT, "the cell is empty; fill it in, or remove the row");
    return qt_table_locate(table, row, column, err);
}

qt_status qt_table_numbers(const qt_table *table, int column, double *numbers, qt_error *err) {
    char decimal = '\0';
    size_t first_unclear = SIZE_MAX;
    for (size_t row = 0; row < table->rows.count; row++) {
        qt_text cell = qt_table_cell(table, row, column);
        bool with_point = parse(cell, '.', &numbers[row]);
        bool with_comma = parse(cell, ',', &numbers[row]);
        if (!with_point && !with_comma)
            return fail_cell(table, row, column, "is not a number; correct it, or remove the row", err);
        if (with_point && with_comma) {
            if (first_unclear == SIZE_MAX && memchr(cell.data, ',', cell.size))
                first_unclear = row;
            continue;
        }
        if (decimal == (with_point ? ',' : '.'))
            return fail_cell(table, row, column,
                             "has another decimal mark than the rows above; use one throughout", err);
        decimal = with_point ? '.' : ',';
    }
    if (!decimal && first_unclear != SIZE_MAX)
        return fail_cell(table, first_unclear, column,
                         "may have a decimal comma or a thousands separator; write the column with decimal "
                         "points and no separators",
                         err);
    for (size_t row = 0; row < table->rows.count; row++)
        parse(qt_table_cell(table, row, column), decimal ? decimal : '.', &numbers[row]);
    return QT_OK;
}
