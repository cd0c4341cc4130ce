// Draws one token, by top-k, nucleus (Holtzman et al., 2020) and min-p sampling.
#include "model/decoding/shortlist.h"

#include <math.h>

// Weights are taken relative to the largest, so that they never all underflow. Returns their sum.
static double weigh(qt_candidate *candidates, size_t count) {
    float largest = candidates[0].score;
    for (size_t i = 1; i < count; i++)
        largest = candidates[i].score > largest ? candidates[i].score : largest;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        candidates[i].weight = expf(candidates[i].score - largest);
        total += candidates[i].weight;
    }
    return total;
}

// The first `count` candidates, and their weight.
typedef struct kept {
    size_t count;
    double weight;
} kept;

// Adds those of at least that weight to the ones at the front, which keep their order.
static kept bring_forward(qt_candidate *candidates, size_t count, kept front, double least) {
    for (size_t i = front.count; i < count; i++)
        if (candidates[i].weight >= least) {
            qt_candidate heavy = candidates[i];
            candidates[i] = candidates[front.count];
            candidates[front.count++] = heavy;
            front.weight += heavy.weight;
        }
    return front;
}

// Ever lighter candidates come forward until they hold the nucleus, so that most are never sorted.
static kept keep_nucleus(qt_candidate *candidates, kept all, double top_p) {
    enum { STEP = 64 };
    kept front = {0};
    double least = 1;
    while (front.count < all.count && front.weight < top_p * all.weight && least > 0) {
        least /= STEP;
        front = bring_forward(candidates, all.count, front, least);
    }
    qt_candidates_sort(candidates, front.count);
    kept nucleus = {1, candidates[0].weight};
    while (nucleus.count < front.count && nucleus.weight < top_p * all.weight)
        nucleus.weight += candidates[nucleus.count++].weight;
    return nucleus;
}

qt_candidate qt_sample(qt_candidate *candidates, size_t count, const qt_search_options *options,
                       double uniform) {
    int top_k = options->sampling_topk;
    double top_p = options->sampling_topp;
    if (top_k) {
        qt_candidates_sort(candidates, count);
        count = count < (size_t)top_k ? count : (size_t)top_k;
    }
    kept pool = {count, weigh(candidates, count)};
    if (top_p > 0 && top_p < 1)
        pool = keep_nucleus(candidates, pool, top_p);
    if (options->sampling_minp > 0)
        pool = bring_forward(candidates, pool.count, (kept){0}, options->sampling_minp);
    double left = uniform * pool.weight;
    for (size_t i = 0; i + 1 < pool.count; i++) {
        left -= candidates[i].weight;
        if (left < 0)
            return candidates[i];
    }
    return candidates[pool.count ? pool.count - 1 : 0];
}
