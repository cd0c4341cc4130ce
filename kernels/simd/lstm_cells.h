// The part of an LSTM's step that follows its product, for some of the step's sequences.
//
// A unit's step is one long chain of operations that each wait for the one before. So a batch of units passes
// through one short stage after another, which lets the processor overlap them.
#pragma once

#include "kernels/simd/rounding.h"

enum { STAGED_VECTORS = 24 };

typedef struct lstm_work {
    qt_lstm lstm;
    rounder rounders[QT_LSTM_ROUNDINGS];
} lstm_work;

// Up to LANES neighbouring units of one sequence.
typedef struct cell {
    vec sums[QT_GATES], activations[QT_GATES], gates[QT_GATES];
    vec previous_c, c, tanh_c;
    vec d_gates[QT_GATES];
    float *first_gate;
    int64_t at, state, count; // in the arrays of rows, and of the state
} cell;

typedef struct cell_batch {
    cell cells[STAGED_VECTORS];
    int count;
    int64_t sequence, unit; // where the next batch starts
} cell_batch;

#define EACH_CELL(batch) for (cell *s = (batch)->cells; s < (batch)->cells + (batch)->count; s++)

// `rounds` is a constant at each call, so that a float LSTM pays nothing for it.
INLINE vec round_at(const lstm_work *w, const bool rounds, int place, vec x) {
    const rounder *r = &w->rounders[place];
    return rounds ? level_of(r, x * r->inverse) * r->scale : x;
}

INLINE vec round_at_backward(const lstm_work *w, const bool rounds, int place, vec x, vec gradient,
                             vec *scales) {
    const rounder *r = &w->rounders[place];
    return rounds ? level_backward(r, x * r->inverse, gradient, &scales[place]) : gradient;
}

INLINE bool take_cells(const qt_lstm *lstm, int64_t first_row, int64_t end, cell_batch *batch) {
    int64_t hidden = lstm->hidden;
    int64_t sequence = batch->sequence;
    int64_t unit = batch->unit;
    int count = 0;
    for (; count < STAGED_VECTORS && sequence < end; count++) {
        cell *s = &batch->cells[count];
        s->first_gate = lstm->gates + (first_row + sequence) * QT_GATES * hidden + unit;
        s->state = sequence * hidden + unit;
        s->at = first_row * hidden + s->state;
        s->count = hidden - unit;
        unit = unit + LANES < hidden ? unit + LANES : 0;
        bool starts_next_sequence = unit == 0;
        sequence += starts_next_sequence; // an `if` would compile to a branch
    }
    batch->count = count;
    batch->sequence = sequence;
    batch->unit = unit;
    return count > 0;
}

// Up to tanh(c), from a `previous_c` that is set.
INLINE void run_cells(const lstm_work *w, const bool rounds, cell_batch *batch) {
    const int64_t hidden = w->lstm.hidden;
    QT_UNROLL(4)
    for (int k = 0; k < QT_GATES; k++) {
        EACH_CELL (batch) {
            s->sums[k] = load_some(s->first_gate + k * hidden, s->count);
            s->activations[k] = round_at(w, rounds, QT_ROUND_SUMS + k, s->sums[k]);
        }
        EACH_CELL (batch) {
            s->activations[k] =
                k == QT_GATE_G ? hyperbolic_tangent(s->activations[k]) : sigmoid(s->activations[k]);
        }
    }
    EACH_CELL (batch) {
        QT_UNROLL(4)
        for (int k = 0; k < QT_GATES; k++)
            s->gates[k] = round_at(w, rounds, QT_ROUND_GATES + k, s->activations[k]);
    }
    EACH_CELL (batch) {
        s->c = round_at(w, rounds, QT_ROUND_CELL,
                        round_at(w, rounds, QT_ROUND_CELL, s->gates[QT_GATE_F] * s->previous_c) +
                            round_at(w, rounds, QT_ROUND_CELL, s->gates[QT_GATE_I] * s->gates[QT_GATE_G]));
    }
    EACH_CELL (batch) {
        s->tanh_c = hyperbolic_tangent(s->c);
    }
}

INLINE void step_cells_as(const lstm_work *w, const bool rounds, int64_t first_row, int64_t begin,
                          int64_t end) {
    const qt_lstm *lstm = &w->lstm;
    size_t bytes = (size_t)((end - begin) * lstm->hidden) * sizeof(float);
    memcpy(lstm->previous_h + (first_row + begin) * lstm->hidden, lstm->state_h + begin * lstm->hidden,
           bytes);
    memcpy(lstm->previous_c + (first_row + begin) * lstm->hidden, lstm->state_c + begin * lstm->hidden,
           bytes);
    cell_batch batch;
    for (batch.sequence = begin, batch.unit = 0; take_cells(lstm, first_row, end, &batch);) {
        EACH_CELL (&batch) {
            s->previous_c = load_some(lstm->state_c + s->state, s->count);
        }
        run_cells(w, rounds, &batch);
        EACH_CELL (&batch) {
            vec h = s->gates[QT_GATE_O] * round_at(w, rounds, QT_ROUND_TANH, s->tanh_c);
            store_some(lstm->state_h + s->state, round_at(w, rounds, QT_ROUND_OUTPUT, h), s->count);
            store_some(lstm->state_c + s->state, s->c, s->count);
        }
    }
    memcpy(lstm->h + (first_row + begin) * lstm->hidden, lstm->state_h + begin * lstm->hidden, bytes);
}

// The sequences [begin, end) of the step whose rows start at `first_row`.
static void step_cells(const lstm_work *w, int64_t first_row, int64_t begin, int64_t end) {
    if (w->lstm.thresholds)
        step_cells_as(w, true, first_row, begin, end);
    else
        step_cells_as(w, false, first_row, begin, end);
}

// From the gradients of h and c to those of the four gates and of the previous c.
INLINE void state_backward(const lstm_work *w, const bool rounds, cell_batch *batch, vec *scales) {
    const qt_lstm *lstm = &w->lstm;
    EACH_CELL (batch) {
        vec squashed = round_at(w, rounds, QT_ROUND_TANH, s->tanh_c);
        vec dh = load_some(lstm->h + s->at, s->count) + load_some(lstm->state_h + s->state, s->count);
        dh = round_at_backward(w, rounds, QT_ROUND_OUTPUT, s->gates[QT_GATE_O] * squashed, dh, scales);
        s->d_gates[QT_GATE_O] = dh * squashed;
        vec d_tanh = round_at_backward(w, rounds, QT_ROUND_TANH, s->tanh_c, dh * s->gates[QT_GATE_O], scales);
        s->c = d_tanh * (1 - s->tanh_c * s->tanh_c) + load_some(lstm->state_c + s->state, s->count);
    }
    EACH_CELL (batch) {
        vec kept = s->gates[QT_GATE_F] * s->previous_c;
        vec added = s->gates[QT_GATE_I] * s->gates[QT_GATE_G];
        vec sum = round_at(w, rounds, QT_ROUND_CELL, kept) + round_at(w, rounds, QT_ROUND_CELL, added);
        vec dc = round_at_backward(w, rounds, QT_ROUND_CELL, sum, s->c, scales);
        vec d_kept = round_at_backward(w, rounds, QT_ROUND_CELL, kept, dc, scales);
        vec d_added = round_at_backward(w, rounds, QT_ROUND_CELL, added, dc, scales);
        s->d_gates[QT_GATE_I] = d_added * s->gates[QT_GATE_G];
        s->d_gates[QT_GATE_F] = d_kept * s->previous_c;
        s->d_gates[QT_GATE_G] = d_added * s->gates[QT_GATE_I];
        store_some(lstm->state_c + s->state, d_kept * s->gates[QT_GATE_F], s->count);
    }
}

INLINE void step_cells_backward_as(const lstm_work *w, const bool rounds, int64_t first_row, int64_t begin,
                                   int64_t end, float *scale_gradients) {
    const qt_lstm *lstm = &w->lstm;
    vec scales[QT_LSTM_ROUNDINGS] = {0};
    cell_batch batch;
    for (batch.sequence = begin, batch.unit = 0; take_cells(lstm, first_row, end, &batch);) {
        EACH_CELL (&batch) {
            s->previous_c = load_some(lstm->previous_c + s->at, s->count);
        }
        run_cells(w, rounds, &batch);
        state_backward(w, rounds, &batch, scales);
        QT_UNROLL(4)
        for (int k = 0; k < QT_GATES; k++)
            EACH_CELL (&batch) {
                vec y = s->activations[k];
                vec d_sum = round_at_backward(w, rounds, QT_ROUND_GATES + k, y, s->d_gates[k], scales) *
                            ((k == QT_GATE_G ? splat(1) : y) - y * y);
                store_some(s->first_gate + k * lstm->hidden,
                           round_at_backward(w, rounds, QT_ROUND_SUMS + k, s->sums[k], d_sum, scales),
                           s->count);
            }
    }
    QT_UNROLL(11)
    for (int place = 0; place < rounds * QT_LSTM_ROUNDINGS; place++)
        scale_gradients[place] += sum_lanes(scales[place]);
}

// It runs the cells again, which costs less than to keep their values.
static void step_cells_backward(const lstm_work *w, int64_t first_row, int64_t begin, int64_t end,
                                float *scale_gradients) {
    if (w->lstm.thresholds)
        step_cells_backward_as(w, true, first_row, begin, end, scale_gradients);
    else
        step_cells_backward_as(w, false, first_row, begin, end, scale_gradients);
}
