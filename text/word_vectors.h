// Word vectors in GloVe's text form: on each line a word, then its numbers. The first line of word2vec's and
// fastText's text files, which gives the sizes, is passed over.
#pragma once

#include "base/reporter.h"
#include "text/vocabulary.h"

typedef struct qt_word_vectors {
    int64_t width;
    float *values; // a row for each word of the vocabulary
    bool *found;   // whether the file has it
    qt_arena arena;
} qt_word_vectors;

// Reads the vectors of `words`. The file's other words join them, in its order, until there are `most`.
qt_status qt_word_vectors_read(qt_word_vectors *vectors, const char *path, qt_vocabulary *words, int64_t most,
                               const qt_reporter *reporter, qt_error *err);
void qt_word_vectors_release(qt_word_vectors *vectors);
