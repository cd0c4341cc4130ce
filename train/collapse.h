// Notices a model that learns nothing but how frequent each word is.
#pragma once

#include "train/data/corpus.h"

typedef struct qt_collapse_watch {
    double frequency_bits; // the loss of guessing each token by its frequency alone
    double window_bits, last_gain_at;
    int64_t window_tokens, window_updates, stalled_windows;
    bool warned;
} qt_collapse_watch;

qt_status qt_collapse_watch_start(qt_collapse_watch *watch, const qt_corpus *corpus, qt_error *err);

// After each update, with its summed loss in bits, unsmoothed. Warns once.
// Leave out the start of a warm-up, when the rate is too low for any model to learn.
void qt_collapse_watch_observe(qt_collapse_watch *watch, double bits, int64_t tokens,
                               const qt_reporter *reporter);
