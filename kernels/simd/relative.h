// XLNet's scores for a block of queries. The block meets only rows + keys - 1 distances, so one product with
// that band of the positions has them all, and the relative shift is where each row starts to read it:
//
//     band    d d d d d d d          (distances, falling)
//     row 0       x x x x x
//     row 1     x x x x x
//     row 2   x x x x x
#pragma once

#include "kernels/simd/query_block.h"

INLINE int64_t band_stride(const qt_attention *a) {
    return padded_stride(a->max_keys + QUERY_BLOCK + LANES);
}

// The band's scores, the biased queries, and their gradient.
INLINE int64_t relative_scratch_floats(const qt_attention *a) {
    return a->relative.positions ? QUERY_BLOCK * (band_stride(a) + 2 * a->head_width) : 0;
}

INLINE head_rows spare_rows(const query_block *block, int which) {
    const qt_attention *a = block->attention;
    return (head_rows){block->relative_scratch + QUERY_BLOCK * (band_stride(a) + which * a->head_width),
                       block->rows, a->head_width};
}

INLINE float *own_head(const query_block *block, float *row) {
    return row + block->head * block->attention->head_width;
}

static head_rows biased_queries(const query_block *block, float *bias) {
    const qt_attention *a = block->attention;
    head_rows sums = spare_rows(block, 0);
    for (int64_t row = 0; row < block->rows; row++) {
        memcpy(sums.data + row * sums.stride, a->q + block->query_at + row * block->width,
               (size_t)a->head_width * sizeof(float));
        add_to(sums.data + row * sums.stride, 1, own_head(block, bias), a->head_width);
    }
    return sums;
}

INLINE head_rows band_in(const query_block *block, float *positions) {
    const qt_attention *a = block->attention;
    int64_t last_query = block->first_row + block->rows - 1 - a->query_offsets[block->sequence];
    return (head_rows){own_head(block, positions + (a->max_keys - 1 - last_query) * block->width),
                       block->rows + block->keys - 1, block->width};
}

INLINE float *shifted_row(const query_block *block, int64_t row) {
    return block->relative_scratch + row * band_stride(block->attention) + block->rows - 1 - row;
}

// All ones for the keys from `key` on that lie in another segment than the row's query.
INLINE vec_int other_segment(const query_block *block, int64_t row, int64_t key) {
    const qt_attention *a = block->attention;
    const float *segments = (const void *)(a->segments + a->query_offsets[block->sequence] + key);
    return (vec_int)load_some(segments, block->keys - key) != a->segments[block->first_row + row];
}

static void relative_scores(const query_block *block) {
    const qt_attention *a = block->attention;
    const qt_relative_terms *terms = &a->relative;
    compare_rows(block, biased_queries(block, terms->content_bias), keys_in(block, a->k),
                 block->probabilities, block->stride);
    compare_rows(block, biased_queries(block, terms->position_bias), band_in(block, terms->positions),
                 block->relative_scratch, band_stride(a));
    head_rows queries = biased_queries(block, terms->segment_bias);
    const float *segment_keys = own_head(block, terms->segment_keys);
    for (int64_t row = 0; row < block->rows; row++) {
        const float *query = queries.data + row * queries.stride;
        vec same = splat(dot(query, segment_keys, a->head_width));
        vec other = splat(dot(query, segment_keys + block->width, a->head_width));
        float *scores = block->probabilities + row * block->stride;
        for (int64_t j = 0; j < block->keys; j += LANES)
            store(scores + j, load_some(scores + j, block->keys - j) +
                                  load_some(shifted_row(block, row) + j, block->keys - j) +
                                  choose(other_segment(block, row, j), other, same));
    }
}

// A term's gradient for the biased queries goes to both the queries and the bias.
static void share_query_gradient(const query_block *block, head_rows term, float *d_q, float *d_bias) {
    int64_t head_width = block->attention->head_width;
    for (int64_t row = 0; row < block->rows; row++) {
        if (d_q)
            add_to(d_q + block->query_at + row * block->width, 1, term.data + row * term.stride, head_width);
        add_to(own_head(block, d_bias), 1, term.data + row * term.stride, head_width);
    }
}

static void position_term_backward(const query_block *block, const qt_attention_gradients *grad) {
    const qt_attention *a = block->attention;
    memset(block->relative_scratch, 0, (size_t)(block->rows * band_stride(a)) * sizeof(float));
    for (int64_t row = 0; row < block->rows; row++)
        memcpy(shifted_row(block, row), block->score_gradients + row * block->stride,
               (size_t)block->keys * sizeof(float));
    mix_rows(block, qt_rows(block->relative_scratch, band_stride(a)), band_in(block, a->relative.positions),
             spare_rows(block, 1), false);
    share_query_gradient(block, spare_rows(block, 1), grad->q, grad->relative.position_bias);
    mix_rows(block, qt_transposed(block->relative_scratch, band_stride(a)),
             biased_queries(block, a->relative.position_bias), band_in(block, grad->relative.positions),
             true);
}

static void segment_term_backward(const query_block *block, const qt_attention_gradients *grad) {
    const qt_attention *a = block->attention;
    float sums[QUERY_BLOCK][2]; // of the score gradients in the query's own segment, and in others
    for (int64_t row = 0; row < block->rows; row++) {
        vec same = {0};
        vec other = {0};
        for (int64_t j = 0; j < block->keys; j += LANES) {
            vec d_score = load_some(block->score_gradients + row * block->stride + j, block->keys - j);
            vec_int differs = other_segment(block, row, j);
            same += keep_where(~differs, d_score);
            other += keep_where(differs, d_score);
        }
        sums[row][0] = sum_lanes(same);
        sums[row][1] = sum_lanes(other);
    }
    mix_rows(block, qt_rows(sums[0], 2),
             (head_rows){own_head(block, a->relative.segment_keys), 2, block->width}, spare_rows(block, 1),
             false);
    share_query_gradient(block, spare_rows(block, 1), grad->q, grad->relative.segment_bias);
    mix_rows(block, qt_transposed(sums[0], 2), biased_queries(block, a->relative.segment_bias),
             (head_rows){own_head(block, grad->relative.segment_keys), 2, block->width}, true);
}

// The queries' gradient holds the content term's share so far.
static void relative_scores_backward(const query_block *block, const qt_attention_gradients *grad) {
    share_query_gradient(block, queries_in(block, grad->q), NULL, grad->relative.content_bias);
    position_term_backward(block, grad);
    segment_term_backward(block, grad);
}
