// The products that need AVX512-BF16, compiled apart from the rest of the table.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#define PAIRED_PRODUCTS
#include "kernels/simd/gemm.h"

void qt_avx512_bf16_gemm(qt_backend *backend, const qt_gemm *gemm) {
    simd_gemm(backend, gemm);
}

void qt_avx512_bf16_gemm_pair(qt_backend *backend, const qt_gemm pair[2]) {
    simd_gemm_pair(backend, pair);
}
#endif
