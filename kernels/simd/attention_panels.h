// Attention for many queries, as in FlashAttention (Dao et al., 2022): keys stream past a block of queries,
// whose softmax is kept up to date. The lanes run across the queries, so all is transposed. Then the softmax
// needs no sum across lanes, and keys and values are multiplied as they lie. For each run of keys:
//   s = k (scale q)^T;  m' = max(m, s);  p = exp(s - m');  kept = exp(m - m')
//   total = kept total + sum(p);  out^T = kept out^T + v^T p
// A column is one head of one query. The heads of a group lie side by side, and share the run.
#pragma once

#include "kernels/simd/attention_rows.h"
#include "kernels/simd/operands.h"

#include <float.h>

enum { PANEL_COLUMNS = TILE_COLUMNS, TASK_COLUMNS = 96, KEY_RUN = 48 };

typedef struct query_panel {
    float *q, *out; // [head_width, PANEL_COLUMNS]
    vec largest[2], total[2];
    // A column sees the keys [hidden, seen). Neither gets smaller from one column to the next.
    int32_t hidden[PANEL_COLUMNS], seen[PANEL_COLUMNS];
    int64_t first_bias[PANEL_COLUMNS]; // as qt_first_bias
} query_panel;

// c[rows, PANEL_COLUMNS] = kept? c + a[rows, depth] b[depth, PANEL_COLUMNS]
INLINE void multiply_panel_rows(qt_matrix a, int64_t depth, const float *b, const vec *kept, float *c,
                                const int rows) {
    vec sums[TILE_ROWS][2];
    QT_UNROLL(8)
    for (int64_t i = 0; i < rows; i++) {
        sums[i][0] = kept ? kept[0] * load(c + i * PANEL_COLUMNS) : splat(0);
        sums[i][1] = kept ? kept[1] * load(c + i * PANEL_COLUMNS + LANES) : splat(0);
    }
    const float *factors = a.data;
    QT_UNROLL(2)
    for (int64_t p = depth; p > 0; p--, factors += a.column_stride, b += PANEL_COLUMNS) {
        vec left = load(b);
        vec right = load(b + LANES);
        QT_UNROLL(8)
        for (int i = 0; i < rows; i++) {
            vec factor = splat(factors[i * a.row_stride]);
            sums[i][0] += factor * left;
            sums[i][1] += factor * right;
        }
    }
    QT_UNROLL(8)
    for (int64_t i = 0; i < rows; i++) {
        store(c + i * PANEL_COLUMNS, sums[i][0]);
        store(c + i * PANEL_COLUMNS + LANES, sums[i][1]);
    }
}

INLINE void multiply_panel(qt_matrix a, int64_t rows, int64_t depth, const float *b, const vec *kept,
                           float *c) {
    for (int64_t row = 0; row < rows;) {
        qt_matrix rest = qt_corner(a, row, 0);
        int64_t taken = rows - row >= TILE_ROWS ? TILE_ROWS : rows - row >= 4 ? 4 : 1;
        if (taken == TILE_ROWS)
            multiply_panel_rows(rest, depth, b, kept, c + row * PANEL_COLUMNS, TILE_ROWS);
        else if (taken == 4)
            multiply_panel_rows(rest, depth, b, kept, c + row * PANEL_COLUMNS, 4);
        else
            multiply_panel_rows(rest, depth, b, kept, c + row * PANEL_COLUMNS, 1);
        row += taken;
    }
}

// Keys from `first` on, of one head, as float32.
typedef struct key_run {
    int64_t first, count, head_width, stride;
    float *k, *v;  // [count, stride]
    float *scores; // [count, PANEL_COLUMNS]
    float cap;
    const qt_attention *biased; // NULL unless it has a distance bias
} key_run;

// The scores of one vector of columns become p. Returns `kept`.
INLINE vec update_softmax(query_panel *panel, const key_run *run, int64_t count, int64_t half) {
    float *scores = run->scores + half * LANES;
    vec_int seen;
    memcpy(&seen, panel->seen + half * LANES, sizeof seen);
    for (int64_t key = qt_max(seen[0] - run->first, 0); key < count; key++)
        store(scores + key * PANEL_COLUMNS, choose(seen > (int32_t)(run->first + key),
                                                   load(scores + key * PANEL_COLUMNS), splat(-INFINITY)));
    vec_int hidden;
    memcpy(&hidden, panel->hidden + half * LANES, sizeof hidden);
    for (int64_t key = 0; key < qt_min(hidden[LANES - 1] - run->first, count); key++)
        store(scores + key * PANEL_COLUMNS, choose(hidden > (int32_t)(run->first + key), splat(-INFINITY),
                                                   load(scores + key * PANEL_COLUMNS)));
    vec largest = panel->largest[half];
    for (int64_t key = 0; key < count; key++)
        largest = larger(largest, load(scores + key * PANEL_COLUMNS));
    vec sum = {0};
    for (int64_t key = 0; key < count; key++) {
        vec p = exponential(load(scores + key * PANEL_COLUMNS) - largest);
        store(scores + key * PANEL_COLUMNS, p);
        sum += p;
    }
    vec kept = exponential(panel->largest[half] - largest);
    panel->largest[half] = largest;
    panel->total[half] = kept * panel->total[half] + sum;
    return kept;
}

static void bias_run(const query_panel *panel, const key_run *run, int64_t count) {
    const qt_attention *a = run->biased;
    for (int64_t key = 0; key < count; key++) {
        const float *bias = a->distance_bias + (run->first + key) * a->heads;
        for (int64_t column = 0; column < PANEL_COLUMNS; column++)
            run->scores[key * PANEL_COLUMNS + column] += a->scale * bias[panel->first_bias[column]];
    }
}

static void attend_run(query_panel *panel, const key_run *run) {
    int64_t count = qt_min(run->count, panel->seen[PANEL_COLUMNS - 1] - run->first);
    if (count <= 0 || run->first + count <= panel->hidden[0])
        return;
    multiply_panel(qt_rows(run->k, run->stride), count, run->head_width, panel->q, NULL, run->scores);
    cap_scores(run->scores, count * PANEL_COLUMNS, 1, run->cap);
    if (run->biased)
        bias_run(panel, run, count);
    const vec kept[2] = {update_softmax(panel, run, count, 0), update_softmax(panel, run, count, 1)};
    multiply_panel(qt_transposed(run->v, run->stride), run->head_width, count, run->scores,
                   run->first > panel->hidden[0] ? kept : NULL, panel->out);
}

INLINE void widen_run(const key_run *run, const seen_rows *seen, int64_t head, const bool halves) {
    for (int64_t key = 0; key < run->count; key++) {
        int64_t at = offset_of_key(seen, run->first + key) + head * seen->head_bytes;
        fetch_bytes(seen->k + at + KEY_RUN * seen->row_bytes, seen->head_bytes);
        fetch_bytes(seen->v + at + KEY_RUN * seen->row_bytes, seen->head_bytes);
        for (int64_t j = 0; j < run->head_width; j += LANES) {
            store(run->k + key * run->stride + j, load_widened(seen->k + at, j, run->head_width - j, halves));
            store(run->v + key * run->stride + j, load_widened(seen->v + at, j, run->head_width - j, halves));
        }
    }
}

// The columns [first, end) of one sequence and one head of keys.
typedef struct column_block {
    const qt_attention *a;
    int64_t sequence, head, first, end;
} column_block;

// In q and out.
INLINE int64_t place_of_column(const column_block *block, int64_t column) {
    const qt_attention *a = block->a;
    int64_t row = a->query_offsets[block->sequence] + column / a->group;
    return (row * a->heads + block->head * a->group + column % a->group) * a->head_width;
}

// The block's last column fills what is left of its last panel.
static void start_panel(query_panel *panel, const column_block *block, int64_t first, int64_t keys) {
    const qt_attention *a = block->a;
    panel->largest[0] = panel->largest[1] = splat(-FLT_MAX); // finite, as a window may hide a whole run
    panel->total[0] = panel->total[1] = splat(0);
    for (int64_t i = 0; i < PANEL_COLUMNS; i += 4) {
        const float *q[4];
        for (int c = 0; c < 4; c++) {
            int64_t column = qt_min(first + i + c, block->end - 1);
            int64_t later_queries = queries_of(a, block->sequence) - 1 - column / a->group;
            panel->seen[i + c] = (int32_t)(keys - (a->causal ? later_queries : 0));
            panel->hidden[i + c] = (int32_t)qt_window_start(a, panel->seen[i + c]);
            panel->first_bias[i + c] =
                qt_first_bias(a, block->sequence, a->query_offsets[block->sequence] + column / a->group,
                              block->head * a->group + column % a->group);
            q[c] = a->q + place_of_column(block, column);
        }
        for (int64_t j = 0; j < a->head_width; j += LANES) {
            vec four[4];
            QT_UNROLL(4)
            for (int c = 0; c < 4; c++)
                four[c] = a->scale * load_some(q[c] + j, a->head_width - j);
            store_transposed(four, LANES, panel->q + j * PANEL_COLUMNS + i);
        }
    }
}

static void finish_panel(const query_panel *panel, const column_block *block, int64_t first) {
    const qt_attention *a = block->a;
    int64_t count = qt_min(PANEL_COLUMNS, block->end - first);
    for (int64_t i = 0; i < count; i += 4) {
        float *out[4];
        float inverses[4];
        for (int c = 0; c < 4; c++) {
            out[c] = a->out + place_of_column(block, first + qt_min(i + c, count - 1));
            inverses[c] = 1 / panel->total[(i + c) / LANES][(i + c) % LANES];
        }
        for (int64_t j = 0; j < a->head_width; j += LANES) {
            vec four[4];
            load_transposed(panel->out + j * PANEL_COLUMNS + i, four);
            QT_UNROLL(4)
            for (int c = 0; c < 4; c++)
                if (i + c < count)
                    store_some(out[c] + j, four[c] * inverses[c], a->head_width - j);
        }
    }
}

INLINE int64_t panel_scratch_floats(const qt_attention *a) {
    return 2L * (TASK_COLUMNS + KEY_RUN) * qt_round_up(a->head_width, 16) + (int64_t)KEY_RUN * PANEL_COLUMNS;
}

static void attend_columns(const column_block *block, float *scratch) {
    const qt_attention *a = block->a;
    seen_rows seen = seen_by(a, block->sequence);
    key_run run = {
        .head_width = a->head_width, .stride = qt_round_up(a->head_width, 16), .k = scratch, .cap = a->cap};
    run.biased = a->distance_bias ? a : NULL;
    run.v = run.k + KEY_RUN * run.stride;
    run.scores = run.v + KEY_RUN * run.stride;
    query_panel panels[TASK_COLUMNS / PANEL_COLUMNS];
    int64_t count = 0;
    int64_t keys = 0;
    for (int64_t first = block->first; first < block->end; first += PANEL_COLUMNS, count++) {
        panels[count].q = run.scores + (KEY_RUN + 2 * count * run.stride) * PANEL_COLUMNS;
        panels[count].out = panels[count].q + run.stride * PANEL_COLUMNS;
        start_panel(&panels[count], block, first, seen.count);
        keys = panels[count].seen[PANEL_COLUMNS - 1];
        if (!count)
            run.first = panels[0].hidden[0];
    }
    for (; run.first < keys; run.first += KEY_RUN) {
        run.count = qt_min(KEY_RUN, keys - run.first);
        if (a->half_k)
            widen_run(&run, &seen, block->head, true);
        else
            widen_run(&run, &seen, block->head, false);
        for (int64_t i = 0; i < count; i++)
            attend_run(&panels[i], &run);
    }
    for (int64_t i = 0; i < count; i++)
        finish_panel(&panels[i], block, block->first + i * PANEL_COLUMNS);
}

typedef struct panel_tasks {
    const qt_attention *a;
    int64_t blocks; // the most that a sequence has for one head of keys
    float *scratch;
} panel_tasks;

static void attend_block(void *context, int64_t task, int thread) {
    const panel_tasks *t = context;
    const qt_attention *a = t->a;
    int64_t key_heads = a->heads / a->group;
    column_block block = {a, task / t->blocks / key_heads, task / t->blocks % key_heads,
                          .first = task % t->blocks * TASK_COLUMNS};
    block.end = qt_min(block.first + TASK_COLUMNS, queries_of(a, block.sequence) * a->group);
    if (block.first < block.end && !goes_by_rows(a, block.sequence))
        attend_columns(&block, t->scratch + thread * panel_scratch_floats(a));
}

// For the sequences that do not go by rows.
static void attend_by_panels(qt_backend *backend, const qt_attention *a) {
    panel_tasks t = {.a = a};
    for (int64_t s = 0; s < a->sequences; s++)
        if (!goes_by_rows(a, s))
            t.blocks = qt_max(t.blocks, qt_ceil_div(queries_of(a, s) * a->group, TASK_COLUMNS));
    if (!t.blocks)
        return;
    int threads = qt_host_threads(backend, a->query_rows * a->max_keys * a->heads * a->head_width);
    t.scratch = qt_host_scratch(backend, threads * panel_scratch_floats(a));
    if (t.scratch)
        qt_parallel(threads, a->sequences * (a->heads / a->group) * t.blocks, attend_block, &t);
}
