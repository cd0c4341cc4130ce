#include "quantize/error_feedback.h"

#include "base/numbers.h"

#include <string.h>

static double column_loss(const qt_feedback *feedback, int64_t step) {
    const float *residuals = feedback->targets + step * feedback->rows;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t row = 0; row < feedback->rows; row++)
        sum += (double)feedback->row_weights[row] * residuals[row] * residuals[row];
    return sum * feedback->hessian->diagonal[step];
}

// To the `count` steps from `to` on, from the steps [first, to).
static void feed_back(const qt_feedback *feedback, qt_matrix factors, int64_t first, int64_t to,
                      int64_t count) {
    if (count && first < to)
        qt_multiply(feedback->quantizer->backend, to - first > QT_FEEDBACK_RUN,
                    &(qt_gemm){count, feedback->rows, to - first, factors,
                               qt_rows(feedback->targets + first * feedback->rows, feedback->rows),
                               .c = feedback->targets + to * feedback->rows, .c_stride = feedback->rows,
                               .accumulate = true});
}

static void feed_within_panel(const qt_feedback *feedback, int64_t first, int64_t to, int64_t end) {
    const qt_hessian_factor *factor = feedback->hessian;
    feed_back(feedback, qt_transposed(qt_within_panel(factor, first, to), factor->panel), first, to,
              end - to);
}

static void subtract_from(float *out, const float *x, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = x[i] - out[i];
}

// Within a run each residual is fed back at once; beyond it, all of them in one product. The panel's targets
// end as decoded - W, which is (target - W) - residual.
static void code_panel(const qt_feedback *feedback, int64_t first, int64_t end, float *fed, double *loss) {
    const qt_hessian_factor *factor = feedback->hessian;
    int64_t rows = feedback->rows;
    float *targets = feedback->targets + first * rows;
    memcpy(fed, targets, (size_t)((end - first) * rows) * sizeof *fed);
    feed_back(feedback, qt_transposed(factor->between + first, factor->size), 0, first, end - first);
    int64_t run = qt_round_up(QT_FEEDBACK_RUN, factor->needs.joint);
    for (int64_t start = first; start < end; start += run) {
        int64_t stop = qt_min(start + run, end);
        for (int64_t step = start; step < stop; step++) {
            subtract_from(fed + (step - first) * rows, feedback->targets + step * rows, rows);
            feedback->code(feedback, step);
            *loss += column_loss(feedback, step);
            feed_within_panel(feedback, step, step + 1, stop);
        }
        feed_within_panel(feedback, start, stop, end);
    }
    subtract_from(targets, fed, (end - first) * rows);
}

qt_status qt_feedback_run(const qt_feedback *feedback, double *loss, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    const qt_hessian_factor *factor = feedback->hessian;
    float *fed = NULL;
    if (factor->within)
        QT_TRY(QT_NEW(&scratch, fed, factor->panel * feedback->rows, err));
    for (int64_t first = 0; first < factor->size; first += factor->panel) {
        QT_TRY(qt_check_stop(feedback->quantizer->reporter, err));
        int64_t end = qt_min(first + factor->panel, factor->size);
        if (fed)
            code_panel(feedback, first, end, fed, loss);
        for (int64_t step = first; !fed && step < end; step++) {
            feedback->code(feedback, step);
            *loss += column_loss(feedback, step);
        }
    }
    return qt_backend_check(feedback->quantizer->backend, err);
}

static void gather_steps(const qt_objective *objective, float *targets) {
    enum { TILE = 16 };
    qt_matrix_size size = objective->size;
    for (int64_t top = 0; top < size.rows; top += TILE)
        for (int64_t step = 0; step < size.columns; step++)
            for (int64_t row = top; row < qt_min(top + TILE, size.rows); row++)
                targets[step * size.rows + row] =
                    objective->matrix[row * size.columns + objective->hessian.order[step]];
}

qt_status qt_feed_back_matrix(const qt_quantizer *quantizer, const qt_objective *objective,
                              qt_feedback feedback, double *loss, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    feedback.quantizer = quantizer;
    feedback.hessian = &objective->hessian;
    feedback.rows = objective->size.rows;
    feedback.row_weights = objective->row_weights;
    QT_TRY(QT_NEW(&scratch, feedback.targets, objective->size.rows * objective->size.columns, err));
    gather_steps(objective, feedback.targets);
    return qt_feedback_run(&feedback, loss, err);
}
