// The whole job of `qtool eval`: a checkpoint's scores on one split.
#pragma once

#include "train/evaluate.h"

#define QT_SMOOTHING_AS_TRAINED (-1.0)

typedef struct qt_eval_options {
    const char *checkpoint, *data, *split;
    const char *against; // a checkpoint to measure the divergence from, or NULL
    qt_task_options task;
    double label_smoothing; // or QT_SMOOTHING_AS_TRAINED
    bool skip_bleu;
    qt_bleu_options bleu; // its detokenizer's language defaults to the target's
    int threads;          // 0 for every core
    const qt_reporter *reporter;
} qt_eval_options;

// Losses and `kl` are in bits per target token.
typedef struct qt_eval_result {
    int64_t samples, skipped, tokens;
    double label_smoothing, loss;
    double nll_loss, perplexity; // never smoothed
    bool has_bleu, has_kl;
    double bleu, kl;
    double seconds;
} qt_eval_result;

qt_status qt_eval(const qt_eval_options *options, qt_eval_result *result, qt_error *err);
