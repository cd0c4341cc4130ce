// What the host and the device agree on: each kernel's name and its one argument.
#pragma once

#include "kernels/coded/coded.h"
#include "kernels/descriptors.h"
#include "kernels/recurrent_descriptors.h"

enum {
    QT_BLOCK_THREADS = 256,
    QT_WARP_LANES = 32,
    QT_QUAD = 4, // floats in such a piece
    QT_SCATTER_COLUMNS = 128,
};

// `count` matrices of contiguous rows, with a type and a peak as in qt_matrix.
typedef struct qt_matrices {
    const void *data;
    int64_t count, step, rows, width, stride;
    qt_product_type type;
    const float *peak;
} qt_matrices;

// to[count, rows, qt_cast_stride(width)] = from, as in qt_cast but between any two types.
typedef struct qt_converting {
    qt_matrices from;
    qt_product_type type;
    void *to;
    float *peak;
} qt_converting;

// c = relu?(c? + sums / the peaks' scales? + bias?). The sums may be c itself.
typedef struct qt_finishing {
    qt_matrices sums;
    const int32_t *columns; // where each column lies in the sums; NULL for its own place
    const float *peaks[2];  // of the operands; each may be NULL
    const float *bias;
    float *c;
    int64_t c_step, c_stride;
    bool accumulate, relu;
} qt_finishing;

// to[columns, rows] = from^T, for any strides
typedef struct qt_transposing {
    qt_matrix from;
    int64_t rows, columns;
    float *to;
} qt_transposing;

// out[columns, groups * 32] = some groups of the weights, transposed
typedef struct qt_decoding {
    qt_coded weights;
    int64_t first_group, groups;
    float *out;
} qt_decoding;

// Each warp adds the rows whose ids it owns, in order, so no two write one place.
typedef struct qt_scattering {
    qt_lookup lookup;
    int64_t owners;
} qt_scattering;

// Each run of rows is added to a table of its own.
typedef struct qt_scattered_runs {
    qt_lookup lookup;
    int64_t runs;
    float *tables;
} qt_scattered_runs;

// The windows as rows and ids, for a scatter.
typedef struct qt_refolding {
    qt_unfolding unfolding;
    float *rows;
    int32_t *ids;
} qt_refolding;

typedef struct qt_scaled_sum {
    int64_t count;
    float scale;
    const float *x;
    float *y;
} qt_scaled_sum;

// sums[run, width] = sums? + each run of rows of x, which are first multiplied by `normalised` if it is given
typedef struct qt_column_sums {
    int64_t rows, width, run_rows;
    const float *x, *normalised, *moments;
    float *sums;
    bool accumulate;
} qt_column_sums;

// sums[block] = its share of x, or of x^2
typedef struct qt_totalling {
    int64_t count;
    const float *x;
    float *sums;
    bool squares;
} qt_totalling;

typedef struct qt_norm_backward {
    qt_norm norm;
    qt_norm_gradients gradients;
} qt_norm_backward;

typedef struct qt_softmax_rows {
    int64_t width;
    float scale;
    float *x;
} qt_softmax_rows;

typedef struct qt_divergence_rows {
    int64_t width;
    const float *log_p, *log_q;
    float *out;
} qt_divergence_rows;

typedef struct qt_ranged_noise {
    qt_weight_noise noise;
    uint32_t *ranges; // [blocks, 2]: the bits of -low and of high
} qt_ranged_noise;

// Between rows[row, heads / group, width] and padded[heads, sequences, length, width]. Without `starts` there
// is one sequence. Going back, a group's heads are summed.
typedef struct qt_head_layout {
    int64_t heads, group, width, sequences, length;
    const int32_t *starts, *ends, *listed_rows;
    const float *bias;
    float *rows, *padded;
    bool accumulate;
    const uint16_t *halves; // read in place of `rows`; or NULL
} qt_head_layout;

// All are [heads, sequences, queries, keys]. Forward, `weights` gets the probabilities after dropout.
// Backward it first holds their gradient, and the scores get theirs.
typedef struct qt_attention_scores {
    qt_attention attention;
    float *scores[3];   // by content, by distance and by segment
    int64_t strides[3]; // of their rows; the weights have the first
    float *weights;
    bool backward;
    float *bias_gradients; // of a distance bias
} qt_attention_scores;

typedef struct qt_rounding_terms {
    qt_rounding rounding;
    float *terms; // of the scale's gradient; then the first is their sum
} qt_rounding_terms;

typedef struct qt_lstm_turn {
    qt_lstm lstm;
    int64_t first_row, units;
    float *scale_gradients; // [units of the longest step, QT_LSTM_ROUNDINGS]; then the first row is their sum
} qt_lstm_turn;

typedef struct qt_ring_search {
    qt_viterbi search;
    uint16_t *costs;
    int64_t block_costs;
} qt_ring_search;

// X(name, argument, whether its threads work together)
#define QT_DEVICE_KERNELS(X)                        \
    X(find_peak, qt_converting, true)               \
    X(convert, qt_converting, false)                \
    X(finish, qt_finishing, false)                  \
    X(transpose, qt_transposing, false)             \
    X(decode, qt_decoding, false)                   \
    X(coded_gather, qt_coded_lookup, false)         \
    X(gather, qt_lookup, false)                     \
    X(scatter, qt_scattering, true)                 \
    X(scatter_runs, qt_scattered_runs, false)       \
    X(copy_block, qt_block_copy, false)             \
    X(unfold, qt_unfolding, false)                  \
    X(refold, qt_refolding, false)                  \
    X(pool, qt_pooling, false)                      \
    X(pool_backward, qt_pooling, false)             \
    X(activation, qt_activation, false)             \
    X(activation_backward, qt_activation, false)    \
    X(sinusoids, qt_sinusoids, false)               \
    X(rotate, qt_rotation, false)                   \
    X(cache_rows, qt_cached_rows, false)            \
    X(add_scaled, qt_scaled_sum, false)             \
    X(block_noise, qt_weight_noise, false)          \
    X(find_ranges, qt_ranged_noise, false)          \
    X(scalar_noise, qt_ranged_noise, false)         \
    X(adam, qt_update, false)                       \
    X(sgd, qt_update, false)                        \
    X(sum_columns, qt_column_sums, false)           \
    X(total, qt_totalling, true)                    \
    X(norm, qt_norm, true)                          \
    X(norm_backward, qt_norm_backward, true)        \
    X(batch_norm, qt_batch_norm, false)             \
    X(batch_norm_backward, qt_batch_norm, false)    \
    X(cross_entropy, qt_cross_entropy, true)        \
    X(sequence_loss, qt_sequence_loss, false)       \
    X(log_softmax, qt_softmax_rows, true)           \
    X(divergence, qt_divergence_rows, true)         \
    X(pad_heads, qt_head_layout, false)             \
    X(unpad_heads, qt_head_layout, false)           \
    X(attention_weights, qt_attention_scores, true) \
    X(bias_gradients, qt_attention_scores, true)    \
    X(rank_magnitudes, qt_rounding, true)           \
    X(round, qt_rounding, false)                    \
    X(round_backward, qt_rounding_terms, false)     \
    X(pass_to_threshold, qt_rounding_terms, true)   \
    X(lstm_cells, qt_lstm_turn, false)              \
    X(lstm_cells_backward, qt_lstm_turn, false)     \
    X(lstm_thresholds, qt_lstm_turn, false)         \
    X(top_k, qt_top_k, true)                        \
    X(nearest, qt_nearest, false)                   \
    X(viterbi, qt_ring_search, true)
