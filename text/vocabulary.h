// Words with their ids and counts: what fairseq's dictionaries and recurrent models' word lists are in
// memory.
#pragma once

#include "base/name_map.h"
#include "text/ids.h"
#include "text/words.h"

typedef enum qt_side { QT_SOURCE, QT_TARGET, QT_SIDES } qt_side;

enum { QT_BOS = 0, QT_PAD = 1, QT_EOS = 2, QT_UNK = 3, QT_SPECIAL_SYMBOLS = 4 };
enum { QT_MAX_SYMBOLS = 1 << 26 };

typedef struct qt_symbol {
    const char *text; // NUL-terminated
    size_t size;
    int64_t count; // in the training text; 0 after qt_dictionary_from_blob
} qt_symbol;

// Each function that makes one starts from a zeroed value, which must be released even after a failure.
typedef struct qt_vocabulary {
    QT_VECTOR(qt_symbol) symbols; // by id, the special ones included
    const char *origin;           // for messages: the file that it was read or built from
    qt_name_map ids;
    qt_arena arena;
} qt_vocabulary;

static inline int32_t qt_vocabulary_size(const qt_vocabulary *vocabulary) {
    return (int32_t)vocabulary->symbols.count;
}

// Building: start a tally, count lines, then choose the words to keep.
qt_status qt_vocabulary_start(qt_vocabulary *tally, const char *origin, qt_error *err);
// Gives the symbol the next id, which from now on is the one that its text stands for.
qt_status qt_vocabulary_add(qt_vocabulary *vocabulary, qt_text symbol, int64_t count, qt_error *err);
// Counts each word with its accents composed.
qt_status qt_vocabulary_count_line(qt_vocabulary *tally, qt_text line, qt_error *err);
// Keeps words seen `threshold` times or more, up to `max_symbols` with the special ones (0 or less: all),
// then pads to a multiple of 8.
qt_status qt_vocabulary_build(qt_vocabulary *vocabulary, const qt_vocabulary *tally, int64_t threshold,
                              int64_t max_symbols, qt_error *err);

qt_status qt_vocabulary_copy(qt_vocabulary *copy, const qt_vocabulary *vocabulary, qt_error *err);
void qt_vocabulary_release(qt_vocabulary *vocabulary);

// The first id whose symbol differs or that only one of them has; -1 if they are equal. Counts are ignored.
int32_t qt_vocabulary_first_difference(const qt_vocabulary *a, const qt_vocabulary *b);

// The id of the word as it is written, or else with its accents composed or decomposed, or else `unknown`. In
// that case `*unknown_words` grows, unless the word is "<unk>".
int32_t qt_vocabulary_find(const qt_vocabulary *vocabulary, qt_text word, int32_t unknown,
                           int64_t *unknown_words);
