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

static bool goes_in_bf16(qt_backend *backend, const qt_gemm *product) {
    bool are_bf16 = product->a.type == QT_BFLOAT16 && product->b.type == QT_BFLOAT16;
    // A thin product would spend what it saves on rounding its operands.
    bool repays = are_bf16 || (product->m >= FEW_ROWS / 2 && product->n >= FEW_ROWS / 2);
    return repays && !product->packed_b &&
           operand_type(backend, are_bf16 ? QT_BFLOAT16 : backend->precision) == QT_BFLOAT16;
}

static void gemm(qt_backend *backend, const qt_gemm *product) {
    // Without VNNI, 16-bit integers take two instructions, and gain nothing.
    if (goes_in_fixed_point(backend, product) && __builtin_cpu_supports("avx512vnni"))
        qt_avx512_vnni_gemm(backend, product);
    else if (goes_in_bf16(backend, product))
        qt_avx512_bf16_products.gemm(backend, product);
    else
        simd_gemm(backend, product);
}

static void linear_backward(qt_backend *backend, const qt_linear_gradients *g) {
    const qt_gemm dw = qt_gemm_for_dw(g);
    const qt_gemm dx = qt_gemm_for_dx(g);
    if (goes_in_bf16(backend, &dw) != goes_in_bf16(backend, &dx))
        qt_linear_backward_in_steps(backend, g);
    else if (goes_in_bf16(backend, &dw))
        qt_avx512_bf16_products.linear_backward(backend, g);
    else
        simd_linear_backward(backend, g);
}

static void batched_gemm(qt_backend *backend, const qt_batched_gemm *batch) {
    if (goes_in_bf16(backend, &batch->first))
        qt_avx512_bf16_products.batched_gemm(backend, batch);
    else
        simd_batched_gemm(backend, batch);
}

const qt_kernels qt_kernels_avx512 = {.name = "avx512",
                                      SIMD_ENTRIES,
                                      .operand_type = operand_type,
                                      .gemm = gemm,
                                      .linear_backward = linear_backward,
                                      .batched_gemm = batched_gemm,
                                      .packed_bytes = simd_packed_bytes,
                                      .pack = simd_pack};
#endif
