// The Viterbi search, in its plain form.
#include "kernels/shared/viterbi.h"
#include "kernels/host.h"
#include "kernels/reference/reference.h"

static void search_ring(const qt_viterbi *search, int64_t ring, uint16_t *space) {
    qt_search_ring(search, ring, qt_plain_step, space);
}

void qt_reference_viterbi(qt_backend *backend, const qt_viterbi *search) {
    qt_search_rings(backend, search, search_ring);
}
