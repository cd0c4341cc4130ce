// The plain versions: one thread, sums in double. They define the right answer for every other table.
#pragma once

#include "base/random.h"
#include "kernels/kernels.h"

static inline double qt_reference_keep(qt_dropout dropout, int64_t index) {
    bool dropped = qt_random_bits(dropout.key, (uint32_t)index) < qt_dropout_threshold(dropout);
    return dropped ? 0 : 1 / (1 - (double)dropout.rate);
}

void qt_reference_cast(qt_backend *backend, const qt_cast *cast);
void qt_reference_gemm(qt_backend *backend, const qt_gemm *gemm);
// By the back end's own gemm and add_rows, so any table may use it.
void qt_linear_backward_in_steps(qt_backend *backend, const qt_linear_gradients *g);
void qt_reference_batched_gemm(qt_backend *backend, const qt_batched_gemm *batch);
void qt_reference_coded_product(qt_backend *backend, const qt_coded_product *product);
void qt_reference_coded_gather(qt_backend *backend, const qt_coded_lookup *lookup);
size_t qt_reference_packed_bytes(int64_t k, int64_t n);
void qt_reference_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed);
void qt_reference_gather(qt_backend *backend, const qt_lookup *lookup);
void qt_reference_scatter(qt_backend *backend, const qt_lookup *lookup);
void qt_reference_add_scaled(qt_backend *backend, int64_t count, float scale, const float *x, float *y);
void qt_reference_add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x, float *sums);
void qt_reference_sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum);
void qt_reference_nearest(qt_backend *backend, const qt_nearest *search);
void qt_reference_viterbi(qt_backend *backend, const qt_viterbi *search);

void qt_reference_norm(qt_backend *backend, const qt_norm *norm);
void qt_reference_norm_backward(qt_backend *backend, const qt_norm *norm, const qt_norm_gradients *grad);
void qt_reference_activation(qt_backend *backend, const qt_activation *activation);
void qt_reference_activation_backward(qt_backend *backend, const qt_activation *activation);

void qt_reference_sinusoids(qt_backend *backend, const qt_sinusoids *sinusoids);
void qt_reference_rotate(qt_backend *backend, const qt_rotation *rotation);
void qt_reference_cache_rows(qt_backend *backend, const qt_cached_rows *rows);
void qt_reference_attention(qt_backend *backend, const qt_attention *attention);
void qt_reference_attention_backward(qt_backend *backend, const qt_attention *attention,
                                     const qt_attention_gradients *grad);

void qt_reference_cross_entropy(qt_backend *backend, const qt_cross_entropy *loss);
void qt_reference_sequence_loss(qt_backend *backend, const qt_sequence_loss *loss);
void qt_reference_log_softmax(qt_backend *backend, int64_t rows, int64_t width, float scale, float *x);
void qt_reference_divergence(qt_backend *backend, int64_t rows, int64_t width, const float *log_p,
                             const float *log_q, float *out);
void qt_reference_top_k(qt_backend *backend, const qt_top_k *top);

void qt_reference_block_noise(qt_backend *backend, const qt_weight_noise *noise);
void qt_reference_scalar_noise(qt_backend *backend, const qt_weight_noise *noise);
void qt_reference_adam(qt_backend *backend, const qt_update *update);
void qt_reference_sgd(qt_backend *backend, const qt_update *update);

// Insertion sort into a row's list. Columns are offered in order; `offered` counts those before this one.
static inline void qt_top_k_offer(const qt_top_k *top, int64_t row, int64_t column, int64_t offered) {
    float *values = top->values + row * top->k;
    int32_t *indices = top->indices + row * top->k;
    float value = top->x[row * top->width + column];
    if (offered >= top->k && !(value > values[top->k - 1]))
        return;
    int64_t place = offered < top->k ? offered : top->k - 1;
    for (; place > 0 && value > values[place - 1]; place--) {
        values[place] = values[place - 1];
        indices[place] = indices[place - 1];
    }
    values[place] = value;
    indices[place] = (int32_t)column;
}

void qt_reference_copy_block(qt_backend *backend, const qt_block_copy *c);
void qt_reference_unfold(qt_backend *backend, const qt_unfolding *u);
void qt_reference_pool(qt_backend *backend, const qt_pooling *p);
void qt_reference_pool_backward(qt_backend *backend, const qt_pooling *p);
void qt_reference_batch_norm(qt_backend *backend, const qt_batch_norm *n);
void qt_reference_batch_norm_backward(qt_backend *backend, const qt_batch_norm *n);
void qt_reference_round(qt_backend *backend, const qt_rounding *r);
void qt_reference_round_backward(qt_backend *backend, const qt_rounding *r);
void qt_reference_lstm(qt_backend *backend, const qt_lstm *lstm);
void qt_reference_lstm_backward(qt_backend *backend, const qt_lstm *lstm);

// The parts of rounding that the other tables share.
float qt_reference_ranked_magnitude(const float *x, int64_t count, int64_t rank);
void qt_reference_pass_to_threshold(const qt_rounding *r, double scale_gradient);
void qt_reference_pass_to_lstm_thresholds(const qt_lstm *lstm, const double *scale_gradients);
