// The table for AVX-512.
#include "kernels/host.h"

#ifdef __x86_64__
#define LANES 16
#define TILE_ROWS 8
#include "kernels/simd/table.h"

// Intel's bf16 dot product does no more in a cycle than its float32 FMA, and AMD's does twice as much.
static qt_product_type operand_type(qt_backend *backend, qt_product_type precision) {
    (void)backend;
    bool is_faster = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
    return precision != QT_FLOAT32 && is_faster ? QT_BFLOAT16 : QT_FLOAT32;
}

static void gemm(qt_backend *backend, const qt_gemm *product) {
    bool are_bf16 = product->a.type == QT_BFLOAT16 && product->b.type == QT_BFLOAT16;
    // A thin product would spend what it saves on rounding its operands.
    bool repays = are_bf16 || (product->m >= FEW_ROWS / 2 && product->n >= FEW_ROWS / 2);
    if (repays && !product->packed_b &&
        operand_type(backend, are_bf16 ? QT_BFLOAT16 : backend->precision) == QT_BFLOAT16)
        qt_avx512_bf16_gemm(backend, product);
    else
        simd_gemm(backend, product);
}

const qt_kernels qt_kernels_avx512 = {.name = "avx512",
                                      SIMD_ENTRIES,
                                      .operand_type = operand_type,
                                      .gemm = gemm,
                                      .packed_bytes = simd_packed_bytes,
                                      .pack = simd_pack};
#endif
