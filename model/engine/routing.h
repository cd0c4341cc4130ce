// The operations of a mixture of experts. The choice of experts decides which products run, so it is made on
// the host, and a GPU is waited for once in each such layer.
#pragma once

#include "model/engine/ops.h"

// For one token: p = softmax(logits), in place. `picked` gets the `chosen` likeliest experts, the likeliest
// first, and `weights` their p, divided by the sum of those if it `normalises`.
void qt_choose_experts(float *logits, int64_t experts, int64_t chosen, bool normalises, int32_t *picked,
                       float *weights);

// Where the rows go. A slot is one of a row's choices, and slots are sorted by expert and then by row.
typedef struct qt_routing {
    const int32_t *starts; // [experts + 1], on the host: expert e has the slots [starts[e], starts[e + 1])
    const int32_t *rows;   // [slots]: the row of each
    const int32_t *slots;  // [rows, chosen]: the slot of each choice
} qt_routing;

// qt_choose_experts for each row. Yields the weights, [rows, chosen].
qt_value *qt_op_route(qt_tape *tape, qt_value *logits, int64_t chosen, bool normalises, qt_routing *routing);

// y[r] = the sum over c of weights[r, c] parts[r * chosen + c]
qt_value *qt_op_mix(qt_tape *tape, qt_value *weights, qt_value *parts);

// The auxiliary loss of Switch Transformers (Fedus et al., 2022), as transformers has it. Over all the rows
// that the pass has routed, in any layer, f[e] is the share that chose expert e, and P[e] is its mean p. This
// adds the gradient of factor * experts * the sum of f[e] P[e], which is not counted in any loss.
void qt_op_balance(qt_tape *tape, float factor);
