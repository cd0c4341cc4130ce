#include "quantize/drift.h"

#include "base/numbers.h"

#include <math.h>
#include <string.h>

enum { SAMPLE = QT_DRIFT_SAMPLE_ROWS, SUMMED_ROWS = 512, LEAST_BIN_STEPS = 8, BINS = 64 };

typedef struct corrector {
    const qt_objective *objective;
    const qt_layer_statistics *statistics;
    qt_backend *backend;
    float *weights, *sums; // for the drift of inputs: [a band's rows, columns] and [SUMMED_ROWS, columns]
    float *row;
} corrector;

static void add_with_sign(const float *first, float sign, const float *second, int64_t count, float *out) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        out[i] = first[i] + sign * second[i];
}

// out = some rows of (the first half's drift + sign * the second's) M^-T, whose columns are uncorrelated
static qt_status whiten(const corrector *c, const int64_t *rows, int64_t count, float sign, float *out,
                        qt_error *err) {
    const qt_hessian_factor *factor = &c->objective->hessian;
    const float *const *drift = c->statistics->drift;
    int64_t n = factor->size;
    for (int64_t i = 0; i < count; i++)
        if (c->weights)
            memcpy(c->weights + i * n, qt_objective_row(c->objective, rows[i]), (size_t)n * sizeof(float));
        else
            add_with_sign(drift[0] + rows[i] * n, sign, drift[1] + rows[i] * n, n, out + i * n);
    for (int64_t first = 0; c->weights && first < n; first += SUMMED_ROWS) {
        int64_t depth = qt_min(SUMMED_ROWS, n - first);
        add_with_sign(drift[0] + first * n, sign, drift[1] + first * n, depth * n, c->sums);
        qt_multiply(c->backend, true,
                    &(qt_gemm){count, n, depth, qt_rows(c->weights + first, n), qt_rows(c->sums, n), .c = out,
                               .c_stride = n, .accumulate = first > 0});
    }
    for (float *row = out; factor->needs.sorts_columns && row < out + count * n; row += n) {
        memcpy(c->row, row, (size_t)n * sizeof(float));
        for (int64_t step = 0; step < n; step++)
            row[step] = c->row[factor->order[step]];
    }
    return qt_divide_by_transposed_factor(factor, c->backend, out, count, err);
}

// Evenly spread over the rows' weights, so that each counts the same.
static void sample_rows(const qt_objective *objective, int64_t *rows) {
    double total = 0;
    for (int64_t row = 0; row < objective->size.rows; row++)
        total += objective->row_weights[row];
    double passed = objective->row_weights[0];
    for (int64_t i = 0, row = 0; i < SAMPLE; i++) {
        while (row + 1 < objective->size.rows && passed < total * ((double)i + 0.5) / SAMPLE)
            passed += objective->row_weights[++row];
        rows[i] = row;
    }
}

// The first steps have the outliers, and the last ones what all inputs have in common. Both show the drift
// more clearly than the rest, so the bins grow fourfold from each end.
static int bin_of(int64_t step, int64_t steps) {
    int bin = step >= steps / 2;
    for (int64_t rest = qt_min(step, steps - 1 - step) / LEAST_BIN_STEPS; rest; rest /= 4)
        bin += 2;
    return bin;
}

// Each half of the data gives an estimate of the move. Their difference is pure noise, and their sum holds as
// much noise again. A bin's share is the part of the sum's power that is not noise. `scales` gets share / D.
static qt_status find_shares(const corrector *c, float *moves, float *scales, bool *any, qt_error *err) {
    const qt_hessian_factor *factor = &c->objective->hessian;
    int64_t n = factor->size;
    int64_t rows[SAMPLE];
    sample_rows(c->objective, rows);
    double powers[BINS][2] = {{0}};
    for (int is_noise = 0; is_noise < 2; is_noise++) {
        QT_TRY(whiten(c, rows, SAMPLE, is_noise ? -1.0F : 1.0F, moves, err));
        for (int64_t step = 0; step < n; step++) {
            double sum = 0;
            for (int64_t i = step; i < SAMPLE * n; i += n)
                sum += (double)moves[i] * moves[i];
            powers[bin_of(step, n)][is_noise] += sum / factor->diagonal[step];
        }
    }
    for (int64_t step = 0; step < n; step++) {
        const double *own = powers[bin_of(step, n)];
        double share = own[0] > own[1] && isfinite(own[0]) ? 1 - own[1] / own[0] : 0;
        scales[step] = (float)(share / factor->diagonal[step]);
        *any |= share > 0;
    }
    return QT_OK;
}

// `out` holds the moves, by step, until it gets the moved weights.
static qt_status correct_band(const corrector *c, int64_t first, int64_t count, const float *scales,
                              float *out, qt_error *err) {
    const qt_hessian_factor *factor = &c->objective->hessian;
    int64_t n = factor->size;
    int64_t rows[QT_DRIFT_BAND_ROWS];
    for (int64_t i = 0; i < count; i++)
        rows[i] = first + i;
    QT_TRY(whiten(c, rows, count, 1, out, err));
    for (float *row = out; row < out + count * n; row += n)
#pragma omp simd
        for (int64_t step = 0; step < n; step++)
            row[step] *= scales[step];
    QT_TRY(qt_divide_by_factor(factor, c->backend, out, count, err));
    for (int64_t i = 0; i < count; i++, out += n) {
        for (int64_t step = 0; step < n; step++)
            c->row[factor->order[step]] = isfinite(out[step]) ? out[step] : 0;
        const float *weights = qt_objective_row(c->objective, first + i);
#pragma omp simd
        for (int64_t j = 0; j < n; j++) {
            float moved = weights[j] + c->row[j];
            out[j] = weights[j] != 0 ? moved : 0;
        }
    }
    return QT_OK;
}

qt_status qt_correct_drift(qt_objective *objective, const qt_quantizer *quantizer,
                           const qt_layer_statistics *statistics, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_matrix_size size = objective->size;
    int64_t n = size.columns;
    int64_t band = qt_ceil_div(size.rows, qt_ceil_div(size.rows, QT_DRIFT_BAND_ROWS));
    corrector c = {objective, statistics, .backend = quantizer->backend};
    float *sample = NULL;
    QT_TRY(QT_NEW(&scratch, c.row, n, err));
    QT_TRY(QT_NEW(&scratch, sample, SAMPLE * n, err));
    if (statistics->drift_of_inputs) {
        QT_TRY(QT_NEW(&scratch, c.weights, qt_max(band, SAMPLE) * n, err));
        QT_TRY(QT_NEW(&scratch, c.sums, qt_min(SUMMED_ROWS, n) * n, err));
    }
    float *scales = NULL;
    bool is_trusted = false;
    QT_TRY(QT_NEW(&scratch, scales, n, err));
    QT_TRY(find_shares(&c, sample, scales, &is_trusted, err));
    if (!is_trusted)
        return QT_OK;
    float *corrected = NULL;
    QT_TRY(QT_NEW(&objective->arena, corrected, size.rows * n, err));
    qt_prefer_huge_pages(corrected, (size_t)(size.rows * n) * sizeof *corrected);
    for (int64_t first = 0; first < size.rows; first += band) {
        QT_TRY(qt_check_stop(quantizer->reporter, err));
        QT_TRY(correct_band(&c, first, qt_min(band, size.rows - first), scales, corrected + first * n, err));
    }
    objective->matrix = corrected;
    return QT_OK;
}
