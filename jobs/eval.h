// The whole job of `qtool eval`: a checkpoint's scores on one split.
#pragma once

#include "jobs/eval/take.h"
#include "tasks/evaluate.h"

#define QT_SMOOTHING_AS_TRAINED (-1.0)

typedef struct qt_eval_options {
    const char *checkpoint, *data, *split;
    const char *against;   // a checkpoint to measure the divergence from, or NULL
    qt_names take;         // patterns of the tensors to take from another checkpoint
    const char *take_from; // that checkpoint
    bool skip_before;      // score only with those tensors
    qt_task_options task;
    double label_smoothing; // or QT_SMOOTHING_AS_TRAINED
    bool skip_bleu;
    qt_bleu_options bleu; // its detokenizer's language defaults to the target's
    qt_compute compute;
    const qt_reporter *reporter;
} qt_eval_options;

typedef struct qt_eval_figures {
    qt_scores scores;
    double kl;             // as in tasks/evaluate.h; NaN without `against`
    uint64_t tensor_bytes; // of all tensors, as they are stored
} qt_eval_figures;

typedef struct qt_eval_result {
    qt_arena arena;
    const qt_task_kind *task;
    int64_t samples, skipped;
    double label_smoothing;
    qt_eval_figures figures; // with the tensors that were taken
    qt_eval_figures before;  // without them, if there are any; what was not measured is NaN
    qt_taken_tensors taken;
    char positive_class[128]; // of a classifier's F1; else empty
    double seconds;
} qt_eval_result;

// The mean cosine between two embedders' embeddings, which their divergence stands for; else NaN.
double qt_eval_cosine(const qt_eval_result *result);

// Fills a zeroed result.
qt_status qt_eval(const qt_eval_options *options, qt_eval_result *result, qt_error *err);
void qt_eval_result_release(qt_eval_result *result);
