// Scores of a model on a split. The model is loaded for inference, or viewed for evaluation.
// Both restart the tape that they borrow, report progress, and give QT_ERR_INTERRUPTED when asked to stop.
#pragma once

#include "model/decoding/search.h"
#include "text/bleu.h"
#include "text/detokenize.h"
#include "train/task.h"

// In bits per target token.
typedef struct qt_loss_scores {
    int64_t tokens;
    double loss, nll_loss; // with label smoothing, and without
} qt_loss_scores;

qt_status qt_evaluate_loss(const qt_model *model, qt_tape *tape, const qt_split *split, float smoothing,
                           const qt_reporter *reporter, qt_loss_scores *scores, qt_error *err);

typedef struct qt_bleu_options {
    qt_search_options search;
    qt_detokenizer detokenizer; // for hypotheses and references alike
    qt_bleu_tokenizer tokenizer;
    bool print_samples; // reports a few hypotheses beside their references
} qt_bleu_options;

qt_status qt_evaluate_bleu(const qt_model *model, qt_tape *tape, const qt_split *split,
                           const qt_bleu_options *options, const qt_reporter *reporter, double *bleu,
                           qt_error *err);
