// Attention, and the positions that go into it.
#include "base/half.h"
#include "base/numbers.h"
#include "kernels/check/cases.h"

#include <math.h>

void qt_try_sinusoids(qt_trial *t) {
    qt_sinusoids s = {.rows = qt_trial_size(t, "rows", TALL, 512)};
    s.frequency_count = qt_trial_size(t, "frequencies", 65, 32);
    s.positions = qt_trial_indices(t, "positions", s.rows, flag(t, "far") ? 1 << 17 : 512);
    s.frequencies = qt_trial_input(t, "frequencies", 2 * s.frequency_count, unit);
    s.frequency_rows = flag(t, "two_sets") ? qt_trial_indices(t, "frequency_rows", s.rows, 2) : NULL;
    s.amplitude = flag(t, "amplified") ? 1.3F : 1;
    s.out = output(t, "out", s.rows * 2 * s.frequency_count);
    QT_TRIAL_RUN(t, sinusoids, &s);
}

void qt_try_rotate(qt_trial *t) {
    qt_rotation r = {.rows = qt_trial_size(t, "rows", TALL, 1024)};
    r.heads = qt_trial_size(t, "heads", 3, 8);
    r.pairs = qt_trial_size(t, "pairs", 65, 32);
    r.head_width = 2 * r.pairs + (flag(t, "partial") ? 5 : 0);
    r.inverse = flag(t, "inverse");
    r.interleaved = flag(t, "interleaved");
    r.angles = qt_trial_input(t, "angles", r.rows * 2 * r.pairs, unit);
    r.x = qt_trial_updated(t, "x", r.rows * r.heads * r.head_width, unit);
    QT_TRIAL_RUN(t, rotate, &r);
}

static uint16_t *halves_for(qt_trial *t, const char *name, int64_t count) {
    return qt_trial_output(t, name, qt_ceil_div(count, 2), QT_AGREE_EXACTLY);
}

void qt_try_cache_rows(qt_trial *t) {
    static const float edges[] = {QT_F16_MAX, -QT_F16_MAX, 65505, -1e9F, INFINITY, 3e-7F, -1e-9F, 2049};
    qt_cached_rows c = {.rows = qt_trial_size(t, "rows", TALL, 256)};
    c.width = qt_trial_size(t, "width", TALL, 256);
    c.x = qt_trial_input(t, "x", c.rows * c.width,
                         (qt_trial_values){.spread = 9, .rare = edges, .rare_count = QT_COUNT(edges)});
    int32_t places[TALL];
    for (int32_t r = 0; r < c.rows; r++)
        places[r] = 2 * ((int32_t)c.rows - 1 - r);
    c.places = flag(t, "scattered") ? qt_trial_integers(t, "places", c.rows, places) : NULL;
    if (flag(t, "float32"))
        c.floats = output(t, "cache", 2 * c.rows * c.width);
    else
        c.halves = halves_for(t, "cache", 2 * c.rows * c.width);
    QT_TRIAL_RUN(t, cache_rows, &c);
}

// The first sequence has the drawn lengths and the others are short; some have no query. An unused row
// follows each one's keys, unless they are its queries' own rows. Returns the number of key rows.
static int64_t lay_out_sequences(qt_trial *t, qt_attention *a, bool own_rows, bool biased) {
    enum { MAX_SEQUENCES = 33 };
    int32_t offsets[MAX_SEQUENCES + 1] = {0};
    int32_t starts[MAX_SEQUENCES + 1] = {0};
    int32_t ends[MAX_SEQUENCES] = {0};
    a->sequences = qt_trial_size(t, "sequences", MAX_SEQUENCES, 32);
    int64_t queries = qt_trial_size(t, "queries", 193, 32);
    int64_t keys = own_rows ? queries : qt_trial_size(t, "keys", TALL, 32);
    for (int64_t s = 0; s < a->sequences; s++) {
        bool shorter = s > 0 && !t->timed;
        int64_t own_queries = shorter ? (queries + s) % 7 : queries;
        int64_t own_keys =
            qt_max(shorter ? 1 + (keys + s) % 11 : keys, a->causal || biased ? own_queries : 1);
        if (own_rows)
            own_queries = own_keys;
        offsets[s + 1] = offsets[s] + (int32_t)own_queries;
        ends[s] = starts[s] + (int32_t)own_keys;
        starts[s + 1] = ends[s] + (own_rows ? 0 : 1);
        a->max_queries = qt_max(a->max_queries, own_queries);
        a->max_keys = qt_max(a->max_keys, own_keys);
        t->flops += 4 * (double)(own_queries * own_keys * a->heads * a->head_width);
    }
    a->query_rows = offsets[a->sequences];
    a->query_offsets = qt_trial_integers(t, "query_offsets", a->sequences + 1, offsets);
    a->key_starts = qt_trial_integers(t, "key_starts", a->sequences, starts);
    a->key_ends = qt_trial_integers(t, "key_ends", a->sequences, ends);
    return starts[a->sequences];
}

static qt_attention heads(qt_trial *t, bool relative, int64_t *key_rows) {
    qt_attention a = {.group = relative ? 1 : 1 + qt_trial_option(t, "more_heads_per_key", 4)};
    a.heads = a.group * qt_trial_size(t, "key_heads", 3, 4);
    a.head_width = qt_trial_size(t, "head_width", 65, 64);
    a.scale = (!relative && flag(t, "sharp") ? 30.0F : 3.0F) / sqrtf((float)a.head_width);
    a.causal = !relative && flag(t, "causal");
    if (!relative) {
        static const int64_t windows[] = {0, 1, 5, 70, 0, 0, 0};
        a.window = windows[qt_trial_option(t, "window", QT_COUNT(windows))];
        a.causal |= a.window > 0;
        a.cap = qt_trial_option(t, "capped", 3) == 1 ? 4 : 0;
    }
    a.dropout = qt_trial_dropout(t);
    bool biased = !relative && flag(t, "biased") && !a.window && a.cap == 0;
    *key_rows = lay_out_sequences(t, &a, relative, biased);
    if (biased)
        a.distance_bias = qt_trial_input(t, "distance bias", (2 * a.max_keys - 1) * a.heads, unit);
    int64_t width = a.heads * a.head_width;
    a.q = qt_trial_input(t, "q", a.query_rows * width, unit);
    a.k = qt_trial_input(t, "k", *key_rows * width / a.group, unit);
    a.v = qt_trial_input(t, "v", *key_rows * width / a.group, unit);
    a.out = output(t, "out", a.query_rows * width);
    return a;
}

void qt_try_attention(qt_trial *t) {
    qt_attention a = heads(t, false, &(int64_t){0});
    QT_TRIAL_RUN(t, attention, &a);
}

static const uint16_t *halved(qt_trial *t, const char *name, const float *x, int64_t count) {
    qt_cached_rows c = {1, count, x, .halves = halves_for(t, name, count)};
    QT_TRIAL_PREPARE(t, cache_rows, &c);
    return c.halves;
}

void qt_try_cached_attention(qt_trial *t) {
    int64_t key_rows;
    qt_attention a = heads(t, false, &key_rows);
    a.dropout = (qt_dropout){0};
    if (flag(t, "scattered"))
        a.key_rows = qt_trial_indices(t, "key_rows", key_rows, key_rows);
    if (qt_trial_option(t, "float32", 3) != 1) {
        int64_t count = key_rows * a.heads / a.group * a.head_width;
        a.half_k = halved(t, "half k", a.k, count);
        a.half_v = halved(t, "half v", a.v, count);
        a.k = a.v = NULL;
    }
    QT_TRIAL_RUN(t, attention, &a);
}

static void run_backward(qt_trial *t, const qt_attention *a, int64_t key_rows, qt_relative_terms relative) {
    int64_t width = a->heads * a->head_width;
    qt_attention_gradients grad = {.out = qt_trial_input(t, "d out", a->query_rows * width, unit),
                                   .relative = relative};
    grad.q = output(t, "d q", a->query_rows * width);
    grad.k = output(t, "d k", key_rows * width / a->group);
    grad.v = output(t, "d v", key_rows * width / a->group);
    if (a->distance_bias)
        grad.distance_bias = qt_trial_updated(t, "d distance bias", (2 * a->max_keys - 1) * a->heads, unit);
    t->flops *= 2.5; // five products for the forward pass's two
    QT_TRIAL_PREPARE(t, attention, a);
    QT_TRIAL_RUN(t, attention_backward, a, &grad);
}

void qt_try_attention_backward(qt_trial *t) {
    int64_t key_rows;
    qt_attention a = heads(t, false, &key_rows);
    run_backward(t, &a, key_rows, (qt_relative_terms){0});
}

// Either the terms or their gradients.
static qt_relative_terms terms(qt_trial *t, const qt_attention *a, bool gradients) {
    int64_t width = a->heads * a->head_width;
    float *(*array)(qt_trial *, const char *, int64_t, qt_trial_values) =
        gradients ? qt_trial_updated : qt_trial_input;
    qt_relative_terms made = {.content_bias = array(t, gradients ? "d biases" : "biases", 3 * width, unit)};
    made.position_bias = made.content_bias ? made.content_bias + width : NULL;
    made.segment_bias = made.content_bias ? made.content_bias + 2 * width : NULL;
    made.positions = array(t, gradients ? "d positions" : "positions", (2 * a->max_keys - 1) * width, unit);
    made.segment_keys = array(t, gradients ? "d segment keys" : "segment keys", 2 * width, unit);
    return made;
}

static qt_attention relative_heads(qt_trial *t) {
    qt_attention a = heads(t, true, &(int64_t){0});
    a.relative = terms(t, &a, false);
    a.segments = qt_trial_indices(t, "segments", a.query_rows, 3);
    t->flops *= 1.5;
    return a;
}

void qt_try_relative_attention(qt_trial *t) {
    qt_attention a = relative_heads(t);
    QT_TRIAL_RUN(t, attention, &a);
}

void qt_try_relative_attention_backward(qt_trial *t) {
    qt_attention a = relative_heads(t);
    run_backward(t, &a, a.query_rows, terms(t, &a, true));
}
