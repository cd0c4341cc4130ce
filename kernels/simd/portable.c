// Four lanes, which every 64-bit processor has, and OpenBLAS for the large products.
#define LANES 4
#define TILE_ROWS 6
#define BLAS_PRODUCTS
#include "kernels/simd/table.h"

static void gemm(qt_backend *backend, const qt_gemm *given) {
    qt_gemm product = *given;
    product.b = given->packed_b ? qt_rows(given->packed_b, given->n) : given->b;
    product.packed_b = NULL;
    if (product.a.type != QT_FLOAT32 || product.b.type != QT_FLOAT32) {
        simd_gemm(backend, &product);
        return;
    }
    qt_blas_gemm(backend, &product);
    if (product.epilogue)
        simd_activation(backend, product.epilogue);
}

const qt_kernels qt_kernels_portable = {.name = "portable",
                                        SIMD_ENTRIES,
                                        .gemm = gemm,
                                        .batched_gemm = simd_batched_gemm,
                                        .linear_backward = qt_linear_backward_in_steps,
                                        .packed_bytes = qt_reference_packed_bytes,
                                        .pack = qt_reference_pack};
