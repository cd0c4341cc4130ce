// Python's changes of letter case: Unicode's full mappings, of which utf8proc has those to a single
// character.
#include "text/jinja/value.h"

#include <utf8proc.h>

enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, CAPITAL_DOTTED_I = 0x130, MOST_FOLDED = 3 };

// Unicode's property Cased, but for modifier letters.
static bool is_cased(int32_t point) {
    static const qt_point_range OTHERS[] = {{0xaa, 0xaa},       {0xba, 0xba},      {0x345, 0x345},
                                            {0x2160, 0x217f},   {0x24b6, 0x24e9},  {0x1f130, 0x1f149},
                                            {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    utf8proc_category_t category = utf8proc_category(point);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           qt_is_in_ranges(point, OTHERS, QT_COUNT(OTHERS));
}

// Its property Case_Ignorable: marks, modifiers, and the punctuation that may stand within a word.
static bool is_ignorable(int32_t point) {
    static const int32_t PUNCTUATION[] = {'\'',   '.',    ':',    0xb7,   0x387,  0x55f,
                                          0x5f4,  0x2018, 0x2019, 0x2024, 0x2027, 0xfe13,
                                          0xfe52, 0xfe55, 0xff07, 0xff0e, 0xff1a};
    for (size_t i = 0; i < QT_COUNT(PUNCTUATION); i++)
        if (point == PUNCTUATION[i])
            return true;
    return strstr("Mn Me Cf Lm Sk", utf8proc_category_string(point));
}

// Whether the character between `start` and `end` follows a cased letter, and comes before none.
static bool ends_word(qt_text text, size_t start, size_t end) {
    start = qt_skip_class_back(text, start, 0, is_ignorable);
    end = qt_skip_class(text, end, is_ignorable);
    return start && is_cased(qt_take_character_back(text.data, &start)) &&
           !(end < text.size && is_cased(qt_take_character(text.data, &end)));
}

static void append_point(qt_buffer *out, int32_t point) {
    uint8_t bytes[4];
    qt_buffer_append(out, bytes, (size_t)utf8proc_encode_char(point, bytes));
}

// A letter that folds to several, as ß does to ss, is raised as those are.
static void append_raised(qt_jinja_run *run, qt_buffer *out, int32_t point, bool is_title) {
    int32_t folded[MOST_FOLDED];
    utf8proc_ssize_t count =
        utf8proc_decompose_char(point, folded, MOST_FOLDED, UTF8PROC_CASEFOLD, &(int){0});
    if (count < 2 || count > MOST_FOLDED || utf8proc_category(point) == UTF8PROC_CATEGORY_LU) {
        append_point(out, is_title ? utf8proc_totitle(point) : utf8proc_toupper(point));
        return;
    }
    if (is_title)
        qt_jinja_fail(run, "the title case of U+%04X is not supported", point);
    for (int i = 0; i < count; i++)
        append_point(out, utf8proc_toupper(folded[i]));
}

jinja_value qt_change_case(qt_jinja_run *run, qt_text text, qt_letter_case wanted) {
    qt_buffer out = {0};
    bool follows_letter = false;
    for (size_t at = 0; at < text.size && qt_jinja_spend(run, 1, 0);) {
        size_t start = at;
        int32_t point = qt_take_character(text.data, &at);
        bool is_title = wanted == QT_TITLE_CASE ? !follows_letter : wanted == QT_CAPITALIZED && !start;
        if (is_title || wanted == QT_UPPER_CASE)
            append_raised(run, &out, point, is_title);
        else if (point == CAPITAL_DOTTED_I)
            qt_buffer_append_text(&out, "i\u0307");
        else
            append_point(&out, point == CAPITAL_SIGMA && ends_word(text, start, at)
                                   ? FINAL_SIGMA
                                   : utf8proc_tolower(point));
        if (wanted == QT_TITLE_CASE && utf8proc_category(point) == UTF8PROC_CATEGORY_LM)
            qt_jinja_fail(run, "the title case of text with U+%04X is not supported", point);
        follows_letter = is_cased(point);
    }
    return qt_string_from(run, &out);
}
