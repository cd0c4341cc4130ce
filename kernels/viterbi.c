// Deals the rings of a Viterbi search to threads.
#include "kernels/shared/viterbi.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/host.h"

typedef struct ring_search {
    const qt_viterbi *search;
    qt_ring_searcher *searcher;
    uint16_t *space;
} ring_search;

static void search_ring(void *context, int64_t ring, int thread) {
    const ring_search *s = context;
    if (qt_whole_ring(s->search, ring).size)
        s->searcher(s->search, ring, s->space + thread * QT_VITERBI_SPACE(s->search->longest));
}

void qt_search_rings(qt_backend *backend, const qt_viterbi *search, qt_ring_searcher *searcher) {
    int threads = (int)qt_max(1, qt_min(backend->threads, search->rings));
    void *space = qt_host_scratch(backend, threads * QT_VITERBI_SPACE(search->longest) / 2);
    if (space)
        qt_parallel(threads, search->rings, search_ring, &(ring_search){search, searcher, space});
}
