// Every vectorised kernel, for the instruction set of the file that includes this one.
#pragma once

#include "kernels/simd/activation.h"
#include "kernels/simd/attention.h"
#include "kernels/simd/coded.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/linear_backward.h"
#include "kernels/simd/lstm.h"
#include "kernels/simd/nearest.h"
#include "kernels/simd/norm.h"
#include "kernels/simd/rearranging.h"
#include "kernels/simd/softmax.h"
#include "kernels/simd/sums.h"
#include "kernels/simd/top_k.h"
#include "kernels/simd/viterbi.h"
#include "kernels/simd/weights.h"

#define SIMD_GEMM_ENTRIES                                                                          \
    .gemm = simd_gemm, .linear_backward = simd_linear_backward, .batched_gemm = simd_batched_gemm, \
    .packed_bytes = simd_packed_bytes, .pack = simd_pack

// Those of the reference do too little work to be worth vectorising.
#define SIMD_ENTRIES                                                                                     \
    QT_HOST_MEMORY_ENTRIES,                                                                              \
        .cast = simd_cast, .coded_product = simd_coded_product, .coded_gather = simd_coded_gather,       \
        .gather = simd_gather, .scatter = simd_scatter, .norm = simd_norm,                               \
        .norm_backward = simd_norm_backward, .activation = simd_activation,                              \
        .activation_backward = simd_activation_backward, .attention = simd_attention,                    \
        .attention_backward = simd_attention_backward, .add_scaled = simd_add_scaled,                    \
        .add_rows = simd_add_rows, .sum_squares = simd_sum_squares, .cross_entropy = simd_cross_entropy, \
        .log_softmax = simd_log_softmax, .divergence = simd_divergence, .top_k = simd_top_k,             \
        .block_noise = simd_block_noise, .scalar_noise = simd_scalar_noise, .adam = simd_adam,           \
        .sgd = simd_sgd, .nearest = simd_nearest, .viterbi = simd_viterbi, .rotate = simd_rotate,        \
        .cache_rows = simd_cache_rows, .copy_block = simd_copy_block, .unfold = qt_reference_unfold,     \
        .pool = simd_pool, .pool_backward = simd_pool_backward, .batch_norm = qt_reference_batch_norm,   \
        .batch_norm_backward = qt_reference_batch_norm_backward, .round = simd_round,                    \
        .round_backward = simd_round_backward, .lstm = simd_lstm, .lstm_backward = simd_lstm_backward,   \
        .sinusoids = qt_reference_sinusoids, .sequence_loss = qt_reference_sequence_loss
