// Words: runs of characters between white space, which is what Python's \s matches.
#pragma once

#include "base/buffer.h"
#include "base/text_file.h"

qt_text qt_text_of(const char *string);
qt_text qt_text_in(const qt_buffer *buffer);
bool qt_text_equals(qt_text text, const char *string);
qt_text qt_text_trim(qt_text text);

// Takes the first word off `rest`; false when none is left.
bool qt_next_word(qt_text *rest, qt_text *word);

// Each yields 0 for an empty text and for a broken character. Taking always moves on, unless at the end.
int32_t qt_next_character(qt_text *text);
int32_t qt_first_character(qt_text text);
int32_t qt_last_character(qt_text text);

// Character by character, as Perl's lc does it.
void qt_append_lowercase(qt_buffer *buffer, qt_text text);

// Replaces each `old` in the buffer, left to right, with `replacement`, which must not be longer.
void qt_replace_all(qt_buffer *buffer, const char *old, const char *replacement);
