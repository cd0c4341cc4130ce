// What each kernel computes. Every pointer here is back-end memory; matrices are row-major and, unless a
// stride is given, contiguous. A gradient of a parameter is added to; any other output is overwritten.
#pragma once

#include "base/half.h"
#include "base/shared.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { QT_F32_MANTISSA_BITS = 23, QT_F32_EXPONENT_BIAS = 127 };

// Element i is dropped when qt_random_bits(key, i) < rate * 2^32. Survivors are multiplied by 1 / (1 - rate).
typedef struct qt_dropout {
    float rate; // in [0, 1)
    uint64_t key;
} qt_dropout;

QT_SHARED uint32_t qt_dropout_threshold(qt_dropout dropout) {
    return dropout.rate < 1 ? (uint32_t)((double)dropout.rate * 0x1p32) : UINT32_MAX;
}

// A dropout, ready for a loop.
typedef struct qt_dropout_mask {
    uint32_t key_low, key_high, threshold;
    float survivor_scale;
} qt_dropout_mask;

QT_SHARED qt_dropout_mask qt_mask_of(qt_dropout dropout) {
    qt_dropout_mask mask = {(uint32_t)dropout.key, (uint32_t)(dropout.key >> 32),
                            qt_dropout_threshold(dropout), 1 / (1 - dropout.rate)};
    return mask;
}

typedef enum qt_activation_kind {
    QT_IDENTITY,
    QT_RELU,
    QT_GELU,      // x Phi(x)
    QT_GELU_TANH, // its tanh approximation
    QT_TANH,
    QT_SILU,
    QT_SIGMOID,
    QT_ABS,
} qt_activation_kind;

// forward:  y = residual? + dropout(f(x) factor?)
// backward: factor_gradient? = dropout(y) f(x);  y = dropout(y) f'(x) factor?
typedef struct qt_activation {
    int64_t count;
    qt_activation_kind kind;
    const float *x;
    float *y;
    qt_dropout dropout;
    const float *factor;
    float *factor_gradient; // given with a factor, backward
    const float *residual;  // forward only
    float cap;              // unless 0, f(x) becomes cap f(x / cap). With tanh, that is soft-capping
} qt_activation;

// The types of a product's operands. Sums are always float32.
typedef enum qt_product_type { QT_FLOAT32, QT_BFLOAT16, QT_FLOAT16 } qt_product_type;

QT_SHARED int64_t qt_product_type_bytes(qt_product_type type) {
    return type == QT_FLOAT32 ? 4 : 2;
}

// f16 lacks float32's range, so its values are stored times a power of two, which is exact. This is the e for
// which peak 2^e lies in [2^14, 2^15), safely below f16's largest value, as far as 2^-e is a normal float.
QT_SHARED int qt_scaling_exponent(float peak) {
    const int wanted = 14;
    int exponent = wanted - ((int)(qt_bits_of(peak) >> QT_F32_MANTISSA_BITS) - QT_F32_EXPONENT_BIAS);
    return exponent < QT_F32_EXPONENT_BIAS ? exponent : QT_F32_EXPONENT_BIAS - 1;
}

// Element (i, j) is data[i * row_stride + j * column_stride]. One of the strides is 1.
typedef struct qt_matrix {
    const void *data;
    int64_t row_stride, column_stride;
    qt_product_type type;
    const float *peak; // f16 only, and optional: the elements are stored times 2^qt_scaling_exponent(*peak)
} qt_matrix;

static inline qt_matrix qt_rows(const float *data, int64_t stride) {
    return (qt_matrix){data, stride, 1, QT_FLOAT32, NULL};
}

static inline qt_matrix qt_transposed(const float *data, int64_t stride) {
    return (qt_matrix){data, 1, stride, QT_FLOAT32, NULL};
}

static inline qt_matrix qt_flipped(qt_matrix x) {
    return (qt_matrix){x.data, x.column_stride, x.row_stride, x.type, x.peak};
}

static inline qt_matrix qt_matrix_past(qt_matrix x, int64_t elements) {
    x.data = (const char *)x.data + elements * qt_product_type_bytes(x.type);
    return x;
}

// The part that starts at that element.
static inline qt_matrix qt_corner(qt_matrix x, int64_t row, int64_t column) {
    return qt_matrix_past(x, row * x.row_stride + column * x.column_stride);
}

// The elements from the first to the last, with any gaps.
static inline int64_t qt_matrix_extent(qt_matrix x, int64_t rows, int64_t columns) {
    return (rows - 1) * x.row_stride + (columns - 1) * x.column_stride + 1;
}

// Tensor cores want rows that start at multiples of 16 bytes.
enum { QT_HALF_ALIGNMENT = 8 };

QT_SHARED int64_t qt_cast_stride(int64_t width) {
    return (width + QT_HALF_ALIGNMENT - 1) / QT_HALF_ALIGNMENT * QT_HALF_ALIGNMENT;
}

// to[rows, qt_cast_stride(width)] = from[rows, width], rounded to the nearest of 16 bits and padded with
// zeros.
typedef struct qt_cast {
    int64_t rows, width;
    const float *from;
    qt_product_type type;
    uint16_t *to; // aligned as allocated
    float *peak;  // f16 only: gets the largest finite magnitude, by which the values are scaled
} qt_cast;

static inline qt_matrix qt_cast_result(const qt_cast *cast) {
    return (qt_matrix){cast->to, qt_cast_stride(cast->width), 1, cast->type, cast->peak};
}

// c[m,n] = relu?(c? + a[m,k] b[k,n] + bias?[n]), with k >= 1
typedef struct qt_gemm {
    int64_t m, n, k;
    qt_matrix a, b;
    const void *packed_b; // from `pack`; used in place of b
    const float *bias;
    float *c;
    int64_t c_stride;
    bool accumulate, relu;
    // Optional, and in host memory: an activation whose x is all of a contiguous c. It runs on each part of c
    // as that is finished.
    const qt_activation *epilogue;
    bool
        lower; // only c's lower triangle is wanted, and the rest may get anything. It has no bias or packed b
} qt_gemm;

// `count` products of one shape, each that many elements past the one before. They share the bias, and have
// no packed b and no epilogue.
typedef struct qt_batched_gemm {
    qt_gemm first;
    int64_t count, a_step, b_step, c_step;
} qt_batched_gemm;

static inline qt_gemm qt_gemm_in_batch(const qt_batched_gemm *batch, int64_t index) {
    qt_gemm one = batch->first;
    one.a = qt_matrix_past(one.a, index * batch->a_step);
    one.b = qt_matrix_past(one.b, index * batch->b_step);
    one.c += index * batch->c_step;
    return one;
}

// The backward pass of y[rows, outputs] = x[rows, inputs] w^T + bias. Any of the three results may be NULL.
//   dx = dx? + dy w;  dw += dy^T x;  d_bias += the sum of dy's rows
typedef struct qt_linear_gradients {
    int64_t rows, inputs, outputs;
    qt_matrix x, w, dy;
    const float *exact_dy; // contiguous, for the bias
    float *dx, *dw, *d_bias;
    bool accumulate;
} qt_linear_gradients;

static inline qt_gemm qt_gemm_for_dx(const qt_linear_gradients *g) {
    return (qt_gemm){g->rows,
                     g->inputs,
                     g->outputs,
                     g->dy,
                     g->w,
                     .c = g->dx,
                     .c_stride = g->inputs,
                     .accumulate = g->accumulate};
}

static inline qt_gemm qt_gemm_for_dw(const qt_linear_gradients *g) {
    return (qt_gemm){
        g->outputs,        g->inputs, g->rows, qt_flipped(g->dy), g->x, .c = g->dw, .c_stride = g->inputs,
        .accumulate = true};
}

// gather:  rows[r] = rows[r]? + scale * table[ids[r]]
// scatter: table[ids[r]] += scale * rows[r]
typedef struct qt_lookup {
    int64_t count, width;
    const int32_t *ids;
    float *table, *rows;
    float scale;
    bool accumulate; // gather only
    int64_t entries; // of the table, which may speed a scatter up; or 0
} qt_lookup;

// sum = residual? + dropout(x);  y = gain * (sum - mean) / sqrt(variance + epsilon) + bias?
// Without a gain there is no norm, and only `sum` is written. RMS norm takes the mean to be 0.
typedef struct qt_norm {
    int64_t rows, width;
    const float *x, *residual;
    qt_dropout dropout;
    const float *gain, *bias;
    float epsilon;
    bool rms;
    float *sum;        // may be x
    float *y;          // [rows, width]
    float *moments;    // [rows, 2]: the mean and 1 / deviation, for the backward pass
    float gain_offset; // is added to each gain
} qt_norm;

typedef struct qt_norm_gradients {
    float *y;           // in: the output's gradient; out: that of the sum, and so of the residual
    float *x;           // dropout of the sum's gradient; NULL to skip, and may be y
    float *gain, *bias; // NULL to skip
} qt_norm_gradients;

// out[r] = amplitude * (the sines of positions[r] * frequencies, then their cosines)
typedef struct qt_sinusoids {
    int64_t rows, frequency_count;
    const int32_t *positions;
    const float *frequencies;
    float *out; // [rows, 2 * frequency_count]
    float amplitude;
    const int32_t *frequency_rows; // for each row, its row of `frequencies`; NULL for the first
} qt_sinusoids;

// Rotary positions (RoPE), in place. In each head, elements i and i + pairs turn by the row's angle i. If
// they are interleaved, those are elements 2i and 2i + 1. Elements from 2 pairs on stay as they are.
typedef struct qt_rotation {
    int64_t rows, heads, head_width, pairs;
    const float *angles; // [rows, 2 * pairs], from `sinusoids`
    bool inverse, interleaved;
    float *x;
} qt_rotation;

// cache[places[r]] = x[r], into `halves` as f16 or else into `floats`. A value beyond f16's range becomes
// NaN.
typedef struct qt_cached_rows {
    int64_t rows, width;
    const float *x;
    const int32_t *places; // no two alike; NULL for r
    float *floats;
    uint16_t *halves;
} qt_cached_rows;

// XLNet's terms, for sequences that attend to all of themselves. With L = max_keys, query i gives key j
//   (q + content_bias) k[j] + (q + position_bias) positions[L - 1 - i + j]
//     + (q + segment_bias) segment_keys[segments[i] != segments[j]]
// Every array's rows are as wide as q's. The gradients have the same form, and all are added to.
typedef struct qt_relative_terms {
    float *content_bias, *position_bias, *segment_bias;
    float *positions;    // [2 L - 1]; NULL for plain attention
    float *segment_keys; // [2]
} qt_relative_terms;

// Per sequence and head: out = dropout(softmax(scale * q k^T)) v. Rows of q and out are heads * head_width
// wide. Each run of `group` heads shares one head of k and v, whose rows are that much narrower. Sequence s
// owns the query rows [query_offsets[s], query_offsets[s + 1]) and attends to the keys [key_starts[s],
// key_ends[s]), of which there is at least one. The dropout index is (query row * heads + head) * max_keys +
// key.
typedef struct qt_attention {
    int64_t sequences, heads, head_width;
    int64_t group;                // 1 or more
    int64_t query_rows, max_keys; // over all sequences; in the longest one
    const int32_t *query_offsets, *key_starts, *key_ends;
    // For a cache, with no gradients, dropout or relative terms; else NULL.
    const int32_t *key_rows;         // key i lies in row key_rows[i], so that beams share their past
    const uint16_t *half_k, *half_v; // from `cache_rows`, in place of k and v
    const float *q, *k, *v;
    float scale;
    bool causal; // the last query sees every key, and each earlier query one key fewer
    qt_dropout dropout;
    float *out;
    qt_relative_terms relative;
    const int32_t *segments; // for each row, with `relative`
    int64_t max_queries;     // in the longest sequence; 0 stands for max_keys
    // Neither of these goes with relative terms, and 0 is none.
    int64_t window; // with `causal`: a query sees only so many keys, up to its own
    float cap;      // soft-capping: each scaled score s becomes cap tanh(s / cap)
    // T5's relative positions, with none of the three above and no more queries than keys; or NULL. The query
    // whose own key is i adds distance_bias[max_keys - 1 - i + j][head] to its product with key j.
    const float *distance_bias; // [2 max_keys - 1, heads]
} qt_attention;

// Where in `distance_bias` a query finds its bias for the first key. Those for the others are `heads` apart.
QT_SHARED int64_t qt_first_bias(const qt_attention *attention, int64_t sequence, int64_t row, int64_t head) {
    int64_t keys = attention->key_ends[sequence] - attention->key_starts[sequence];
    int64_t own_key = keys - (attention->query_offsets[sequence + 1] - row);
    return (attention->max_keys - 1 - own_key) * attention->heads + head;
}

// The first key within the window of a query whose own key is the last of `keys`.
QT_SHARED int64_t qt_window_start(const qt_attention *attention, int64_t keys) {
    return attention->window && keys > attention->window ? keys - attention->window : 0;
}

// The sequences' keys must not overlap.
typedef struct qt_attention_gradients {
    const float *out;
    float *q, *k, *v;
    qt_relative_terms relative;
    float *distance_bias; // is added to
} qt_attention_gradients;

// Per row, in nats: nll = -log p[target];  loss = (1 - smoothing - e) nll - e sum(log p),
// with e = smoothing / (classes - 1).
typedef struct qt_cross_entropy {
    int64_t rows, classes;
    float *logits; // overwritten: with d loss / d logits if `gradient` is set, else with scratch values
    const int32_t *targets;
    float smoothing;
    bool gradient;
    float *losses; // [rows, 2]: loss, nll
} qt_cross_entropy;

typedef enum qt_loss_kind { QT_LOSS_SPAN, QT_LOSS_SQUARED, QT_LOSS_BINARY } qt_loss_kind;

// Losses of heads that score a whole sequence. Each adds weight * its loss to both columns of
// losses[sequences, 2], and writes the derivative of that to `gradient` unless it is NULL.
//   span:    the sum over the columns of the cross entropy across the sequence's rows
//   squared: (score - number)^2, with one row and column for each sequence
//   binary:  the cross entropy of sigmoid(score) against a number in [0, 1], likewise
typedef struct qt_sequence_loss {
    qt_loss_kind kind;
    int64_t sequences, columns;
    const int32_t *offsets; // span: sequence s owns the rows [offsets[s], offsets[s + 1])
    const int32_t *targets; // span: [sequences, columns], counted from the sequence's first row
    const float *numbers;
    const float *scores;
    float weight;
    float *losses, *gradient;
} qt_sequence_loss;

// The k <= width largest values of each row, largest first; equal values keep their order.
typedef struct qt_top_k {
    int64_t rows, width, k;
    const float *x;
    float *values;    // [rows, k]
    int32_t *indices; // [rows, k]
    // What a softmax needs besides: log sum exp(scale (x - the largest)), with a scale above 0. It is NaN
    // unless the sum of the row's squares is finite.
    float scale;
    float *log_sums; // [rows]; NULL to skip
} qt_top_k;

// Quant-Noise (Fan et al., 2020). Each row is cut into blocks of `block` weights, of which the last may be
// short.
//   block_noise:  out = dropout of whole blocks, indexed row by row
//   scalar_noise: each weight that the dropout would drop is rounded to one of 2^bits even steps across its
//                 block's range (widened to hold 0); the others are copied
typedef struct qt_weight_noise {
    int64_t rows, width, block;
    int bits;
    qt_dropout dropout;
    const float *weights;
    float *out; // may be `weights`
} qt_weight_noise;

// With g = gradient_scale * gradient, which is zeroed afterwards:
//   adam: first = beta1 first + (1 - beta1) g;  second = beta2 second + (1 - beta2) g^2
//         weights = (1 - decay) weights - step first / (sqrt(second) + epsilon)
//   sgd:  first = beta1 first + g + decay weights;  weights -= step first  (`first` may be NULL)
typedef struct qt_update {
    int64_t count;
    float *weights, *gradient, *first, *second;
    float gradient_scale, step, decay, beta1, beta2, epsilon;
} qt_update;

// The closest centroid to each point, by Euclidean distance.
typedef struct qt_nearest {
    int64_t count, dimensions, centroid_count;
    const float *points;    // [count, dimensions]
    const float *centroids; // [centroid_count, dimensions]
    uint32_t *codes;        // [count]
    float *distances;       // [count], squared; NULL to skip
} qt_nearest;

enum { QT_VITERBI_WINDOWS = 4096 };

// A window's hash is window * multiplier mod 4096, and it stands for values[hash >> shift].
typedef struct qt_viterbi_code {
    int32_t multiplier, inverse; // their product is 1 mod 4096
    int32_t shift;
    int16_t values[QT_VITERBI_WINDOWS]; // within +-2^14, as are the targets
} qt_viterbi_code;

// Only the hashes from `first` to first + choices * (4096 >> fresh_bits) <= 4096 are tried. Whatever the
// window before it, that leaves the weight `choices` of its own.
typedef struct qt_viterbi_weight {
    int16_t target;
    uint16_t first, code;
    uint8_t fresh_bits; // 0 to 8
    uint8_t choices;
} qt_viterbi_weight;

// The Viterbi search of the trellis encoding, in integers; shared/viterbi.h has the rules.
// Chooses a ring of bits whose sliding 12-bit windows stand for values near the targets, in squared error.
// A weight's window is the one before it, shifted down by its `fresh_bits`, with that many new bits on top;
// the first weight follows the last. A ring is empty or has at least 12 fresh bits.
typedef struct qt_viterbi {
    int64_t rings, longest, code_count;
    const int32_t *offsets; // ring i owns the weights [offsets[i], offsets[i + 1])
    const qt_viterbi_weight *weights;
    const qt_viterbi_code *codes;
    int32_t *windows; // for each weight
} qt_viterbi;
