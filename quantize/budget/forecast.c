#include "quantize/budget/forecast.h"

#include "base/numbers.h"
#include "quantize/encodings/methods.h"
#include "quantize/encodings/trellis/search.h"
#include "quantize/row_chunks.h"

#include <float.h>
#include <math.h>

enum { HALF = QT_FORECAST_BINS / 2, BISECTIONS = 32 };

// Returns the sum of the values.
static double sort_into_bins(const double *values, int64_t count, double *top, double *shares) {
    double largest = DBL_MIN;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        largest = fmax(largest, values[i]);
        sum += values[i];
    }
    *top = 2 * log2(largest);
    for (int64_t i = 0; i < count; i++) {
        double place = fmin(*top - 2 * log2(fmax(values[i], DBL_MIN)), HALF - 1);
        int bin = (int)qt_min((int64_t)place, HALF - 2);
        shares[bin] += (bin + 1 - place) / (double)count;
        shares[bin + 1] += (place - bin) / (double)count;
    }
    return sum;
}

qt_status qt_forecast_make(qt_forecast *forecast, const qt_quantizer *quantizer, const qt_tensor *tensor,
                           const qt_encoding *encoding, const qt_layer_statistics *statistics,
                           qt_error *err) {
    QT_AUTO(qt_row_chunks) matrix = {0};
    QT_AUTO(qt_objective) objective = {0};
    QT_AUTO(qt_importance) importance = {0};
    qt_axes axes = qt_encoding_input_axes(encoding, tensor->shape.rank);
    bool across = qt_is_coded_across(tensor, encoding);
    if (across)
        QT_TRY(qt_row_chunks_open(&matrix, tensor, axes, QT_ONE_CHUNK, err));
    else
        QT_TRY(qt_row_chunks_open_singly(&matrix, tensor, axes, QT_ONE_CHUNK, err));
    qt_row_chunks_next(&matrix);
    qt_factor_needs needs = qt_factor_needs_of(encoding);
    needs.only_diagonal = true;
    QT_TRY(qt_objective_make(&objective, quantizer, needs, &matrix, across, statistics, err));
    bool centred = qt_as_trellis(encoding) && encoding->trellis.centred;
    QT_TRY(qt_importance_measure(&importance, &objective, centred, err));
    double *columns = importance.column_powers;
    double unit = importance.unit;
    for (int64_t step = 0; step < objective.size.columns; step++)
        columns[objective.hessian.order[step]] *= objective.hessian.diagonal[step] / unit / unit;

    double tops[2];
    double shares[2][HALF] = {{0}};
    sort_into_bins(importance.groups, importance.group_count, &tops[0], shares[0]);
    double column_sum = sort_into_bins(columns, objective.size.columns, &tops[1], shares[1]);
    *forecast = (qt_forecast){.measured = objective.measured, .top = tops[0] + tops[1]};
    for (int64_t row = 0; row < objective.size.rows; row++)
        forecast->total += objective.row_weights[row] * importance.row_energies[row] * column_sum;
    for (int i = 0; i < HALF; i++)
        for (int j = 0; j < HALF; j++)
            forecast->shares[i + j] += shares[0][i] * shares[1][j];
    if (!objective.measured && forecast->total > 0)
        qt_forecast_scale(forecast, (double)qt_tensor_elements(tensor) / forecast->total);
    return QT_OK;
}

void qt_forecast_scale(qt_forecast *forecast, double factor) {
    forecast->total *= factor;
    forecast->top += 2 * log2(factor);
}

double qt_forecast_bits(const qt_forecast *forecast, double level) {
    double quarters = 0;
    for (int bin = 0; bin < QT_FORECAST_BINS && forecast->top - bin + level > 0; bin++)
        quarters += forecast->shares[bin] * (forecast->top - bin + level);
    return quarters / 4;
}

// In quarter bits, where the most important weights would get `top_rate`.
static double rate_of_bin(double top_rate, int bin) {
    return fmin(fmax(top_rate - bin, 0), QT_TRELLIS_MOST_RATE);
}

double qt_forecast_distortion(const qt_forecast *forecast, double bits) {
    double low = 0;
    double high = QT_FORECAST_BINS + QT_TRELLIS_MOST_RATE;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        double quarters = 0;
        for (int bin = 0; bin < QT_FORECAST_BINS; bin++)
            quarters += forecast->shares[bin] * rate_of_bin(middle, bin);
        if (quarters < 4 * bits)
            low = middle;
        else
            high = middle;
    }
    double lost = 0;
    double whole = 0;
    for (int bin = 0; bin < QT_FORECAST_BINS; bin++) {
        double importance = forecast->shares[bin] * exp2(-bin / 2.0);
        whole += importance;
        lost += importance * qt_trellis_distortion(rate_of_bin(high, bin));
    }
    return lost / whole;
}
