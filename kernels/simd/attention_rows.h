// Attention for a step of decoding, in which a few queries meet keys that are read once, where they lie. The
// lanes run along a head. Up to three queries that share a head of keys take each load together: those of a
// group of heads, or else those of a sentence's beams.
// Keys go in chunks of a fixed size, each with a softmax of its own, so that threads can share a long
// context, as in Flash-Decoding (Dao et al., 2023). With each chunk's largest score m and its sum s of
// exp(score - m):
//   out = sum(w out[chunk]) / sum(w);  w = s exp(m - the largest m)
#pragma once

#include "kernels/simd/halves.h"
#include "kernels/simd/softmax.h"

enum { FEW_QUERIES = 8, KEY_CHUNK = 64, BUNDLE = 3, SCORED_AT_ONCE = 4 };

// Soft-capping, of scores that have yet to be multiplied by `scale`.
INLINE void cap_scores(float *scores, int64_t count, float scale, float cap) {
    for (int64_t j = 0; cap > 0 && j < count; j += LANES)
        store(scores + j,
              hyperbolic_tangent(load_some(scores + j, count - j) * (scale / cap)) * (cap / scale));
}

// scores[j] += the bias of key `first_key` + j, given qt_first_bias.
INLINE void add_distance_bias(const qt_attention *a, int64_t first_bias, int64_t first_key, int64_t count,
                              float *scores) {
    const float *bias = a->distance_bias + first_bias + first_key * a->heads;
    for (int64_t j = 0; j < count; j++)
        scores[j] += bias[j * a->heads];
}

// Then all of the sequence's queries see the same keys.
INLINE bool goes_by_rows(const qt_attention *a, int64_t sequence) {
    return queries_of(a, sequence) <= (a->causal ? 1 : FEW_QUERIES);
}

// One chunk of one sequence. A slot is one head of one of its queries: query * heads + head.
typedef struct key_chunk {
    seen_rows seen;
    int64_t sequence, first_key, keys, head_width;
    int64_t offsets[KEY_CHUNK]; // of its rows, of which the last is repeated to fill a vector
    // While a head takes key i, it fetches a head's worth from fetched[i] + fetch_scale * the head's place.
    int64_t fetched[KEY_CHUNK], fetch_scale;
    int64_t next;   // bytes from these keys to those of the next chunk; 0 if that is not known
    const float *q; // [slots, head_width]
    float *weights; // [slots, stride]
    int64_t stride;
    float *totals; // [slots, 2]: m and s
    float *out;    // [slots, head_width]
} key_chunk;

// Slots that read one head of keys, `step` apart.
typedef struct slot_bundle {
    int64_t slot, step;
    int64_t head_at; // bytes into a row
} slot_bundle;

INLINE void add_products(vec sums[BUNDLE][SCORED_AT_ONCE], const float *q, int64_t q_step,
                         const char *const *rows, int64_t at, int64_t left, const int count,
                         const bool halves) {
    vec queries[BUNDLE];
    QT_UNROLL(3)
    for (int i = 0; i < count; i++) {
        queries[i] = load_some(q + i * q_step + at, left);
        IN_REGISTER(queries[i]);
    }
    QT_UNROLL(4)
    for (int j = 0; j < SCORED_AT_ONCE; j++) {
        vec key = load_widened(rows[j], at, left, halves);
        QT_UNROLL(3)
        for (int i = 0; i < count; i++)
            sums[i][j] += queries[i] * key;
    }
}

// weights = q k^T. Meanwhile it fetches the values, and the next chunk's keys.
INLINE void score_bundle(const key_chunk *c, slot_bundle b, const int count, const bool halves) {
    const int64_t width = c->head_width;
    const float *q = c->q + b.slot * width;
    const char *values = c->seen.v + b.head_at * c->fetch_scale;
    const char *later_keys = c->seen.k + b.head_at * c->fetch_scale + c->next;
    for (int64_t key = 0; key < c->keys; key += SCORED_AT_ONCE) {
        vec sums[BUNDLE][SCORED_AT_ONCE] = {0};
        const char *rows[SCORED_AT_ONCE];
        QT_UNROLL(4)
        for (int j = 0; j < SCORED_AT_ONCE; j++) {
            rows[j] = c->seen.k + b.head_at + c->offsets[key + j];
            fetch_bytes(values + c->fetched[key + j], c->seen.head_bytes);
            if (c->next)
                fetch_bytes(later_keys + c->fetched[key + j], c->seen.head_bytes);
        }
        int64_t at = 0;
        for (; at + LANES <= width; at += LANES)
            add_products(sums, q, b.step * width, rows, at, LANES, count, halves);
        if (at < width)
            add_products(sums, q, b.step * width, rows, at, width - at, count, halves);
        QT_UNROLL(3)
        for (int i = 0; i < count; i++) {
            quad scores = sum_quads(add_within_quads(sums[i][0], sums[i][1], sums[i][2], sums[i][3]));
            memcpy(c->weights + (b.slot + i * b.step) * c->stride + key, &scores, sizeof scores);
        }
    }
}

// out = weights v / s, for `vectors` vectors of the head from column `at` on.
INLINE void mix_columns(const key_chunk *c, slot_bundle b, int64_t at, int64_t left, const int vectors,
                        const int count, const bool halves) {
    enum { MOST_VECTORS = 8 };
    vec sums[BUNDLE][MOST_VECTORS] = {0};
    const float *weights = c->weights + b.slot * c->stride;
    const int64_t weights_step = b.step * c->stride;
    const char *values = c->seen.v + b.head_at + at * value_bytes(halves);
    for (int64_t key = 0; key < c->keys; key++) {
        QT_UNROLL(8)
        for (int64_t j = 0; j < vectors; j++) {
            vec value = load_widened(values + c->offsets[key], j * LANES, left, halves);
            QT_UNROLL(3)
            for (int i = 0; i < count; i++)
                sums[i][j] += weights[i * weights_step + key] * value;
        }
    }
    QT_UNROLL(3)
    for (int i = 0; i < count; i++) {
        int64_t slot = b.slot + i * b.step;
        float inverse = 1 / c->totals[2 * slot + 1];
        QT_UNROLL(8)
        for (int64_t j = 0; j < vectors; j++)
            store_some(c->out + slot * c->head_width + at + j * LANES, sums[i][j] * inverse, left);
    }
}

INLINE void mix_bundle(const key_chunk *c, slot_bundle b, const int count, const bool halves) {
    int64_t at = 0;
    for (; count == 1 && at + 8L * LANES <= c->head_width; at += 8L * LANES)
        mix_columns(c, b, at, LANES, 8, count, halves);
    for (; at + 4L * LANES <= c->head_width; at += 4L * LANES)
        mix_columns(c, b, at, LANES, 4, count, halves);
    for (; at < c->head_width; at += LANES)
        mix_columns(c, b, at, c->head_width - at, 1, count, halves);
}

INLINE void multiply_bundle(const key_chunk *c, slot_bundle b, bool mixes, const int count,
                            const bool halves) {
    if (mixes)
        mix_bundle(c, b, count, halves);
    else
        score_bundle(c, b, count, halves);
}

// `count` slots from the bundle's first on. Four go as two and two.
INLINE void multiply_slots(const key_chunk *c, slot_bundle b, int64_t count, bool mixes, const bool halves) {
    for (; count >= BUNDLE && count != BUNDLE + 1; count -= BUNDLE, b.slot += BUNDLE * b.step)
        multiply_bundle(c, b, mixes, BUNDLE, halves);
    for (; count >= 2; count -= 2, b.slot += 2 * b.step)
        multiply_bundle(c, b, mixes, 2, halves);
    if (count)
        multiply_bundle(c, b, mixes, 1, halves);
}

// Of one sequence, and some heads of its keys.
typedef struct slot_range {
    int64_t queries, first_head, end_head;
} slot_range;

static void multiply_chunk(const qt_attention *a, const key_chunk *c, slot_range range, bool mixes) {
    bool by_beams = a->group == 1;
    for (int64_t head = range.first_head; head < range.end_head; head++)
        for (int64_t query = 0; query < (by_beams ? 1 : range.queries); query++) {
            slot_bundle b = {query * a->heads + head * a->group, by_beams ? a->heads : 1,
                             head * c->seen.head_bytes};
            int64_t count = by_beams ? range.queries : a->group;
            if (a->half_k)
                multiply_slots(c, b, count, mixes, true);
            else
                multiply_slots(c, b, count, mixes, false);
        }
}

// Scores become exp(scale (score - m)).
static void weigh_chunk(const qt_attention *a, const key_chunk *c, slot_range range) {
    vec_int is_key = first_lanes(c->keys - c->stride + LANES);
    for (int64_t query = 0; query < range.queries; query++)
        for (int64_t head = range.first_head * a->group; head < range.end_head * a->group; head++) {
            int64_t slot = query * a->heads + head;
            float *x = c->weights + slot * c->stride;
            cap_scores(x, c->keys, a->scale, a->cap);
            if (a->distance_bias)
                add_distance_bias(a,
                                  qt_first_bias(a, c->sequence, a->query_offsets[c->sequence] + query, head),
                                  c->first_key, c->keys, x);
            store(x + c->stride - LANES, choose(is_key, load(x + c->stride - LANES), splat(-INFINITY)));
            float largest = c->totals[2 * slot] = row_largest(x, c->stride);
            c->totals[2 * slot + 1] = row_exponentials(x, c->stride, a->scale, largest, x);
        }
}

typedef struct row_tasks {
    const qt_attention *a;
    int64_t slots, chunks; // the most that a sequence has
    int64_t head_parts;    // into which the heads of a chunk are split
    float *weights;        // [threads, slots, KEY_CHUNK + 2]
    float *parts;          // [sequences, chunks, slots, head_width + 2], if there are several chunks
} row_tasks;

INLINE int64_t part_floats(const row_tasks *t) {
    return t->slots * (t->a->head_width + 2);
}

// Memory is far faster when it is read in order. So if the rows lie together, and all their heads are wanted,
// they are fetched from end to end, and not head by head.
static void find_rows(key_chunk *c, int64_t first_key, bool all_heads) {
    c->keys = qt_min(KEY_CHUNK, c->seen.count - first_key);
    c->stride = qt_round_up(c->keys, LANES);
    for (int64_t key = 0; key < c->stride; key++)
        c->offsets[key] = offset_of_key(&c->seen, first_key + qt_min(key, c->keys - 1));
    bool together = c->offsets[c->keys - 1] - c->offsets[0] == (c->keys - 1) * c->seen.row_bytes;
    bool in_order = together && all_heads;
    for (int64_t key = 0; key < c->stride; key++)
        c->fetched[key] = in_order ? c->offsets[0] + key * c->seen.head_bytes : c->offsets[key];
    c->fetch_scale = in_order ? c->keys : 1;
    c->next = together && first_key + KEY_CHUNK < c->seen.count ? KEY_CHUNK * c->seen.row_bytes : 0;
}

static void attend_chunk(void *context, int64_t task, int thread) {
    const row_tasks *t = context;
    const qt_attention *a = t->a;
    int64_t sequence = task / t->head_parts / t->chunks;
    int64_t first_key = task / t->head_parts % t->chunks * KEY_CHUNK;
    key_chunk c;
    c.seen = seen_by(a, sequence);
    if (first_key >= c.seen.count || !goes_by_rows(a, sequence))
        return;
    find_rows(&c, first_key, t->head_parts == 1);
    c.head_width = a->head_width;
    c.sequence = sequence;
    c.first_key = first_key;
    int64_t first_value = a->query_offsets[sequence] * a->heads * a->head_width;
    c.q = a->q + first_value;
    c.weights = t->weights + thread * t->slots * (KEY_CHUNK + 2);
    bool is_only = c.seen.count <= KEY_CHUNK;
    c.out = is_only ? a->out + first_value : t->parts + task / t->head_parts * part_floats(t);
    c.totals = is_only ? c.weights + t->slots * KEY_CHUNK : c.out + t->slots * a->head_width;
    int64_t heads = a->heads / a->group / t->head_parts;
    slot_range range = {queries_of(a, sequence), task % t->head_parts * heads,
                        (task % t->head_parts + 1) * heads};
    for (int64_t key = 0; first_key == 0 && key < c.keys; key++) // no chunk before it has fetched these
        fetch_bytes(c.seen.k + c.offsets[key] + range.first_head * c.seen.head_bytes,
                    heads * c.seen.head_bytes);
    multiply_chunk(a, &c, range, false);
    weigh_chunk(a, &c, range);
    multiply_chunk(a, &c, range, true);
}

static void join_chunks(void *context, int64_t task, int thread) {
    (void)thread;
    const row_tasks *t = context;
    const qt_attention *a = t->a;
    int64_t sequence = task / t->slots;
    int64_t slot = task % t->slots;
    int64_t chunks = qt_ceil_div(seen_by(a, sequence).count, KEY_CHUNK);
    if (chunks == 1 || !goes_by_rows(a, sequence) || slot >= queries_of(a, sequence) * a->heads)
        return;
    int64_t step = part_floats(t);
    const float *parts = t->parts + sequence * t->chunks * step;
    const float *totals = parts + t->slots * a->head_width + 2 * slot;
    float largest = totals[0];
    for (int64_t i = 1; i < chunks; i++)
        largest = totals[i * step] > largest ? totals[i * step] : largest;
    float *out = a->out + (a->query_offsets[sequence] * a->heads + slot) * a->head_width;
    memset(out, 0, (size_t)a->head_width * sizeof *out);
    float sum = 0;
    for (int64_t i = 0; i < chunks; i++) {
        float weight = totals[i * step + 1] * exponential(splat((totals[i * step] - largest) * a->scale))[0];
        add_to(out, weight, parts + i * step + slot * a->head_width, a->head_width);
        sum += weight;
    }
    row_affine(out, a->head_width, 1 / sum, 0);
}

// For the sequences that go by rows.
static void attend_by_rows(qt_backend *backend, const qt_attention *a) {
    row_tasks t = {a, .head_parts = 1};
    int64_t pairs = 0;
    for (int64_t s = 0; s < a->sequences; s++)
        if (goes_by_rows(a, s)) {
            t.slots = qt_max(t.slots, queries_of(a, s) * a->heads);
            t.chunks = qt_max(t.chunks, qt_ceil_div(seen_by(a, s).count, KEY_CHUNK));
            pairs += queries_of(a, s) * seen_by(a, s).count;
        }
    if (!pairs)
        return;
    int threads = qt_host_threads(backend, pairs * a->heads * a->head_width);
    if (threads > 1 && a->sequences * t.chunks < threads)
        t.head_parts = a->heads / a->group;
    int64_t weights = threads * t.slots * (KEY_CHUNK + 2);
    int64_t parts = t.chunks > 1 ? a->sequences * t.chunks : 0;
    t.weights = qt_host_scratch(backend, weights + parts * part_floats(&t));
    if (!t.weights)
        return;
    t.parts = t.weights + weights;
    qt_parallel(threads, a->sequences * t.chunks * t.head_parts, attend_chunk, &t);
    if (parts)
        qt_parallel(qt_host_threads(backend, parts * part_floats(&t) / 2), a->sequences * t.slots,
                    join_chunks, &t);
}
