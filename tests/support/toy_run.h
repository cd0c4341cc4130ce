// A translation task that a tiny model learns in a second, and training runs on it.
#pragma once

#include "tests/support/events.h"

#include <jansson.h>

// Writes FOLDER/{train,valid,test}.{de,en}: each word has one translation, in the same place.
void write_toy_corpus(const char *folder);

// `qtool train data` with a tiny model, then the words of `flags`, which are separated by spaces.
// The corpus is written if it is not there.
#define TRAIN_TOY(...) finish_process(start_toy_training((run_options){0}, test_format(__VA_ARGS__)))
test_process *start_toy_training(run_options options, const char *flags);

// qtool with the words of a line.
#define QTOOL_LINE(...) run_qtool_line(test_format(__VA_ARGS__))
run_result run_qtool_line(const char *line);
test_process *start_line(run_options options, const char *text);
