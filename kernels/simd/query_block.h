// A block of queries of one head, and the strided products that attention is made of.
#pragma once

#include "kernels/simd/gemm.h"
#include "kernels/simd/softmax.h"

enum { QUERY_BLOCK = 96 };

typedef struct query_block {
    const qt_attention *attention;
    int64_t sequence, head;
    int64_t first_row, rows;
    int64_t first_key, keys;  // that any of its queries sees
    int64_t width, key_width; // of a row of q and out, and of k and v
    int64_t query_at, key_at; // of the head in the block's first row, and in the first key's
    int64_t stride;           // of the matrices below
    float *probabilities, *score_gradients;
    float *capped; // the scores after soft-capping, if there is any
    float *gemm_scratch, *relative_scratch;
} query_block;

// Rows of one head: `count` of them from `data` on, `stride` apart.
typedef struct head_rows {
    float *data;
    int64_t count, stride;
} head_rows;

INLINE head_rows queries_in(const query_block *block, const float *matrix) {
    return (head_rows){(float *)matrix + block->query_at, block->rows, block->width};
}

INLINE head_rows keys_in(const query_block *block, const float *matrix) {
    return (head_rows){(float *)matrix + block->key_at, block->keys, block->key_width};
}

// scores[x.count, y.count] = x y^T
static void compare_rows(const query_block *block, head_rows x, head_rows y, float *scores, int64_t stride) {
    multiply(&(qt_gemm){.m = x.count,
                        .n = y.count,
                        .k = block->attention->head_width,
                        .a = qt_rows(x.data, x.stride),
                        .b = qt_transposed(y.data, y.stride),
                        .c = scores,
                        .c_stride = stride},
             block->gemm_scratch);
}

// out (+)= weights[out.count, x.count] x
static void mix_rows(const query_block *block, qt_matrix weights, head_rows x, head_rows out,
                     bool accumulate) {
    multiply(&(qt_gemm){.m = out.count,
                        .n = block->attention->head_width,
                        .k = x.count,
                        .a = weights,
                        .b = qt_rows(x.data, x.stride),
                        .c = out.data,
                        .c_stride = out.stride,
                        .accumulate = accumulate},
             block->gemm_scratch);
}
