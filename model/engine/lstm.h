// The fused recurrence of an LSTM, and the order of rows that it works in.
#pragma once

#include "model/engine/rounding.h"

// Sequences by time step, longest first, as in qt_lstm. A token is a row of the usual order, sequence after
// sequence. The arrays are on the host, and NULL once the tape has failed.
typedef struct qt_steps {
    int32_t sequences, count, rows;
    const int32_t *offsets; // [count + 1]
    const int32_t *token_of_row, *row_of_token;
    const int32_t *rank_of_sequence, *sequence_of_rank;
} qt_steps;

// No sequence is empty.
qt_steps qt_steps_of(qt_tape *tape, int32_t sequences, const int32_t *offsets);
// per_token[token_of_row], in back-end memory.
const int32_t *qt_upload_by_step(qt_tape *tape, const qt_steps *steps, const int32_t *per_token);
qt_value *qt_op_to_steps(qt_tape *tape, qt_value *x, const qt_steps *steps);
qt_value *qt_op_to_tokens(qt_tape *tape, qt_value *x, const qt_steps *steps);

typedef struct qt_recurrence {
    const qt_steps *steps;
    const qt_weight *weight; // R, [4 hidden, hidden]
    bool reverse;
    int64_t detach_every;
    const qt_rounder *rounders; // [QT_LSTM_ROUNDINGS], none of them collecting; or NULL
    // A row for each sequence by rank: h, then c. It gets the last state. NULL starts from zeros.
    float *state;
    int64_t state_stride;
} qt_recurrence;

// From the inputs' products with their bias, which are used up, to h.
qt_value *qt_op_lstm(qt_tape *tape, qt_value *gates, const qt_recurrence *recurrence);
