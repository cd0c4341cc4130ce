// The entries of the table that take more than one launch.
#pragma once

#include "kernels/cuda/gpu.h"

qt_product_type qt_cuda_operand_type(qt_backend *backend, qt_product_type precision);
void qt_cuda_cast(qt_backend *backend, const qt_cast *cast);
// Packed, b is its transpose, which is how weights lie anyway.
void qt_cuda_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed);
void qt_cuda_gemm(qt_backend *backend, const qt_gemm *gemm);
void qt_cuda_batched_gemm(qt_backend *backend, const qt_batched_gemm *batch);
void qt_cuda_coded_product(qt_backend *backend, const qt_coded_product *product);

void qt_cuda_attention(qt_backend *backend, const qt_attention *attention);
void qt_cuda_attention_backward(qt_backend *backend, const qt_attention *attention,
                                const qt_attention_gradients *gradients);

// sums.sums += the columns' sums. `run_rows` and `accumulate` are set here.
void qt_cuda_sum_columns(qt_gpu *gpu, qt_column_sums sums);
void qt_cuda_total(qt_gpu *gpu, qt_totalling total);
void qt_cuda_add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x, float *sums);
void qt_cuda_norm_backward(qt_backend *backend, const qt_norm *norm, const qt_norm_gradients *gradients);
void qt_cuda_scatter(qt_backend *backend, const qt_lookup *lookup);
void qt_cuda_unfold(qt_backend *backend, const qt_unfolding *unfolding);

void qt_cuda_round(qt_backend *backend, const qt_rounding *rounding);
void qt_cuda_round_backward(qt_backend *backend, const qt_rounding *rounding);
void qt_cuda_lstm(qt_backend *backend, const qt_lstm *lstm);
void qt_cuda_lstm_backward(qt_backend *backend, const qt_lstm *lstm);
