// Attention as strided, batched products on heads that are padded to the longest sequence. The backward pass
// computes the probabilities again, so they are never kept.
#include "kernels/cuda/operations.h"

// One of the products that make up the scores: (q + bias) keys^T.
typedef struct score_product {
    qt_head_layout queries, keys;
    int64_t products, rows; // the batch, and the queries in each of it
    int64_t stride;         // of the scores, so that a product can write them in place
    float *scores;
} score_product;

typedef struct attention_work {
    qt_backend *backend;
    qt_frame *frame;
    qt_attention_scores scores;
    score_product terms[3];
    int term_count;
    qt_head_layout values;
} attention_work;

static qt_head_layout with_room(const attention_work *w, qt_head_layout layout, const float *rows,
                                const float *bias) {
    layout.rows = (float *)rows;
    layout.bias = bias;
    layout.padded = qt_frame_floats(w->frame, layout.heads * layout.sequences * layout.length * layout.width);
    return layout;
}

static qt_head_layout padded(const attention_work *w, qt_head_layout layout, const float *rows,
                             const float *bias) {
    layout = with_room(w, layout, rows, bias);
    QT_LAUNCH_WARPS(w->frame->gpu, pad_heads, layout.heads * layout.sequences * layout.length, &layout);
    return layout;
}

// c[rows, keys] = a[rows, width] b[keys, width]^T
static void compare(const attention_work *w, const score_product *t, const float *a, const float *b,
                    float *c) {
    int64_t keys = t->keys.length;
    int64_t width = t->keys.width;
    qt_gemm first = {
        t->rows, keys, width, qt_rows(a, width), qt_transposed(b, width), .c = c, .c_stride = t->stride};
    qt_cuda_batched_gemm(w->backend, &(qt_batched_gemm){first, t->products, t->rows * width, keys * width,
                                                        t->rows * t->stride});
}

// The queries' side, to[rows, width] = weights b, or the keys' side, to[keys, width] = weights^T b.
static void mix(const attention_work *w, const score_product *t, bool of_keys, const float *weights,
                const float *b, float *to, bool accumulate) {
    QT_AUTO(qt_frame) own = qt_frame_on(w->frame->gpu);
    qt_head_layout out = with_room(w, of_keys ? t->keys : t->queries, to, NULL);
    out.accumulate = accumulate;
    int64_t keys = t->keys.length;
    qt_gemm first = {.m = of_keys ? keys : t->rows,
                     .n = out.width,
                     .k = of_keys ? t->rows : keys,
                     .a = of_keys ? qt_transposed(weights, t->stride) : qt_rows(weights, t->stride),
                     .b = qt_rows(b, out.width),
                     .c = out.padded,
                     .c_stride = out.width};
    qt_cuda_batched_gemm(w->backend, &(qt_batched_gemm){first, t->products, t->rows * t->stride,
                                                        first.k * out.width, first.m * out.width});
    QT_LAUNCH_WARPS(own.gpu, unpad_heads, out.heads / out.group * out.sequences * out.length, &out);
}

static void find_scores(attention_work *w, const qt_attention *given) {
    qt_attention *a = &w->scores.attention;
    *a = *given;
    a->max_queries = a->max_queries ? a->max_queries : a->max_keys;
    const qt_relative_terms *r = &a->relative;
    qt_head_layout queries = {a->heads,
                              1,
                              a->head_width,
                              a->sequences,
                              a->max_queries,
                              a->query_offsets,
                              .ends = a->query_offsets + 1};
    qt_head_layout keys = {a->heads,           a->group,      a->head_width, a->sequences,
                           a->max_keys,        a->key_starts, a->key_ends,   .listed_rows = a->key_rows,
                           .halves = a->half_k};
    const qt_head_layout layouts[] = {keys,
                                      {a->heads, 1, a->head_width, 1, .length = 2 * a->max_keys - 1},
                                      {a->heads, 1, a->head_width, 1, .length = 2}};
    const float *const sources[] = {a->k, r->positions, r->segment_keys};
    const float *const biases[] = {r->content_bias, r->position_bias, r->segment_bias};
    int64_t all_queries = a->heads * a->sequences * a->max_queries;
    w->term_count = r->positions ? 3 : 1;
    for (int i = 0; i < w->term_count; i++) {
        score_product *t = &w->terms[i];
        t->queries = padded(w, queries, a->q, biases[i]);
        t->keys = padded(w, layouts[i], sources[i], NULL);
        t->products = a->heads * t->keys.sequences;
        t->rows = all_queries / t->products;
        t->stride = w->scores.strides[i] = qt_round_up(t->keys.length, QT_QUAD);
        t->scores = w->scores.scores[i] = qt_frame_floats(w->frame, all_queries * t->stride);
        compare(w, t, t->queries.padded, t->keys.padded, t->scores);
    }
    keys.halves = a->half_v;
    w->values = padded(w, keys, a->v, NULL);
}

static void weigh(const attention_work *w) {
    QT_LAUNCH_WARPS(w->frame->gpu, attention_weights, w->terms[0].products * w->terms[0].rows, &w->scores);
}

void qt_cuda_attention(qt_backend *backend, const qt_attention *attention) {
    if (!attention->query_rows)
        return;
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(backend));
    attention_work w = {backend, .frame = &frame};
    find_scores(&w, attention);
    w.scores.weights = w.terms[0].scores;
    weigh(&w);
    mix(&w, &w.terms[0], false, w.scores.weights, w.values.padded, attention->out, false);
}

void qt_cuda_attention_backward(qt_backend *backend, const qt_attention *attention,
                                const qt_attention_gradients *gradients) {
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(backend));
    attention_work w = {backend, &frame, .scores.backward = true};
    find_scores(&w, attention);
    const score_product *content = &w.terms[0];
    const float *d_out = padded(&w, content->queries, gradients->out, NULL).padded;
    w.scores.weights = qt_frame_floats(&frame, content->products * content->rows * content->stride);
    compare(&w, content, d_out, w.values.padded, w.scores.weights);
    weigh(&w);
    w.scores.bias_gradients = gradients->distance_bias;
    if (attention->distance_bias)
        QT_LAUNCH_WARPS(frame.gpu, bias_gradients, (2 * attention->max_keys - 1) * attention->heads,
                        &w.scores);
    mix(&w, content, true, w.scores.weights, d_out, gradients->v, false);

    const qt_relative_terms *d = &gradients->relative;
    float *const d_keys[] = {gradients->k, d->positions, d->segment_keys};
    float *const d_biases[] = {d->content_bias, d->position_bias, d->segment_bias};
    int64_t width = attention->heads * attention->head_width;
    int64_t count = attention->query_rows * width;
    float *later = w.term_count > 1 ? qt_frame_floats(&frame, count) : NULL;
    for (int i = 0; i < w.term_count; i++) {
        const score_product *t = &w.terms[i];
        float *d_queries = i ? later : gradients->q;
        mix(&w, t, true, t->scores, t->queries.padded, d_keys[i], i > 0);
        mix(&w, t, false, t->scores, t->keys.padded, d_queries, false);
        if (d_biases[i])
            qt_cuda_add_rows(backend, attention->query_rows, width, d_queries, d_biases[i]);
        if (i)
            QT_LAUNCH(frame.gpu, add_scaled, count, &(qt_scaled_sum){count, 1, later, gradients->q});
    }
}
