// Corpus BLEU with one reference, as sacreBLEU computes it: case-sensitive, with exponential smoothing.
#pragma once

#include "text/words.h"

enum { QT_BLEU_ORDER = 4 };

// The first leaves the choice to whoever knows the text; here it is the same as none.
typedef enum qt_bleu_tokenizer {
    QT_BLEU_TOKENIZE_AUTO,
    QT_BLEU_TOKENIZE_NONE,
    QT_BLEU_TOKENIZE_13A
} qt_bleu_tokenizer;

// Start from `qt_bleu bleu = {.tokenizer = ...};`. It owns nothing.
typedef struct qt_bleu {
    qt_bleu_tokenizer tokenizer;
    int64_t matches[QT_BLEU_ORDER], totals[QT_BLEU_ORDER]; // of the hypotheses' 1-grams to 4-grams
    int64_t hypothesis_words, reference_words;
} qt_bleu;

qt_status qt_bleu_add(qt_bleu *bleu, qt_text hypothesis, qt_text reference, qt_error *err);

// From 0 to 100.
double qt_bleu_score(const qt_bleu *bleu);
