// Scores of a model on a split. The model is loaded for inference, or viewed for evaluation.
// All restart the tape that they borrow, report progress, and give QT_ERR_INTERRUPTED when asked to stop.
#pragma once

#include "model/decoding/search.h"
#include "tasks/batch.h"
#include "text/bleu.h"
#include "text/pipeline/detokenize.h"

// All that the model's head has, but for BLEU.
qt_status qt_evaluate(const qt_model *model, qt_tape *tape, const qt_split *split, float smoothing,
                      const qt_reporter *reporter, qt_scores *scores, qt_error *err);

// KL(original || model) in bits per prediction, with both fed the split's true tokens. For a span it is the
// mean over start and end, and a number counts as the mean of a normal distribution of variance 1.
// The models share a back end, their vocabularies and their kind of head, and both take the split's longest
// sample.
qt_status qt_evaluate_divergence(const qt_model *model, const qt_model *original, qt_tape *tape,
                                 const qt_split *split, const qt_reporter *reporter, double *bits,
                                 qt_error *err);

typedef struct qt_bleu_options {
    qt_search_options search;
    qt_search_flags given;      // these override a pretrained model's own settings
    qt_detokenizer detokenizer; // for hypotheses and references alike
    qt_bleu_tokenizer tokenizer;
    bool print_samples; // reports a few hypotheses beside their references
} qt_bleu_options;

qt_status qt_evaluate_bleu(const qt_model *model, qt_tape *tape, const qt_split *split,
                           const qt_bleu_options *options, const qt_reporter *reporter, double *bleu,
                           qt_error *err);

// What the model's losses are divided by when they are shown: ln 2 for bits, or for a squared error what
// undoes the standard units.
double qt_loss_unit(const qt_model *model);
// A negative smoothing becomes the one that the model records. It becomes 0, with a notice, for a head whose
// loss cannot be smoothed.
qt_status qt_settle_smoothing(const qt_model *model, double *smoothing, const qt_reporter *reporter,
                              qt_error *err);
// Also sets the perplexity, if the model has one.
void qt_set_losses(qt_scores *scores, const qt_model *model, double loss, double nll_loss);

// Fails if the tape has. The copy lasts until its next pass.
qt_status qt_download_value(qt_tape *tape, const qt_value *value, float **host, qt_error *err);
