// The operations. Each has its backward pass beside it, and yields NULL once the tape has failed.
// Integer arrays are in back-end memory; see qt_tape_upload.
#pragma once

#include "model/engine/tape.h"
#include "model/engine/weights.h"

typedef struct qt_linear {
    const qt_weight *weight; // [out, in]
    const qt_weight *bias;   // or NULL
    int part;  // of a weight and bias that hold several layers. A coded one yields all at once, as part 0
    float cap; // unless 0, each output y becomes cap tanh(y / cap), in place of an activation
} qt_linear;

typedef struct qt_layer_norm {
    const qt_weight *gain; // NULL for no norm
    const qt_weight *bias;
    float epsilon;
    bool rms;
    float gain_offset; // is added to each gain
} qt_layer_norm;

typedef struct qt_batch_norm_layer {
    const qt_weight *gain; // NULL for no norm
    const qt_weight *bias, *mean, *variance;
} qt_batch_norm_layer;

// Whether this pass is one of training for that weight, and not of calibration or of evaluation.
static inline bool qt_tape_trains(const qt_tape *tape, const qt_weight *weight) {
    return tape->pass.gradients && weight->gradient;
}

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

qt_value *qt_op_columns(qt_tape *tape, qt_value *x, int64_t first, int64_t count);
qt_value *qt_op_rows(qt_tape *tape, qt_value *x, int64_t first, int64_t count);
qt_value *qt_op_join_columns(qt_tape *tape, qt_value *const *parts, int count);
qt_value *qt_op_join_rows(qt_tape *tape, qt_value *const *parts, int count);

// From the host; NULL gives zeros.
qt_value *qt_op_constant(qt_tape *tape, const float *host, int64_t rows, int64_t width);
// With these two a layer derives, for one pass, the weight that it reads. The second is never NULL.
qt_value *qt_op_value_of(qt_tape *tape, const qt_weight *weight);
const qt_weight *qt_op_weight_of(qt_tape *tape, qt_value *x, const char *name);

// activation(x) factor?
qt_value *qt_op_activate(qt_tape *tape, qt_value *x, qt_activation_kind kind, qt_value *factor);
qt_value *qt_op_scale(qt_tape *tape, qt_value *x, float scale);
// x + scale other
qt_value *qt_op_add(qt_tape *tape, qt_value *x, float scale, qt_value *other);
qt_value *qt_op_dropout(qt_tape *tape, qt_value *x, float rate);
qt_value *qt_op_mask(qt_tape *tape, qt_value *x, qt_value *mask);
// Adds the gradient of weight * the sum of x's squares, which is not counted in any loss.
void qt_op_penalise(qt_tape *tape, qt_value *x, float weight);

// `sets` gives the sets, their members and the kind.
qt_value *qt_op_pool(qt_tape *tape, qt_value *x, const qt_pooling *sets);
// As qt_unfolding.
qt_value *qt_op_unfold(qt_tape *tape, qt_value *x, const int32_t *starts, int64_t count, int64_t length);

// Training takes the statistics of the batch, unless that has only one row.
qt_value *qt_op_batch_norm(qt_tape *tape, qt_value *x, const qt_batch_norm_layer *layer);

// As qt_sinusoids, of which `wanted` gives all but the frequencies and the output. The result has no
// gradient.
qt_value *qt_op_sinusoids(qt_tape *tape, const qt_weight *frequencies, qt_sinusoids wanted);
// Rotary positions, as in qt_rotation. x is used up.
qt_value *qt_op_rotate(qt_tape *tape, qt_value *x, int64_t head_width, const qt_value *angles,
                       bool interleaved);

// dropout(activation(x W^T + b))
qt_value *qt_op_linear(qt_tape *tape, qt_value *x, const qt_linear *layer, qt_activation_kind activation,
                       float dropout);

// dropout(activation(x W^T + b) factor)
qt_value *qt_op_gated_linear(qt_tape *tape, qt_value *x, const qt_linear *layer,
                             qt_activation_kind activation, qt_value *factor, float dropout);
// residual + dropout(x W^T + b)
qt_value *qt_op_residual_linear(qt_tape *tape, qt_value *x, const qt_linear *layer, float dropout,
                                qt_value *residual);

// Layers that read one input. Each yields activation(x W^T + b), unless they are gated.
typedef struct qt_fusion {
    const qt_linear *layers[QT_CODED_MOST_OUTPUTS]; // NULL after the last
    qt_activation_kind activation;
    bool gated;     // two layers yield one output: the first's activation times the second's product
    qt_value *onto; // a single output is added to this, which is used up; or NULL
} qt_fusion;

// In one call of a kernel. That takes coded weights and a plain pass of inference; else it does nothing and
// returns false.
bool qt_op_fused(qt_tape *tape, const qt_value *x, const qt_fusion *fusion, qt_value **outputs);

// norm(residual + dropout(x)), each of the three being optional. With a residual or dropout, x is used up:
// it must have no other reader, and its own operation must not need it (an activation's and attention's do).
// A norm that is narrower than x applies to each run of its width, as to each head of the queries.
qt_value *qt_op_norm(qt_tape *tape, qt_value *x, qt_value *residual, float dropout,
                     const qt_layer_norm *norm);

// `layout` gives the sequences, heads, scale, cap, window and causality; the rest of it is filled in here.
qt_value *qt_op_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, const qt_attention *layout,
                          float dropout);

// With qt_attention's `distance_bias`.
qt_value *qt_op_biased_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, qt_value *bias,
                                 const qt_attention *layout, float dropout);

// One layer's keys and values, each [capacity, width], in back-end memory.
typedef struct qt_kv_cache {
    int64_t capacity, width;
    bool halves; // they are f16, and not float32
    void *k, *v;
} qt_kv_cache;

static inline size_t qt_kv_cache_bytes(const qt_kv_cache *cache, int64_t rows) {
    return (size_t)(rows * cache->width) * (cache->halves ? sizeof(uint16_t) : sizeof(float));
}

// These two have no gradients. The first stores k and v in those rows of the cache, or with NULL from its
// start.
void qt_op_cache(qt_tape *tape, const qt_kv_cache *cache, const int32_t *places, const qt_value *k,
                 const qt_value *v);
qt_value *qt_op_cached_attention(qt_tape *tape, const qt_value *q, const qt_kv_cache *cache,
                                 const qt_attention *layout);

// With XLNet's terms. `positions` is already projected, and `layout` gives the segments too.
qt_value *qt_op_relative_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, qt_value *positions,
                                   const qt_relative_layer *layer, const qt_attention *layout, float dropout);

// `loss` gives the kind, the sequences, what is wanted and the weight. Yields [sequences, 2], added to `onto`
// if that is not NULL.
qt_value *qt_op_sequence_loss(qt_tape *tape, qt_value *scores, const qt_sequence_loss *loss, qt_value *onto);

// Knowledge distillation (Hinton et al., 2015): a teacher's features for the same rows, and its output layer.
// The targets become (1 - share) labels + share softmax(the teacher's logits).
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
