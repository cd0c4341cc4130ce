// The words that keep their full stop in the Moses tokenizer: its non-breaking prefixes.
#pragma once

#include "text/words.h"

typedef struct qt_abbreviations qt_abbreviations;

// NULL for a language that has no list here.
const qt_abbreviations *qt_abbreviations_of(const char *language);

// `word` comes without its full stop.
bool qt_is_abbreviation(const qt_abbreviations *list, qt_text word, bool before_number);
