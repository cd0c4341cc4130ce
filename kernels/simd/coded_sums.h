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
    TILE_VECTORS = 2,
    TILE_TOKENS = 4,
    FETCH_DISTANCE = 2048,
};

typedef struct group_floats {
    vec rows[GROUP_VECTORS];
} group_floats;

typedef struct segment_weights {
    const uint32_t *words;
    int64_t index; // of the segment
    qt_coded_segment segment;
    bool shorts, has_offsets;
    int32_t zero; // of bytes
    group_floats scales, offsets;
} segment_weights;

// The rows of `vectors` vectors from `first` on, and `tokens` tokens from `token` on.
INLINE void sum_tile(const segment_weights *w, const rounded_tokens *x, int64_t token, const int tokens,
                     int64_t first, const int vectors, const bool shorts, group_floats *restrict sums) {
    const segment_input *inputs[TILE_TOKENS];
    vec_bits parts[TILE_TOKENS][GROUP_VECTORS];
    QT_UNROLL(4)
    for (int t = 0; t < tokens; t++) {
        inputs[t] =
            (shorts ? OF_TOKEN(x, short_segments, token + t) : OF_TOKEN(x, byte_segments, token + t)) +
            w->index;
        QT_UNROLL(8)
        for (int v = 0; v < vectors; v++)
            parts[t][v] =
                (vec_bits)splat_int(shorts ? 0 : (int32_t)((uint32_t)-w->zero * (uint32_t)inputs[t]->total));
    }
    const uint32_t *words = w->words + first * LANES;
    const int64_t stride = x->stride;
    if (shorts) {
        const char *pair = (const char *)(OF_TOKEN(x, shorts, token) + w->segment.lane);
        for (int64_t left = w->segment.columns; left > 0; left -= 2, words += GROUP_ROWS, pair += 4) {
            QT_UNROLL(4)
            for (int t = 0; t < tokens; t++) {
                QT_UNROLL(8)
                for (int64_t v = 0; v < vectors; v++)
                    parts[t][v] = add_pair_products(parts[t][v], load_shorts(words + v * LANES),
                                                    splat_four(pair + t * stride));
            }
        }
    } else {
        const char *at = (const char *)(OF_TOKEN(x, steps, token) + w->segment.lane / STEP_LANES);
        for (int64_t left = w->segment.columns; left > 0;
             left -= STEP_LANES, words += (int64_t)2 * GROUP_ROWS, at += sizeof(byte_step)) {
            QT_UNROLL(4)
            for (int t = 0; t < tokens; t++) {
                const byte_step *step = (const byte_step *)(at + t * stride);
                QT_UNROLL(8)
                for (int64_t v = 0; v < vectors; v++) {
                    vec_ushort sets =
                        byte_products(load_shorts(words + v * LANES), splat_four(step->values)) +
                        byte_products(load_shorts(words + GROUP_ROWS + v * LANES),
                                      splat_four(step->values + 4));
                    parts[t][v] = add_pair_products(parts[t][v], (vec_short)sets, splat_four(step->factors));
                    IN_REGISTER(parts[t][v]);
                }
            }
        }
    }
    QT_UNROLL(4)
    for (int t = 0; t < tokens; t++) {
        QT_UNROLL(8)
        for (int v = 0; v < vectors; v++)
            sums[token + t].rows[first + v] +=
                to_floats((vec_int)parts[t][v]) * (w->scales.rows[first + v] * inputs[t]->unit);
    }
}

INLINE void sum_tiles(const segment_weights *w, const rounded_tokens *x, int64_t count, const bool shorts,
                      group_floats *restrict sums) {
    int64_t token = 0;
    for (; token + TILE_TOKENS <= count; token += TILE_TOKENS)
        for (int64_t first = 0; first < GROUP_VECTORS; first += TILE_VECTORS)
            sum_tile(w, x, token, TILE_TOKENS, first, TILE_VECTORS, shorts, sums);
    for (; token < count; token++)
        sum_tile(w, x, token, 1, 0, GROUP_VECTORS, shorts, sums);
    for (token = 0; w->has_offsets && token < count; token++) {
        segment_input input =
            (shorts ? OF_TOKEN(x, short_segments, token) : OF_TOKEN(x, byte_segments, token))[w->index];
        QT_UNROLL(8)
        for (int v = 0; v < GROUP_VECTORS; v++)
            sums[token].rows[v] += w->offsets.rows[v] * (input.unit * (float)input.total);
    }
}

static void multiply_segment(const segment_weights *w, const rounded_tokens *x, int64_t count,
                             group_floats *restrict sums) {
    if (w->shorts)
        sum_tiles(w, x, count, true, sums);
    else
        sum_tiles(w, x, count, false, sums);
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
