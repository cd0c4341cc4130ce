#include "quantize/value_summary.h"

#include "quantize/row_chunks.h"

#include <math.h>

double qt_add_column_shares(const float *row, int64_t columns, float *powers) {
    double squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t j = 0; j < columns; j++)
        squares += (double)row[j] * row[j];
    double inverse = squares > 0 ? (double)columns / squares : 0;
#pragma omp simd
    for (int64_t j = 0; j < columns; j++)
        powers[j] += (float)((double)row[j] * row[j] * inverse);
    return squares / (double)columns;
}

static void add_row(qt_value_summary *summary, const float *row, float *sums, float *powers) {
    float lowest = INFINITY;
    float highest = -INFINITY;
    float least = INFINITY;
    int64_t zeros = 0;
#pragma omp simd reduction(min : lowest, least) reduction(max : highest) reduction(+ : zeros)
    for (int64_t j = 0; j < summary->size.columns; j++) {
        float magnitude = row[j] != 0 ? fabsf(row[j]) : INFINITY;
        lowest = row[j] < lowest ? row[j] : lowest;
        highest = row[j] > highest ? row[j] : highest;
        least = magnitude < least ? magnitude : least;
        zeros += row[j] == 0;
        sums[j] += row[j];
    }
    double energy = qt_add_column_shares(row, summary->size.columns, powers);
    summary->finite &= isfinite(energy) != 0;
    summary->lowest = fminf(summary->lowest, lowest);
    summary->highest = fmaxf(summary->highest, highest);
    summary->least_magnitude = fminf(summary->least_magnitude, least);
    summary->zeros += zeros;
    summary->zero_rows += energy == 0;
    summary->mean_energy += energy / (double)summary->size.rows;
    summary->largest_energy = fmax(summary->largest_energy, energy);
    if (energy > 0) {
        summary->least_energy = fmin(summary->least_energy, energy);
        float peak = fmaxf(-lowest, highest);
        summary->least_peak = fminf(summary->least_peak, peak);
        summary->mean_crest += (double)peak * peak / energy / (double)summary->size.rows;
    }
}

qt_status qt_summarise_values(qt_value_summary *summary, const qt_tensor *tensor, qt_axes input_axes,
                              qt_error *err) {
    QT_AUTO(qt_row_chunks) chunks = {0};
    QT_TRY(qt_row_chunks_open(&chunks, tensor, input_axes, QT_CACHED_CHUNKS, err));
    qt_matrix_size size = chunks.view.size;
    QT_AUTO(qt_arena) scratch = {0};
    float *sums = NULL;
    float *powers = NULL;
    QT_TRY(QT_NEW(&scratch, sums, size.columns, err));
    QT_TRY(QT_NEW(&scratch, powers, size.columns, err));
    *summary = (qt_value_summary){size,
                                  .finite = true,
                                  .lowest = INFINITY,
                                  .highest = -INFINITY,
                                  .least_magnitude = INFINITY,
                                  .least_peak = INFINITY,
                                  .least_energy = INFINITY,
                                  .least_column_power = INFINITY};
    while (qt_row_chunks_next(&chunks))
        for (int64_t row = 0; row < chunks.rows; row++)
            add_row(summary, chunks.values + row * size.columns, sums, powers);
    for (int64_t j = 0; j < size.columns; j++) {
        summary->energy_of_mean += pow(sums[j] / (double)size.rows, 2) / (double)size.columns;
        summary->zero_columns += powers[j] == 0 && sums[j] == 0;
        summary->largest_column_power = fmax(summary->largest_column_power, powers[j]);
        if (powers[j] > 0)
            summary->least_column_power = fmin(summary->least_column_power, powers[j]);
    }
    return QT_OK;
}

bool qt_has_scattered_zeros(const qt_value_summary *summary) {
    int64_t in_rows = summary->zero_rows * summary->size.columns;
    int64_t in_columns = summary->zero_columns * (summary->size.rows - summary->zero_rows);
    return summary->zeros - in_rows - in_columns > summary->zeros / 64;
}
