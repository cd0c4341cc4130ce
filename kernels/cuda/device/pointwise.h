// Activation functions and positions.
#pragma once

#include "kernels/cuda/device/common.h"

DEVICE float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

// Returns f(x).
DEVICE float activate(qt_activation_kind kind, float x, float *slope) {
    const float inverse_sqrt_2 = 0.70710678F;
    const float inverse_sqrt_2_pi = 0.39894228F;
    const float gelu_scale = 1.59576912F; // 2 sqrt(2 / pi)
    const float gelu_cubic = 0.044715F;
    const float gelu_cubic_slope = 0.134145F; // three times that
    float gate = 0;
    switch (kind) {
    case QT_RELU:
        *slope = x > 0 ? 1.0F : 0.0F;
        return x < 0 ? 0 : x;
    case QT_GELU:
        gate = 0.5F * erfcf(-x * inverse_sqrt_2);
        *slope = gate + x * expf(-0.5F * x * x) * inverse_sqrt_2_pi;
        return x * gate;
    case QT_GELU_TANH: // (1 + tanh(u)) / 2 = sigmoid(2 u)
        gate = sigmoid(gelu_scale * (x + gelu_cubic * x * x * x));
        *slope =
            gate +
            (gate > 0 && gate < 1 ? x * gate * (1 - gate) * gelu_scale * (1 + gelu_cubic_slope * x * x) : 0);
        return x * gate;
    case QT_TANH:
        gate = tanhf(x);
        *slope = 1 - gate * gate;
        return gate;
    case QT_SILU:
        gate = sigmoid(x);
        *slope = gate + x * gate * (1 - gate);
        return x * gate;
    case QT_SIGMOID:
        gate = sigmoid(x);
        *slope = gate - gate * gate;
        return gate;
    case QT_ABS:
        *slope = (x > 0 ? 1.0F : 0.0F) - (x < 0 ? 1.0F : 0.0F);
        return fabsf(x);
    case QT_IDENTITY:
        break;
    }
    *slope = 1;
    return x;
}

DEVICE float activate_element(const qt_activation *a, int64_t i, float *slope) {
    return a->cap > 0 ? a->cap * activate(a->kind, a->x[i] / a->cap, slope)
                      : activate(a->kind, a->x[i], slope);
}

KERNEL(activation, qt_activation) {
    qt_dropout_mask dropout = qt_mask_of(a.dropout);
    float slope = 0;
    IN_GRID (i, a.count)
        a.y[i] = activate_element(&a, i, &slope) * (a.factor ? a.factor[i] : 1) * keep(dropout, i) +
                 (a.residual ? a.residual[i] : 0);
}

KERNEL(activation_backward, qt_activation) {
    qt_dropout_mask dropout = qt_mask_of(a.dropout);
    IN_GRID (i, a.count) {
        float slope = 0;
        float value = activate_element(&a, i, &slope);
        float dy = a.y[i] * keep(dropout, i);
        a.y[i] = dy * slope * (a.factor ? a.factor[i] : 1);
        if (a.factor)
            a.factor_gradient[i] = dy * value;
    }
}

KERNEL(add_scaled, qt_scaled_sum) {
    IN_GRID (i, a.count)
        a.y[i] += a.scale * a.x[i];
}

KERNEL(sinusoids, qt_sinusoids) {
    IN_GRID (i, a.rows * a.frequency_count) {
        int64_t row = i / a.frequency_count;
        int64_t first = a.frequency_rows ? a.frequency_rows[row] * a.frequency_count : 0;
        float angle = (float)a.positions[row] * a.frequencies[first + i % a.frequency_count];
        a.out[i + row * a.frequency_count] = a.amplitude * sinf(angle);
        a.out[i + (row + 1) * a.frequency_count] = a.amplitude * cosf(angle);
    }
}

KERNEL(rotate, qt_rotation) {
    int64_t pairs = a.pairs;
    int64_t apart = a.interleaved ? 1 : pairs;
    IN_GRID (i, a.rows * a.heads * pairs) {
        const float *angle = a.angles + i / pairs / a.heads * 2 * pairs + i % pairs;
        float *x = a.x + i / pairs * a.head_width + i % pairs * (a.interleaved ? 2 : 1);
        float sine = a.inverse ? -angle[0] : angle[0];
        float first = x[0];
        x[0] = first * angle[pairs] - x[apart] * sine;
        x[apart] = x[apart] * angle[pairs] + first * sine;
    }
}
