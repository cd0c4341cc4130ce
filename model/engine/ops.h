// The operations. Each has its backward pass beside it, and yields NULL once the tape has failed.
// Integer arrays are in back-end memory; see qt_tape_upload.
#pragma once

#include "model/engine/tape.h"
#include "model/engine/weights.h"

typedef struct qt_linear {
    const qt_weight *weight; // [out, in]
    const qt_weight *bias;   // or NULL
    int part;                // of a weight and bias that hold several layers
} qt_linear;

typedef struct qt_layer_norm {
    const qt_weight *gain; // NULL for no norm
    const qt_weight *bias;
    float epsilon;
    bool rms;
} qt_layer_norm;

// The weights of qt_relative_terms.
typedef struct qt_relative_layer {
    qt_linear positions; // no weight for plain attention
    const qt_weight *content_bias, *position_bias, *segment_bias, *segment_keys;
} qt_relative_layer;

// scale * table[ids], added to `onto` if that is not NULL. `onto` is used up.
qt_value *qt_op_embed(qt_tape *tape, const qt_weight *table, const int32_t *ids, int64_t count, float scale,
                      qt_value *onto);

// x[rows]
qt_value *qt_op_select(qt_tape *tape, qt_value *x, const int32_t *rows, int64_t count);

// Row i is x[pairs[2 i]] followed by x[pairs[2 i + 1]].
qt_value *qt_op_select_pairs(qt_tape *tape, qt_value *x, const int32_t *pairs, int64_t count);

// As qt_sinusoids. The result has no gradient.
qt_value *qt_op_sinusoids(qt_tape *tape, const qt_weight *frequencies, const int32_t *positions,
                          int64_t count);
// Rotary positions. x is used up.
qt_value *qt_op_rotate(qt_tape *tape, qt_value *x, const qt_value *angles);

// dropout(activation(x W^T + b))
qt_value *qt_op_linear(qt_tape *tape, qt_value *x, const qt_linear *layer, qt_activation_kind activation,
                       float dropout);

// dropout(activation(x W^T + b) factor)
qt_value *qt_op_gated_linear(qt_tape *tape, qt_value *x, const qt_linear *layer,
                             qt_activation_kind activation, qt_value *factor, float dropout);

// norm(residual + dropout(x)), each of the three being optional. With a residual or dropout, x is used up:
// it must have no other reader, and its own operation must not need it (an activation's and attention's do).
qt_value *qt_op_norm(qt_tape *tape, qt_value *x, qt_value *residual, float dropout,
                     const qt_layer_norm *norm);

// `layout` gives the sequences, heads, scale and causality; the rest of it is filled in here.
qt_value *qt_op_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, const qt_attention *layout,
                          float dropout);

// With XLNet's terms. `positions` is already projected, and `layout` gives the segments too.
qt_value *qt_op_relative_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, qt_value *positions,
                                   const qt_relative_layer *layer, const qt_attention *layout, float dropout);

// `loss` gives the kind, the sequences, what is wanted and the weight. Yields [sequences, 2], added to `onto`
// if that is not NULL.
qt_value *qt_op_sequence_loss(qt_tape *tape, qt_value *scores, const qt_sequence_loss *loss, qt_value *onto);

// Another model's view of the same rows. Its distribution takes a share of the targets' place in the
// gradient.
typedef struct qt_teaching {
    const qt_value *features;
    const qt_linear *layer;
    float share;
} qt_teaching;

// The output layer with its cross entropy, a tile of rows at a time, so that the logits are never all held.
// Yields [rows, 2] as in qt_cross_entropy. The sum of the first column is what qt_tape_backward starts from.
// `teaching` may be NULL.
qt_value *qt_op_output_loss(qt_tape *tape, qt_value *x, const qt_linear *layer, const int32_t *targets,
                            float smoothing, const qt_teaching *teaching);
