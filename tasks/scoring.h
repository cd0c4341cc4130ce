// What the scorers of the tasks share. Callers use tasks/evaluate.h.
#pragma once

#include "tasks/batch.h"
#include "tasks/evaluate.h"

// Sums over a split.
typedef struct qt_scoring {
    const qt_model *model;
    const qt_model *original; // that the divergence is measured from
    qt_tape *tape;
    const qt_split *split;
    float smoothing;
    qt_batch batch;
    int64_t predictions, tokens;       // of the batches before this one
    double loss, nll_loss, divergence; // in nats
    int64_t correct, both_positive;
    qt_moments predicted, actual; // numbers
    double products;              // of those two, about their means
    int32_t *choices;             // gets each prediction's, unless it is NULL
    qt_hits *hits;
    struct qt_answer *answers;
    struct qt_embeddings *embeddings;
    qt_arena arena;
} qt_scoring;

// Takes in the batch, in a pass that has been started.
typedef qt_status qt_batch_scorer(qt_scoring *s, qt_error *err);

typedef struct qt_scorer {
    qt_batch_scorer *add;
    qt_status (*finish)(qt_scoring *s, qt_scores *scores, qt_error *err); // sets all but the losses; or NULL
    qt_batch_scorer *compare;                                             // adds to `divergence`
    bool smooths;                                                         // its loss takes label smoothing
} qt_scorer;

extern const qt_scorer qt_next_token_scorer, qt_choice_scorer, qt_number_scorer, qt_span_scorer,
    qt_label_set_scorer, qt_tag_scorer, qt_embedding_scorer;

// `losses` is as from qt_model_loss.
qt_status qt_add_losses(qt_scoring *s, const qt_value *losses, qt_error *err);

// The batch's, of the original and of the model.
qt_status qt_download_both_logits(qt_scoring *s, float *logits[2], qt_error *err);

// For the rows' baselines.
qt_baseline_loss qt_entropy_of_tokens, qt_entropy_of_labels, qt_variance_of_numbers;
