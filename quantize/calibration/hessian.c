#include "quantize/calibration/hessian.h"

#include "base/numbers.h"

enum { TILE = 16 };

void qt_add_outer_products(qt_backend *backend, const float *x, int64_t rows, int64_t width, float *sums) {
    if (rows)
        QT_RUN(backend, gemm,
               &(qt_gemm){width, width, rows, qt_transposed(x, width), qt_rows(x, width), .c = sums,
                          .c_stride = width, .accumulate = true, .lower = true});
}

void qt_finish_hessian(float *sums, int64_t width, double factor) {
    for (int64_t top = 0; top < width; top += TILE)
        for (int64_t j = 0; j < qt_min(top + TILE, width); j++)
            for (int64_t i = qt_max(top, j); i < qt_min(top + TILE, width); i++)
                sums[j * width + i] = sums[i * width + j] = (float)(sums[i * width + j] * factor);
}
