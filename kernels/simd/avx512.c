#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#include "kernels/simd/table.h"

const qt_kernels qt_kernels_avx512 = {.name = "avx512", SIMD_ENTRIES, SIMD_GEMM_ENTRIES};
#endif
