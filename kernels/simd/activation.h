// The activation functions, each with its derivative.
#pragma once

#include "kernels/simd/vector.h"

typedef struct values_and_slopes {
    vec value, slope;
} values_and_slopes;

// Phi(x) by Abramowitz and Stegun's formula 7.1.26 for erfc, good to 1e-7.
INLINE values_and_slopes gelu(vec x) {
    vec t = 1 / (1 + (float)(0.3275911 * M_SQRT1_2) * magnitude(x));
    vec bell = exponential(-0.5F * x * x);
    vec series =
        ((((1.061405429F * t - 1.453152027F) * t + 1.421413741F) * t - 0.284496736F) * t + 0.254829592F) * t;
    vec tail = 0.5F * series * bell;
    vec below = choose(x < 0, tail, 1 - tail);
    return (values_and_slopes){x * below, below + x * bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

// x sigmoid(u), for a u(x) with the given slope
INLINE values_and_slopes gated(vec x, vec u, vec u_slope) {
    vec gate = sigmoid(u);
    return (values_and_slopes){x * gate, gate + x * gate * (1 - gate) * u_slope};
}

INLINE values_and_slopes activate(qt_activation_kind kind, vec x) {
    // 2 sqrt(2 / pi), as (1 + tanh u) / 2 = sigmoid(2 u)
    const float gelu_scale = (float)(M_2_SQRTPI * M_SQRT2);
    switch (kind) {
    case QT_RELU:
        return (values_and_slopes){larger(splat(0), x), keep_where(x > 0, splat(1))};
    case QT_GELU:
        return gelu(x);
    case QT_GELU_TANH:
        return gated(x, gelu_scale * x * (1 + 0.044715F * x * x), gelu_scale * (1 + 3 * 0.044715F * x * x));
    case QT_TANH: {
        vec value = hyperbolic_tangent(x);
        return (values_and_slopes){value, 1 - value * value};
    }
    case QT_SILU:
        return gated(x, x, splat(1));
    case QT_SIGMOID: {
        vec value = sigmoid(x);
        return (values_and_slopes){value, value - value * value};
    }
    case QT_ABS:
        return (values_and_slopes){magnitude(x), keep_where(x > 0, splat(1)) - keep_where(x < 0, splat(1))};
    case QT_IDENTITY:
        break;
    }
    return (values_and_slopes){x, splat(1)};
}

INLINE values_and_slopes activate_capped(const qt_activation *a, vec x) {
    values_and_slopes points = activate(a->kind, a->cap > 0 ? x / a->cap : x);
    if (a->cap > 0)
        points.value *= a->cap;
    return points;
}

static void activate_range(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_activation a = *(const qt_activation *)context;
    qt_dropout_mask dropped = qt_mask_of(a.dropout);
    for (int64_t i = first; i < end; i += LANES) {
        vec value = activate_capped(&a, load_some(a.x + i, end - i)).value;
        if (a.factor)
            value *= load_some(a.factor + i, end - i);
        value = drop(dropped, i, value);
        store_some(a.y + i, a.residual ? value + load_some(a.residual + i, end - i) : value, end - i);
    }
}

static inline void simd_activation(qt_backend *backend, const qt_activation *activation) {
    qt_parallel_ranges(qt_host_threads(backend, activation->count), activation->count, TASK_ELEMENTS,
                       activate_range, activation);
}

static inline void activate_range_backward(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_activation a = *(const qt_activation *)context;
    qt_dropout_mask dropped = qt_mask_of(a.dropout);
    for (int64_t i = first; i < end; i += LANES) {
        values_and_slopes points = activate_capped(&a, load_some(a.x + i, end - i));
        vec dy = drop(dropped, i, load_some(a.y + i, end - i));
        if (a.factor) {
            store_some(a.factor_gradient + i, dy * points.value, end - i);
            dy *= load_some(a.factor + i, end - i);
        }
        store_some(a.y + i, dy * points.slope, end - i);
    }
}

static inline void simd_activation_backward(qt_backend *backend, const qt_activation *activation) {
    qt_parallel_ranges(qt_host_threads(backend, activation->count), activation->count, TASK_ELEMENTS,
                       activate_range_backward, activation);
}
