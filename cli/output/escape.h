// Text from a user's file must stay text wherever it is shown.
#pragma once

#include "base/buffer.h"

// For a terminal: control characters and invalid UTF-8 become \n, \t, \r or \x1b; characters that reorder or
// break a line become \u202e.
void cli_append_escaped(qt_buffer *out, const char *text, size_t size);

// Changes only invalid UTF-8, to \xff.
void cli_append_valid_utf8(qt_buffer *out, const char *text, size_t size);

// The columns that escaped text takes on a terminal.
size_t cli_text_width(const char *text);
