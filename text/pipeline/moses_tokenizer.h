// The Moses tokenizer, as sacremoses has it and fairseq calls it. text/detokenize.h undoes it.
#pragma once

#include "text/words.h"

typedef struct qt_moses_options {
    const char *language; // a code such as "de"; NULL means English
    bool no_dash_splits, no_escape;
} qt_moses_options;

// Rewrites the text in place, as tokens with one space between them. `spare` is room to work in.
// Check `text` afterwards with qt_buffer_check.
void qt_moses_tokenize(const qt_moses_options *options, qt_buffer *text, qt_buffer *spare);
