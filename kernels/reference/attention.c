// Attention in its plain form, one query of one head at a time.
#include "kernels/host.h"
#include "kernels/reference/reference.h"
#include "kernels/shared/halves.h"

#include <math.h>
#include <string.h>

// One head of one query.
typedef struct head_query {
    const qt_attention *attention;
    int64_t sequence, row, head;
    int64_t at;           // of the head in q and out
    int64_t first, keys;  // it sees [first, keys)
    float *probabilities; // [keys]
} head_query;

static int64_t key_at(const head_query *q, int64_t key) {
    const qt_attention *a = q->attention;
    int64_t index = a->key_starts[q->sequence] + key;
    return ((a->key_rows ? a->key_rows[index] : index) * a->heads + q->head) / a->group * a->head_width;
}

static float value_at(const float *floats, const uint16_t *halves, int64_t at) {
    return halves ? qt_f16_to_f32(halves[at]) : floats[at];
}

static double keep(const head_query *q, int64_t key) {
    const qt_attention *a = q->attention;
    return qt_reference_keep(a->dropout, (q->row * a->heads + q->head) * a->max_keys + key);
}

static double dot(const float *x, const float *y, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

// One of the products that make up a score: (q + bias) . key. Gradients are NULL where there are none.
typedef struct score_term {
    const float *bias, *key;
    float *d_bias, *d_key;
} score_term;

static float *offset_or_null(float *values, int64_t by) {
    return values ? values + by : NULL;
}

static int terms_of(const head_query *q, int64_t key, const qt_attention_gradients *grad,
                    score_term terms[3]) {
    static const qt_attention_gradients none = {0};
    grad = grad ? grad : &none;
    const qt_attention *a = q->attention;
    const qt_relative_terms *r = &a->relative;
    const qt_relative_terms *d = &grad->relative;
    int64_t head = q->head * a->head_width;
    terms[0] = (score_term){offset_or_null(r->content_bias, head), a->k + key_at(q, key),
                            offset_or_null(d->content_bias, head), offset_or_null(grad->k, key_at(q, key))};
    if (!r->positions)
        return 1;
    int64_t width = a->heads * a->head_width;
    int64_t start = a->query_offsets[q->sequence];
    int64_t position = (a->max_keys - 1 - (q->row - start) + key) * width + head;
    int64_t segment = (a->segments[q->row] == a->segments[start + key] ? 0 : width) + head;
    terms[1] = (score_term){r->position_bias + head, r->positions + position,
                            offset_or_null(d->position_bias, head), offset_or_null(d->positions, position)};
    terms[2] = (score_term){r->segment_bias + head, r->segment_keys + segment,
                            offset_or_null(d->segment_bias, head), offset_or_null(d->segment_keys, segment)};
    return 3;
}

static int64_t bias_at(const head_query *q, int64_t key) {
    return qt_first_bias(q->attention, q->sequence, q->row, q->head) + key * q->attention->heads;
}

static double score(const head_query *q, int64_t key) {
    const qt_attention *a = q->attention;
    score_term terms[3];
    double sum = a->distance_bias ? a->distance_bias[bias_at(q, key)] : 0;
    if (a->half_k) {
        for (int64_t i = 0; i < a->head_width; i++)
            sum += (double)a->q[q->at + i] * qt_f16_to_f32(a->half_k[key_at(q, key) + i]);
        return sum;
    }
    for (int t = terms_of(q, key, NULL, terms) - 1; t >= 0; t--)
        sum += dot(a->q + q->at, terms[t].key, a->head_width) +
               (terms[t].bias ? dot(terms[t].bias, terms[t].key, a->head_width) : 0);
    return sum;
}

// tanh(scale score / cap)
static double share_of_cap(const head_query *q, int64_t key) {
    return tanh(q->attention->scale * score(q, key) / q->attention->cap);
}

static void score_backward(const head_query *q, int64_t key, double d_score,
                           const qt_attention_gradients *grad) {
    const qt_attention *a = q->attention;
    if (a->cap > 0)
        d_score *= 1 - pow(share_of_cap(q, key), 2);
    if (a->distance_bias)
        grad->distance_bias[bias_at(q, key)] += (float)d_score;
    score_term terms[3];
    for (const score_term *t = terms, *end = terms + terms_of(q, key, grad, terms); t < end; t++)
        for (int64_t i = 0; i < a->head_width; i++) {
            grad->q[q->at + i] += (float)(d_score * t->key[i]);
            t->d_key[i] += (float)(d_score * (a->q[q->at + i] + (t->bias ? t->bias[i] : 0)));
            if (t->d_bias)
                t->d_bias[i] += (float)(d_score * t->key[i]);
        }
}

static void forward(const head_query *q, const qt_attention_gradients *grad) {
    (void)grad;
    const qt_attention *a = q->attention;
    for (int64_t i = 0; i < a->head_width; i++) {
        double sum = 0;
        for (int64_t key = q->first; key < q->keys; key++)
            sum += q->probabilities[key] * keep(q, key) * value_at(a->v, a->half_v, key_at(q, key) + i);
        a->out[q->at + i] = (float)sum;
    }
}

// d score = p (dp - sum(p dp)), and sum(p dp) = d out . out
static void backward(const head_query *q, const qt_attention_gradients *grad) {
    const qt_attention *a = q->attention;
    double expected = dot(grad->out + q->at, a->out + q->at, a->head_width);
    memset(grad->q + q->at, 0, (size_t)a->head_width * sizeof(float));
    for (int64_t key = q->first; key < q->keys; key++) {
        int64_t at = key_at(q, key);
        double dp = keep(q, key) * dot(grad->out + q->at, a->v + at, a->head_width);
        score_backward(q, key, a->scale * q->probabilities[key] * (dp - expected), grad);
        for (int64_t i = 0; i < a->head_width; i++)
            grad->v[at + i] += (float)(q->probabilities[key] * keep(q, key) * grad->out[q->at + i]);
    }
}

static void find_probabilities(qt_backend *backend, head_query *q) {
    const qt_attention *a = q->attention;
    int64_t later_queries = a->query_offsets[q->sequence + 1] - 1 - q->row;
    q->at = (q->row * a->heads + q->head) * a->head_width;
    q->keys = a->key_ends[q->sequence] - a->key_starts[q->sequence] - (a->causal ? later_queries : 0);
    q->first = qt_window_start(a, q->keys);
    for (int64_t key = q->first; key < q->keys; key++)
        q->probabilities[key] = (float)(a->cap > 0 ? share_of_cap(q, key) : score(q, key));
    qt_reference_log_softmax(backend, 1, q->keys - q->first, a->cap > 0 ? a->cap : a->scale,
                             q->probabilities + q->first);
    for (int64_t key = q->first; key < q->keys; key++)
        q->probabilities[key] = expf(q->probabilities[key]);
}

static void each_query(qt_backend *backend, const qt_attention *a, const qt_attention_gradients *grad,
                       void (*visit)(const head_query *, const qt_attention_gradients *)) {
    head_query q = {.attention = a, .probabilities = qt_host_scratch(backend, a->max_keys)};
    for (q.sequence = 0; q.probabilities && q.sequence < a->sequences; q.sequence++)
        for (q.row = a->query_offsets[q.sequence]; q.row < a->query_offsets[q.sequence + 1]; q.row++)
            for (q.head = 0; q.head < a->heads; q.head++) {
                find_probabilities(backend, &q);
                visit(&q, grad);
            }
}

void qt_reference_cache_rows(qt_backend *backend, const qt_cached_rows *rows) {
    (void)backend;
    for (int64_t i = 0; i < rows->rows * rows->width; i++)
        qt_cache_one(rows, i / rows->width, i % rows->width);
}

void qt_reference_attention(qt_backend *backend, const qt_attention *attention) {
    each_query(backend, attention, NULL, forward);
}

void qt_reference_attention_backward(qt_backend *backend, const qt_attention *attention,
                                     const qt_attention_gradients *grad) {
    int64_t width = attention->heads / attention->group * attention->head_width;
    for (int64_t s = 0; s < attention->sequences; s++) {
        size_t bytes = (size_t)((attention->key_ends[s] - attention->key_starts[s]) * width) * sizeof(float);
        memset(grad->k + attention->key_starts[s] * width, 0, bytes);
        memset(grad->v + attention->key_starts[s] * width, 0, bytes);
    }
    each_query(backend, attention, grad, backward);
}
