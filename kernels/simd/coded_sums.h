// The integer products of one segment of a group of 32 rows with some tokens, which every kind of code
// shares.
//
// The weights are words [word][row]: four unsigned bytes, or two int16s. So a vector's lanes are rows, no sum
// crosses them, and the activations of coded_inputs.h are broadcast. The integer sums are exact, and then
//   sums[token][row] += unit (scale[row] sum_c (weight[row, c] - zero) q[c] + offset[row] sum_c q[c])
#pragma once

#include "kernels/simd/coded_inputs.h"

enum {
    GROUP_ROWS = QT_CODED_GROUP_ROWS,
    GROUP_VECTORS = GROUP_ROWS / LANES,
    BLOCK_WORDS = QT_CODED_BLOCK_COLUMNS / 4,
    TILE_VECTORS = 2,
    TILE_TOKENS = 4,
    FETCH_DISTANCE = 2048,
};

typedef struct group_floats {
    vec rows[GROUP_VECTORS];
} group_floats;

typedef enum sum_method {
    BY_SHORTS,
    BY_SETS,   // of coded_inputs.h
    BY_BLOCKS, // for narrow codes, whose segments are blocks
} sum_method;

typedef struct segment_weights {
    const uint32_t *words;
    int64_t index; // of the segment
    qt_coded_segment segment;
    sum_method method;
    bool has_offsets;
    bool in_place; // the words are the matrix's own, and come straight from memory
    group_floats scales, offsets;
} segment_weights;

INLINE vec_bits add_step_products(vec_bits parts, const uint32_t *words, const byte_step *step) {
    vec_ushort sets = byte_products(load_shorts(words), splat_four(step->values)) +
                      byte_products(load_shorts(words + GROUP_ROWS), splat_four(step->values + 4));
    return add_pair_products(parts, (vec_short)sets, splat_four(step->factors));
}

// Four lanes of a step with a vector of words. The sums have 16 bits, unless VNNI gives 32 for nothing.
INLINE vec_bits add_narrow_products(vec_bits sums, vec_short words, const int8_t *values) {
#ifdef NATIVE_VNNI
    return add_quad_products(sums, words, splat_four(values));
#else
    return (vec_bits)((vec_ushort)sums + byte_products(words, splat_four(values)));
#endif
}

// From those sums over a block, whose sets all have one factor.
INLINE vec_bits add_narrow_sums(vec_bits parts, vec_bits sums, const byte_step *block) {
#ifdef NATIVE_VNNI
    return parts + sums * (uint32_t)block->factors[0];
#else
    return add_pair_products(parts, (vec_short)sums, splat_four(block->factors));
#endif
}

INLINE vec_bits starting_sums(const segment_input *input) {
    return (vec_bits)splat_four(&input->start);
}

INLINE vec add_scaled_parts(vec sums, vec_bits parts, vec scales, segment_input input) {
    return sums + to_floats((vec_int)parts) * (scales * input.unit);
}

INLINE vec add_offsets(vec sums, vec offsets, segment_input input) {
    return sums + offsets * input.sum;
}

// The rows of `vectors` vectors from `first` on, with `tokens` tokens whose arrays lie `stride` apart. `x` is
// the first token's shorts or steps for the segment.
INLINE void sum_tile(const segment_weights *w, const sum_method method, const char *x, const char *inputs,
                     int64_t stride, const int tokens, int64_t first, const int vectors,
                     group_floats *restrict sums) {
    // Else what two tiles share is loaded once, and kept on the stack.
    __asm__ volatile("" : "+r"(x), "+r"(inputs));
    vec_bits parts[TILE_TOKENS][GROUP_VECTORS];
    QT_UNROLL(4)
    for (int t = 0; t < tokens; t++) {
        QT_UNROLL(8)
        for (int v = 0; v < vectors; v++)
            parts[t][v] = method == BY_SETS ? starting_sums((const segment_input *)(inputs + t * stride))
                                            : (vec_bits){0};
    }
    const uint32_t *words = w->words + first * LANES;
    for (int64_t left = w->segment.columns; method == BY_SHORTS && left > 0;
         left -= 2, words += GROUP_ROWS, x += 4) {
        QT_UNROLL(4)
        for (int t = 0; t < tokens; t++) {
            QT_UNROLL(8)
            for (int64_t v = 0; v < vectors; v++) {
                parts[t][v] = add_pair_products(parts[t][v], load_shorts(words + v * LANES),
                                                splat_four(x + t * stride));
                IN_REGISTER(parts[t][v]);
            }
        }
    }
    for (int64_t left = w->segment.columns; method == BY_SETS && left > 0;
         left -= STEP_LANES, words += (int64_t)2 * GROUP_ROWS, x += sizeof(byte_step)) {
        if (tokens == 1 && w->in_place) {
            QT_UNROLL(4)
            for (int64_t line = 0; line < 4; line++)
                __builtin_prefetch((const char *)words + FETCH_DISTANCE + 64 * line);
        }
        QT_UNROLL(4)
        for (int t = 0; t < tokens; t++) {
            const byte_step *step = (const byte_step *)(x + t * stride);
            QT_UNROLL(8)
            for (int64_t v = 0; v < vectors; v++) {
                parts[t][v] = add_step_products(parts[t][v], words + v * LANES, step);
                IN_REGISTER(parts[t][v]);
            }
        }
    }
    QT_UNROLL(8)
    for (int64_t word = 0; word < BLOCK_WORDS; word++) {
        if (method != BY_BLOCKS)
            break;
        QT_UNROLL(4)
        for (int t = 0; t < tokens; t++) {
            const int8_t *values = ((const byte_step *)(x + t * stride))[word / 2].values + word % 2 * 4;
            QT_UNROLL(8)
            for (int64_t v = 0; v < vectors; v++) {
                parts[t][v] = add_narrow_products(parts[t][v],
                                                  load_shorts(words + word * GROUP_ROWS + v * LANES), values);
                IN_REGISTER(parts[t][v]);
            }
        }
    }
    // Else the scales are loaded before the loops, and push their sums out of the registers.
    __asm__ volatile("" : "+r"(w), "+r"(inputs), "+r"(x), "+r"(sums));
    QT_UNROLL(4)
    for (int t = 0; t < tokens; t++) {
        const segment_input input = *(const segment_input *)(inputs + t * stride);
        QT_UNROLL(8)
        for (int v = 0; v < vectors; v++) {
            if (method == BY_BLOCKS)
                parts[t][v] =
                    add_narrow_sums(starting_sums(&input), parts[t][v], (const byte_step *)(x + t * stride));
            sums[t].rows[first + v] =
                add_scaled_parts(sums[t].rows[first + v], parts[t][v], w->scales.rows[first + v], input);
        }
    }
}

INLINE void sum_tiles(const segment_weights *w, const sum_method method, const rounded_tokens *x,
                      int64_t count, group_floats *restrict sums) {
    const int64_t stride = x->stride;
    const char *values = method == BY_SHORTS ? (const char *)(x->shorts + w->segment.lane)
                                             : (const char *)(x->steps + w->segment.lane / STEP_LANES);
    const char *inputs =
        (const char *)((method == BY_SHORTS ? x->short_segments : x->byte_segments) + w->index);
    int64_t t = 0;
    for (; t + TILE_TOKENS <= count; t += TILE_TOKENS)
        for (int64_t first = 0; first < GROUP_VECTORS; first += TILE_VECTORS)
            sum_tile(w, method, values + t * stride, inputs + t * stride, stride, TILE_TOKENS, first,
                     TILE_VECTORS, sums + t);
    for (; t < count; t++)
        sum_tile(w, method, values + t * stride, inputs + t * stride, stride, 1, 0, GROUP_VECTORS, sums + t);
    for (t = 0; w->has_offsets && t < count; t++) {
        QT_UNROLL(8)
        for (int v = 0; v < GROUP_VECTORS; v++)
            sums[t].rows[v] = add_offsets(sums[t].rows[v], w->offsets.rows[v],
                                          *(const segment_input *)(inputs + t * stride));
    }
}

INLINE void sum_one_step(const segment_weights *w, const step_remainder *remainder, group_floats *sums) {
    const segment_input input = remainder->input;
    const uint32_t *words = w->words + (remainder->lane - w->segment.lane) / 4 * GROUP_ROWS;
    for (int64_t v = 0; v < GROUP_VECTORS; v++) {
        vec_bits parts = add_step_products(starting_sums(&input), words + v * LANES, &remainder->step);
        sums->rows[v] = add_scaled_parts(sums->rows[v], parts, w->scales.rows[v], input);
        if (w->has_offsets)
            sums->rows[v] = add_offsets(sums->rows[v], w->offsets.rows[v], input);
    }
}

// `tokens` lists those that have remainders.
static void sum_remainders(const segment_weights *w, const rounded_tokens *x, const int16_t *tokens,
                           int64_t count, group_floats *sums) {
    for (int64_t i = 0; i < count; i++) {
        const rounded_tokens own = tokens_from(x, tokens[i]);
        for (const step_remainder *r = own.extras->remainders;
             r < own.extras->remainders + own.extras->remainder_count; r++)
            if (r->lane >= w->segment.lane && r->lane < w->segment.lane + w->segment.columns)
                sum_one_step(w, r, sums + tokens[i]);
    }
}

static __attribute__((noinline)) void multiply_segment(const segment_weights *w, const rounded_tokens *x,
                                                       int64_t count, group_floats *restrict sums) {
    if (w->method == BY_SETS)
        sum_tiles(w, BY_SETS, x, count, sums);
    else if (w->method == BY_BLOCKS)
        sum_tiles(w, BY_BLOCKS, x, count, sums);
    else
        sum_tiles(w, BY_SHORTS, x, count, sums);
}

// Words of bytes become twice as many of int16s, less `zero`. `to` may be `from`.
static void widen_words(const uint32_t *from, int64_t columns, int zero, uint32_t *to) {
    for (int64_t word = qt_ceil_div(columns, 4) - 1; word >= 0; word--)
        for (int64_t row = 0; row < GROUP_ROWS; row += LANES) {
            vec_bits bytes = (vec_bits)load_shorts(from + word * GROUP_ROWS + row);
            QT_UNROLL(2)
            for (int64_t half = 0; half < 2; half++, bytes >>= 16)
                store_shorts(to + (2 * word + half) * GROUP_ROWS + row,
                             (vec_short)((bytes & 0xff) | (bytes & 0xff00) << 8) - (int16_t)zero);
        }
}
