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

// Replaces each `old` in the buffer, left to right, with `replacement`, which must not be longer.
void qt_replace_all(qt_buffer *buffer, const char *old, const char *replacement);
