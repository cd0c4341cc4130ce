// What a tokenizer looks for in text: a regular expression, a fixed string or a character of a class.
#pragma once

#include "text/tokenizer/characters.h"
#include "text/tokenizer/fields.h"

typedef struct qt_pattern {
    struct qt_expression *expression;
    qt_character_class is_member;
    qt_text text; // the fixed string, or the expression as it was given
} qt_pattern;

// From Oniguruma's syntax, which tokenizer.json uses. It borrows `source`.
qt_status qt_pattern_compile(qt_pattern *pattern, qt_text source, qt_arena *arena, qt_error *err);
// From the field "pattern": {"String": ...} or {"Regex": ...}.
qt_status qt_pattern_read(qt_pattern *pattern, const qt_fields *fields, qt_arena *arena);

typedef struct qt_match {
    bool found;
    size_t start, end; // both the text's size if nothing was found
} qt_match;

// Moves `*match`, zeroed at first, on to the next one.
qt_status qt_pattern_next(const qt_pattern *pattern, qt_text text, qt_match *match, qt_error *err);
