#include "kernels/viterbi.h"

#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/host.h"

#include <math.h>
#include <string.h>

enum {
    WINDOWS = QT_VITERBI_WINDOWS,
    SEAM = 48, // weights around the ring's start that decide the bits with which it closes
    SLACK = 16,
    ANY = -1,
};

// `count` weights of a ring of `size`, from weight `first` on.
typedef struct stretch {
    const qt_viterbi *search;
    qt_viterbi_step *step;
    int64_t ring, size, first, count;
} stretch;

static int64_t index_of(const stretch *s, int64_t i) {
    return s->ring + (s->first + i) % s->size;
}

static int fresh_bits(const stretch *s, int64_t i) {
    return s->search->fresh_bits[index_of(s, i)];
}

static const float *values_of(const stretch *s, int64_t i) {
    return s->search->values + (fresh_bits(s, i) ? 0 : WINDOWS);
}

// Leaves each weight's costs after those of the next, and returns the first weight's.
static float *find_costs(const stretch *s, int closing, float *costs) {
    int64_t last_count = WINDOWS >> fresh_bits(s, s->count);
    for (int64_t r = 0; r < last_count; r++)
        costs[r] = closing == ANY || closing == r ? 0 : INFINITY;
    for (int64_t i = s->count - 1; i >= 0; i--) {
        float *earlier = costs + (WINDOWS >> fresh_bits(s, i + 1));
        memset(earlier, 0, SLACK * sizeof *earlier);
        s->step(s->search->targets[index_of(s, i)], values_of(s, i), fresh_bits(s, i), costs,
                fresh_bits(s, i + 1), earlier);
        costs = earlier;
    }
    return costs;
}

static int cheapest(const float *costs, int count) {
    int best = 0;
    for (int r = 1; r < count; r++)
        best = costs[r] < costs[best] ? r : best;
    return best;
}

// Writes the windows of the first `count` weights, and returns the bits that the next one keeps.
static int follow(const stretch *s, const float *costs, int kept, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int next_bits = fresh_bits(s, i + 1);
        const float *values = values_of(s, i);
        float target = s->search->targets[index_of(s, i)];
        costs -= WINDOWS >> next_bits;
        int best = kept;
        float least = INFINITY;
        for (int window = kept; window < WINDOWS; window += WINDOWS >> fresh_bits(s, i)) {
            float cost = (target - values[window]) * (target - values[window]) + costs[window >> next_bits];
            best = cost < least ? window : best;
            least = cost < least ? cost : least;
        }
        s->search->windows[index_of(s, i)] = best;
        kept = best >> next_bits;
    }
    return kept;
}

static void search_ring(const qt_viterbi *search, qt_viterbi_step *step, int64_t ring, float *scratch) {
    int64_t start = search->offsets[ring];
    int64_t size = search->offsets[ring + 1] - start;
    if (!size)
        return;
    int64_t lead = qt_min(SEAM / 2, size);
    stretch seam = {search, step, start, size, size - lead, 2 * lead};
    const float *costs = find_costs(&seam, ANY, scratch);
    int closing = follow(&seam, costs, cheapest(costs, WINDOWS >> fresh_bits(&seam, 0)), lead);
    stretch whole = {search, step, start, size, 0, size};
    follow(&whole, find_costs(&whole, closing, scratch), closing, size);
}

void qt_viterbi_search(qt_backend *backend, const qt_viterbi *search, qt_viterbi_step *step) {
    int threads = (int)qt_max(1, qt_min(backend->threads, search->rings));
    int64_t floats = (qt_max(search->longest, SEAM) + 1) * WINDOWS + SLACK;
    float *scratch = qt_host_scratch(backend, threads * floats);
    if (!scratch)
        return;
    QT_PARALLEL_FOR(threads)
    for (int64_t ring = 0; ring < search->rings; ring++)
        search_ring(search, step, ring, scratch + qt_thread_index() * floats);
}
