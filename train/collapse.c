#include "train/collapse.h"

#include "base/numbers.h"

#include <math.h>

// A healthy run passes through this loss too, so only one that stays there is called out.
enum { WINDOW_UPDATES = 25, STALLED_WINDOWS = 4, IDS_AT_ONCE = 4096 };
static const double near_frequency = 0.9; // position alone, as of the final full stop, gains a little
static const double real_gain = 0.97;

qt_status qt_collapse_watch_start(qt_collapse_watch *watch, const qt_corpus *corpus, qt_error *err) {
    const qt_sentences *text = &corpus->sides[QT_TARGET];
    int32_t symbols = qt_vocabulary_size(corpus->target_vocabulary);
    QT_AUTO(qt_arena) scratch = {0};
    int64_t *counts = NULL;
    QT_TRY(QT_NEW(&scratch, counts, symbols, err));
    int32_t ids[IDS_AT_ONCE];
    for (int64_t first = 0; first < text->tokens; first += IDS_AT_ONCE) {
        int64_t count = qt_min(IDS_AT_ONCE, text->tokens - first);
        qt_sentences_copy(text, first, count, ids);
        for (int64_t i = 0; i < count; i++)
            counts[ids[i]]++;
    }
    *watch = (qt_collapse_watch){.last_gain_at = INFINITY};
    for (int32_t id = 0; id < symbols; id++) {
        double share = (double)counts[id] / (double)text->tokens;
        watch->frequency_bits -= share > 0 ? share * log2(share) : 0;
    }
    return QT_OK;
}

void qt_collapse_watch_observe(qt_collapse_watch *watch, double bits, int64_t tokens,
                               const qt_reporter *reporter) {
    watch->window_bits += bits;
    watch->window_tokens += tokens;
    if (++watch->window_updates < WINDOW_UPDATES)
        return;
    double loss = watch->window_bits / (double)watch->window_tokens;
    watch->window_bits = 0;
    watch->window_tokens = watch->window_updates = 0;
    if (loss < near_frequency * watch->frequency_bits || loss < real_gain * watch->last_gain_at) {
        watch->last_gain_at = loss;
        watch->stalled_windows = 0;
    } else if (++watch->stalled_windows >= STALLED_WINDOWS && !watch->warned) {
        watch->warned = true;
        qt_report(
            reporter, QT_LEVEL_WARNING,
            "the loss has stayed at %.2f bits for %d updates, and guessing by word frequency alone gives "
            "%.2f: "
            "the model is not learning from its input; check --lr and --warmup-updates, lower the noise, and "
            "check that the lines of the data match",
            loss, WINDOW_UPDATES * STALLED_WINDOWS, watch->frequency_bits);
    }
}
