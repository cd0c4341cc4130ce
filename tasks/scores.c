#include "tasks/scores.h"

#include <math.h>

static const struct {
    const char *name;
    bool maximised;
} metrics[QT_METRICS] = {
    [QT_METRIC_LOSS] = {"loss", false},
    [QT_METRIC_NLL_LOSS] = {"nll_loss", false},
    [QT_METRIC_PERPLEXITY] = {"perplexity", false},
    [QT_METRIC_BLEU] = {"bleu", true},
    [QT_METRIC_ACCURACY] = {"accuracy", true},
    [QT_METRIC_F1] = {"f1", true},
    [QT_METRIC_EXACT_MATCH] = {"exact_match", true},
    [QT_METRIC_MSE] = {"mse", false},
    [QT_METRIC_PEARSON] = {"pearson", true},
    [QT_METRIC_PRECISION] = {"precision", true},
    [QT_METRIC_RECALL] = {"recall", true},
    [QT_METRIC_MACRO_F1] = {"macro_f1", true},
    [QT_METRIC_SPEARMAN] = {"spearman", true},
    [QT_METRIC_AVERAGE_PRECISION] = {"ap", true},
    [QT_METRIC_RECALL_AT_10] = {"recall@10", true},
    [QT_METRIC_MRR] = {"mrr@10", true},
    [QT_METRIC_NDCG] = {"ndcg@10", true},
};

const char *qt_metric_name(qt_metric metric) {
    return metrics[metric].name;
}

bool qt_metric_is_maximised(qt_metric metric) {
    return metrics[metric].maximised;
}

int qt_metric_decimals(qt_metric metric) {
    bool is_small = metric == QT_METRIC_MSE || metric == QT_METRIC_PEARSON || metric == QT_METRIC_SPEARMAN;
    return metric <= QT_METRIC_NLL_LOSS || is_small ? 4 : 2;
}

qt_scores qt_no_scores(void) {
    qt_scores scores = {0};
    for (int metric = 0; metric < QT_METRICS; metric++)
        scores.of[metric] = NAN;
    return scores;
}

static double percent(int64_t part, int64_t whole) {
    return whole ? 100 * (double)part / (double)whole : 0;
}

void qt_score_hits(qt_scores *scores, const qt_hits *hits, int64_t count) {
    qt_hits all = {0};
    scores->of[QT_METRIC_MACRO_F1] = 0;
    for (const qt_hits *own = hits; own < hits + count; own++) {
        all = (qt_hits){all.found + own->found, all.wanted + own->wanted, all.right + own->right};
        scores->of[QT_METRIC_MACRO_F1] += percent(2 * own->right, own->found + own->wanted) / (double)count;
    }
    scores->of[QT_METRIC_PRECISION] = percent(all.right, all.found);
    scores->of[QT_METRIC_RECALL] = percent(all.right, all.wanted);
    scores->of[QT_METRIC_F1] = percent(2 * all.right, all.found + all.wanted);
}

static double log_sigmoid(double x) {
    return fmin(x, 0) - log1p(exp(-fabs(x)));
}

double qt_divergence_of_label(double original, double other) {
    return exp(log_sigmoid(original)) * (log_sigmoid(original) - log_sigmoid(other)) +
           exp(log_sigmoid(-original)) * (log_sigmoid(-original) - log_sigmoid(-other));
}

void qt_moments_add(qt_moments *m, double value) {
    m->least = m->count ? fmin(m->least, value) : value;
    m->most = m->count ? fmax(m->most, value) : value;
    double step = value - m->mean;
    m->mean += step / (double)++m->count;
    m->squares += step * (value - m->mean);
}
