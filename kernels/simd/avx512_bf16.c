// The products that need AVX512-BF16, compiled apart from the rest of the table.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#define PAIRED_PRODUCTS
#include "kernels/simd/linear_backward.h"

const qt_kernels qt_avx512_bf16_products = {
    .gemm = simd_gemm, .linear_backward = simd_linear_backward, .batched_gemm = simd_batched_gemm};
#endif
