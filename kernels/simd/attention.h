// Attention, a block of queries of one head at a time. Probabilities never leave the cache: the backward pass
// computes them again.
#pragma once

#include "kernels/simd/gemm.h"
#include "kernels/simd/softmax.h"

enum { QUERY_BLOCK = 96 };

typedef struct query_block {
    const qt_attention *attention;
    int64_t sequence, head;
    int64_t first_row, rows;
    int64_t keys;             // that the block's last query sees
    int64_t width;            // of a row of q, k, v and out
    int64_t query_at, key_at; // of the head in the block's first row, and in the first key's
    int64_t stride;           // of the two matrices below
    float *probabilities, *score_gradients, *gemm_scratch;
} query_block;

INLINE int64_t score_stride(const qt_attention *attention) {
    return qt_round_up(attention->max_keys, 16) | 16; // an odd number of cache lines
}

INLINE int64_t attention_scratch_floats(const qt_attention *attention) {
    return GEMM_SCRATCH_FLOATS + score_stride(attention) * QUERY_BLOCK * 2;
}

INLINE int64_t dropout_index(const query_block *block, int64_t row) {
    return ((block->first_row + row) * block->attention->heads + block->head) * block->attention->max_keys;
}

// out[rows, keys] = x[rows, head] y[keys, head]^T
static void against_keys(const query_block *block, const float *x, const float *y, float *out) {
    multiply(&(qt_gemm){.m = block->rows,
                        .n = block->keys,
                        .k = block->attention->head_width,
                        .a = qt_rows(x + block->query_at, block->width),
                        .b = qt_transposed(y + block->key_at, block->width),
                        .c = out,
                        .c_stride = block->stride},
             block->gemm_scratch);
}

// out[rows, head] = weights[rows, keys] y[keys, head]
static void mix_keys(const query_block *block, const float *weights, const float *y, float *out) {
    multiply(&(qt_gemm){.m = block->rows,
                        .n = block->attention->head_width,
                        .k = block->keys,
                        .a = qt_rows(weights, block->stride),
                        .b = qt_rows(y + block->key_at, block->width),
                        .c = out + block->query_at,
                        .c_stride = block->width},
             block->gemm_scratch);
}

// out[keys, head] (+)= weights[rows, keys]^T x[rows, head]
static void mix_queries(const query_block *block, const float *weights, const float *x, float *out,
                        bool accumulate) {
    multiply(&(qt_gemm){.m = block->keys,
                        .n = block->attention->head_width,
                        .k = block->rows,
                        .a = qt_transposed(weights, block->stride),
                        .b = qt_rows(x + block->query_at, block->width),
                        .c = out + block->key_at,
                        .c_stride = block->width,
                        .accumulate = accumulate},
             block->gemm_scratch);
}

// Scores become probabilities, with zeros for the keys that a query may not see.
static void normalise_scores(const query_block *block, qt_dropout dropout) {
    mask dropped = mask_of(dropout);
    for (int64_t row = 0; row < block->rows; row++) {
        float *x = block->probabilities + row * block->stride;
        int64_t seen = block->keys - (block->attention->causal ? block->rows - 1 - row : 0);
        int64_t padded = qt_round_up(seen, LANES);
        float *last = x + padded - LANES;
        store(last, choose(first_lanes(seen - padded + LANES), load(last), splat(-INFINITY)));
        float inverse = 1 / row_exponentials(x, padded, block->attention->scale, row_largest(x, padded), x);
        for (int64_t j = 0; j < padded; j += LANES)
            store(x + j, drop(dropped, dropout_index(block, row) + j, load(x + j) * inverse));
        for (int64_t j = padded; j < block->keys; j += LANES)
            store(x + j, splat(0));
    }
}

INLINE const float *key_head(const query_block *block, const float *matrix, int64_t key) {
    const qt_attention *a = block->attention;
    int64_t index = a->key_starts[block->sequence] + key;
    return matrix + (a->key_rows ? a->key_rows[index] : index) * block->width + block->head * a->head_width;
}

// For a step of decoding, whose keys are scattered or are used too little to repay packing.
static void attend_by_rows(const query_block *block) {
    const qt_attention *a = block->attention;
    for (int64_t key = 0; key < block->keys; key++)
        for (int64_t row = 0; row < block->rows; row++)
            block->probabilities[row * block->stride + key] =
                dot(a->q + block->query_at + row * block->width, key_head(block, a->k, key), a->head_width);
    normalise_scores(block, a->dropout);
    for (int64_t row = 0; row < block->rows; row++) {
        float *out = a->out + block->query_at + row * block->width;
        memset(out, 0, (size_t)a->head_width * sizeof(float));
        for (int64_t key = 0; key < block->keys; key++)
            add_to(out, block->probabilities[row * block->stride + key], key_head(block, a->v, key),
                   a->head_width);
    }
}

static void attend(const query_block *block) {
    const qt_attention *a = block->attention;
    if (a->key_rows || block->rows == 1) {
        attend_by_rows(block);
        return;
    }
    against_keys(block, a->q, a->k, block->probabilities);
    normalise_scores(block, a->dropout);
    mix_keys(block, block->probabilities, a->v, a->out);
}

// d score = scale p (dropout(d out v^T) - d out . out)
static void attend_backward(const query_block *block, const qt_attention_gradients *grad, bool accumulate) {
    const qt_attention *a = block->attention;
    mask dropped = mask_of(a->dropout);
    against_keys(block, a->q, a->k, block->probabilities);
    normalise_scores(block, (qt_dropout){0});
    against_keys(block, grad->out, a->v, block->score_gradients);
    for (int64_t row = 0; row < block->rows; row++) {
        int64_t at = block->query_at + row * block->width;
        float expected = dot(grad->out + at, a->out + at, a->head_width);
        float *p = block->probabilities + row * block->stride;
        float *d_score = block->score_gradients + row * block->stride;
        for (int64_t j = 0; j < block->keys; j += LANES) {
            vec kept = drop(dropped, dropout_index(block, row) + j, load(p + j));
            store(d_score + j,
                  (kept * load_some(d_score + j, block->keys - j) - load(p + j) * expected) * a->scale);
            store(p + j, kept);
        }
    }
    mix_keys(block, block->score_gradients, a->k, grad->q);
    mix_queries(block, block->score_gradients, a->q, grad->k, accumulate);
    mix_queries(block, block->probabilities, grad->out, grad->v, accumulate);
}

// For a sequence without queries.
static void clear_key_gradients(const query_block *block, const qt_attention_gradients *grad) {
    const qt_attention *a = block->attention;
    for (int64_t key = 0; key < a->key_ends[block->sequence] - a->key_starts[block->sequence]; key++) {
        memset(grad->k + block->key_at + key * block->width, 0, (size_t)a->head_width * sizeof(float));
        memset(grad->v + block->key_at + key * block->width, 0, (size_t)a->head_width * sizeof(float));
    }
}

static void attend_head(const qt_attention *a, const qt_attention_gradients *grad, int64_t task,
                        float *scratch) {
    query_block block = {.attention = a,
                         .sequence = task / a->heads,
                         .head = task % a->heads,
                         .width = a->heads * a->head_width,
                         .stride = score_stride(a),
                         .gemm_scratch = scratch};
    block.probabilities = scratch + GEMM_SCRATCH_FLOATS;
    block.score_gradients = block.probabilities + QUERY_BLOCK * block.stride;
    block.key_at = a->key_starts[block.sequence] * block.width + block.head * a->head_width;
    int64_t start = a->query_offsets[block.sequence];
    int64_t end = a->query_offsets[block.sequence + 1];
    if (grad && start == end)
        clear_key_gradients(&block, grad);
    // The last block goes first: it sees every key, so it can overwrite their gradients.
    for (int64_t block_end = end; block_end > start; block_end -= QUERY_BLOCK) {
        block.rows = qt_min(QUERY_BLOCK, block_end - start);
        block.first_row = block_end - block.rows;
        block.query_at = block.first_row * block.width + block.head * a->head_width;
        block.keys =
            a->key_ends[block.sequence] - a->key_starts[block.sequence] - (a->causal ? end - block_end : 0);
        if (grad)
            attend_backward(&block, grad, block_end < end);
        else
            attend(&block);
    }
}

// Forward when there are no gradients.
static void simd_attention_backward(qt_backend *backend, const qt_attention *attention,
                                    const qt_attention_gradients *grad) {
    int64_t tasks = attention->sequences * attention->heads;
    int threads = qt_host_threads(backend, attention->query_rows * attention->max_keys * attention->heads *
                                               attention->head_width);
    // A thread that takes all heads of a sequence reads whole rows.
    int64_t chunk = attention->sequences >= 8 * (int64_t)threads ? attention->heads : 1;
    float *scratch = qt_host_scratch(backend, threads * attention_scratch_floats(attention));
    if (!scratch)
        return;
    QT_PARALLEL_FOR(threads)
    for (int64_t first = 0; first < tasks; first += chunk)
        for (int64_t task = first; task < first + chunk; task++)
            attend_head(attention, grad, task,
                        scratch + qt_thread_index() * attention_scratch_floats(attention));
}

static void simd_attention(qt_backend *backend, const qt_attention *attention) {
    simd_attention_backward(backend, attention, NULL);
}
