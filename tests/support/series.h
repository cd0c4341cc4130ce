// Small data for recurrent models.
#pragma once

#include "tests/support/events.h"

// `sequences` of 4 to 8 steps under the header sequence,label,a,b. The label, up or down, is the sign of a's
// drift.
const char *series_text(int sequences);
// Rows under the header text<TAB>label, whose label is good or bad by one of its words.
const char *sentences_text(int rows);

// Fails unless the two checkpoints have the very same tensors.
void assert_same_weights(const char *a, const char *b);
