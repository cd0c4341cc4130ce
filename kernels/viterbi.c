// The Viterbi search for a ring's windows, around the one step that each table does in its own way.
//
// Costs run from the last weight to the first, so that a step takes its minimum over the window's highest
// bits, which lie in different vectors. No choice is stored: the way forward recomputes its own few. A short
// search across the ring's seam first fixes the bits with which it closes, as QTIP does for tail-biting.
#include "kernels/shared/viterbi.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/host.h"

#include <math.h>
#include <string.h>

enum { SLACK = 16 };

// Leaves each weight's costs after those of the next, and returns the first weight's.
static float *find_costs(const qt_ring_stretch *s, qt_viterbi_step *step, int closing, float *costs) {
    int64_t last_count = QT_VITERBI_WINDOWS >> qt_stretch_bits(s, s->count);
    for (int64_t r = 0; r < last_count; r++)
        costs[r] = closing == QT_VITERBI_ANY || closing == r ? 0 : INFINITY;
    for (int64_t i = s->count - 1; i >= 0; i--) {
        float *earlier = costs + (QT_VITERBI_WINDOWS >> qt_stretch_bits(s, i + 1));
        memset(earlier, 0, SLACK * sizeof *earlier);
        step(s->search->targets[qt_stretch_index(s, i)], qt_stretch_values(s, i), qt_stretch_bits(s, i),
             costs, qt_stretch_bits(s, i + 1), earlier);
        costs = earlier;
    }
    return costs;
}

typedef struct ring_search {
    const qt_viterbi *search;
    qt_viterbi_step *step;
    float *scratch;
    int64_t thread_floats;
} ring_search;

static void search_ring(void *context, int64_t ring, int thread) {
    const ring_search *s = context;
    float *scratch = s->scratch + thread * s->thread_floats;
    qt_ring_stretch whole = qt_whole_ring(s->search, ring);
    if (!whole.size)
        return;
    qt_ring_stretch seam = qt_seam_of(whole);
    const float *costs = find_costs(&seam, s->step, QT_VITERBI_ANY, scratch);
    int closing = qt_follow_costs(
        &seam, costs, qt_cheapest(costs, QT_VITERBI_WINDOWS >> qt_stretch_bits(&seam, 0)), seam.count / 2);
    qt_follow_costs(&whole, find_costs(&whole, s->step, closing, scratch), closing, whole.size);
}

void qt_viterbi_search(qt_backend *backend, const qt_viterbi *search, qt_viterbi_step *step) {
    int threads = (int)qt_max(1, qt_min(backend->threads, search->rings));
    int64_t floats = (qt_max(search->longest, QT_VITERBI_SEAM) + 1) * QT_VITERBI_WINDOWS + SLACK;
    float *scratch = qt_host_scratch(backend, threads * floats);
    if (!scratch)
        return;
    qt_parallel(threads, search->rings, search_ring, &(ring_search){search, step, scratch, floats});
}
