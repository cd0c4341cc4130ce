// A layer's backward pass as one round of work. Its two products are equally large, so each gets half of the
// threads, and fewer of them pack the same operands. The bias's sums fill the time that dx is done earlier.
#pragma once

#include "kernels/simd/gemm.h"
#include "kernels/simd/sums.h"

typedef struct backward_parts {
    product_parts dw, dx;
    summands bias;
    int64_t rows, bias_rows; // in all, and of one part
} backward_parts;

static void do_backward_part(void *context, int64_t index, int thread) {
    backward_parts *p = context;
    if (index < p->dw.count) {
        multiply_part(&p->dw, index, thread);
    } else if (index < p->dw.count + p->dx.count) {
        multiply_part(&p->dx, index - p->dw.count, thread);
    } else {
        int64_t first = (index - p->dw.count - p->dx.count) * p->bias_rows;
        for (int64_t row = first; row < qt_min(first + p->bias_rows, p->rows); row += TASK_ROWS)
            add_some_rows(&p->bias, row, qt_min(row + TASK_ROWS, p->rows), thread);
    }
}

static inline void simd_linear_backward(qt_backend *backend, const qt_linear_gradients *g) {
    int threads = qt_host_threads(backend, g->rows * g->inputs * g->outputs / 8);
    if (threads % 2 || !g->dx || !g->dw) {
        qt_linear_backward_in_steps(backend, g);
        return;
    }
    int64_t partials = g->d_bias ? qt_ceil_div(g->rows, TASK_ROWS) : 0;
    int64_t for_products = (int64_t)threads * GEMM_SCRATCH_FLOATS;
    float *scratch = qt_host_scratch(backend, for_products + partials * g->outputs);
    if (!scratch)
        return;
    const qt_gemm dw = qt_gemm_for_dw(g);
    const qt_gemm dx = qt_gemm_for_dx(g);
    int half = threads / 2;
    backward_parts parts = {cut_product(&dw, half, 1, scratch),
                            cut_product(&dx, half, 1, scratch),
                            {g->exact_dy, scratch + for_products, .width = g->outputs},
                            g->rows,
                            qt_ceil_div(partials, half) * TASK_ROWS};
    qt_parallel(threads, parts.dw.count + parts.dx.count + (partials ? half : 0), do_backward_part, &parts);
    for (int64_t i = 0; i < partials; i++)
        add_to(g->d_bias, 1, parts.bias.sums + i * g->outputs, g->outputs);
}
