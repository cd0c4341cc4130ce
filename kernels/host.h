// What the tables for the processor share: ordinary memory, work space, and the tables themselves.
#pragma once

#include "kernels/kernels.h"

void *qt_host_allocate(qt_backend *backend, size_t bytes);
void qt_host_deallocate(qt_backend *backend, void *memory);
void qt_host_copy(qt_backend *backend, void *to, const void *from, size_t bytes);
void qt_host_zero(qt_backend *backend, void *memory, size_t bytes);

#define QT_HOST_MEMORY_ENTRIES                                                           \
    .host_memory = true, .allocate = qt_host_allocate, .deallocate = qt_host_deallocate, \
    .upload = qt_host_copy, .download = qt_host_copy, .copy = qt_host_copy, .zero = qt_host_zero

// Work space until the next call. NULL, and remembered in the back end, when memory runs out.
float *qt_host_scratch(qt_backend *backend, int64_t floats);

// Waking a thread costs about as much as some thousands of simple steps, so small work stays on one.
static inline int qt_host_threads(const qt_backend *backend, int64_t steps) {
    int64_t useful = 1 + steps / 16384;
    return useful < backend->threads ? (int)useful : backend->threads;
}

// The Viterbi search of a ring, with QT_VITERBI_SPACE(longest) costs of work space.
typedef void qt_ring_searcher(const qt_viterbi *search, int64_t ring, uint16_t *space);
void qt_search_rings(qt_backend *backend, const qt_viterbi *search, qt_ring_searcher *searcher);

// False if OpenBLAS is not installed.
bool qt_blas_load(void);
// OpenBLAS on our threads, once it is loaded, for float32 without an epilogue. Its packed form is the
// reference's.
void qt_blas_gemm(qt_backend *backend, const qt_gemm *gemm);

extern const qt_kernels qt_avx512_bf16_products; // it has only the dense products
void qt_avx512_vnni_gemm(qt_backend *backend, const qt_gemm *gemm);
void qt_avx512_vnni_product(qt_backend *backend, const qt_coded_product *product);
void qt_avx512_vbmi_product(qt_backend *backend, const qt_coded_product *product);

extern const qt_kernels qt_kernels_reference, qt_kernels_portable, qt_kernels_neon, qt_kernels_avx2,
    qt_kernels_avx512;
