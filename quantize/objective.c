#include "quantize/objective.h"

#include "base/transpose.h"
#include "quantize/drift.h"
#include "quantize/value_summary.h"

#include <math.h>

static const double LEAST_ROW_WEIGHT = 0.04;
static const double LEAST_IMPORTANCE = 0.01;
// Of mean squares: the range of a trellis code's wide scales, and that in which a column is still of any use.
static const double LEAST_ROW_SHARE = 0x1p-168;
static const double LEAST_COLUMN_SHARE = 0x1p-40;

static qt_status weigh_rows(qt_objective *objective, const float *measured, qt_error *err) {
    float *weights = NULL;
    QT_TRY(QT_NEW(&objective->arena, weights, objective->size.rows, err));
    double least = measured ? LEAST_ROW_WEIGHT * qt_typical(measured, objective->size.rows, 1) : 1;
    for (int64_t row = 0; row < objective->size.rows; row++)
        weights[row] = (float)(least + (measured && isfinite(measured[row]) ? measured[row] : 0));
    objective->row_weights = weights;
    return QT_OK;
}

// Weights may be small because a norm comes after them, or because their inputs are large. With nothing
// measured, each row therefore counts by the inverse of its mean square, which gives all the same relative
// error. So do the columns that are smaller than usual.
static qt_status weigh_by_size(const qt_objective *objective, float *row_weights, float *column_weights,
                               qt_error *err) {
    qt_matrix_size size = objective->size;
    QT_AUTO(qt_arena) scratch = {0};
    double *energies = NULL;
    float *powers = NULL;
    QT_TRY(QT_NEW(&scratch, energies, size.rows, err));
    QT_TRY(QT_NEW(&scratch, powers, size.columns, err));
    double largest = 0;
    double least = INFINITY;
    for (int64_t row = 0; row < size.rows; row++) {
        energies[row] = qt_add_column_shares(qt_objective_row(objective, row), size.columns, powers);
        largest = fmax(largest, energies[row]);
        least = energies[row] > 0 ? fmin(least, energies[row]) : least;
    }
    least = fmax(least, largest * LEAST_ROW_SHARE);
    double middle = sqrt(least) * sqrt(largest); // keeps the weights within a float's range
    for (int64_t row = 0; row < size.rows; row++)
        row_weights[row] = energies[row] > 0 ? (float)(middle / fmax(energies[row], least)) : 1;
    double usual = qt_typical(powers, size.columns, 1);
    for (int64_t j = 0; j < size.columns; j++)
        column_weights[j] =
            powers[j] > 0 && powers[j] < usual ? (float)(1 / fmax(powers[j] / usual, LEAST_COLUMN_SHARE)) : 1;
    return QT_OK;
}

static qt_status weigh_unmeasured(qt_objective *objective, bool across, qt_error *err) {
    qt_matrix_size size = objective->size;
    float *weights = NULL;
    QT_TRY(QT_NEW(&objective->arena, weights, size.rows, err));
    objective->row_weights = weights;
    if (!across)
        return weigh_by_size(objective, weights, objective->hessian.diagonal, err);
    QT_AUTO(qt_bytes) turned = {0};
    QT_TRY(qt_bytes_allocate(&turned, (size_t)(size.rows * size.columns) * sizeof(float), err));
    qt_transpose(objective->matrix, size.rows, size.columns, turned.owned);
    return weigh_by_size(&(qt_objective){{size.columns, size.rows}, .matrix = turned.owned},
                         objective->hessian.diagonal, weights, err);
}

// An importance matrix has nothing on the outputs, so the rows still count by their size.
static void weigh_by_importance(qt_objective *objective, const qt_layer_statistics *statistics) {
    int64_t n = objective->size.columns;
    double unit =
        qt_typical(statistics->importance, statistics->matrices * n, 1) * (double)statistics->matrices;
    for (int64_t j = 0; j < n; j++) {
        double sum = 0;
        for (int64_t matrix = 0; matrix < statistics->matrices; matrix++)
            sum += statistics->importance[matrix * n + j];
        objective->hessian.diagonal[j] = (float)(sum / unit + LEAST_IMPORTANCE);
    }
}

qt_status qt_objective_make(qt_objective *objective, const qt_quantizer *quantizer, qt_factor_needs needs,
                            qt_row_chunks *chunk, bool across, const qt_layer_statistics *statistics,
                            qt_error *err) {
    int64_t n = chunk->view.size.columns;
    *objective =
        (qt_objective){{chunk->rows, n}, statistics && statistics->hessian, chunk, .matrix = chunk->values};
    if (!statistics || !statistics->hessian) {
        QT_TRY(qt_factor_nothing(&objective->hessian, n, needs.joint, err));
        QT_TRY(weigh_unmeasured(objective, across, err));
        if (statistics)
            weigh_by_importance(objective, statistics);
        return QT_OK;
    }
    QT_TRY(weigh_rows(objective, statistics->row_weights, err));
    qt_hessian_factor *factor = statistics->factor ? statistics->factor : &objective->hessian;
    QT_TRY(qt_factor_hessian(factor, quantizer, statistics->hessian, n, statistics->samples, needs, err));
    if (statistics->factor) {
        objective->hessian = *factor;
        objective->hessian.arena = (qt_arena){0};
    }
    return statistics->drift[0] && factor->within ? qt_correct_drift(objective, quantizer, statistics, err)
                                                  : QT_OK;
}

void qt_objective_release(qt_objective *objective) {
    qt_hessian_factor_release(&objective->hessian);
    qt_arena_release(&objective->arena);
    *objective = (qt_objective){0};
}
