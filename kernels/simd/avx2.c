// The table for AVX2 with FMA.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 8
#define TILE_ROWS 6
#include "kernels/simd/fixed_gemm.h"
#include "kernels/simd/table.h"

static void gemm(qt_backend *backend, const qt_gemm *product) {
    (goes_in_fixed_point(backend, product) ? fixed_gemm : simd_gemm)(backend, product);
}

const qt_kernels qt_kernels_avx2 = {.name = "avx2",
                                    SIMD_ENTRIES,
                                    .gemm = gemm,
                                    .linear_backward = simd_linear_backward,
                                    .batched_gemm = simd_batched_gemm,
                                    .packed_bytes = simd_packed_bytes,
                                    .pack = simd_pack};
#endif
