// A Hessian H [n, n], damped and factored for error feedback. A step is a place in `order`, the order in
// which columns are coded, and a panel is a run of steps. By steps,
//
//     H = M D M^T        M = (I - K) * the block diagonal of (I - U[panel])^-1
//
// D is diagonal, and M is upper triangular with ones on its diagonal: the Cholesky factor, found from the
// last step back. K has the blocks above the panels' own. GPTQ works with M's inverse, which would double the
// work of factoring, so here only each panel's block is inverted, as in the block LDL of QuIP# (Tseng et al.,
// 2024).
#pragma once

#include "quantize/tensor.h"

enum { QT_PANEL_STEPS = 256 };

typedef struct qt_factor_needs {
    bool sorts_columns; // they can be coded in any order
    bool only_diagonal; // D will do
    int64_t joint;      // so many columns are coded at once, up to QT_PANEL_STEPS; panels do not part them
} qt_factor_needs;

// A zeroed value holds none yet. The layers that read one input can share it.
struct qt_hessian_factor {
    float *room; // optional: [n, n], to be written above its diagonal. It may be the Hessian itself
    qt_factor_needs needs;
    int64_t size, panel; // the last panel may have fewer steps
    int64_t *order;      // the matrix's column at each step
    float *diagonal;     // D
    float *within;       // [size, panel]: each U, above its diagonal; NULL if there is nothing to feed back
    float *between;      // K [size, size]; the rest of it holds anything
    qt_arena arena;
};

// Reads the Hessian on and below its diagonal. It keeps a factor that it holds, if that meets the needs.
qt_status qt_factor_hessian(qt_hessian_factor *factor, const qt_quantizer *quantizer, const float *hessian,
                            int64_t size, double samples, qt_factor_needs needs, qt_error *err);
// That of the identity.
qt_status qt_factor_nothing(qt_hessian_factor *factor, int64_t size, int64_t joint, qt_error *err);
void qt_hessian_factor_release(qt_hessian_factor *factor);

// U from one step to a later one of its panel. The steps after that one follow it in memory.
static inline const float *qt_within_panel(const qt_hessian_factor *factor, int64_t step, int64_t later) {
    return factor->within + step * factor->panel + later % factor->panel;
}

// In place, for x [rows, size] by step: x M^-T, and x M^-1.
qt_status qt_divide_by_transposed_factor(const qt_hessian_factor *factor, qt_backend *backend, float *x,
                                         int64_t rows, qt_error *err);
qt_status qt_divide_by_factor(const qt_hessian_factor *factor, qt_backend *backend, float *x, int64_t rows,
                              qt_error *err);

// A long product may be made in fixed point. One with a panel's inverse may not, since its terms cancel.
static inline void qt_multiply(qt_backend *backend, bool in_fixed_point, const qt_gemm *product) {
    bool before = backend->fixed_point;
    backend->fixed_point = in_fixed_point;
    QT_RUN(backend, gemm, product);
    backend->fixed_point = before;
}

// A mean that a few huge values cannot carry away; 1 if all are 0.
double qt_typical(const float *values, int64_t count, int64_t stride);
