// The operands of gemm.h, read from any type and layout into the forms that its tiles multiply.
//
// A tile multiplies words of 32 bits. A word is one float, or with PAIRED_PRODUCTS the bf16 values of two
// neighbouring steps of depth. Widening and rounding happen while a block is packed, so they cost no pass
// over memory. Here an operand is always [lines, depth], so b comes transposed.
#pragma once

#include "kernels/reference/reference.h"
#include "kernels/simd/integers.h"

#ifdef PAIRED_PRODUCTS
enum { WORD_STEPS = 2 };
#define WORD_TYPE QT_BFLOAT16
#else
enum { WORD_STEPS = 1 };
#define WORD_TYPE QT_FLOAT32
#endif

enum {
    TILE_COLUMNS = 2 * LANES,
    FETCHED_AHEAD = 4, // rows in memory
};

typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));

INLINE int64_t words_in(int64_t depth) {
    return (depth + WORD_STEPS - 1) / WORD_STEPS;
}

// To nearest, ties to even, in the upper half of each lane.
INLINE vec_bits nearest_bf16(vec value) {
    vec_bits bits = (vec_bits)value;
    const int32_t infinity_bits = 0x7f800000;
    // Just under half a step is added, and exactly half where the upper bits are odd.
    vec_bits rounded = bits + 0x7fff + (bits >> 16 & 1);
    vec_int is_nan = (vec_int)(bits & INT32_MAX) > infinity_bits;
    return (vec_bits)choose(is_nan, (vec)(bits | 0x400000), (vec)rounded) & 0xffff0000U;
}

INLINE lane_halves narrow_to_bf16(vec value) {
    return __builtin_convertvector(nearest_bf16(value) >> 16, lane_halves);
}

// Zeros follow, up to LANES.
INLINE void copy_some_halves(uint16_t *to, const uint16_t *from, int64_t count) {
#ifdef NATIVE_AVX512
    _mm256_storeu_si256((void *)to, _mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from));
#else
    for (int i = 0; i < LANES; i++)
        to[i] = i < count ? from[i] : 0;
#endif
}

// As load_some, for the neighbours in memory from element `at` on. A count of 0 or less gives zeros.
INLINE vec load_elements(const qt_matrix *x, const qt_product_type type, int64_t at, int64_t count) {
    if (count <= 0)
        return splat(0);
    if (type == QT_FLOAT32)
        return load_some((const float *)x->data + at, count);
    const uint16_t *halves = (const uint16_t *)x->data + at;
    uint16_t padded[LANES];
    if (count < LANES) {
        copy_some_halves(padded, halves, count);
        halves = padded;
    }
    if (type == QT_BFLOAT16)
        return load_bf16(halves);
    int exponent = x->peak ? qt_scaling_exponent(*x->peak) : 0;
    return load_f16(halves) *
           qt_float_of((uint32_t)(QT_F32_EXPONENT_BIAS - exponent) << QT_F32_MANTISSA_BITS);
}

INLINE void fetch_element(const qt_matrix *x, const qt_product_type type, int64_t at) {
    __builtin_prefetch((const char *)x->data + at * qt_product_type_bytes(type));
}

// LANES words of one line, whose steps are neighbours in memory. `steps` of them are left.
INLINE vec words_of_line(const qt_matrix *x, const qt_product_type type, int64_t at, int64_t steps) {
    if (WORD_STEPS == 1)
        return load_elements(x, type, at, steps);
    vec words;
    if (type == QT_BFLOAT16 && steps >= 2 * LANES) {
        memcpy(&words, (const uint16_t *)x->data + at, sizeof words);
        return words;
    }
    lane_halves halves[2] = {narrow_to_bf16(load_elements(x, type, at, steps)),
                             narrow_to_bf16(load_elements(x, type, at + LANES, steps - LANES))};
    memcpy(&words, halves, sizeof words);
    return words;
}

// One word of each of LANES lines, which are neighbours in memory. `lines` and `steps` of them are left.
INLINE vec word_of_lines(const qt_matrix *x, const qt_product_type type, int64_t at, int64_t lines,
                         int64_t steps) {
    vec first = load_elements(x, type, at, lines);
    if (WORD_STEPS == 1)
        return first;
    vec second = load_elements(x, type, at + x->column_stride, steps > 1 ? lines : 0);
    if (type == QT_BFLOAT16)
        return (vec)((vec_bits)second | (vec_bits)first >> 16);
    return (vec)(nearest_bf16(second) | nearest_bf16(first) >> 16);
}

// Calls an INLINE function of (x, type, ...) with x's type as a constant.
#define WITH_TYPE_OF(x, function, ...)                                    \
    ((x).type == QT_FLOAT32    ? function(&(x), QT_FLOAT32, __VA_ARGS__)  \
     : (x).type == QT_BFLOAT16 ? function(&(x), QT_BFLOAT16, __VA_ARGS__) \
                               : function(&(x), QT_FLOAT16, __VA_ARGS__))

// One line of padding keeps the panels from falling on the same cache sets while they are written.
INLINE int64_t panel_floats(int64_t words) {
    return (words + 1) * TILE_COLUMNS;
}

// LANES quads, TILE_COLUMNS apart, become four lines.
INLINE void load_transposed(const float *from, vec *lines) {
    QT_UNROLL(4)
    for (int64_t i = 0; i < 4; i++) {
        quad parts[LANES / 4];
        QT_UNROLL(4)
        for (int64_t part = 0; part < LANES / 4; part++)
            memcpy(&parts[part], from + (4 * part + i) * TILE_COLUMNS, sizeof(quad));
        lines[i] = join_quads(parts);
    }
    transpose_in_quads(lines);
}

// The reverse, for the first `count` words of four lines.
INLINE void store_transposed(const vec *lines, int64_t count, float *to) {
    vec out[4] = {lines[0], lines[1], lines[2], lines[3]};
    transpose_in_quads(out);
    QT_UNROLL(16)
    for (int word = 0; word < LANES; word++)
        if (word < count) {
            quad four = quad_of(out[word % 4], word / 4);
            memcpy(to + word * TILE_COLUMNS, &four, sizeof four);
        }
}

INLINE void pack_four_lines(const qt_matrix *x, const qt_product_type type, int64_t at, int64_t lines,
                            int64_t steps, float *to) {
    vec in[4];
    QT_UNROLL(4)
    for (int i = 0; i < 4; i++) {
        fetch_element(x, type, at + (FETCHED_AHEAD + i) * x->row_stride);
        in[i] = words_of_line(x, type, at + i * x->row_stride, i < lines ? steps : 0);
    }
    store_transposed(in, words_in(steps), to);
}

INLINE void pack_panels_along(const qt_matrix *x, const qt_product_type type, int64_t lines, int64_t depth,
                              float *panels) {
    enum { AT_ONCE = LANES * WORD_STEPS };
    for (int64_t line = 0; line < qt_round_up(lines, TILE_COLUMNS); line += 4) {
        float *to = panels + line / TILE_COLUMNS * panel_floats(words_in(depth)) + line % TILE_COLUMNS;
        int64_t p = 0;
        for (; line + 4 <= lines && p + AT_ONCE <= depth; p += AT_ONCE, to += LANES * TILE_COLUMNS)
            pack_four_lines(x, type, line * x->row_stride + p, 4, AT_ONCE, to);
        for (; p < depth; p += AT_ONCE, to += LANES * TILE_COLUMNS)
            pack_four_lines(x, type, line * x->row_stride + p, lines - line, depth - p, to);
    }
}

INLINE void pack_panels_across(const qt_matrix *x, const qt_product_type type, int64_t lines, int64_t depth,
                               float *panels) {
    const int64_t panel = panel_floats(words_in(depth));
    for (int64_t p = 0; p < depth; p += WORD_STEPS, panels += TILE_COLUMNS) {
        int64_t at = p * x->column_stride;
        float *to = panels;
        int64_t left = lines;
        for (; left >= TILE_COLUMNS; left -= TILE_COLUMNS, at += TILE_COLUMNS, to += panel) {
            fetch_element(x, type, at + FETCHED_AHEAD * x->column_stride);
            store(to, word_of_lines(x, type, at, LANES, depth - p));
            store(to + LANES, word_of_lines(x, type, at + LANES, LANES, depth - p));
        }
        if (left) {
            store(to, word_of_lines(x, type, at, left, depth - p));
            store(to + LANES, word_of_lines(x, type, at + LANES, left - LANES, depth - p));
        }
    }
}

// b[depth, columns] into panels of [words, TILE_COLUMNS], padded with zeros.
static void pack_panels(qt_matrix b, int64_t depth, int64_t columns, float *panels) {
    const qt_matrix x = qt_flipped(b);
    if (x.row_stride == 1)
        WITH_TYPE_OF(x, pack_panels_across, columns, depth, panels);
    else
        WITH_TYPE_OF(x, pack_panels_along, columns, depth, panels);
}

// A vector may be longer than a strip is high. What it writes too much, the next word overwrites, and the
// last one's falls into this padding.
INLINE int64_t strip_floats(int64_t words) {
    return words * TILE_ROWS + LANES;
}

INLINE void pack_strips_across(const qt_matrix *x, const qt_product_type type, int64_t lines, int64_t depth,
                               float *strips) {
    enum { READ = (TILE_ROWS + LANES - 1) / LANES * LANES };
    const int64_t strip = strip_floats(words_in(depth));
    for (int64_t p = 0; p < depth; p += WORD_STEPS, strips += TILE_ROWS) {
        int64_t at = p * x->column_stride;
        float *to = strips;
        int64_t left = lines;
        for (; left >= READ; left -= TILE_ROWS, at += TILE_ROWS, to += strip) {
            fetch_element(x, type, at + FETCHED_AHEAD * x->column_stride);
            for (int i = 0; i < READ; i += LANES)
                store(to + i, word_of_lines(x, type, at + i, LANES, depth - p));
        }
        for (; left > 0; left -= TILE_ROWS, at += TILE_ROWS, to += strip)
            for (int i = 0; i < READ; i += LANES)
                store(to + i, word_of_lines(x, type, at + i, left - i, depth - p));
    }
}

// A transposed a[rows, depth] into strips of [words, TILE_ROWS].
static void pack_strips(const qt_matrix a, int64_t rows, int64_t depth, float *strips) {
    WITH_TYPE_OF(a, pack_strips_across, rows, depth, strips);
}

INLINE void copy_lines(const qt_matrix *x, const qt_product_type type, int64_t lines, int64_t depth,
                       int64_t stride, float *to) {
    for (int64_t line = 0; line < lines; line++)
        for (int64_t p = 0; p < depth; p += LANES * WORD_STEPS)
            store(to + line * stride + p / WORD_STEPS,
                  words_of_line(x, type, line * x->row_stride + p, depth - p));
}

// a[rows, depth] into rows of words, which are `stride` apart and padded to whole vectors.
static void copy_rows_as_words(const qt_matrix a, int64_t rows, int64_t depth, int64_t stride, float *to) {
    WITH_TYPE_OF(a, copy_lines, rows, depth, stride, to);
}

static inline void cast_rows(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_cast cast = *(const qt_cast *)context;
    const qt_matrix from = qt_rows(cast.from, cast.width);
    int64_t stride = qt_cast_stride(cast.width);
    for (int64_t row = first; row < end; row++)
        for (int64_t j = 0; j < stride; j += LANES) {
            lane_halves halves =
                narrow_to_bf16(load_elements(&from, QT_FLOAT32, row * cast.width + j, cast.width - j));
            if (stride - j >= LANES)
                memcpy(cast.to + row * stride + j, &halves, sizeof halves);
            else
                memcpy(cast.to + row * stride + j, &halves, (size_t)(stride - j) * sizeof *cast.to);
        }
}

// No processor's table asks for f16.
static inline void simd_cast(qt_backend *backend, const qt_cast *cast) {
    if (cast->type == QT_FLOAT16)
        qt_reference_cast(backend, cast);
    else
        qt_parallel_ranges(qt_host_threads(backend, cast->rows * cast->width), cast->rows,
                           qt_ceil_div(TASK_ELEMENTS, cast->width), cast_rows, cast);
}
