// ELMo's character CNN: a word's bytes, convolutions with a maximum over positions, highway layers and a
// projection. A word's vector depends on nothing but the word, so each distinct one is computed once.
#pragma once

#include "base/name_map.h"
#include "model/engine/ops.h"

enum { QT_CHARACTER_IDS = 262, QT_WORD_CHARACTERS = 50, QT_MAX_CONVOLUTIONS = 16 };

// The vectors of a frozen CNN, kept from batch to batch. Threads that share a model each bring a back end of
// their own, and do without.
typedef struct qt_word_cache {
    const qt_backend *backend; // the model's
    qt_name_map rows;
    float *vectors; // back-end memory
    int64_t capacity;
    qt_arena *owner;
} qt_word_cache;

typedef struct qt_character_cnn {
    const qt_weight *table; // NULL if the model has none
    int convolution_count;
    qt_linear convolutions[QT_MAX_CONVOLUTIONS];
    int64_t highway_count;
    qt_linear *highways;
    qt_linear projection;
    qt_word_cache *cache; // NULL unless it is frozen
} qt_character_cnn;

// A row for each distinct word, and in `rows` the row of each of the `count` words.
qt_value *qt_spell_words(qt_tape *tape, const qt_character_cnn *cnn, const char *const *words, int32_t count,
                         int32_t *rows);
