// One column of a batch norm, on any table.
#pragma once

#include "kernels/recurrent_descriptors.h"

QT_SHARED void qt_find_column_moments(const qt_batch_norm *n, int64_t column) {
    double mean = n->running_mean[column];
    double variance = n->running_variance[column];
    if (n->momentum > 0) {
        double rows = (double)n->rows;
        mean = variance = 0;
        for (int64_t row = 0; row < n->rows; row++)
            mean += n->x[row * n->width + column];
        mean /= rows;
        for (int64_t row = 0; row < n->rows; row++)
            variance += (n->x[row * n->width + column] - mean) * (n->x[row * n->width + column] - mean);
        n->running_mean[column] += (float)(n->momentum * (mean - n->running_mean[column]));
        n->running_variance[column] +=
            (float)(n->momentum * (variance / (rows - 1) - n->running_variance[column]));
        variance /= rows;
    }
    n->moments[column] = (float)mean;
    n->moments[n->width + column] = (float)(1 / sqrt(variance + n->epsilon));
}

QT_SHARED double qt_normalised(const qt_batch_norm *n, int64_t row, int64_t column) {
    return ((double)n->x[row * n->width + column] - n->moments[column]) * n->moments[n->width + column];
}

QT_SHARED void qt_batch_norm_column(const qt_batch_norm *n, int64_t column) {
    qt_find_column_moments(n, column);
    for (int64_t row = 0; row < n->rows; row++)
        n->y[row * n->width + column] =
            (float)(n->gain[column] * qt_normalised(n, row, column) + n->bias[column]);
}

QT_SHARED void qt_batch_norm_column_backward(const qt_batch_norm *n, int64_t column) {
    double share = n->momentum > 0 ? 1 / (double)n->rows : 0; // of each row in the statistics
    float *dy = n->y + column;
    double bias = 0;
    double gain = 0;
    for (int64_t row = 0; row < n->rows; row++) {
        bias += dy[row * n->width];
        gain += dy[row * n->width] * qt_normalised(n, row, column);
    }
    double factor = (double)n->gain[column] * n->moments[n->width + column];
    for (int64_t row = 0; row < n->rows; row++)
        dy[row * n->width] =
            (float)(factor * (dy[row * n->width] - share * (bias + gain * qt_normalised(n, row, column))));
    if (n->gain_gradient)
        n->gain_gradient[column] += (float)gain;
    if (n->bias_gradient)
        n->bias_gradient[column] += (float)bias;
}
