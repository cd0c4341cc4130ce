// Layer norm, batch norm and the activation functions, each with its backward pass.
#include "kernels/reference/reference.h"
#include "kernels/shared/batch_norm.h"

#include <math.h>

static double gain_at(const qt_norm *norm, int64_t column) {
    return (double)norm->gain_offset + norm->gain[column];
}

static void normalise_row(const qt_norm *norm, int64_t row) {
    int64_t width = norm->width;
    const float *sum = norm->sum + row * width;
    double mean = 0;
    double variance = 0;
    for (int64_t j = 0; j < width && !norm->rms; j++)
        mean += sum[j] / (double)width;
    for (int64_t j = 0; j < width; j++)
        variance += (sum[j] - mean) * (sum[j] - mean) / (double)width;
    double inverse = 1 / sqrt(variance + norm->epsilon);
    for (int64_t j = 0; j < width; j++)
        norm->y[row * width + j] =
            (float)(gain_at(norm, j) * (sum[j] - mean) * inverse + (norm->bias ? norm->bias[j] : 0));
    norm->moments[2 * row] = (float)mean;
    norm->moments[2 * row + 1] = (float)inverse;
}

void qt_reference_norm(qt_backend *backend, const qt_norm *norm) {
    (void)backend;
    for (int64_t i = 0; i < norm->rows * norm->width; i++)
        norm->sum[i] = (float)(norm->x[i] * qt_reference_keep(norm->dropout, i) +
                               (norm->residual ? norm->residual[i] : 0));
    for (int64_t row = 0; norm->gain && row < norm->rows; row++)
        normalise_row(norm, row);
}

// With z the normalised row and g = gain * dy:  d sum = (g - mean(g) - z mean(g z)) / deviation
static void normalise_row_backward(const qt_norm *norm, const qt_norm_gradients *grad, int64_t row) {
    int64_t width = norm->width;
    const float *sum = norm->sum + row * width;
    float *dy = grad->y + row * width;
    double mean = norm->moments[2 * row];
    double inverse = norm->moments[2 * row + 1];
    double mean_g = 0;
    double mean_gz = 0;
    for (int64_t j = 0; j < width; j++) {
        double z = (sum[j] - mean) * inverse;
        mean_g += norm->rms ? 0 : gain_at(norm, j) * dy[j] / (double)width;
        mean_gz += gain_at(norm, j) * dy[j] * z / (double)width;
        if (grad->gain)
            grad->gain[j] += (float)(dy[j] * z);
        if (grad->bias)
            grad->bias[j] += dy[j];
    }
    for (int64_t j = 0; j < width; j++)
        dy[j] = (float)((gain_at(norm, j) * dy[j] - mean_g - (sum[j] - mean) * inverse * mean_gz) * inverse);
}

void qt_reference_norm_backward(qt_backend *backend, const qt_norm *norm, const qt_norm_gradients *grad) {
    (void)backend;
    for (int64_t row = 0; norm->gain && row < norm->rows; row++)
        normalise_row_backward(norm, grad, row);
    for (int64_t i = 0; grad->x && i < norm->rows * norm->width; i++)
        grad->x[i] = (float)(grad->y[i] * qt_reference_keep(norm->dropout, i));
}

typedef struct value_and_slope {
    double value, slope;
} value_and_slope;

static value_and_slope activate(qt_activation_kind kind, double x) {
    switch (kind) {
    case QT_RELU:
        return (value_and_slope){x < 0 ? 0 : x, x > 0 ? 1 : 0};
    case QT_GELU: {
        double below = 0.5 * erfc(-x * M_SQRT1_2);
        return (value_and_slope){x * below, below + x * exp(-0.5 * x * x) / sqrt(2 * M_PI)};
    }
    case QT_GELU_TANH: {
        double t = tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
        double inner_slope = sqrt(M_2_PI) * (1 + 3 * 0.044715 * x * x);
        return (value_and_slope){0.5 * x * (1 + t), 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope};
    }
    case QT_TANH:
        return (value_and_slope){tanh(x), 1 - tanh(x) * tanh(x)};
    case QT_SILU: {
        double gate = 1 / (1 + exp(-x));
        return (value_and_slope){x * gate, gate + x * gate * (1 - gate)};
    }
    case QT_SIGMOID: {
        double gate = 1 / (1 + exp(-x));
        return (value_and_slope){gate, gate - gate * gate};
    }
    case QT_ABS:
        return (value_and_slope){fabs(x), (x > 0 ? 1 : 0) - (x < 0 ? 1 : 0)};
    case QT_IDENTITY:
        break;
    }
    return (value_and_slope){x, 1};
}

static value_and_slope activate_element(const qt_activation *activation, int64_t i) {
    double cap = activation->cap > 0 ? activation->cap : 1;
    value_and_slope point = activate(activation->kind, activation->x[i] / cap);
    return (value_and_slope){cap * point.value, point.slope};
}

void qt_reference_activation(qt_backend *backend, const qt_activation *activation) {
    (void)backend;
    for (int64_t i = 0; i < activation->count; i++)
        activation->y[i] =
            (float)(activate_element(activation, i).value * (activation->factor ? activation->factor[i] : 1) *
                        qt_reference_keep(activation->dropout, i) +
                    (activation->residual ? activation->residual[i] : 0));
}

void qt_reference_activation_backward(qt_backend *backend, const qt_activation *activation) {
    (void)backend;
    for (int64_t i = 0; i < activation->count; i++) {
        value_and_slope point = activate_element(activation, i);
        double dy = activation->y[i] * qt_reference_keep(activation->dropout, i);
        if (activation->factor)
            activation->factor_gradient[i] = (float)(dy * point.value);
        activation->y[i] = (float)(dy * point.slope * (activation->factor ? activation->factor[i] : 1));
    }
}

void qt_reference_batch_norm(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    for (int64_t column = 0; column < n->width; column++)
        qt_batch_norm_column(n, column);
}

void qt_reference_batch_norm_backward(qt_backend *backend, const qt_batch_norm *n) {
    (void)backend;
    for (int64_t column = 0; column < n->width; column++)
        qt_batch_norm_column_backward(n, column);
}
