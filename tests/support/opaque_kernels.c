#include "tests/support/opaque_kernels.h"

#include "kernels/reference/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Above every address that a process has, and below the top byte, which Arm ignores.
#define TAG ((uintptr_t)1 << 54)

opaque_memory_counts opaque_memory;
static const qt_kernels *inner;

static void *reveal(const void *pointer, const char *kernel, const char *name) {
    if (pointer && !((uintptr_t)pointer & TAG)) {
        fprintf(stderr, "%s: %s is a host pointer\n", kernel, name);
        abort();
    }
    return (void *)((uintptr_t)pointer & ~TAG); // NOLINT(performance-no-int-to-ptr)
}

#define REAL(pointer) reveal((pointer), __func__, #pointer)
#define REVEAL(field) ((field) = REAL(field))

static void *allocate(qt_backend *backend, size_t bytes) {
    void *memory =
        ++opaque_memory.allocations == opaque_memory.refused ? NULL : inner->allocate(backend, bytes);
    if (!memory)
        return NULL;
    opaque_memory.live++;
    return (void *)((uintptr_t)memset(memory, 0xff, bytes) | TAG); // NOLINT(performance-no-int-to-ptr)
}

static void deallocate(qt_backend *backend, void *memory) {
    opaque_memory.live -= memory != NULL;
    inner->deallocate(backend, REAL(memory));
}

static void upload(qt_backend *backend, void *to, const void *host, size_t bytes) {
    inner->upload(backend, REAL(to), host, bytes);
}

static void download(qt_backend *backend, void *host, const void *from, size_t bytes) {
    inner->download(backend, host, REAL(from), bytes);
}

static void copy(qt_backend *backend, void *to, const void *from, size_t bytes) {
    inner->copy(backend, REAL(to), REAL(from), bytes);
}

static void zero(qt_backend *backend, void *memory, size_t bytes) {
    inner->zero(backend, REAL(memory), bytes);
}

static qt_cast real_cast(qt_cast c) {
    REVEAL(c.from), REVEAL(c.to), REVEAL(c.peak);
    return c;
}

static qt_gemm real_gemm(qt_gemm g) {
    REVEAL(g.a.data), REVEAL(g.b.data), REVEAL(g.packed_b), REVEAL(g.bias), REVEAL(g.c);
    REVEAL(g.a.peak), REVEAL(g.b.peak);
    return g;
}

static qt_batched_gemm real_batched_gemm(qt_batched_gemm b) {
    b.first = real_gemm(b.first);
    return b;
}

static qt_coded_product real_coded_product(qt_coded_product p) {
    REVEAL(p.x);
    for (qt_coded_output *out = p.outputs; out < p.outputs + p.output_count; out++)
        REVEAL(out->weights.data), REVEAL(out->bias), REVEAL(out->y);
    return p;
}

static qt_coded_lookup real_coded_lookup(qt_coded_lookup l) {
    REVEAL(l.table.data), REVEAL(l.ids), REVEAL(l.rows);
    return l;
}

static qt_lookup real_lookup(qt_lookup l) {
    REVEAL(l.ids), REVEAL(l.table), REVEAL(l.rows);
    return l;
}

static qt_norm real_norm(qt_norm n) {
    REVEAL(n.x), REVEAL(n.residual), REVEAL(n.gain), REVEAL(n.bias);
    REVEAL(n.sum), REVEAL(n.y), REVEAL(n.moments);
    return n;
}

static qt_activation real_activation(qt_activation a) {
    REVEAL(a.x), REVEAL(a.y), REVEAL(a.factor), REVEAL(a.factor_gradient), REVEAL(a.residual);
    return a;
}

static qt_sinusoids real_sinusoids(qt_sinusoids s) {
    REVEAL(s.positions), REVEAL(s.frequencies), REVEAL(s.out), REVEAL(s.frequency_rows);
    return s;
}

static qt_rotation real_rotation(qt_rotation r) {
    REVEAL(r.angles), REVEAL(r.x);
    return r;
}

static qt_sequence_loss real_sequence_loss(qt_sequence_loss l) {
    REVEAL(l.offsets), REVEAL(l.targets), REVEAL(l.numbers), REVEAL(l.scores), REVEAL(l.losses),
        REVEAL(l.gradient);
    return l;
}

static qt_relative_terms real_terms(qt_relative_terms t) {
    REVEAL(t.content_bias), REVEAL(t.position_bias), REVEAL(t.segment_bias), REVEAL(t.positions),
        REVEAL(t.segment_keys);
    return t;
}

static qt_cached_rows real_cached_rows(qt_cached_rows c) {
    REVEAL(c.x), REVEAL(c.places), REVEAL(c.floats), REVEAL(c.halves);
    return c;
}

static qt_attention real_attention(qt_attention a) {
    REVEAL(a.query_offsets), REVEAL(a.key_starts), REVEAL(a.key_ends), REVEAL(a.key_rows);
    REVEAL(a.q), REVEAL(a.k), REVEAL(a.v), REVEAL(a.half_k), REVEAL(a.half_v), REVEAL(a.out),
        REVEAL(a.segments), REVEAL(a.distance_bias);
    a.relative = real_terms(a.relative);
    return a;
}

static qt_cross_entropy real_cross_entropy(qt_cross_entropy c) {
    REVEAL(c.logits), REVEAL(c.targets), REVEAL(c.losses);
    return c;
}

static qt_top_k real_top_k(qt_top_k t) {
    REVEAL(t.x), REVEAL(t.values), REVEAL(t.indices), REVEAL(t.log_sums);
    return t;
}

static qt_weight_noise real_weight_noise(qt_weight_noise n) {
    REVEAL(n.weights), REVEAL(n.out);
    return n;
}

static qt_update real_update(qt_update u) {
    REVEAL(u.weights), REVEAL(u.gradient), REVEAL(u.first), REVEAL(u.second);
    return u;
}

static qt_nearest real_nearest(qt_nearest n) {
    REVEAL(n.points), REVEAL(n.centroids), REVEAL(n.codes), REVEAL(n.distances);
    return n;
}

static qt_viterbi real_viterbi(qt_viterbi v) {
    REVEAL(v.offsets), REVEAL(v.weights), REVEAL(v.codes), REVEAL(v.windows);
    return v;
}

static qt_block_copy real_block_copy(qt_block_copy d) {
    REVEAL(d.from), REVEAL(d.to);
    return d;
}

static qt_unfolding real_unfolding(qt_unfolding d) {
    REVEAL(d.starts), REVEAL(d.x), REVEAL(d.windows);
    return d;
}

static qt_pooling real_pooling(qt_pooling d) {
    REVEAL(d.offsets), REVEAL(d.members), REVEAL(d.x), REVEAL(d.y), REVEAL(d.y_gradient),
        REVEAL(d.x_gradient);
    return d;
}

static qt_batch_norm real_batch_norm(qt_batch_norm d) {
    REVEAL(d.x), REVEAL(d.gain), REVEAL(d.bias), REVEAL(d.running_mean), REVEAL(d.running_variance),
        REVEAL(d.y), REVEAL(d.moments), REVEAL(d.gain_gradient), REVEAL(d.bias_gradient);
    return d;
}

static qt_rounding real_rounding(qt_rounding d) {
    REVEAL(d.x), REVEAL(d.y), REVEAL(d.threshold), REVEAL(d.threshold_gradient);
    return d;
}

static qt_lstm real_lstm(qt_lstm d) {
    REVEAL(d.packed), REVEAL(d.gates), REVEAL(d.state_h), REVEAL(d.state_c), REVEAL(d.previous_h),
        REVEAL(d.previous_c), REVEAL(d.h), REVEAL(d.thresholds), REVEAL(d.threshold_gradients);
    return d;
}

// A kernel that takes one descriptor, a qt_KIND, which real_KIND translates.
#define FORWARD(kernel, kind)                                     \
    static void kernel(qt_backend *backend, const qt_##kind *d) { \
        qt_##kind real = real_##kind(*d);                         \
        inner->kernel(backend, &real);                            \
    }

FORWARD(cast, cast)
FORWARD(batched_gemm, batched_gemm)
FORWARD(coded_product, coded_product)
FORWARD(coded_gather, coded_lookup)
FORWARD(gather, lookup)
FORWARD(scatter, lookup)
FORWARD(norm, norm)
FORWARD(activation, activation)
FORWARD(activation_backward, activation)
FORWARD(sinusoids, sinusoids)
FORWARD(rotate, rotation)
FORWARD(cache_rows, cached_rows)
FORWARD(attention, attention)
FORWARD(cross_entropy, cross_entropy)
FORWARD(sequence_loss, sequence_loss)
FORWARD(top_k, top_k)
FORWARD(block_noise, weight_noise)
FORWARD(scalar_noise, weight_noise)
FORWARD(adam, update)
FORWARD(sgd, update)
FORWARD(nearest, nearest)
FORWARD(viterbi, viterbi)
FORWARD(copy_block, block_copy)
FORWARD(unfold, unfolding)
FORWARD(pool, pooling)
FORWARD(pool_backward, pooling)
FORWARD(batch_norm, batch_norm)
FORWARD(batch_norm_backward, batch_norm)
FORWARD(round_backward, rounding)
FORWARD(lstm, lstm)
FORWARD(lstm_backward, lstm)

static void gemm(qt_backend *backend, const qt_gemm *d) {
    qt_gemm real = real_gemm(*d);
    qt_activation epilogue = real_activation(d->epilogue ? *d->epilogue : (qt_activation){0});
    real.epilogue = d->epilogue ? &epilogue : NULL;
    inner->gemm(backend, &real);
}

static void round_values(qt_backend *backend, const qt_rounding *d) {
    qt_rounding real = real_rounding(*d);
    inner->round(backend, &real);
}

static size_t packed_bytes(int64_t k, int64_t n) {
    return inner->packed_bytes(k, n);
}

static void pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    REVEAL(b.data);
    inner->pack(backend, b, k, n, REAL(packed));
}

static void norm_backward(qt_backend *backend, const qt_norm *n, const qt_norm_gradients *g) {
    qt_norm real = real_norm(*n);
    inner->norm_backward(backend, &real,
                         &(qt_norm_gradients){REAL(g->y), REAL(g->x), REAL(g->gain), REAL(g->bias)});
}

static void attention_backward(qt_backend *backend, const qt_attention *a, const qt_attention_gradients *g) {
    qt_attention real = real_attention(*a);
    inner->attention_backward(backend, &real,
                              &(qt_attention_gradients){REAL(g->out), REAL(g->q), REAL(g->k), REAL(g->v),
                                                        real_terms(g->relative), REAL(g->distance_bias)});
}

static void add_scaled(qt_backend *backend, int64_t count, float scale, const float *x, float *y) {
    inner->add_scaled(backend, count, scale, REAL(x), REAL(y));
}

static void add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x, float *sums) {
    inner->add_rows(backend, rows, width, REAL(x), REAL(sums));
}

static void sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum) {
    inner->sum_squares(backend, count, REAL(x), REAL(sum));
}

static void log_softmax(qt_backend *backend, int64_t rows, int64_t width, float scale, float *x) {
    inner->log_softmax(backend, rows, width, scale, REAL(x));
}

static void divergence(qt_backend *backend, int64_t rows, int64_t width, const float *log_p,
                       const float *log_q, float *out) {
    inner->divergence(backend, rows, width, REAL(log_p), REAL(log_q), REAL(out));
}

// Without designators, so that the compiler notices a kernel that is missing here.
static const qt_kernels table = {
    "opaque",
    false,
    NULL,
    NULL,
    NULL,
    allocate,
    deallocate,
    upload,
    download,
    copy,
    zero,
    cast,
    gemm,
    qt_linear_backward_in_steps,
    batched_gemm,
    packed_bytes,
    pack,
    coded_product,
    coded_gather,
    gather,
    scatter,
    norm,
    norm_backward,
    activation,
    activation_backward,
    sinusoids,
    rotate,
    cache_rows,
    attention,
    attention_backward,
    add_scaled,
    add_rows,
    sum_squares,
    cross_entropy,
    sequence_loss,
    log_softmax,
    divergence,
    top_k,
    block_noise,
    scalar_noise,
    adam,
    sgd,
    nearest,
    viterbi,
    copy_block,
    unfold,
    pool,
    pool_backward,
    batch_norm,
    batch_norm_backward,
    round_values,
    round_backward,
    lstm,
    lstm_backward,
};

const qt_kernels *opaque_kernels(void) {
    for (size_t i = 0; qt_kernels_available(i); i++)
        inner = qt_kernels_available(i);
    return &table;
}
