#include "text/table/lists.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#define BETWEEN_ITEMS ", \t\r\n"

bool qt_cell_is_list(qt_text cell) {
    cell = qt_text_trim(cell);
    return cell.size >= 2 && cell.data[0] == '[' && cell.data[cell.size - 1] == ']';
}

static bool is_among(char c, const char *characters) {
    return c && strchr(characters, c);
}

// -1 unless so many hexadecimal digits follow.
static int32_t take_hex(const char **at, const char *end, int digits) {
    char text[9] = "";
    for (int i = 0; i < digits; i++) {
        if (*at == end || !isxdigit((unsigned char)**at))
            return -1;
        text[i] = *(*at)++;
    }
    long value = strtol(text, NULL, 16);
    return value <= 0x10ffff ? (int32_t)value : -1;
}

// After a backslash. The result is the character, or -1.
static int32_t take_escape(const char **at, const char *end) {
    static const char letters[] = "ntrbf\\/'\"";
    char letter = *(*at)++;
    if (is_among(letter, letters))
        return "\n\t\r\b\f\\/'\""[strchr(letters, letter) - letters];
    if (!is_among(letter, "xuU"))
        return -1;
    int32_t point = take_hex(at, end, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    if (point < 0xd800 || point > 0xdbff || end - *at < 2 || memcmp(*at, "\\u", 2) != 0)
        return point;
    *at += 2;
    int32_t low = take_hex(at, end, 4);
    return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00) : -1;
}

static bool take_quoted(const char **at, const char *end, qt_buffer *bytes) {
    char quote = *(*at)++;
    while (*at < end && **at != quote) {
        if (**at != '\\') {
            qt_buffer_append(bytes, (*at)++, 1);
            continue;
        }
        int32_t point = ++*at < end ? take_escape(at, end) : -1;
        if (point <= 0 || !utf8proc_codepoint_valid(point))
            return false;
        uint8_t encoded[4];
        qt_buffer_append(bytes, encoded, (size_t)utf8proc_encode_char(point, encoded));
    }
    return *at < end && (++*at == end || is_among(**at, BETWEEN_ITEMS));
}

// Appends each item with a NUL after it. Between commas, a bare item may hold spaces.
static bool split(qt_text cell, const char *separators, qt_buffer *bytes) {
    bool in_brackets = qt_cell_is_list(cell);
    const char *end = cell.data + cell.size - in_brackets;
    if (in_brackets)
        separators = memchr(cell.data, ',', cell.size) ? "," : BETWEEN_ITEMS;
    for (const char *at = cell.data + in_brackets; at < end;) {
        if (is_among(*at, separators) || isspace((unsigned char)*at)) {
            at++;
            continue;
        }
        const char *start = at;
        if (in_brackets && is_among(*at, "[{"))
            return false;
        if (in_brackets && is_among(*at, "\"'")) {
            if (!take_quoted(&at, end, bytes))
                return false;
        } else {
            while (at < end && !is_among(*at, separators))
                at++;
            qt_text item = qt_text_trim((qt_text){start, (size_t)(at - start)});
            qt_buffer_append(bytes, item.data, item.size);
        }
        qt_buffer_append(bytes, "", 1);
    }
    return true;
}

qt_status qt_read_cell_list(qt_cell_list *list, const qt_table *table, size_t row, int column,
                            const char *separators, qt_error *err) {
    qt_text cell = qt_text_trim(qt_table_cell(table, row, column));
    list->items.count = 0;
    qt_buffer_truncate(&list->bytes, 0);
    if (!split(cell, separators, &list->bytes))
        return qt_table_fail_cell(table, row, column,
                                  "is no flat list of texts or numbers; write it as JSON does", err);
    QT_TRY(qt_buffer_check(&list->bytes, err));
    for (size_t at = 0; at < list->bytes.size;) {
        qt_text item = qt_text_of(list->bytes.data + at);
        QT_TRY(QT_PUSH(&list->arena, &list->items, item, err));
        at += item.size + 1;
    }
    return QT_OK;
}

void qt_cell_list_release(qt_cell_list *list) {
    qt_buffer_release(&list->bytes);
    qt_arena_release(&list->arena);
    *list = (qt_cell_list){0};
}
