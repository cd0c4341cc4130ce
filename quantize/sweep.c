#include "quantize/sweep.h"

#include "base/transpose.h"

// Within a panel each residual is carried at once; beyond it, all of them in one product.
enum { LEAST_PANEL = 32 };

static double column_loss(const qt_sweep *sweep, int64_t step) {
    const float *residuals = sweep->targets + step * sweep->rows;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t row = 0; row < sweep->rows; row++)
        sum += (double)sweep->row_weights[row] * residuals[row] * residuals[row];
    return sum * sweep->inputs->weights[step];
}

// From the steps [first, end) to the `count` that follow them.
static void carry(const qt_sweep *sweep, int64_t first, int64_t end, int64_t count) {
    int64_t columns = sweep->inputs->size;
    if (!sweep->inputs->carry || !count)
        return;
    QT_RUN(sweep->quantizer->backend, gemm,
           &(qt_gemm){.m = count,
                      .n = sweep->rows,
                      .k = end - first,
                      .a = qt_transposed(sweep->inputs->carry + first * columns + end, columns),
                      .b = qt_rows(sweep->targets + first * sweep->rows, sweep->rows),
                      .c = sweep->targets + end * sweep->rows,
                      .c_stride = sweep->rows,
                      .accumulate = true});
}

qt_status qt_sweep_run(const qt_sweep *sweep, double *loss, qt_error *err) {
    int64_t columns = sweep->inputs->size;
    int64_t panel = qt_round_up(LEAST_PANEL, sweep->lookahead);
    for (int64_t first = 0; first < columns; first += panel) {
        QT_TRY(qt_check_stop(sweep->quantizer->reporter, err));
        int64_t end = qt_min(first + panel, columns);
        for (int64_t step = first; step < end; step++) {
            sweep->code(sweep, step);
            *loss += column_loss(sweep, step);
            carry(sweep, step, step + 1, end - step - 1);
        }
        carry(sweep, first, end, columns - end);
    }
    return qt_backend_check(sweep->quantizer->backend, err);
}

qt_status qt_sweep_prepare(qt_sweep *sweep, const qt_quantizer *quantizer, const qt_guide *guide,
                           qt_arena *arena, qt_error *err) {
    sweep->quantizer = quantizer;
    sweep->inputs = &guide->inputs;
    sweep->rows = guide->size.rows;
    sweep->row_weights = guide->row_weights;
    QT_TRY(QT_NEW(arena, sweep->targets, guide->size.rows * guide->size.columns, err));
    qt_transpose(guide->matrix, guide->size.rows, guide->size.columns, sweep->targets);
    return QT_OK;
}
