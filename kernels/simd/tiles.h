// The micro-kernel of gemm.h. It keeps a tile of c in registers, and adds one outer product for each word p
// of depth:
//   c[i, j] += a[i, p] b[p, j]    for TILE_ROWS rows i and two vectors of columns j
#pragma once

#include "kernels/simd/operands.h"

enum { SMALL_EXTENT = 32 }; // up to here, an operand is not worth copying

// With PAIRED_PRODUCTS each lane holds two bf16 values, and gets the sum of both products.
INLINE vec multiply_add(vec sum, vec a, vec b) {
#if !defined(PAIRED_PRODUCTS)
    return sum + a * b;
#elif defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    return sum + (vec)((vec_bits)a & 0xffff0000U) * (vec)((vec_bits)b & 0xffff0000U) +
           (vec)((vec_bits)a << 16) * (vec)((vec_bits)b << 16);
#endif
}

// Runs of memory that will be read next. A tile asks for one of them, a little with each word, so that it
// arrives while the arithmetic goes on. Many requests at once would hold up the tile's own loads.
typedef struct lookahead {
    const char *run;
    int64_t runs, stride;
    int64_t step; // in bytes for each word
} lookahead;

// Rows of c, over one block of depth.
typedef struct strip {
    int64_t words, columns;
    // Word (i, p) is a[i / TILE_ROWS * strip_stride + i % TILE_ROWS * row_stride + p * a_step].
    const float *a;
    int64_t strip_stride, row_stride, a_step;
    // Word (p, j) is b[j / TILE_COLUMNS * panel_stride + p * b_step + j % TILE_COLUMNS].
    const float *b;
    int64_t panel_stride, b_step;
    const float *bias;
    float *c;
    int64_t c_stride;
    bool accumulate, relu;
    lookahead next; // of b
} strip;

INLINE void finish_vector(const strip *s, float *c, vec sum, int64_t count) {
    if (s->accumulate)
        sum += load_some(c, count);
    store_some(c, s->relu ? larger(splat(0), sum) : sum, count);
}

// `count` columns are left. Unless `fetch_period` is 0, the lookahead moves on after that many words.
INLINE void multiply_tile(const strip *s, const int rows, const int fetch_period, const float *b,
                          int64_t column, int64_t count) {
    vec left_bias = s->bias ? load_some(s->bias + column, count) : splat(0);
    vec right_bias = s->bias && count > LANES ? load_some(s->bias + column + LANES, count - LANES) : splat(0);
    float *c = s->c + column;
    vec left[TILE_ROWS];
    vec right[TILE_ROWS];
    QT_UNROLL(8)
    for (int i = 0; i < rows; i++) {
        left[i] = left_bias;
        right[i] = right_bias;
        __builtin_prefetch(c + i * s->c_stride, 1);
        __builtin_prefetch(c + i * s->c_stride + TILE_COLUMNS - 1, 1);
    }
    const float *a = s->a;
    const int64_t row_stride = s->row_stride;
    const int64_t a_step = s->a_step;
    const int64_t b_step = s->b_step;
    const char *ahead = s->next.run;
    QT_UNROLL(4)
    for (int64_t p = s->words; p > 0; p--, a += a_step, b += b_step) {
        if (fetch_period && (p & (fetch_period - 1)) == 0) {
            __builtin_prefetch(ahead, 0, 2); // for reading, into L2
            ahead += fetch_period * s->next.step;
        }
        vec b_left = load(b);
        vec b_right = load(b + LANES);
        QT_UNROLL(8)
        for (int i = 0; i < rows; i++) {
            vec factor = splat(a[i * row_stride]);
            left[i] = multiply_add(left[i], factor, b_left);
            right[i] = multiply_add(right[i], factor, b_right);
        }
    }
    QT_UNROLL(8)
    for (int i = 0; i < rows; i++) {
        finish_vector(s, c + i * s->c_stride, left[i], count);
        if (count > LANES)
            finish_vector(s, c + i * s->c_stride + LANES, right[i], count - LANES);
    }
}

INLINE void move_down(strip *s, const int rows) {
    s->a += rows == TILE_ROWS ? s->strip_stride : rows * s->row_stride;
    s->c += rows * s->c_stride;
}

// A share of the next strip's a, which would otherwise stall its first tile.
INLINE void fetch_next_strip(const strip *s, int64_t column) {
    const float *next = s->a + s->strip_stride;
    QT_UNROLL(8)
    for (int i = 0; i < TILE_ROWS; i++) {
        const float *from =
            s->a_step == 1 ? next + i * s->row_stride + column : next + column * TILE_ROWS + i * TILE_COLUMNS;
        __builtin_prefetch(from);
        if (TILE_COLUMNS > 16)
            __builtin_prefetch(from + 16);
    }
}

// `rows` is a constant at each call, so that the sums live in registers.
INLINE void multiply_rows(strip *shared, const int rows) {
    const strip s = *shared;
    const float *b = s.b;
    for (int64_t column = 0; column < s.columns; column += TILE_COLUMNS, b += s.panel_stride)
        multiply_tile(&s, rows, 0, b, column, s.columns - column);
    move_down(shared, rows);
}

// Nearly all time goes here. With the steps of a and b as constants, the loop has fewer instructions.
INLINE void multiply_usual_rows(strip *shared, const bool is_packed) {
    strip s = *shared;
    s.b_step = TILE_COLUMNS;
    s.a_step = is_packed ? TILE_ROWS : 1;
    s.row_stride = is_packed ? 1 : s.row_stride;
    const float *b = s.b;
    for (int64_t column = 0; column < s.columns; column += TILE_COLUMNS, b += s.panel_stride) {
        fetch_next_strip(&s, column);
        if (s.next.runs > 0) {
            multiply_tile(&s, TILE_ROWS, 4, b, column, s.columns - column);
            s.next.run += s.next.stride;
            s.next.runs--;
        } else {
            multiply_tile(&s, TILE_ROWS, 0, b, column, s.columns - column);
        }
    }
    shared->next = s.next;
    move_down(shared, TILE_ROWS);
}

static void multiply_strips(strip *s, int64_t rows) {
    bool is_usual = s->words > SMALL_EXTENT;
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS) {
        if (!is_usual)
            multiply_rows(s, TILE_ROWS);
        else if (s->a_step == 1)
            multiply_usual_rows(s, false);
        else
            multiply_usual_rows(s, true);
    }
    if (rows & 4)
        multiply_rows(s, 4);
    if (rows & 2)
        multiply_rows(s, 2);
    if (rows & 1)
        multiply_rows(s, 1);
}

INLINE void multiply_fetching(strip *shared, const int rows) {
    const strip s = *shared;
    multiply_tile(&s, rows, 1, s.b, 0, s.columns);
    move_down(shared, rows);
    shared->next.run += s.words * s.next.step;
}

enum { ROW_PANELS = 4, ROW_FETCH_FLOATS = 256 };

// One row by ROW_PANELS whole panels. Memory delivers several streams faster than one.
static void multiply_one_row(const strip *s) {
    vec sums[ROW_PANELS][2];
    QT_UNROLL(8)
    for (int64_t v = 0; v < 2L * ROW_PANELS; v++)
        sums[v / 2][v % 2] = s->bias ? load(s->bias + v * LANES) : splat(0);
    for (int64_t p = 0; p < s->words; p++) {
        vec factor = splat(s->a[p]);
        QT_UNROLL(8)
        for (int64_t v = 0; v < 2L * ROW_PANELS; v++) {
            const float *b = s->b + v / 2 * s->panel_stride + p * TILE_COLUMNS + v % 2 * LANES;
            if (v % 2 * LANES % 16 == 0)
                __builtin_prefetch(b + ROW_FETCH_FLOATS);
            sums[v / 2][v % 2] = multiply_add(sums[v / 2][v % 2], factor, load(b));
        }
    }
    QT_UNROLL(8)
    for (int64_t v = 0; v < 2L * ROW_PANELS; v++)
        finish_vector(s, s->c + v * LANES, sums[v / 2][v % 2], LANES);
}

// A strip of two rows has too few sums to hide the latency of an FMA, so eight last rows go as 4 + 4, not 6 +
// 2.
INLINE bool takes_whole_strip(int64_t rows) {
    bool would_leave_two = TILE_ROWS == 6 && rows == 8;
    return rows >= TILE_ROWS && !would_leave_two;
}

// For one panel, and an a that lies in rows.
static void multiply_few_strips(strip *s, int64_t rows) {
    for (; takes_whole_strip(rows); rows -= TILE_ROWS)
        multiply_fetching(s, TILE_ROWS);
    for (; rows >= 4; rows -= 4)
        multiply_fetching(s, 4);
    if (rows & 2)
        multiply_fetching(s, 2);
    if (rows & 1)
        multiply_fetching(s, 1);
}
