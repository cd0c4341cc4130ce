// The products that gain from AVX512-VNNI, compiled apart from the rest of the table.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#include "kernels/simd/coded_product.h"
#include "kernels/simd/fixed_gemm.h"

void qt_avx512_vnni_gemm(qt_backend *backend, const qt_gemm *gemm) {
    fixed_gemm(backend, gemm);
}

void qt_avx512_vnni_product(qt_backend *backend, const qt_coded_product *product) {
    coded_product(backend, product);
}
#endif
