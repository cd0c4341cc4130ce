// The one kernel that needs AVX512-BF16, compiled apart from the rest of the table.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#define PAIRED_PRODUCTS
#include "kernels/simd/gemm.h"

void qt_avx512_bf16_gemm(qt_backend *backend, const qt_gemm *gemm) {
    simd_gemm(backend, gemm);
}
#endif
