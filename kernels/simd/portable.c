// Four lanes, which every 64-bit processor has, and OpenBLAS for the large products.
#define LANES 4
#define TILE_ROWS 6
#define BLAS_PRODUCTS
#include "kernels/simd/table.h"

const qt_kernels qt_kernels_portable = {.name = "portable",
                                        SIMD_ENTRIES,
                                        .gemm = qt_blas_gemm,
                                        .packed_bytes = qt_reference_packed_bytes,
                                        .pack = qt_reference_pack};
