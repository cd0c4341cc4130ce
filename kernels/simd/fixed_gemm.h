// gemm.h's product in 16-bit fixed point, which AVX2 and VNNI multiply faster than floats.
//
// The depth is cut into blocks. In each, every row of a and column of b is scaled to a length of FIXED_LENGTH
// and rounded. By the Cauchy-Schwarz inequality no sum then overflows 32 bits, and the rounding lies 74 dB
// below the line's mean power, where f16 has 66 dB and bf16 50. Each block's sums are exact, and are scaled
// back as they are added to c. So the bits do not depend on the threads.
#pragma once

#include "kernels/simd/gemm.h"

enum {
    FIXED_LENGTH = 32000,
    FIXED_DEPTH = 512,
    FIXED_WORDS = FIXED_DEPTH / 2,
    FIXED_BAND = 2048,                           // so much of each extent is rounded at a time
    FIXED_LINES = 96,                            // are rounded together: whole strips and whole panels
    FIXED_STRIP = (FIXED_WORDS + 1) * TILE_ROWS, // in floats: the words, and then the scales
    FIXED_PANEL = (FIXED_WORDS + 1) * TILE_COLUMNS,
    FIXED_SCRATCH = (FIXED_DEPTH + 2) * TILE_COLUMNS + (FIXED_WORDS + 1) * FIXED_LINES,
    FIXED_PART = 2 * FIXED_LINES, // rows and columns of c for one task
};

// One band of the product. Its operands are [group of FIXED_LINES][block][strip or panel].
typedef struct fixed_band {
    const qt_gemm *gemm;
    region all;
    int64_t block_steps, blocks;
    float *a, *b, *scratch;
} fixed_band;

// The lines of a float panel [steps, TILE_COLUMNS] become words, `stride` apart, and their scales.
INLINE void round_panel(float *panel, int64_t steps, float *words, int64_t stride, float *scales) {
    memset(panel + steps * TILE_COLUMNS, 0, TILE_COLUMNS * sizeof *panel);
    for (int64_t lane = 0; lane < TILE_COLUMNS; lane += LANES) {
        const float *x = panel + lane;
        vec peaks[2] = {splat(1e-30F), splat(1e-30F)};
        vec squares[2] = {splat(0), splat(0)};
        for (int64_t p = 0; p < steps; p += 2)
            for (int64_t i = 0; i < 2; i++)
                peaks[i] = larger(peaks[i], magnitude(load(x + (p + i) * TILE_COLUMNS)));
        vec shrink = 1 / larger(peaks[0], peaks[1]); // keeps the squares within range
        for (int64_t p = 0; p < steps; p += 2)
            for (int64_t i = 0; i < 2; i++) {
                vec value = load(x + (p + i) * TILE_COLUMNS) * shrink;
                squares[i] += value * value;
            }
        // A NaN or an infinity makes the scale NaN.
        vec factor = (float)FIXED_LENGTH / square_root(larger(splat(1), squares[0] + squares[1])) * shrink;
        store(scales + lane, 1 / factor);
        for (int64_t p = 0; p < steps; p += 2) {
            vec_bits first = (vec_bits)to_integers(load(x + p * TILE_COLUMNS) * factor);
            vec_bits second = (vec_bits)to_integers(load(x + (p + 1) * TILE_COLUMNS) * factor);
            store(words + p / 2 * stride + lane, (vec)((first & 0xffff) | second << 16));
        }
    }
}

INLINE float *fixed_strip(const fixed_band *band, int64_t row, int64_t block) {
    enum { STRIPS = FIXED_LINES / TILE_ROWS };
    return band->a + ((row / FIXED_LINES * band->blocks + block) * STRIPS + row % FIXED_LINES / TILE_ROWS) *
                         FIXED_STRIP;
}

INLINE float *fixed_panel(const fixed_band *band, int64_t column, int64_t block) {
    enum { PANELS = FIXED_LINES / TILE_COLUMNS };
    return band->b +
           ((column / FIXED_LINES * band->blocks + block) * PANELS + column % FIXED_LINES / TILE_COLUMNS) *
               FIXED_PANEL;
}

INLINE int64_t steps_in_block(const fixed_band *band, int64_t block) {
    return qt_min(band->block_steps, band->all.steps - block * band->block_steps);
}

static void round_columns(const fixed_band *band, int64_t first, int64_t block, float *scratch) {
    region r = band->all;
    int64_t steps = steps_in_block(band, block);
    for (int64_t j = first; j < qt_min(first + FIXED_LINES, r.columns); j += TILE_COLUMNS) {
        float *panel = fixed_panel(band, j, block);
        pack_panels(qt_corner(band->gemm->b, r.step + block * band->block_steps, r.column + j), steps,
                    qt_min(TILE_COLUMNS, r.columns - j), scratch);
        round_panel(scratch, steps, panel, TILE_COLUMNS, panel + FIXED_PANEL - TILE_COLUMNS);
    }
}

// They are rounded as panels, and dealt out to strips. The last strip is filled with zeros.
static void round_rows(const fixed_band *band, int64_t first, int64_t block, float *scratch) {
    region r = band->all;
    int64_t steps = steps_in_block(band, block);
    int64_t rows = qt_min(FIXED_LINES, r.rows - first);
    float *words = scratch + (int64_t)(FIXED_DEPTH + 2) * TILE_COLUMNS;
    float *scales = words + (int64_t)FIXED_WORDS * FIXED_LINES;
    if (rows < FIXED_LINES)
        memset(words, 0, (size_t)(FIXED_WORDS + 1) * FIXED_LINES * sizeof *words);
    for (int64_t i = 0; i < rows; i += TILE_COLUMNS) {
        qt_matrix a = qt_corner(band->gemm->a, r.row + first + i, r.step + block * band->block_steps);
        pack_panels(qt_flipped(a), steps, qt_min(TILE_COLUMNS, rows - i), scratch);
        round_panel(scratch, steps, words + i, FIXED_LINES, scales + i);
    }
    for (int64_t i = 0; i < rows; i += TILE_ROWS) {
        float *to = fixed_strip(band, first + i, block);
        for (int64_t p = 0; 2 * p < steps; p++)
            memcpy(to + p * TILE_ROWS, words + p * FIXED_LINES + i, TILE_ROWS * sizeof *words);
        memcpy(to + FIXED_STRIP - TILE_ROWS, scales + i, TILE_ROWS * sizeof *scales);
    }
}

static void round_lines(void *context, int64_t index, int thread) {
    const fixed_band *band = context;
    int64_t group = index / band->blocks;
    int64_t of_a = qt_ceil_div(band->all.rows, FIXED_LINES);
    float *scratch = band->scratch + (int64_t)thread * FIXED_SCRATCH;
    if (group < of_a)
        round_rows(band, group * FIXED_LINES, index % band->blocks, scratch);
    else
        round_columns(band, (group - of_a) * FIXED_LINES, index % band->blocks, scratch);
}

// `s` has the place in c of one tile, of which `rows` and `s->columns` are left.
static inline void multiply_fixed_tile(const strip *s, const float *a, const float *b, int64_t rows) {
    vec_bits sums[TILE_ROWS][2];
    QT_UNROLL(8)
    for (int i = 0; i < TILE_ROWS; i++) {
        sums[i][0] = sums[i][1] = (vec_bits){0};
        __builtin_prefetch(s->c + qt_min(i, rows - 1) * s->c_stride, 1);
        __builtin_prefetch(s->c + qt_min(i, rows - 1) * s->c_stride + TILE_COLUMNS - 1, 1);
    }
    const float *row_scales = a + FIXED_STRIP - TILE_ROWS;
    const float *column_scales = b + FIXED_PANEL - TILE_COLUMNS;
    QT_UNROLL(2)
    for (int64_t p = s->words; p > 0; p--, a += TILE_ROWS, b += TILE_COLUMNS) {
        vec_short left = load_shorts(b);
        vec_short right = load_shorts(b + LANES);
        IN_REGISTER(left);
        IN_REGISTER(right);
        QT_UNROLL(8)
        for (int i = 0; i < TILE_ROWS; i++) {
            vec_short factor = splat_four(a + i);
            sums[i][0] = add_pair_products(sums[i][0], factor, left);
            IN_REGISTER(sums[i][0]);
            sums[i][1] = add_pair_products(sums[i][1], factor, right);
            IN_REGISTER(sums[i][1]);
        }
    }
    QT_UNROLL(8)
    for (int i = 0; i < TILE_ROWS; i++) {
        QT_UNROLL(2)
        for (int64_t half = 0; half < 2; half++) {
            int64_t count = s->columns - half * LANES;
            if (i >= rows || count <= 0)
                continue;
            vec sum = to_floats((vec_int)sums[i][half]) * row_scales[i] * load(column_scales + half * LANES);
            if (s->bias)
                sum += load_some(s->bias + half * LANES, count);
            finish_vector(s, s->c + i * s->c_stride + half * LANES, sum, count);
        }
    }
}

static void multiply_fixed_part(void *context, int64_t index, int thread) {
    (void)thread;
    const fixed_band *band = context;
    const qt_gemm *gemm = band->gemm;
    const region all = band->all;
    int64_t across = qt_ceil_div(all.columns, FIXED_PART);
    int64_t top = index / across * FIXED_PART;
    int64_t left = index % across * FIXED_PART;
    int64_t bottom = qt_min(top + FIXED_PART, all.rows);
    int64_t right = qt_min(left + FIXED_PART, all.columns);
    for (int64_t block = 0; block < band->blocks; block++)
        for (int64_t i = top; i < bottom; i += TILE_ROWS) {
            int64_t end = gemm->lower ? qt_min(right, all.row + i + TILE_ROWS - all.column) : right;
            for (int64_t j = left; j < end; j += TILE_COLUMNS) {
                region tile = {all.row + i,
                               TILE_ROWS,
                               all.column + j,
                               right - j,
                               all.step + block * band->block_steps,
                               steps_in_block(band, block)};
                strip s = strip_of(gemm, tile);
                s.words = qt_ceil_div(tile.steps, 2);
                multiply_fixed_tile(&s, fixed_strip(band, i, block), fixed_panel(band, j, block), bottom - i);
            }
        }
    if (gemm->epilogue && all.step + all.steps == gemm->k)
        run_epilogue(gemm, (region){all.row + top, bottom - top, all.column + left, right - left, 0, 0});
}

static inline void fixed_gemm(qt_backend *backend, const qt_gemm *gemm) {
    int threads = product_threads(backend, gemm);
    int64_t rows = block_size(gemm->m, FIXED_BAND, FIXED_LINES);
    int64_t columns = block_size(gemm->n, FIXED_BAND, FIXED_LINES);
    fixed_band band = {gemm, .block_steps = block_size(gemm->k, FIXED_DEPTH, 2)};
    int64_t most_blocks = qt_min(qt_ceil_div(gemm->k, band.block_steps), FIXED_BAND / FIXED_DEPTH);
    int64_t steps = most_blocks * band.block_steps;
    int64_t of_a = qt_round_up(rows / TILE_ROWS * most_blocks * FIXED_STRIP, 16);
    int64_t of_b = columns / TILE_COLUMNS * most_blocks * FIXED_PANEL;
    band.a = qt_host_scratch(backend, of_a + of_b + (int64_t)threads * FIXED_SCRATCH);
    if (!band.a)
        return;
    band.b = band.a + of_a;
    band.scratch = band.b + of_b;
    for (int64_t i = 0; i < gemm->m; i += rows)
        for (int64_t j = 0; j < (gemm->lower ? qt_min(gemm->n, i + rows) : gemm->n); j += columns)
            for (int64_t p = 0; p < gemm->k; p += steps) {
                region r = {i, qt_min(rows, gemm->m - i), j, qt_min(columns, gemm->n - j),
                            p, qt_min(steps, gemm->k - p)};
                band.all = r;
                band.blocks = qt_ceil_div(r.steps, band.block_steps);
                int64_t groups = qt_ceil_div(r.rows, FIXED_LINES) + qt_ceil_div(r.columns, FIXED_LINES);
                qt_parallel(threads, groups * band.blocks, round_lines, &band);
                qt_parallel(threads, qt_ceil_div(r.rows, FIXED_PART) * qt_ceil_div(r.columns, FIXED_PART),
                            multiply_fixed_part, &band);
            }
}
