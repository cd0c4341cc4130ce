#include "text/tokenizer/characters.h"

#include "base/text_decoder.h"
#include "text/tokenizer/unicode_age.h"
#include "text/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const qt_point_range IDEOGRAPHS[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                            {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                            {0x2f800, 0x2fa1f}};
// The two joiners, and letters in circles and squares.
static const qt_point_range WORD_SYMBOLS[] = {
    {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};

static bool is_between(utf8proc_category_t category, utf8proc_category_t first, utf8proc_category_t last) {
    return category >= first && category <= last;
}

size_t qt_valid_utf8_prefix(qt_text text) {
    size_t at = 0;
    while (at < text.size) {
        at += qt_valid_text_prefix(text.data + at, text.size - at);
        if (at == text.size || text.data[at])
            break;
        at++;
    }
    return at;
}

bool qt_is_white_space(int32_t point) {
    if (point <= 0x85)
        return point == ' ' || (point >= '\t' && point <= '\r') || point == 0x85;
    return is_between(utf8proc_category(point), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool qt_is_numeric(int32_t point) {
    return is_between(utf8proc_category(point), UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool qt_is_word_character(int32_t point) {
    return is_between(utf8proc_category(point), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(point) == UTF8PROC_CATEGORY_PC ||
           qt_is_in_ranges(point, WORD_SYMBOLS, QT_COUNT(WORD_SYMBOLS));
}

bool qt_is_punctuation(int32_t point) {
    return point < 0x80
               ? ispunct(point) != 0
               : is_between(qt_category_in_unicode(point, 8), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool qt_is_control(int32_t point) {
    return is_between(qt_category_in_unicode(point, 8), UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool qt_is_mark(int32_t point) {
    return is_between(qt_category_in_unicode(point, 9), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool qt_is_nonspacing_mark(int32_t point) {
    return qt_category_in_unicode(point, 8) == UTF8PROC_CATEGORY_MN;
}

bool qt_is_ideograph(int32_t point) {
    return qt_is_in_ranges(point, IDEOGRAPHS, QT_COUNT(IDEOGRAPHS));
}

size_t qt_skip_class(qt_text text, size_t at, qt_character_class is_member) {
    for (size_t next = at; at < text.size && is_member(qt_take_character(text.data, &next));)
        at = next;
    return at;
}

size_t qt_skip_class_back(qt_text text, size_t at, size_t floor, qt_character_class is_member) {
    for (size_t next = at; at > floor && is_member(qt_take_character_back(text.data, &next));)
        at = next;
    return at;
}

// The bytes that do not print (00-20, 7F-A0 and AD) get the characters from U+0100 on, in order.
int32_t qt_letter_of_byte(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

int qt_byte_of_letter(int32_t point) {
    int byte = point < 0x100    ? point
               : point <= 0x120 ? point - 0x100
               : point < 0x143  ? point - 0x121 + 0x7f
                                : 0xad;
    return qt_letter_of_byte((uint8_t)byte) == point ? byte : -1;
}

int qt_byte_of_token(qt_text token) {
    if (token.size != 6 || memcmp(token.data, "<0x", 3) != 0 || token.data[5] != '>' ||
        !isxdigit((uint8_t)token.data[3]) || !isxdigit((uint8_t)token.data[4]))
        return -1;
    return (int)strtol(token.data + 3, NULL, 16);
}
