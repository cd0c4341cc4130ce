#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

enum { I, F, G, O, GATES };

// One unit's step, with all that its backward pass reads.
typedef struct cell {
    qt_rounded sums[GATES], gates[GATES], kept, added, c, squashed, h;
    double curves[GATES], tanh_c;
} cell;

static qt_rounded round_at(const qt_lstm *lstm, int place, double x) {
    if (!lstm->thresholds)
        return (qt_rounded){(float)x, 1, 0};
    return qt_reference_round_one(lstm->grids[place], lstm->thresholds[place], (float)x);
}

static cell run_cell(const qt_lstm *lstm, int64_t row, int64_t unit) {
    cell s;
    for (int k = 0; k < GATES; k++) {
        s.sums[k] = round_at(lstm, QT_ROUND_SUMS + k, lstm->gates[(row * GATES + k) * lstm->hidden + unit]);
        double sum = s.sums[k].value;
        s.curves[k] = k == G ? tanh(sum) : 1 / (1 + exp(-sum));
        s.gates[k] = round_at(lstm, QT_ROUND_GATES + k, s.curves[k]);
    }
    s.kept = round_at(lstm, QT_ROUND_CELL, s.gates[F].value * lstm->previous_c[row * lstm->hidden + unit]);
    s.added = round_at(lstm, QT_ROUND_CELL, s.gates[I].value * s.gates[G].value);
    s.c = round_at(lstm, QT_ROUND_CELL, s.kept.value + s.added.value);
    s.tanh_c = tanh((double)s.c.value);
    s.squashed = round_at(lstm, QT_ROUND_TANH, s.tanh_c);
    s.h = round_at(lstm, QT_ROUND_OUTPUT, s.gates[O].value * s.squashed.value);
    return s;
}

void qt_reference_lstm(qt_backend *backend, const qt_lstm *lstm) {
    int64_t hidden = lstm->hidden;
    for (int64_t turn = 0; turn < lstm->steps; turn++) {
        const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
        int64_t first = step[0] * hidden;
        int64_t count = (step[1] - step[0]) * hidden;
        qt_reference_gemm(backend, &(qt_gemm){step[1] - step[0], GATES * hidden, hidden,
                                              qt_rows(lstm->state_h, hidden), .packed_b = lstm->packed,
                                              .c = lstm->gates + GATES * first, .c_stride = GATES * hidden,
                                              .accumulate = true});
        memcpy(lstm->previous_h + first, lstm->state_h, (size_t)count * sizeof(float));
        memcpy(lstm->previous_c + first, lstm->state_c, (size_t)count * sizeof(float));
        for (int64_t i = 0; i < count; i++) {
            cell s = run_cell(lstm, step[0] + i / hidden, i % hidden);
            lstm->state_c[i] = s.c.value;
            lstm->state_h[i] = lstm->h[first + i] = s.h.value;
        }
    }
}

static double unround(double *scale_gradients, int place, qt_rounded rounded, double gradient) {
    scale_gradients[place] += gradient * rounded.by_scale;
    return gradient * rounded.by_x;
}

// `state` is the unit's index in the arrays of the state.
static void unrun_cell(const qt_lstm *lstm, int64_t row, int64_t state, double *scales) {
    int64_t unit = state % lstm->hidden;
    int64_t at = row * lstm->hidden + unit;
    cell s = run_cell(lstm, row, unit);
    double dh = unround(scales, QT_ROUND_OUTPUT, s.h, (double)lstm->h[at] + lstm->state_h[state]);
    double dc = unround(scales, QT_ROUND_TANH, s.squashed, dh * s.gates[O].value) * (1 - s.tanh_c * s.tanh_c);
    dc = unround(scales, QT_ROUND_CELL, s.c, dc + lstm->state_c[state]);
    double kept = unround(scales, QT_ROUND_CELL, s.kept, dc);
    double added = unround(scales, QT_ROUND_CELL, s.added, dc);
    lstm->state_c[state] = (float)(kept * s.gates[F].value);
    const double gates[GATES] = {added * s.gates[G].value, kept * lstm->previous_c[at],
                                 added * s.gates[I].value, dh * s.squashed.value};
    for (int k = 0; k < GATES; k++) {
        double y = s.curves[k];
        double sum =
            unround(scales, QT_ROUND_GATES + k, s.gates[k], gates[k]) * (k == G ? 1 - y * y : y - y * y);
        lstm->gates[(row * GATES + k) * lstm->hidden + unit] =
            (float)unround(scales, QT_ROUND_SUMS + k, s.sums[k], sum);
    }
}

void qt_reference_pass_to_lstm_thresholds(const qt_lstm *lstm, const double *scale_gradients) {
    for (int place = 0; lstm->thresholds && place < QT_LSTM_ROUNDINGS; place++)
        lstm->threshold_gradients[place] += (float)((lstm->thresholds[place] < 0 ? -1 : 1) *
                                                    scale_gradients[place] / lstm->grids[place].steps);
}

void qt_reference_lstm_backward(qt_backend *backend, const qt_lstm *lstm) {
    int64_t hidden = lstm->hidden;
    double scales[QT_LSTM_ROUNDINGS] = {0};
    for (int64_t turn = lstm->steps - 1; turn >= 0; turn--) {
        const int32_t *step = lstm->offsets + qt_lstm_step(lstm, turn);
        int64_t count = (step[1] - step[0]) * hidden;
        for (int64_t i = 0; i < count; i++)
            unrun_cell(lstm, step[0] + i / hidden, i, scales);
        if (qt_lstm_detaches(lstm, turn)) {
            memset(lstm->state_h, 0, (size_t)count * sizeof(float));
            memset(lstm->state_c, 0, (size_t)count * sizeof(float));
            continue;
        }
        qt_reference_gemm(backend,
                          &(qt_gemm){step[1] - step[0], hidden, GATES * hidden,
                                     qt_rows(lstm->gates + step[0] * hidden * GATES, GATES * hidden),
                                     .packed_b = lstm->packed, .c = lstm->state_h, .c_stride = hidden});
    }
    qt_reference_pass_to_lstm_thresholds(lstm, scales);
}
