// First H = R R^T is solved for an upper triangular R, a panel of columns at a time, from the last to the
// first. With A as the panel's columns of H, less the product of the later columns of R,
//
//     V = the inverse of the factor of A's own block        R[above, panel] = A[above] V^T
//
// Then K = -R V, U = I - V / V's diagonal, and D = 1 / V's diagonal^2. A and R are kept negated, so that all
// products add. Rounding the long ones to fixed point only gives the factor of a nearby R R^T.
#include "quantize/hessian_factor.h"

#include "base/numbers.h"
#include "base/threads.h"
#include "quantize/ranking.h"

#include <math.h>
#include <string.h>

enum { DAMPING_TRIES = 6, GATHERED_ROWS = 256 };

// Shares of an input's own power and of a typical input's. The second also keeps some bits for an input that
// the data never stirred.
static const double LEAST_DAMPING = 0.005;
static const double DAMPING_PER_INPUT_AND_SAMPLE = 0.6;

double qt_typical(const float *values, int64_t count, int64_t stride) {
    double roots = 0;
    for (int64_t i = 0; i < count; i++)
        roots += sqrt(fmax(values[i * stride], 0));
    roots /= (double)count;
    return roots > 0 && isfinite(roots) ? roots * roots : 1;
}

typedef struct factoring {
    const qt_hessian_factor *factor;
    qt_backend *backend;
    const float *hessian;
    double unit, damping;
    int64_t *steps;     // of each column
    int64_t first, end; // of the panel
    float *columns;     // -A [end, panel]
    float *products;    // [panel, panel]
} factoring;

static void gather_rows(const void *context, int64_t top, int64_t bottom, int thread) {
    (void)thread;
    const factoring *f = context;
    const int64_t *order = f->factor->order + f->first;
    int64_t n = f->factor->size;
    double scale = -1 / f->unit;
    for (int64_t i = top; i < bottom; i++) {
        if (f->steps[i] >= f->end)
            continue;
        float *row = f->columns + f->steps[i] * f->factor->panel;
        for (int64_t j = 0; j < f->end - f->first; j++)
            row[j] = (float)(scale * f->hessian[qt_max(i, order[j]) * n + qt_min(i, order[j])]);
        if (f->steps[i] >= f->first)
            row[f->steps[i] - f->first] += (float)(f->damping * (row[f->steps[i] - f->first] - 1));
    }
}

// From a block of -A, which it spoils, to the upper triangle of its V. With the block's halves as 1 and 2,
//   G = -A12 V22^T        V11 comes from A11 - G G^T        V12 = V11 G V22
// A block that is not positive definite leaves a value that is not finite on V's diagonal.
static void invert_block(const factoring *f, float *a, int64_t size, float *v, float *g) {
    if (size == 1) {
        *v = 1 / sqrtf(-*a);
        return;
    }
    int64_t stride = f->factor->panel;
    int64_t first = size / 2;
    int64_t second = size - first;
    int64_t corner = first * (stride + 1);
    invert_block(f, a + corner, second, v + corner, g + corner);
    qt_multiply(f->backend, false,
                &(qt_gemm){first, second, second, qt_rows(a + first, stride),
                           qt_transposed(v + corner, stride), .c = g + first, .c_stride = stride});
    qt_multiply(f->backend, false,
                &(qt_gemm){first, first, second, qt_rows(g + first, stride), qt_transposed(g + first, stride),
                           .c = a, .c_stride = stride, .accumulate = true});
    invert_block(f, a, first, v, g);
    qt_multiply(f->backend, false,
                &(qt_gemm){first, second, second, qt_rows(g + first, stride), qt_rows(v + corner, stride),
                           .c = a + first, .c_stride = stride});
    qt_multiply(f->backend, false,
                &(qt_gemm){first, second, first, qt_rows(v, stride), qt_rows(a + first, stride),
                           .c = v + first, .c_stride = stride});
}

// Leaves V in `within` and -R in `between`. False if the Hessian is not positive definite.
static bool factor_panel(factoring *f) {
    const qt_hessian_factor *factor = f->factor;
    int64_t n = factor->size;
    int64_t stride = factor->panel;
    int64_t width = f->end - f->first;
    qt_parallel_ranges(f->backend->threads, n, GATHERED_ROWS, gather_rows, f);
    const float *later = factor->between + f->end;
    if (f->end < n)
        qt_multiply(f->backend, true,
                    &(qt_gemm){f->end, width, n - f->end, qt_rows(later, n),
                               qt_transposed(later + f->first * n, n), .c = f->columns, .c_stride = stride,
                               .accumulate = true});
    float *v = factor->within + f->first * stride;
    invert_block(f, f->columns + f->first * stride, width, v, f->products);
    for (int64_t i = 0; i < width; i++) {
        float *d = &factor->diagonal[f->first + i];
        *d = (float)(f->unit / v[i * stride + i] / v[i * stride + i]);
        if (!(isfinite(*d) && isfinite(v[i * stride + i])))
            return false;
    }
    if (f->first)
        qt_multiply(f->backend, false,
                    &(qt_gemm){f->first, width, width, qt_rows(f->columns, stride), qt_transposed(v, stride),
                               .c = factor->between + f->first, .c_stride = n});
    return true;
}

// From -R and V to K and U.
static void finish_panel(const factoring *f, int64_t first) {
    const qt_hessian_factor *factor = f->factor;
    int64_t n = factor->size;
    int64_t stride = factor->panel;
    int64_t width = qt_min(stride, n - first);
    float *v = factor->within + first * stride;
    for (int64_t i = 0; i < first; i++)
        memcpy(f->columns + i * stride, factor->between + i * n + first, (size_t)width * sizeof(float));
    if (first)
        qt_multiply(f->backend, false,
                    &(qt_gemm){first, width, width, qt_rows(f->columns, stride), qt_rows(v, stride),
                               .c = factor->between + first, .c_stride = n});
    for (int64_t i = 0; i < width; i++, v += stride) {
        float scale = -1 / v[i];
        v[i] = 0;
#pragma omp simd
        for (int64_t j = i + 1; j < width; j++)
            v[j] *= scale;
    }
}

static qt_status try_damping(factoring *f, const qt_reporter *reporter, bool *positive, qt_error *err) {
    const qt_hessian_factor *factor = f->factor;
    *positive = true;
    for (f->end = factor->size; *positive && f->end > 0; f->end = f->first) {
        QT_TRY(qt_check_stop(reporter, err));
        f->first = (f->end - 1) / factor->panel * factor->panel;
        *positive = factor_panel(f);
    }
    for (int64_t first = 0; *positive && !factor->needs.only_diagonal && first < factor->size;
         first += factor->panel)
        finish_panel(f, first);
    return qt_backend_check(f->backend, err);
}

// As with GPTQ's act-order, the columns that matter most go first, while there are many left to make up for
// their errors.
static qt_status sort_columns(const qt_hessian_factor *factor, const float *hessian, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    double *powers = NULL;
    QT_TRY(QT_NEW(&scratch, powers, factor->size, err));
    for (int64_t j = 0; j < factor->size; j++)
        powers[j] = hessian[j * (factor->size + 1)];
    return qt_rank_falling(powers, factor->size, factor->order, err);
}

qt_status qt_factor_nothing(qt_hessian_factor *factor, int64_t size, int64_t joint, qt_error *err) {
    qt_hessian_factor_release(factor);
    factor->needs.joint = joint;
    factor->panel = qt_min(QT_PANEL_STEPS / joint * joint, size);
    QT_TRY(QT_NEW(&factor->arena, factor->order, size, err));
    QT_TRY(QT_NEW(&factor->arena, factor->diagonal, size, err));
    for (int64_t j = 0; j < size; j++) {
        factor->order[j] = j;
        factor->diagonal[j] = 1;
    }
    factor->size = size;
    return QT_OK;
}

// If no damping helps, which takes statistics that are not finite, the inputs count as unknown.
static qt_status factor_anew(qt_hessian_factor *factor, const qt_quantizer *quantizer, const float *hessian,
                             double samples, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    int64_t n = factor->size;
    double damping = LEAST_DAMPING + DAMPING_PER_INPUT_AND_SAMPLE * (double)n / fmax(samples, 1);
    factoring f = {factor, quantizer->backend, hessian, qt_typical(hessian, n, n + 1),
                   .damping = fmin(damping, 1)};
    if (factor->needs.sorts_columns)
        QT_TRY(sort_columns(factor, hessian, err));
    factor->between = factor->room;
    if (!factor->room)
        QT_TRY(QT_NEW(&factor->arena, factor->between, n * n, err));
    QT_TRY(QT_NEW(&factor->arena, factor->within, n * factor->panel, err));
    QT_TRY(QT_NEW(&scratch, f.steps, n, err));
    QT_TRY(QT_NEW(&scratch, f.columns, n * factor->panel, err));
    QT_TRY(QT_NEW(&scratch, f.products, factor->panel * factor->panel, err));
    for (int64_t step = 0; step < n; step++)
        f.steps[factor->order[step]] = step;
    bool positive = false;
    for (int attempt = 0; !positive && attempt < DAMPING_TRIES; attempt++) {
        QT_TRY(try_damping(&f, quantizer->reporter, &positive, err));
        f.damping *= 10;
    }
    for (int64_t j = 0; !positive && j < n; j++)
        factor->diagonal[j] = 1;
    if (!positive || factor->needs.only_diagonal)
        factor->within = factor->between = NULL;
    return QT_OK;
}

qt_status qt_factor_hessian(qt_hessian_factor *factor, const qt_quantizer *quantizer, const float *hessian,
                            int64_t size, double samples, qt_factor_needs needs, qt_error *err) {
    if (factor->size == size && factor->needs.sorts_columns == needs.sorts_columns &&
        factor->needs.only_diagonal == needs.only_diagonal && factor->needs.joint == needs.joint)
        return QT_OK;
    QT_TRY(qt_factor_nothing(factor, size, needs.joint, err));
    factor->needs = needs;
    qt_status status = factor_anew(factor, quantizer, hessian, samples, err);
    if (status != QT_OK)
        qt_hessian_factor_release(factor);
    return status;
}

void qt_hessian_factor_release(qt_hessian_factor *factor) {
    qt_arena_release(&factor->arena);
    *factor = (qt_hessian_factor){.room = factor->room};
}

// x[:, panel] *= I - U or its transpose, for each panel
static qt_status undo_panels(const qt_hessian_factor *factor, qt_backend *backend, bool transposed, float *x,
                             int64_t rows, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    int64_t n = factor->size;
    float *negated = NULL;
    QT_TRY(QT_NEW(&scratch, negated, rows * factor->panel, err));
    for (int64_t first = 0; first < n; first += factor->panel) {
        int64_t width = qt_min(factor->panel, n - first);
        for (int64_t row = 0; row < rows; row++)
#pragma omp simd
            for (int64_t j = 0; j < width; j++)
                negated[row * width + j] = -x[row * n + first + j];
        qt_matrix u = qt_rows(qt_within_panel(factor, first, first), factor->panel);
        qt_multiply(backend, false,
                    &(qt_gemm){rows, width, width, qt_rows(negated, width), transposed ? qt_flipped(u) : u,
                               .c = x + first, .c_stride = n, .accumulate = true});
    }
    return QT_OK;
}

qt_status qt_divide_by_transposed_factor(const qt_hessian_factor *factor, qt_backend *backend, float *x,
                                         int64_t rows, qt_error *err) {
    int64_t n = factor->size;
    for (int64_t end = (n - 1) / factor->panel * factor->panel; end > 0; end -= factor->panel) {
        int64_t first = end - factor->panel;
        qt_multiply(backend, true,
                    &(qt_gemm){rows, factor->panel, n - end, qt_rows(x + end, n),
                               qt_transposed(factor->between + first * n + end, n), .c = x + first,
                               .c_stride = n, .accumulate = true});
    }
    QT_TRY(undo_panels(factor, backend, true, x, rows, err));
    return qt_backend_check(backend, err);
}

qt_status qt_divide_by_factor(const qt_hessian_factor *factor, qt_backend *backend, float *x, int64_t rows,
                              qt_error *err) {
    int64_t n = factor->size;
    QT_TRY(undo_panels(factor, backend, false, x, rows, err));
    for (int64_t first = factor->panel; first < n; first += factor->panel)
        qt_multiply(backend, true,
                    &(qt_gemm){rows, qt_min(factor->panel, n - first), first, qt_rows(x, n),
                               qt_rows(factor->between + first, n), .c = x + first, .c_stride = n,
                               .accumulate = true});
    return qt_backend_check(backend, err);
}
