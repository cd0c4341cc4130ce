// What a model is measured by.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Checkpoints record these numbers, so a new one goes last.
typedef enum qt_metric {
    QT_METRIC_LOSS,     // in bits for each prediction, or for a number its squared error
    QT_METRIC_NLL_LOSS, // the same without label smoothing
    QT_METRIC_PERPLEXITY,
    QT_METRIC_BLEU,
    QT_METRIC_ACCURACY, // from 0 to 100, like BLEU and the next two
    QT_METRIC_F1,
    QT_METRIC_EXACT_MATCH,
    QT_METRIC_MSE,
    QT_METRIC_PEARSON,
    QT_METRIC_PRECISION, // from 0 to 100, like all that follow but Spearman's
    QT_METRIC_RECALL,
    QT_METRIC_MACRO_F1,
    QT_METRIC_SPEARMAN,
    QT_METRIC_AVERAGE_PRECISION,
    QT_METRIC_RECALL_AT_10,
    QT_METRIC_MRR, // among the first 10 too, like the next
    QT_METRIC_NDCG,
    QT_METRICS,
} qt_metric;

const char *qt_metric_name(qt_metric metric);
bool qt_metric_is_maximised(qt_metric metric);
int qt_metric_decimals(qt_metric metric); // that are worth showing

typedef struct qt_scores {
    int64_t tokens;        // those predicted; all of them for a model that predicts something else
    double of[QT_METRICS]; // NaN where one does not apply
} qt_scores;

qt_scores qt_no_scores(void);

// How often a label or a type of entity was found, was wanted, and both.
typedef struct qt_hits {
    int64_t found, wanted, right;
} qt_hits;

// Sets the precision, recall and F1 of all together, and the mean of each one's F1. 0 / 0 counts as 0.
void qt_score_hits(qt_scores *scores, const qt_hits *hits, int64_t count);

// KL(original, other) in nats, from the logits of one label.
double qt_divergence_of_label(double original, double other);

// Of the values so far, by Welford's method. Start from a zeroed value.
typedef struct qt_moments {
    int64_t count;
    double mean, squares; // the second about the first
    double least, most;
} qt_moments;

void qt_moments_add(qt_moments *moments, double value);

static inline double qt_variance(const qt_moments *moments) {
    return moments->squares / (double)moments->count;
}
