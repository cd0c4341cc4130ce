// What attention does between its products. A warp takes one head of one row.
#pragma once

#include "kernels/cuda/device/common.h"
#include "kernels/shared/halves.h"

KERNEL(cache_rows, qt_cached_rows) {
    IN_GRID (i, a.rows * a.width)
        qt_cache_one(&a, i / a.width, i % a.width);
}

// The row that a padded place stands for, or -1.
DEVICE int64_t row_at(const qt_head_layout *layout, int64_t place) {
    if (!layout->starts)
        return place;
    int64_t sequence = place / layout->length;
    int64_t row = layout->starts[sequence] + place % layout->length;
    if (row >= layout->ends[sequence])
        return -1;
    return layout->listed_rows ? layout->listed_rows[row] : row;
}

KERNEL(pad_heads, qt_head_layout) {
    int64_t places = a.sequences * a.length;
    if (WARP >= a.heads * places)
        return;
    int64_t head = WARP / places;
    int64_t row = row_at(&a, WARP % places);
    int64_t from = (row * a.heads + head) / a.group * a.width;
    IN_WARP (j, a.width) {
        float value = 0;
        if (row >= 0)
            value = (a.halves ? qt_f16_to_f32(a.halves[from + j]) : a.rows[from + j]) +
                    (a.bias ? a.bias[head * a.width + j] : 0);
        a.padded[WARP * a.width + j] = value;
    }
}

KERNEL(unpad_heads, qt_head_layout) {
    int64_t places = a.sequences * a.length;
    int64_t head = WARP / places * a.group;
    int64_t row = head < a.heads ? row_at(&a, WARP % places) : -1;
    if (row < 0)
        return;
    float *to = a.rows + (row * a.heads + head) / a.group * a.width;
    const float *from = a.padded + (head * places + WARP % places) * a.width;
    IN_WARP (j, a.width) {
        float sum = a.accumulate ? to[j] : 0;
        for (int64_t member = 0; member < a.group; member++)
            sum += from[member * places * a.width + j];
        to[j] = sum;
    }
}

typedef struct query_scores {
    int hidden, seen;        // it sees the keys [hidden, seen); none in a row of padding
    float largest;           // of its scaled scores
    int64_t first_mask;      // its index for dropout
    int first_distance;      // the column of its first key among the distances
    const int32_t *segments; // of its keys; NULL for plain attention
    int32_t segment;
    const float *bias; // of its first key, or NULL
    int64_t bias_stride;
    float *content, *by_distance, *by_segment, *weights;
} query_scores;

DEVICE query_scores query_of(const qt_attention_scores *scores, int64_t index) {
    const qt_attention *a = &scores->attention;
    int64_t place = index % a->max_queries;
    int64_t sequence = index / a->max_queries % a->sequences;
    int64_t row = a->query_offsets[sequence] + place;
    int64_t later = a->query_offsets[sequence + 1] - 1 - row;
    bool relative = a->relative.positions != NULL;
    query_scores q;
    q.seen = later < 0 ? 0 : a->key_ends[sequence] - a->key_starts[sequence] - (int)(a->causal ? later : 0);
    q.hidden = (int)qt_window_start(a, q.seen);
    q.first_mask = (row * a->heads + index / a->max_queries / a->sequences) * a->max_keys;
    q.first_distance = (int)(a->max_keys - 1 - place);
    q.segments = relative ? a->segments + row - place : NULL;
    q.segment = relative && q.seen ? a->segments[row] : 0;
    q.bias = a->distance_bias && q.seen
                 ? a->distance_bias + qt_first_bias(a, sequence, row, index / a->max_queries / a->sequences)
                 : NULL;
    q.bias_stride = a->heads;
    q.content = scores->scores[0] + index * scores->strides[0];
    q.by_distance = relative ? scores->scores[1] + index * scores->strides[1] : NULL;
    q.by_segment = relative ? scores->scores[2] + index * scores->strides[2] : NULL;
    q.weights = scores->weights + index * scores->strides[0];
    return q;
}

// Leaves exp(score - largest) in `content`, and returns 1 / their sum.
DEVICE float exponentiate(query_scores *q, float scale, float cap) {
    float largest = -INFINITY;
    IN_WARP (j, q->seen) {
        if (q->segments)
            q->content[j] +=
                q->by_distance[q->first_distance + j] + q->by_segment[q->segments[j] == q->segment ? 0 : 1];
        if (q->bias)
            q->content[j] += q->bias[j * q->bias_stride];
        if (cap > 0)
            q->content[j] = tanhf(scale * q->content[j] / cap) * (cap / scale);
        if (j < q->hidden)
            q->content[j] = -INFINITY;
        largest = fmaxf(largest, scale * q->content[j]);
    }
    q->largest = largest = warp_max(largest);
    float sum = 0;
    IN_WARP (j, q->seen) {
        q->content[j] = expf(fmaf(scale, q->content[j], -largest));
        sum += q->content[j];
    }
    return 1 / warp_sum(sum);
}

// 1 - tanh^2. The capped score is found again from its exponential.
DEVICE float slope_of_cap(const query_scores *q, int64_t key, float cap) {
    float share = cap > 0 && q->content[key] > 0 ? (logf(q->content[key]) + q->largest) / cap : 0;
    return 1 - share * share;
}

// d score = scale p (dp - sum(p dp))
DEVICE void differentiate(const query_scores *q, const qt_attention *a, float inverse) {
    qt_dropout_mask dropout = qt_mask_of(a->dropout);
    float expected = 0;
    IN_WARP (j, q->seen)
        expected += q->content[j] * inverse * keep(dropout, q->first_mask + j) * q->weights[j];
    expected = warp_sum(expected);
    float same = 0;
    float other = 0;
    IN_WARP (j, a->max_keys) {
        float p = j < q->seen ? q->content[j] * inverse : 0;
        float kept = keep(dropout, q->first_mask + j);
        float d_score = q->content[j] =
            j < q->seen ? a->scale * slope_of_cap(q, j, a->cap) * p * (kept * q->weights[j] - expected) : 0;
        q->weights[j] = p * kept;
        if (!q->segments)
            continue;
        q->by_distance[q->first_distance + j] = d_score;
        if (j < q->seen && q->segments[j] != q->segment)
            other += d_score;
        else
            same += d_score;
    }
    if (!q->segments)
        return;
    IN_WARP (j, a->max_keys - 1)
        q->by_distance[j < q->first_distance ? j : j + a->max_keys] = 0;
    same = warp_sum(same);
    other = warp_sum(other);
    if (LANE < 2)
        q->by_segment[LANE] = LANE ? other : same;
}

KERNEL(attention_weights, qt_attention_scores) {
    const qt_attention *attention = &a.attention;
    if (WARP >= attention->heads * attention->sequences * attention->max_queries)
        return;
    query_scores q = query_of(&a, WARP);
    float inverse = exponentiate(&q, attention->scale, attention->cap);
    if (a.backward) {
        differentiate(&q, attention, inverse);
        return;
    }
    qt_dropout_mask dropout = qt_mask_of(attention->dropout);
    IN_WARP (j, attention->max_keys)
        q.weights[j] = j < q.seen ? q.content[j] * inverse * keep(dropout, q.first_mask + j) : 0;
}

// A warp takes one bias, and sums the gradients of the scores that it was added to.
KERNEL(bias_gradients, qt_attention_scores) {
    const qt_attention *t = &a.attention;
    if (WARP >= (2 * t->max_keys - 1) * t->heads)
        return;
    int64_t head = WARP % t->heads;
    float sum = 0;
    for (int64_t sequence = 0; sequence < t->sequences; sequence++) {
        const float *scores = a.scores[0] + (head * t->sequences + sequence) * t->max_queries * a.strides[0];
        IN_WARP (place, t->query_offsets[sequence + 1] - t->query_offsets[sequence]) {
            int64_t key =
                (WARP - qt_first_bias(t, sequence, t->query_offsets[sequence] + place, head)) / t->heads;
            if (key >= 0 && key < t->max_keys)
                sum += scores[place * a.strides[0] + key];
        }
    }
    sum = warp_sum(sum);
    if (LANE == 0)
        a.bias_gradients[WARP] += sum;
}
