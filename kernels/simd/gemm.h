// The matrix product c[m, n] = relu?(c? + a[m, k] b[k, n] + bias?), blocked for the caches as by Goto and van
// de Geijn (2008). A block of b, up to 256 words deep and 256 columns wide, is packed into panels and stays
// in L2. A strip of TILE_ROWS rows of a stays in L1 while the panels stream past it, and is read where it
// lies if its type and layout allow. Meanwhile the next blocks of a and b are fetched. The epilogue runs on
// each finished block of c, which is still in the cache. operands.h packs, and tiles.h multiplies.
//
// Threads split c and never k, so the bits do not depend on their number.
#pragma once

#include "kernels/simd/activation.h"
#include "kernels/simd/tiles.h"

enum {
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 256,
    BLOCK_ROWS = 48,       // whole tiles
    TRANSPOSED_ROWS = 264, // of an a that is packed, so that it is read in long runs
    COPIED_ROW_FLOATS = BLOCK_DEPTH + 16,
    PACKED_BLOCK_FLOATS = (BLOCK_DEPTH + 1) * BLOCK_COLUMNS,
    GEMM_SCRATCH_FLOATS = PACKED_BLOCK_FLOATS + TRANSPOSED_ROWS * COPIED_ROW_FLOATS,
    LOWER_STRIPE = 192, // columns of a lower triangle
    LEAST_FIXED_EXTENT = 48,
    FEW_ROWS = 64,
    MOST_STREAMED_ROWS = 192,
};

// An odd number of cache lines of 16 floats, so that a matrix's rows fall on different cache sets.
INLINE int64_t padded_stride(int64_t floats) {
    return qt_round_up(floats, 16) | 16;
}

// The size of the fewest even blocks that are at most `most` long, as a multiple of `unit`.
INLINE int64_t block_size(int64_t extent, int64_t most, int64_t unit) {
    return qt_round_up(extent <= most ? extent : qt_ceil_div(extent, qt_ceil_div(extent, most)), unit);
}

// Part of a product: rows and columns of c, and steps of depth.
typedef struct region {
    int64_t row, rows, column, columns, step, steps;
} region;

// All but the operands.
INLINE strip strip_of(const qt_gemm *gemm, region r) {
    return (strip){.words = words_in(r.steps),
                   .columns = r.columns,
                   .bias = gemm->bias && r.step == 0 ? gemm->bias + r.column : NULL,
                   .c = gemm->c + r.row * gemm->c_stride + r.column,
                   .c_stride = gemm->c_stride,
                   .accumulate = gemm->accumulate || r.step > 0,
                   .relu = gemm->relu && r.step + r.steps == gemm->k};
}

INLINE void read_a_at(strip *s, const float *a, int64_t row_stride, int64_t step) {
    s->a = a;
    s->row_stride = row_stride;
    s->strip_stride = TILE_ROWS * row_stride;
    s->a_step = step;
}

INLINE bool lies_in_words(qt_matrix a, int64_t steps) {
    return a.type == WORD_TYPE && a.column_stride == 1 && steps % WORD_STEPS == 0 &&
           a.row_stride % WORD_STEPS == 0 && (uintptr_t)a.data % sizeof(float) == 0;
}

INLINE void find_a(const qt_gemm *gemm, region r, float *scratch, strip *s) {
    qt_matrix a = qt_corner(gemm->a, r.row, r.step);
    if (lies_in_words(a, r.steps)) {
        read_a_at(s, a.data, a.row_stride / WORD_STEPS, 1);
    } else if (WORD_STEPS == 1 && a.type == QT_FLOAT32 && r.steps <= SMALL_EXTENT) {
        read_a_at(s, a.data, a.row_stride, a.column_stride);
    } else if (a.column_stride == 1) {
        copy_rows_as_words(a, r.rows, r.steps, COPIED_ROW_FLOATS, scratch + PACKED_BLOCK_FLOATS);
        read_a_at(s, scratch + PACKED_BLOCK_FLOATS, COPIED_ROW_FLOATS, 1);
    } else {
        pack_strips(a, r.rows, r.steps, scratch + PACKED_BLOCK_FLOATS);
        read_a_at(s, scratch + PACKED_BLOCK_FLOATS, 1, TILE_ROWS);
        s->strip_stride = strip_floats(s->words);
    }
}

INLINE const float *packed_corner(const qt_gemm *gemm, region r) {
    return (const float *)gemm->packed_b + r.column / TILE_COLUMNS * panel_floats(gemm->k) +
           r.step * TILE_COLUMNS;
}

INLINE void find_b(const qt_gemm *gemm, region r, float *scratch, strip *s) {
    s->b_step = TILE_COLUMNS;
    if (gemm->packed_b) {
        s->b = packed_corner(gemm, r);
        s->panel_stride = panel_floats(gemm->k);
        return;
    }
    qt_matrix b = qt_corner(gemm->b, r.step, r.column);
    if (WORD_STEPS == 1 && b.type == QT_FLOAT32 && b.column_stride == 1 && r.columns % TILE_COLUMNS == 0 &&
        gemm->m <= SMALL_EXTENT && gemm->k <= SMALL_EXTENT) {
        s->b = b.data;
        s->panel_stride = TILE_COLUMNS;
        s->b_step = b.row_stride;
    } else {
        pack_panels(b, r.steps, r.columns, scratch);
        s->b = scratch;
        s->panel_stride = panel_floats(s->words);
    }
}

// The memory of b's next block, for tiles that are `words` deep. A packed one streams well enough by itself.
INLINE lookahead look_ahead(const qt_gemm *gemm, region next, int64_t words) {
    if (gemm->packed_b || !next.columns)
        return (lookahead){0};
    qt_matrix b = qt_corner(gemm->b, next.step, next.column);
    int64_t bytes = qt_product_type_bytes(b.type);
    bool by_rows = b.column_stride == 1;
    return (lookahead){b.data, by_rows ? next.steps : next.columns,
                       (by_rows ? b.row_stride : b.column_stride) * bytes,
                       qt_ceil_div((by_rows ? next.columns : next.steps) * bytes, words)};
}

static void run_epilogue(const qt_gemm *gemm, region r) {
    for (int64_t row = r.row; row < r.row + r.rows; row++)
        activate_range(gemm->epilogue, row * gemm->n + r.column, row * gemm->n + r.column + r.columns, 0);
}

// All rows of one block of b, after which `next` is due.
static void multiply_block(const qt_gemm *gemm, region block, region next, float *scratch) {
    strip s = strip_of(gemm, block);
    find_b(gemm, block, scratch, &s);
    s.next = look_ahead(gemm, next, s.words);
    int64_t end = block.row + block.rows;
    int64_t rows =
        gemm->a.column_stride == 1 ? BLOCK_ROWS : block_size(block.rows, TRANSPOSED_ROWS, TILE_ROWS);
    for (region r = block; r.row < end; r.row += rows) {
        r.rows = qt_min(rows, end - r.row);
        find_a(gemm, r, scratch, &s);
        multiply_strips(&s, r.rows);
        if (gemm->epilogue && r.step + r.steps == gemm->k)
            run_epilogue(gemm, r);
    }
}

// With few rows, the time goes into reading b. So it is read once from end to end, and while the strips take
// turns on one piece, each fetches its share of the next.
static void multiply_few_rows(const qt_gemm *gemm, region part, int64_t block_steps) {
    int64_t strips = part.rows / TILE_ROWS + __builtin_popcount((unsigned)(part.rows % TILE_ROWS));
    int64_t ahead_step = qt_ceil_div(TILE_COLUMNS * (int64_t)sizeof(float), strips);
    int64_t end = part.column + part.columns;
    for (region r = part; r.column < end; r.column += r.columns) {
        const int64_t widest = (int64_t)ROW_PANELS * TILE_COLUMNS;
        r.columns = r.rows == 1 && end - r.column >= widest ? widest : qt_min(TILE_COLUMNS, end - r.column);
        for (r.step = 0; r.step < gemm->k; r.step += block_steps) {
            r.steps = qt_min(block_steps, gemm->k - r.step);
            strip s = strip_of(gemm, r);
            read_a_at(&s, qt_corner(gemm->a, r.row, r.step).data, gemm->a.row_stride, 1);
            find_b(gemm, r, NULL, &s);
            s.next = (lookahead){(const char *)(s.b + s.words * TILE_COLUMNS), .step = ahead_step};
            if (r.columns == widest)
                multiply_one_row(&s);
            else
                multiply_few_strips(&s, r.rows);
        }
    }
    if (gemm->epilogue)
        run_epilogue(gemm, part);
}

static void multiply_region(const qt_gemm *gemm, region part, float *scratch) {
    int64_t block_columns = block_size(part.columns, BLOCK_COLUMNS, TILE_COLUMNS);
    int64_t block_steps = block_size(gemm->k, BLOCK_DEPTH * WORD_STEPS, WORD_STEPS);
    if (gemm->packed_b && lies_in_words(gemm->a, gemm->k) && gemm->m <= MOST_STREAMED_ROWS &&
        gemm->k * gemm->n > PACKED_BLOCK_FLOATS) {
        multiply_few_rows(gemm, part, block_steps);
        return;
    }
    int64_t end = part.column + part.columns;
    region block = part;
    block.columns = qt_min(block_columns, part.columns);
    block.steps = qt_min(block_steps, gemm->k);
    while (block.column < end) {
        // Past the last block lies the neighbouring part, which is likely to be this thread's too.
        region next = block;
        next.step += block.steps;
        if (next.step == gemm->k) {
            next.step = 0;
            next.column += block.columns;
            next.columns = qt_min(block_columns, (next.column < end ? end : gemm->n) - next.column);
        }
        next.steps = qt_min(block_steps, gemm->k - next.step);
        multiply_block(gemm, block, next, scratch);
        block = next;
    }
}

// On the calling thread, with GEMM_SCRATCH_FLOATS of work space. A packed b and an a in rows need none.
static void multiply(const qt_gemm *gemm, float *scratch) {
    region all = {0, gemm->m, 0, gemm->n, 0, gemm->k};
    if (gemm->m > BLOCK_ROWS || gemm->n > BLOCK_COLUMNS || gemm->k > BLOCK_DEPTH || gemm->epilogue) {
        multiply_region(gemm, all, scratch);
        return;
    }
    // A single block has nothing to look ahead to.
    strip s = strip_of(gemm, all);
    find_b(gemm, all, scratch, &s);
    find_a(gemm, all, scratch, &s);
    multiply_strips(&s, gemm->m);
}

INLINE int product_threads(const qt_backend *backend, const qt_gemm *gemm) {
    return qt_host_threads(backend, qt_max(gemm->m, 4) * gemm->n * gemm->k / 16);
}

// c, cut into a grid of parts.
typedef struct product_parts {
    const qt_gemm *gemm;
    int64_t rows, columns, across, count;
    float *scratch;
} product_parts;

// The time of one part, in multiplications for each step of depth. Packing a block of b takes about as long
// as multiplying it by eight rows, and a is read again for each block.
INLINE int64_t part_cost(const qt_gemm *gemm, int64_t rows, int64_t columns) {
    int64_t cost_of_b = gemm->packed_b ? 4 : 8;
    int64_t cost_of_a = lies_in_words(gemm->a, WORD_STEPS) ? 3 : 8;
    return (rows + cost_of_b) * columns + rows * cost_of_a * qt_ceil_div(columns, BLOCK_COLUMNS);
}

// The cheapest grid of up to `most_turns` parts for each thread. Smaller parts even out delays, which is
// worth 2%.
static product_parts cut_product(const qt_gemm *gemm, int threads, int most_turns, float *scratch) {
    // Two cores that write the same rows of c fetch each other's cache lines away. This is in columns.
    enum { SHARED_ROW_COST = 24 };
    product_parts best = {gemm, gemm->m, gemm->n, 1, 1, scratch};
    double least = INFINITY;
    for (int64_t turns = 1; turns <= most_turns && threads > 1; turns *= 2)
        for (int64_t down = 1; down <= turns * threads && down <= qt_ceil_div(gemm->m, TILE_ROWS); down++) {
            if (turns * threads % down)
                continue;
            int64_t rows = qt_min(gemm->m, qt_round_up(qt_ceil_div(gemm->m, down), TILE_ROWS));
            int64_t columns = qt_round_up(qt_ceil_div(gemm->n, turns * threads / down), TILE_COLUMNS);
            int64_t shared = down < threads ? rows * SHARED_ROW_COST : 0;
            double cost =
                (double)(turns * part_cost(gemm, rows, columns) + shared) * (1 + 0.02 / (double)turns);
            if (cost < least) {
                least = cost;
                best.rows = rows;
                best.columns = columns;
            }
        }
    best.across = qt_ceil_div(gemm->n, best.columns);
    best.count = qt_ceil_div(gemm->m, best.rows) * best.across;
    return best;
}

static void multiply_part(void *context, int64_t index, int thread) {
    const product_parts *parts = context;
    const qt_gemm *gemm = parts->gemm;
    int64_t row = index / parts->across * parts->rows;
    int64_t column = index % parts->across * parts->columns;
    region part = {row,    qt_min(parts->rows, gemm->m - row),
                   column, qt_min(parts->columns, gemm->n - column),
                   0,      gemm->k};
    multiply_region(gemm, part, parts->scratch + (int64_t)thread * GEMM_SCRATCH_FLOATS);
}

// With GEMM_SCRATCH_FLOATS of work space for each thread.
static void share_product(const qt_gemm *gemm, int threads, float *scratch) {
    if (!gemm->m || !gemm->n)
        return;
    product_parts parts = cut_product(gemm, threads, 4, scratch);
    qt_parallel(threads, parts.count, multiply_part, &parts);
}

static inline void simd_gemm(qt_backend *backend, const qt_gemm *gemm) {
    int threads = product_threads(backend, gemm);
    float *scratch = qt_host_scratch(backend, (int64_t)threads * GEMM_SCRATCH_FLOATS);
    if (scratch && !gemm->lower)
        share_product(gemm, threads, scratch);
    for (int64_t left = 0; scratch && gemm->lower && left < qt_min(gemm->m, gemm->n); left += LOWER_STRIPE) {
        qt_gemm stripe = *gemm;
        stripe.m -= left;
        stripe.n = qt_min(LOWER_STRIPE, gemm->n - left);
        stripe.a = qt_corner(gemm->a, left, 0);
        stripe.b = qt_corner(gemm->b, 0, left);
        stripe.c += left * gemm->c_stride + left;
        share_product(&stripe, threads, scratch);
    }
}

// Whether to take fixed_gemm.h. A thin product would spend what it saves on rounding its operands.
INLINE bool goes_in_fixed_point(const qt_backend *backend, const qt_gemm *gemm) {
    return backend->fixed_point && !gemm->packed_b &&
           qt_min(qt_min(gemm->m, gemm->n), gemm->k) >= LEAST_FIXED_EXTENT;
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
    pack_panels(qt_corner(p->b, 0, column), p->k, end - column,
                p->packed + column / TILE_COLUMNS * panel_floats(p->k));
}

static inline void simd_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    qt_parallel_ranges(qt_host_threads(backend, k * n), n, BLOCK_COLUMNS, pack_columns,
                       &(packing){b, k, packed});
}
