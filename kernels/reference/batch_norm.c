#include "kernels/shared/batch_norm.h"

#include "kernels/reference/reference.h"

void qt_reference_batch_norm(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    for (int64_t column = 0; column < n->width; column++)
        qt_batch_norm_column(n, column);
}

void qt_reference_batch_norm_backward(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    for (int64_t column = 0; column < n->width; column++)
        qt_batch_norm_column_backward(n, column);
}
