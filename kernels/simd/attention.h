// Scaled dot-product attention (Vaswani et al., 2017). For each sequence and head, with q [queries,
// head_width] and k and v [keys, head_width], which are strided views of rows that hold all heads:
//   p = softmax(scale q k^T);  out = dropout(p) v
// A task takes up to QUERY_BLOCK queries against all of their keys, so p [block, keys] stays in the cache. As
// in FlashAttention (Dao et al., 2022), p is never stored, and the backward pass computes it again:
//   dv = dropout(p)^T dout;  ds = scale p (dropout(dout v^T) - dout . out);  dq = ds k;  dk = ds^T q
// relative.h adds XLNet's terms to the scores. A forward pass without them and without dropout is that of
// attention_rows.h or attention_panels.h. Rotary positions are at the end of this file.
#pragma once

#include "kernels/simd/attention_panels.h"
#include "kernels/simd/relative.h"

INLINE int64_t score_matrices(const qt_attention *attention) {
    return attention->cap > 0 ? 3 : 2;
}

INLINE int64_t attention_scratch_floats(const qt_attention *attention) {
    return GEMM_SCRATCH_FLOATS +
           padded_stride(attention->max_keys) * QUERY_BLOCK * score_matrices(attention) +
           relative_scratch_floats(attention);
}

INLINE int64_t dropout_index(const query_block *block, int64_t row) {
    return ((block->first_row + row) * block->attention->heads + block->head) * block->attention->max_keys +
           block->first_key;
}

static void find_scores(const query_block *block) {
    const qt_attention *a = block->attention;
    if (a->relative.positions)
        relative_scores(block);
    else
        compare_rows(block, queries_in(block, a->q), keys_in(block, a->k), block->probabilities,
                     block->stride);
    for (int64_t row = 0; a->distance_bias && row < block->rows; row++)
        add_distance_bias(a, qt_first_bias(a, block->sequence, block->first_row + row, block->head), 0,
                          block->keys, block->probabilities + row * block->stride);
    for (int64_t row = 0; a->cap > 0 && row < block->rows; row++) {
        float *scores = block->probabilities + row * block->stride;
        cap_scores(scores, block->keys, a->scale, a->cap);
        memcpy(block->capped + row * block->stride, scores, (size_t)block->keys * sizeof *scores);
    }
}

// 1 - tanh^2
INLINE vec slope_of_cap(const query_block *block, int64_t row, int64_t key) {
    const qt_attention *a = block->attention;
    vec share = load_some(block->capped + row * block->stride + key, block->keys - key) * (a->scale / a->cap);
    return 1 - share * share;
}

// Scores become probabilities, with zeros for the keys that a query may not see.
static void normalise_scores(const query_block *block, qt_dropout dropout) {
    qt_dropout_mask dropped = qt_mask_of(dropout);
    for (int64_t row = 0; row < block->rows; row++) {
        float *x = block->probabilities + row * block->stride;
        int64_t seen = block->keys - (block->attention->causal ? block->rows - 1 - row : 0);
        int64_t padded = qt_round_up(seen, LANES);
        float *last = x + padded - LANES;
        store(last, choose(first_lanes(seen - padded + LANES), load(last), splat(-INFINITY)));
        for (int64_t j = qt_window_start(block->attention, seen); j-- > 0;)
            x[j] = -INFINITY;
        float inverse = 1 / row_exponentials(x, padded, block->attention->scale, row_largest(x, padded), x);
        for (int64_t j = 0; j < padded; j += LANES)
            store(x + j, drop(dropped, dropout_index(block, row) + j, load(x + j) * inverse));
        for (int64_t j = padded; j < block->keys; j += LANES)
            store(x + j, splat(0));
    }
}

static void attend(const query_block *block) {
    const qt_attention *a = block->attention;
    find_scores(block);
    normalise_scores(block, a->dropout);
    mix_rows(block, qt_rows(block->probabilities, block->stride), keys_in(block, a->v),
             queries_in(block, a->out), false);
}

// A diagonal of the scores has one bias. It is summed first, since other threads add to the same cache lines.
static void add_bias_gradients(const query_block *block, float *gradients) {
    const qt_attention *a = block->attention;
    gradients += qt_first_bias(a, block->sequence, block->first_row, block->head);
    for (int64_t diagonal = 1 - block->rows; diagonal < block->keys; diagonal++) {
        float sum = 0;
        for (int64_t row = qt_max(-diagonal, 0); row < qt_min(block->rows, block->keys - diagonal); row++)
            sum += block->score_gradients[row * block->stride + row + diagonal];
        gradients[diagonal * a->heads] += sum;
    }
}

// d score = scale p (dropout(d out v^T) - d out . out)
static void attend_backward(const query_block *block, const qt_attention_gradients *grad, bool accumulate) {
    const qt_attention *a = block->attention;
    qt_dropout_mask dropped = qt_mask_of(a->dropout);
    find_scores(block);
    normalise_scores(block, (qt_dropout){0});
    compare_rows(block, queries_in(block, grad->out), keys_in(block, a->v), block->score_gradients,
                 block->stride);
    for (int64_t row = 0; row < block->rows; row++) {
        int64_t at = block->query_at + row * block->width;
        float expected = dot(grad->out + at, a->out + at, a->head_width);
        float *p = block->probabilities + row * block->stride;
        float *d_score = block->score_gradients + row * block->stride;
        for (int64_t j = 0; j < block->keys; j += LANES) {
            vec kept = drop(dropped, dropout_index(block, row) + j, load(p + j));
            vec d = (kept * load_some(d_score + j, block->keys - j) - load(p + j) * expected) * a->scale;
            store(d_score + j, a->cap > 0 ? d * slope_of_cap(block, row, j) : d);
            store(p + j, kept);
        }
    }
    mix_rows(block, qt_rows(block->score_gradients, block->stride), keys_in(block, a->k),
             queries_in(block, grad->q), false);
    mix_rows(block, qt_transposed(block->score_gradients, block->stride),
             a->relative.positions ? biased_queries(block, a->relative.content_bias)
                                   : queries_in(block, a->q),
             keys_in(block, grad->k), accumulate);
    mix_rows(block, qt_transposed(block->probabilities, block->stride), queries_in(block, grad->out),
             keys_in(block, grad->v), accumulate);
    if (a->relative.positions)
        relative_scores_backward(block, grad);
    if (a->distance_bias)
        add_bias_gradients(block, grad->distance_bias);
}

static void clear_key_gradients(const query_block *block, const qt_attention_gradients *grad) {
    const qt_attention *a = block->attention;
    for (int64_t key = 0; key < a->key_ends[block->sequence] - a->key_starts[block->sequence]; key++) {
        memset(grad->k + block->key_at + key * block->key_width, 0, (size_t)a->head_width * sizeof(float));
        memset(grad->v + block->key_at + key * block->key_width, 0, (size_t)a->head_width * sizeof(float));
    }
}

static void attend_head(const qt_attention *a, const qt_attention_gradients *grad, int64_t sequence,
                        int64_t head, float *scratch) {
    query_block block = {.attention = a,
                         .sequence = sequence,
                         .head = head,
                         .width = a->heads * a->head_width,
                         .key_width = a->heads / a->group * a->head_width,
                         .stride = padded_stride(a->max_keys),
                         .gemm_scratch = scratch};
    block.probabilities = scratch + GEMM_SCRATCH_FLOATS;
    block.score_gradients = block.probabilities + QUERY_BLOCK * block.stride;
    block.capped = block.score_gradients + QUERY_BLOCK * block.stride;
    block.relative_scratch = block.probabilities + score_matrices(a) * QUERY_BLOCK * block.stride;
    int64_t head_at = a->key_starts[sequence] * block.key_width + head / a->group * a->head_width;
    block.key_at = head_at;
    int64_t start = a->query_offsets[sequence];
    int64_t end = a->query_offsets[sequence + 1];
    // The last block goes first. If it sees every key, then in a group's first head it can overwrite their
    // gradients.
    bool overwrites = head % a->group == 0 && !a->window && start < end;
    if (grad && head % a->group == 0 && !overwrites)
        clear_key_gradients(&block, grad);
    for (int64_t block_end = end; block_end > start; block_end -= QUERY_BLOCK) {
        block.rows = qt_min(QUERY_BLOCK, block_end - start);
        block.first_row = block_end - block.rows;
        block.query_at = block.first_row * block.width + head * a->head_width;
        block.keys = a->key_ends[sequence] - a->key_starts[sequence] - (a->causal ? end - block_end : 0);
        block.first_key = qt_window_start(a, block.keys - (block.rows - 1));
        block.keys -= block.first_key;
        block.key_at = head_at + block.first_key * block.key_width;
        if (grad)
            attend_backward(&block, grad, block_end < end || !overwrites);
        else
            attend(&block);
    }
}

typedef struct attention_tasks {
    const qt_attention *a;
    const qt_attention_gradients *grad;
    int64_t sequences, heads; // of one task
    float *scratch;
} attention_tasks;

static void attend_task(void *context, int64_t task, int thread) {
    const attention_tasks *t = context;
    int64_t across = t->a->heads / t->heads;
    for (int64_t i = 0; i < t->sequences * t->heads; i++)
        attend_head(t->a, t->grad, task / across * t->sequences + i / t->heads,
                    task % across * t->heads + i % t->heads,
                    t->scratch + thread * attention_scratch_floats(t->a));
}

// Forward when there are no gradients.
static void simd_attention_backward(qt_backend *backend, const qt_attention *a,
                                    const qt_attention_gradients *grad) {
    int threads = qt_host_threads(backend, a->query_rows * a->max_keys * a->heads * a->head_width);
    // What adds to one gradient stays in one task: a group's heads, and with relative terms all sequences.
    int64_t task_sequences = grad && (a->relative.positions || a->distance_bias) ? a->sequences : 1;
    int64_t task_heads = grad ? a->group : 1;
    if (task_sequences == 1 && a->sequences >= 8 * (int64_t)threads)
        task_heads = a->heads; // a thread then reads whole rows
    int64_t across = a->heads / task_heads;
    int64_t tasks = a->sequences / task_sequences * across;
    float *scratch = qt_host_scratch(backend, threads * attention_scratch_floats(a));
    if (!scratch)
        return;
    qt_parallel(threads, tasks, attend_task,
                &(attention_tasks){a, grad, task_sequences, task_heads, scratch});
}

static void simd_attention(qt_backend *backend, const qt_attention *attention) {
    if (attention->dropout.rate > 0 || attention->relative.positions) {
        simd_attention_backward(backend, attention, NULL);
        return;
    }
    attend_by_rows(backend, attention);
    attend_by_panels(backend, attention);
}

static void rotate_row(const qt_rotation *rotation, int64_t row) {
    int64_t half = rotation->pairs;
    const float *angles = rotation->angles + row * 2 * half;
    for (int64_t i = 0; i < half; i += LANES) {
        vec sine = load_some(angles + i, half - i) * (rotation->inverse ? -1.0F : 1.0F);
        vec cosine = load_some(angles + half + i, half - i);
        for (int64_t head = 0; head < rotation->heads; head++) {
            float *x = rotation->x + (row * rotation->heads + head) * rotation->head_width + i;
            vec first = load_some(x, half - i);
            vec second = load_some(x + half, half - i);
            store_some(x, first * cosine - second * sine, half - i);
            store_some(x + half, second * cosine + first * sine, half - i);
        }
    }
}

static void rotate_interleaved_row(const qt_rotation *rotation, int64_t row) {
    int64_t half = rotation->pairs;
    const float *restrict angles = rotation->angles + row * 2 * half;
    float sign = rotation->inverse ? -1.0F : 1.0F;
    for (int64_t head = 0; head < rotation->heads; head++) {
        float *restrict x = rotation->x + (row * rotation->heads + head) * rotation->head_width;
        for (int64_t i = 0; i < half; i++) {
            float sine = sign * angles[i];
            float first = x[2 * i];
            float second = x[2 * i + 1];
            x[2 * i] = first * angles[half + i] - second * sine;
            x[2 * i + 1] = second * angles[half + i] + first * sine;
        }
    }
}

static void rotate_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_rotation *rotation = context;
    for (int64_t row = first; row < end; row++) {
        if (rotation->interleaved)
            rotate_interleaved_row(rotation, row);
        else
            rotate_row(rotation, row);
    }
}

static void simd_rotate(qt_backend *backend, const qt_rotation *rotation) {
    qt_parallel_ranges(qt_host_threads(backend, rotation->rows * rotation->heads * rotation->head_width),
                       rotation->rows, TASK_ROWS, rotate_rows, rotation);
}
