// SQuAD's scores of one answer against one reference, as its official script computes them.
#pragma once

#include "text/words.h"

typedef struct qt_answer_match {
    bool exact;
    double f1; // over words, from 0 to 1; 0 if they share none
} qt_answer_match;

// Replaces the buffer's text with the answer in lower case, without ASCII punctuation and articles, and with
// one space between words.
void qt_normalise_answer(qt_text answer, qt_buffer *normalised);

// Of two normalised answers.
qt_answer_match qt_match_answers(qt_text answer, qt_text reference);
