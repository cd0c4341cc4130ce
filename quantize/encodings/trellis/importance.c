// How much each part of a matrix matters: about its row's importance times its column's. A row's is its
// weight in the objective times its mean square, and a column's is its mean square times its entry of the
// Hessian's D.
#include "quantize/encodings/trellis/search.h"

#include "base/numbers.h"
#include "quantize/ranking.h"

#include <float.h>
#include <math.h>
#include <string.h>

// An empty column's. With nothing measured, one that is all but empty may still weigh as much as any.
static const double LEAST_POWER = 1e-20, LEAST_UNMEASURED_POWER = 1e-60;

static float unit_of(const qt_objective *objective) {
    float largest = 0;
    for (int64_t row = 0; row < objective->size.rows; row++) {
        const float *values = qt_objective_row(objective, row);
#pragma omp simd reduction(max : largest)
        for (int64_t j = 0; j < objective->size.columns; j++)
            largest = fabsf(values[j]) > largest ? fabsf(values[j]) : largest;
    }
    int exponent = 0;
    frexpf(largest, &exponent);
    return ldexpf(1, (int)qt_min(-exponent, FLT_MAX_EXP - 1));
}

void qt_mean_of_rows(const qt_importance *found, const int64_t *rows, int64_t count, float *means) {
    int64_t columns = found->objective->size.columns;
    float share = found->unit / (float)count;
    memset(means, 0, (size_t)columns * sizeof *means);
    for (int64_t i = 0; i < count; i++) {
        const float *row = qt_objective_row(found->objective, rows ? rows[i] : i);
#pragma omp simd
        for (int64_t j = 0; j < columns; j++)
            means[j] += row[j] * share;
    }
}

double qt_row_energy(const qt_importance *found, int64_t row, const float *means) {
    int64_t columns = found->objective->size.columns;
    const float *values = qt_objective_row(found->objective, row);
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < columns; j++) {
        double value = values[j] * found->unit - means[j];
        sum += value * value * found->inverse_powers[j];
    }
    return sum / (double)columns;
}

// With nothing measured, a small row has as much say in the columns' powers as a large one.
static void measure_columns(const qt_importance *found) {
    const qt_objective *objective = found->objective;
    qt_matrix_size size = objective->size;
    for (int64_t row = 0; row < size.rows; row++) {
        double weight = objective->measured ? 1 : objective->row_weights[row];
        const float *values = qt_objective_row(objective, row);
#pragma omp simd
        for (int64_t j = 0; j < size.columns; j++) {
            double value = values[j] * found->unit - found->means[j];
            found->column_powers[j] += weight * value * value;
        }
    }
    double divisor = objective->measured ? (double)size.rows : DBL_MIN;
    for (int64_t j = 0; !objective->measured && j < size.columns; j++)
        divisor = fmax(divisor, found->column_powers[j]);
    for (int64_t j = 0; j < size.columns; j++) {
        found->column_powers[j] = fmax(found->column_powers[j] / divisor,
                                       objective->measured ? LEAST_POWER : LEAST_UNMEASURED_POWER);
        found->inverse_powers[j] = 1 / found->column_powers[j];
    }
}

// With the best scales, which trellis.c gives them, rows of importance I cost as if each had mean(√I)². That
// spends fewer bits on a group that is partly empty, at the cost of the rows that it has. With nothing
// measured, those are owed the same error as any other.
double qt_group_importance(const qt_objective *objective, const double *roots, int64_t count) {
    double mean = 0;
    double filled = 0;
    for (int64_t i = 0; i < count; i++) {
        mean += roots[i] / QT_TRELLIS_GROUP_ROWS;
        filled += (roots[i] > 0) / (double)QT_TRELLIS_GROUP_ROWS;
    }
    return objective->measured || filled == 0 ? mean * mean : mean * mean / filled;
}

qt_status qt_importance_measure(qt_importance *found, const qt_objective *objective, bool centred,
                                qt_error *err) {
    qt_matrix_size size = objective->size;
    *found = (qt_importance){objective, unit_of(objective),
                             .group_count = qt_ceil_div(size.rows, QT_TRELLIS_GROUP_ROWS)};
    double *rows = NULL;
    QT_TRY(QT_NEW(&found->arena, found->means, size.columns, err));
    QT_TRY(QT_NEW(&found->arena, found->column_powers, size.columns, err));
    QT_TRY(QT_NEW(&found->arena, found->inverse_powers, size.columns, err));
    QT_TRY(QT_NEW(&found->arena, found->row_energies, size.rows, err));
    QT_TRY(QT_NEW(&found->arena, found->ranking, size.rows, err));
    QT_TRY(QT_NEW(&found->arena, found->groups, found->group_count, err));
    QT_TRY(QT_NEW(&found->arena, rows, size.rows, err));
    if (centred)
        qt_mean_of_rows(found, NULL, size.rows, found->means);
    measure_columns(found);
    for (int64_t row = 0; row < size.rows; row++) {
        found->row_energies[row] = qt_row_energy(found, row, found->means);
        rows[row] = found->row_energies[row] * objective->row_weights[row];
    }
    QT_TRY(qt_rank_falling(rows, size.rows, found->ranking, err));
    for (int64_t first = 0; first < size.rows; first += QT_TRELLIS_GROUP_ROWS) {
        double roots[QT_TRELLIS_GROUP_ROWS];
        int64_t count = qt_min(QT_TRELLIS_GROUP_ROWS, size.rows - first);
        for (int64_t i = 0; i < count; i++)
            roots[i] = sqrt(rows[found->ranking[first + i]]);
        found->groups[first / QT_TRELLIS_GROUP_ROWS] =
            fmax(qt_group_importance(objective, roots, count), FLT_MIN);
    }
    return QT_OK;
}

void qt_importance_release(qt_importance *found) {
    qt_arena_release(&found->arena);
    *found = (qt_importance){0};
}

// Measured on Gaussian samples: the code is 1.1 to 1.4 times as far off as an ideal one.
double qt_trellis_distortion(double rate) {
    return rate > 0 ? fmin(1, (1.1 + 0.01 * rate) * exp2(-rate / 2)) : 1;
}
