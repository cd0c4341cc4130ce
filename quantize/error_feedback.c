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

// From the steps [first, middle) to those from there to `end`.
static void feed_back(const qt_feedback *feedback, qt_matrix factors, int64_t first, int64_t middle,
                      int64_t end) {
    qt_multiply(feedback->quantizer->backend, middle - first >= QT_PANEL_STEPS / 2,
                &(qt_gemm){end - middle, feedback->rows, middle - first, factors,
                           qt_rows(feedback->targets + first * feedback->rows, feedback->rows),
                           .c = feedback->targets + middle * feedback->rows, .c_stride = feedback->rows,
                           .accumulate = true});
}

static void subtract_from(float *out, const float *x, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = x[i] - out[i];
}

// Steps of one panel, by halves, so that most of the feedback is in large products. `fed` turns from W into
// target - W.
static void code_steps(const qt_feedback *feedback, int64_t first, int64_t end, float *fed, double *loss) {
    const qt_hessian_factor *factor = feedback->hessian;
    if (end - first == 1) {
        subtract_from(fed, feedback->targets + first * feedback->rows, feedback->rows);
        feedback->code(feedback, first);
        *loss += column_loss(feedback, first);
        return;
    }
    int64_t half = end - first > factor->needs.joint ? factor->needs.joint : 1;
    while (first + 2 * half < end)
        half *= 2;
    code_steps(feedback, first, first + half, fed, loss);
    feed_back(feedback, qt_transposed(qt_within_panel(factor, first, first + half), factor->panel), first,
              first + half, end);
    code_steps(feedback, first + half, end, fed + half * feedback->rows, loss);
}

// Its targets end as decoded - W, which is (target - W) - residual.
static void code_panel(const qt_feedback *feedback, int64_t first, int64_t end, float *fed, double *loss) {
    const qt_hessian_factor *factor = feedback->hessian;
    float *targets = feedback->targets + first * feedback->rows;
    int64_t count = (end - first) * feedback->rows;
    memcpy(fed, targets, (size_t)count * sizeof *fed);
    if (first)
        feed_back(feedback, qt_transposed(factor->between + first, factor->size), 0, first, end);
    code_steps(feedback, first, end, fed, loss);
    subtract_from(targets, fed, count);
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
