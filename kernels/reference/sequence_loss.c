#include "kernels/shared/sequence_loss.h"
#include "kernels/reference/reference.h"

void qt_reference_sequence_loss(qt_backend *backend, const qt_sequence_loss *loss) {
    (void)backend;
    for (int64_t s = 0; s < loss->sequences; s++)
        qt_add_sequence_loss(loss, s);
}
