// Small data for recurrent models, and what their runs print.
#pragma once

#include "tests/support/run.h"

#include <jansson.h>

// `sequences` of 4 to 8 steps under the header sequence,label,a,b. The label, up or down, is the sign of a's
// drift.
const char *series_text(int sequences);
// Rows under the header text<TAB>label, whose label is good or bad by one of its words.
const char *sentences_text(int rows);

// The object on the last line of a run's output that holds `part`.
json_t *last_event(run_result result, const char *part);
double number_in(const json_t *object, const char *key);
// Fails unless the two checkpoints have the very same tensors.
void assert_same_weights(const char *a, const char *b);
