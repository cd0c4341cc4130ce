// Compares a quantized model with the dense one on the samples that were held out.
#pragma once

#include "quantize/calibration/samples.h"

typedef struct qt_quality {
    int64_t predictions; // 0 if nothing was measured
    bool held_out;       // else the data was so scant that it both chose the codes and judged them
    // KL(dense, quantized) for a prediction, in bits. A number stands for a Gaussian with the labels'
    // variance.
    double divergence;
    double label_variance; // 1 unless it predicts numbers
    double losses[2];      // of the dense and the quantized model, in `eval`'s unit; NaN without labels
    double loss_rise;      // their difference, in bits
    double agreement;      // the mean of qt_logits_agreement
    double spread;         // 1 - the mean cosine between two texts' dense embeddings, or else 1
    bool embeds, predicts_tokens, on_own_text, translates;
} qt_quality;

// `spool` may be NULL. Else `quantized` is its run's result, and all its ranks call.
qt_status qt_quality_measure(qt_quality *quality, const qt_state_dict *dense, const qt_state_dict *quantized,
                             const qt_samples *samples, const qt_quantizer *quantizer, qt_spool *spool,
                             qt_error *err);

// ---- What the two models make of a few samples, as text: examples.c

enum { QT_MAX_EXAMPLES = 5 };

typedef struct qt_answer_pair {
    const char *input;
    const char *answers[2]; // the dense model's, and the quantized one's
} qt_answer_pair;

typedef struct qt_example_list {
    int count;
    qt_answer_pair items[QT_MAX_EXAMPLES];
} qt_example_list;

// `arena` owns the texts. A model that carries no vocabulary that qtool can read gives no examples.
qt_status qt_make_examples(qt_example_list *examples, const qt_state_dict *dense,
                           const qt_state_dict *quantized, const qt_samples *samples, qt_backend *backend,
                           qt_arena *arena, qt_error *err);
