// The matrix product c[m, n] = relu?(c? + a[m, k] b[k, n] + bias?), blocked for the caches as by Goto and van
// de Geijn (2008). A block of b, up to 256 by 256, is packed into panels [depth][TILE_COLUMNS] and stays in
// L2. A strip of TILE_ROWS rows of a stays in L1, read where it lies, while the panels stream past it. The
// micro-kernel, multiply_tile, keeps a tile of c in registers and adds one outer product for each step p of
// depth:
//   c[i, j] += a[i, p] b[p, j]    for TILE_ROWS rows i and two vectors of columns j
// Threads split c and never k, so the bits do not depend on their number.
#pragma once

#include "kernels/simd/vector.h"

enum {
    TILE_COLUMNS = 2 * LANES,
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 256,
    BLOCK_ROWS = 48, // of a transposed a, copied together: whole tiles and whole cache lines
    PACKED_BLOCK_FLOATS = (BLOCK_DEPTH + 1) * BLOCK_COLUMNS,
    GEMM_SCRATCH_FLOATS = PACKED_BLOCK_FLOATS + BLOCK_DEPTH * BLOCK_ROWS,
    FEW_ROWS = 64,
    SMALL_EXTENT = 32, // up to here, an operand is not worth copying
};

// An odd number of cache lines of 16 floats, so that a matrix's rows fall on different cache sets.
INLINE int64_t padded_stride(int64_t floats) {
    return qt_round_up(floats, 16) | 16;
}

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

// Rows of c, over one block of depth.
typedef struct strip {
    int64_t depth, columns;
    qt_matrix a;
    // Element (p, j) is b[j / TILE_COLUMNS * panel_stride + p * depth_stride + j % TILE_COLUMNS].
    const float *b;
    int64_t panel_stride, depth_stride;
    const float *bias;
    float *c;
    int64_t c_stride;
    bool accumulate, relu;
    const char *ahead; // the part of b to fetch meanwhile, by that many bytes for each step of depth
    int64_t ahead_step;
} strip;

INLINE void finish_vector(const strip *s, float *c, vec sum, int64_t count) {
    if (s->accumulate)
        sum += load_some(c, count);
    store_some(c, s->relu ? larger(splat(0), sum) : sum, count);
}

INLINE void multiply_tile(const strip *s, const int rows, const bool fetches, const float *b,
                          int64_t column) {
    int64_t count = s->columns - column;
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
    const float *a = s->a.data;
    const int64_t row_stride = s->a.row_stride;
    const int64_t a_step = s->a.column_stride;
    const int64_t b_step = s->depth_stride;
    const char *ahead = s->ahead;
    QT_UNROLL(4)
    for (int64_t p = s->depth; p > 0; p--, a += a_step, b += b_step) {
        if (fetches && p % 2 == 0) {
            __builtin_prefetch(ahead, 0, 2); // for reading, into L2
            ahead += 2 * s->ahead_step;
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

// `rows` is a constant at each call, so that the sums live in registers.
INLINE void multiply_rows(strip *shared, const int rows) {
    const strip s = *shared;
    const float *b = s.b;
    for (int64_t column = 0; column < s.columns; column += TILE_COLUMNS, b += s.panel_stride) {
        // Each tile asks for a share of the next strip's a, which would otherwise stall its first tile.
        if (rows == TILE_ROWS && s.a.column_stride == 1) {
            QT_UNROLL(8)
            for (int i = 0; i < rows; i++) {
                __builtin_prefetch(s.a.data + (rows + i) * s.a.row_stride + column);
                __builtin_prefetch(s.a.data + (rows + i) * s.a.row_stride + column + TILE_COLUMNS - 1);
            }
        }
        multiply_tile(&s, rows, false, b, column);
    }
    shared->a.data += rows * s.a.row_stride;
    shared->c += rows * s.c_stride;
}

static void multiply_strips(strip *s, int64_t rows) {
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS)
        multiply_rows(s, TILE_ROWS);
    if (rows & 4)
        multiply_rows(s, 4);
    if (rows & 2)
        multiply_rows(s, 2);
    if (rows & 1)
        multiply_rows(s, 1);
}

INLINE void multiply_fetching(strip *shared, const int rows) {
    const strip s = *shared;
    multiply_tile(&s, rows, true, s.b, 0);
    shared->a.data += rows * s.a.row_stride;
    shared->c += rows * s.c_stride;
    shared->ahead += s.depth * s.ahead_step;
}

// A strip of two rows has too few sums to hide the latency of an FMA, so eight last rows go as 4 + 4, not 6 +
// 2.
INLINE bool takes_whole_strip(int64_t rows) {
    bool would_leave_two = TILE_ROWS == 6 && rows == 8;
    return rows >= TILE_ROWS && !would_leave_two;
}

// For one panel.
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

INLINE void transpose_4x4(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    quad in[4];
    QT_UNROLL(4)
    for (int i = 0; i < 4; i++)
        memcpy(&in[i], from + i * from_stride, sizeof(quad));
    quad low01 = SHUFFLE(in[0], in[1], 0, 4, 1, 5);
    quad low23 = SHUFFLE(in[2], in[3], 0, 4, 1, 5);
    quad high01 = SHUFFLE(in[0], in[1], 2, 6, 3, 7);
    quad high23 = SHUFFLE(in[2], in[3], 2, 6, 3, 7);
    quad out[4] = {SHUFFLE(low01, low23, 0, 1, 4, 5), SHUFFLE(low01, low23, 2, 3, 6, 7),
                   SHUFFLE(high01, high23, 0, 1, 4, 5), SHUFFLE(high01, high23, 2, 3, 6, 7)};
    QT_UNROLL(4)
    for (int i = 0; i < 4; i++)
        memcpy(to + i * to_stride, &out[i], sizeof(quad));
}

static void pack_transposed_panel(const float *b, int64_t stride, int64_t depth, int64_t columns,
                                  float *panel) {
    if (columns < TILE_COLUMNS)
        memset(panel, 0, (size_t)depth * TILE_COLUMNS * sizeof(float));
    for (int64_t j = 0; j < columns; j += 4) {
        int64_t p = 0;
        for (; j + 4 <= columns && p + 4 <= depth; p += 4) {
            __builtin_prefetch(b + (j + 4 + p / 4 % 4) * stride + p);
            transpose_4x4(b + j * stride + p, stride, panel + p * TILE_COLUMNS + j, TILE_COLUMNS);
        }
        for (int64_t column = j; column < qt_min(j + 4, columns); column++)
            for (int64_t rest = p; rest < depth; rest++)
                panel[rest * TILE_COLUMNS + column] = b[column * stride + rest];
    }
}

// One line of padding keeps the panels from falling on the same cache sets while they are written.
INLINE int64_t panel_floats(int64_t depth) {
    return (depth + 1) * TILE_COLUMNS;
}

// b[depth, columns] into panels of [depth, TILE_COLUMNS], padded with zeros.
static void pack_panels(qt_matrix b, int64_t depth, int64_t columns, float *panels) {
    if (b.column_stride != 1) {
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS, panels += panel_floats(depth))
            pack_transposed_panel(b.data + j * b.column_stride, b.column_stride, depth,
                                  qt_min(TILE_COLUMNS, columns - j), panels);
        return;
    }
    for (int64_t p = 0; p < depth; p++) {
        const float *from = b.data + p * b.row_stride;
        float *to = panels + p * TILE_COLUMNS;
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS, to += panel_floats(depth)) {
            __builtin_prefetch(from + 4 * b.row_stride + j);
            store(to, load_some(from + j, columns - j));
            store(to + LANES,
                  columns - j > LANES ? load_some(from + j + LANES, columns - j - LANES) : splat(0));
        }
    }
}

INLINE qt_matrix corner(qt_matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

// A transposed a has a cache line per step of depth, and they would evict each other.
static void multiply_transposed_strips(strip *s, int64_t rows, float *copy) {
    qt_matrix a = s->a;
    for (int64_t row = 0; row < rows; row += BLOCK_ROWS) {
        int64_t count = qt_min(BLOCK_ROWS, rows - row);
        for (int64_t p = 0; p < s->depth; p++) {
            const float *from = corner(a, row, p).data;
            for (int64_t i = 0; i < count; i += LANES) {
                __builtin_prefetch(from + 16 * a.column_stride + i);
                store(copy + p * BLOCK_ROWS + i, load_some(from + i, count - i));
            }
        }
        s->a = qt_transposed(copy, BLOCK_ROWS);
        multiply_strips(s, count);
    }
}

static void find_b(const qt_gemm *gemm, int64_t from_depth, int64_t column, float *scratch, strip *s) {
    qt_matrix b = gemm->b;
    s->depth_stride = TILE_COLUMNS;
    if (gemm->packed_b) {
        s->panel_stride = panel_floats(gemm->k);
        s->b = (const float *)gemm->packed_b + column / TILE_COLUMNS * s->panel_stride +
               from_depth * TILE_COLUMNS;
    } else if (b.column_stride == 1 && s->columns % TILE_COLUMNS == 0 && gemm->m <= SMALL_EXTENT &&
               gemm->k <= SMALL_EXTENT) {
        s->b = corner(b, from_depth, column).data;
        s->panel_stride = TILE_COLUMNS;
        s->depth_stride = b.row_stride;
    } else {
        pack_panels(corner(b, from_depth, column), s->depth, s->columns, scratch);
        s->b = scratch;
        s->panel_stride = panel_floats(s->depth);
    }
}

// With few rows, the time goes into reading b. So it is read once from end to end, and while the strips take
// turns on one piece, each fetches its share of the next.
static void multiply_few_rows(const qt_gemm *gemm, int64_t block_depth) {
    const float *panel = gemm->packed_b;
    int64_t ahead_step = qt_ceil_div(TILE_COLUMNS * (int64_t)sizeof(float), qt_ceil_div(gemm->m, TILE_ROWS));
    for (int64_t column = 0; column < gemm->n; column += TILE_COLUMNS, panel += panel_floats(gemm->k))
        for (int64_t p = 0; p < gemm->k; p += block_depth) {
            strip s = {.depth = qt_min(block_depth, gemm->k - p),
                       .columns = qt_min(TILE_COLUMNS, gemm->n - column),
                       .a = corner(gemm->a, 0, p),
                       .b = panel + p * TILE_COLUMNS,
                       .depth_stride = TILE_COLUMNS,
                       .bias = gemm->bias && p == 0 ? gemm->bias + column : NULL,
                       .c = gemm->c + column,
                       .c_stride = gemm->c_stride,
                       .accumulate = gemm->accumulate || p > 0,
                       .relu = gemm->relu && p + block_depth >= gemm->k,
                       .ahead_step = ahead_step};
            s.ahead = (const char *)(s.b + s.depth * TILE_COLUMNS);
            multiply_few_strips(&s, gemm->m);
        }
}

// On the calling thread, with GEMM_SCRATCH_FLOATS of work space.
static void multiply(const qt_gemm *gemm, float *scratch) {
    int64_t block_columns =
        qt_round_up(qt_ceil_div(gemm->n, qt_ceil_div(gemm->n, BLOCK_COLUMNS)), TILE_COLUMNS);
    int64_t block_depth = qt_ceil_div(gemm->k, qt_ceil_div(gemm->k, BLOCK_DEPTH));
    if (gemm->packed_b && gemm->a.column_stride == 1 && gemm->m > 2 * TILE_ROWS && gemm->m <= FEW_ROWS &&
        gemm->k * gemm->n > PACKED_BLOCK_FLOATS) {
        multiply_few_rows(gemm, block_depth);
        return;
    }
    for (int64_t column = 0; column < gemm->n; column += block_columns)
        for (int64_t p = 0; p < gemm->k; p += block_depth) {
            strip s = {.depth = qt_min(block_depth, gemm->k - p),
                       .columns = qt_min(block_columns, gemm->n - column),
                       .a = corner(gemm->a, 0, p),
                       .bias = gemm->bias && p == 0 ? gemm->bias + column : NULL,
                       .c = gemm->c + column,
                       .c_stride = gemm->c_stride,
                       .accumulate = gemm->accumulate || p > 0,
                       .relu = gemm->relu && p + block_depth >= gemm->k};
            find_b(gemm, p, column, scratch, &s);
            if (s.a.column_stride == 1 || s.depth <= SMALL_EXTENT)
                multiply_strips(&s, gemm->m);
            else
                multiply_transposed_strips(&s, gemm->m, scratch + PACKED_BLOCK_FLOATS);
        }
}

// The split of c among the threads that has each read the least of a and b.
static int64_t choose_row_parts(const qt_gemm *gemm, int threads) {
    int64_t best = 1;
    int64_t least = INT64_MAX;
    for (int64_t row_parts = 1; row_parts <= threads; row_parts++) {
        int64_t read = qt_ceil_div(gemm->m, row_parts) + qt_ceil_div(gemm->n, threads / row_parts);
        if (threads % row_parts == 0 && read <= least) {
            least = read;
            best = row_parts;
        }
    }
    return best;
}

INLINE int product_threads(const qt_backend *backend, const qt_gemm *gemm) {
    return qt_host_threads(backend, qt_max(gemm->m, 4) * gemm->n * gemm->k / 16);
}

typedef struct product_parts {
    const qt_gemm *gemm;
    int64_t row_parts, rows, columns;
    float *scratch;
} product_parts;

static void multiply_part(void *context, int64_t task, int thread) {
    const product_parts *parts = context;
    const qt_gemm *gemm = parts->gemm;
    int64_t row = task % parts->row_parts * parts->rows;
    int64_t column = task / parts->row_parts * parts->columns;
    if (row >= gemm->m || column >= gemm->n)
        return;
    qt_gemm part = *gemm;
    part.m = qt_min(parts->rows, gemm->m - row);
    part.n = qt_min(parts->columns, gemm->n - column);
    part.a = corner(gemm->a, row, 0);
    if (gemm->packed_b)
        part.packed_b = (const float *)gemm->packed_b + column / TILE_COLUMNS * panel_floats(gemm->k);
    else
        part.b = corner(gemm->b, 0, column);
    part.bias = gemm->bias ? gemm->bias + column : NULL;
    part.c = gemm->c + row * gemm->c_stride + column;
    multiply(&part, parts->scratch + (int64_t)thread * GEMM_SCRATCH_FLOATS);
}

// With GEMM_SCRATCH_FLOATS of work space for each thread.
static void share_product(const qt_gemm *gemm, int threads, float *scratch) {
    int64_t row_parts = choose_row_parts(gemm, threads);
    int64_t rows = qt_ceil_div(gemm->m, row_parts);
    int64_t columns = qt_round_up(qt_ceil_div(gemm->n, threads / row_parts), TILE_COLUMNS);
    qt_parallel(threads, threads, multiply_part, &(product_parts){gemm, row_parts, rows, columns, scratch});
}

static inline void simd_gemm(qt_backend *backend, const qt_gemm *gemm) {
    int threads = product_threads(backend, gemm);
    float *scratch = qt_host_scratch(backend, (int64_t)threads * GEMM_SCRATCH_FLOATS);
    if (scratch)
        share_product(gemm, threads, scratch);
}

typedef struct batch_parts {
    const qt_batched_gemm *batch;
    float *scratch;
} batch_parts;

static void multiply_in_batch(void *context, int64_t i, int thread) {
    const batch_parts *parts = context;
    qt_gemm one = qt_gemm_in_batch(parts->batch, i);
    multiply(&one, parts->scratch + (int64_t)thread * GEMM_SCRATCH_FLOATS);
}

static inline void simd_batched_gemm(qt_backend *backend, const qt_batched_gemm *batch) {
    const qt_gemm *first = &batch->first;
    int threads = qt_host_threads(backend, batch->count * first->m * first->n * first->k / 16);
    float *scratch = qt_host_scratch(backend, (int64_t)threads * GEMM_SCRATCH_FLOATS);
    if (!scratch)
        return;
    // Those that would leave threads idle are shared among them instead.
    int64_t whole =
        batch->count >= 8 * (int64_t)threads ? batch->count : batch->count - batch->count % threads;
    qt_parallel(threads, whole, multiply_in_batch, &(batch_parts){batch, scratch});
    for (int64_t i = whole; i < batch->count; i++) {
        qt_gemm one = qt_gemm_in_batch(batch, i);
        share_product(&one, product_threads(backend, &one), scratch);
    }
}

static inline size_t simd_packed_bytes(int64_t k, int64_t n) {
    return (size_t)(qt_ceil_div(n, TILE_COLUMNS) * panel_floats(k)) * sizeof(float);
}

typedef struct packing {
    qt_matrix b;
    int64_t k;
    float *packed;
} packing;

static void pack_columns(const void *context, int64_t column, int64_t end, int thread) {
    (void)thread;
    const packing *p = context;
    pack_panels(corner(p->b, 0, column), p->k, end - column,
                p->packed + column / TILE_COLUMNS * panel_floats(p->k));
}

static inline void simd_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    qt_parallel_ranges(qt_host_threads(backend, k * n), n, BLOCK_COLUMNS, pack_columns,
                       &(packing){b, k, packed});
}
