#include "kernels/reference/reference.h"

#include <math.h>

static void find_moments(const qt_batch_norm *n, int64_t column) {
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

static double normalised(const qt_batch_norm *n, int64_t row, int64_t column) {
    return ((double)n->x[row * n->width + column] - n->moments[column]) * n->moments[n->width + column];
}

void qt_reference_batch_norm(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    for (int64_t column = 0; column < n->width; column++)
        find_moments(n, column);
    for (int64_t row = 0; row < n->rows; row++)
        for (int64_t column = 0; column < n->width; column++)
            n->y[row * n->width + column] =
                (float)(n->gain[column] * normalised(n, row, column) + n->bias[column]);
}

void qt_reference_batch_norm_backward(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    double share = n->momentum > 0 ? 1 / (double)n->rows : 0; // of each row in the statistics
    for (int64_t column = 0; column < n->width; column++) {
        float *dy = n->y + column;
        double bias = 0;
        double gain = 0;
        for (int64_t row = 0; row < n->rows; row++) {
            bias += dy[row * n->width];
            gain += dy[row * n->width] * normalised(n, row, column);
        }
        double factor = (double)n->gain[column] * n->moments[n->width + column];
        for (int64_t row = 0; row < n->rows; row++)
            dy[row * n->width] =
                (float)(factor * (dy[row * n->width] - share * (bias + gain * normalised(n, row, column))));
        if (n->gain_gradient)
            n->gain_gradient[column] += (float)gain;
        if (n->bias_gradient)
            n->bias_gradient[column] += (float)bias;
    }
}
