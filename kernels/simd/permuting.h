// to[token][i] = from[token][indices[i]], which takes a trellis's columns to their lanes, and its results
// from their places to their rows.
#pragma once

#include "kernels/simd/integers.h"

// Wider rows would push their transposed copy out of the second cache.
enum { MOST_TRANSPOSED_WIDTH = 8192 };

// Both arrays may be touched up to LANES past `count`.
typedef struct permutation {
    const int32_t *indices;
    int64_t count;
    int64_t width; // of `from`
} permutation;

// How many tokens permute_tokens should be given at once.
INLINE int64_t permuted_tokens(int64_t tokens, int64_t width) {
    return tokens >= LANES && width <= MOST_TRANSPOSED_WIDTH ? LANES : 1;
}

// Transposed, the tokens' values in a column are one vector, and move together.
static void permute_transposed(permutation p, const float *from, float *to, int64_t to_stride,
                               float *transposed) {
    int64_t column = 0;
    for (; column + 4 <= p.width; column += 4) {
        vec values[4];
        QT_UNROLL(4)
        for (int64_t i = 0; i < 4; i++)
            values[i] = load_quads(from + i * p.width + column, 4 * p.width);
        transpose_in_quads(values);
        QT_UNROLL(4)
        for (int64_t i = 0; i < 4; i++)
            store(transposed + (column + i) * LANES, values[i]);
    }
    for (int64_t i = column * LANES; i < p.width * LANES; i++)
        transposed[i] = from[i % LANES * p.width + i / LANES];
    for (int64_t first = 0; first < p.count; first += 4) {
        vec values[4];
        QT_UNROLL(4)
        for (int64_t i = 0; i < 4; i++)
            values[i] = load(transposed + (int64_t)p.indices[first + i] * LANES);
        transpose_in_quads(values);
        QT_UNROLL(16)
        for (int token = 0; token < LANES; token++)
            memcpy(to + token * to_stride + first, (quad[]){quad_of(values[token % 4], token / 4)},
                   sizeof(quad));
    }
}

// For LANES tokens, `space` has LANES * width floats.
static void permute_tokens(permutation p, int64_t tokens, const float *from, float *to, int64_t to_stride,
                           float *space) {
    if (tokens == LANES) {
        permute_transposed(p, from, to, to_stride, space);
        return;
    }
    for (; tokens > 0; tokens--, from += p.width, to += to_stride)
        for (int64_t i = 0; i < p.count; i += LANES) {
            uint32_t found[LANES];
            // The processors' own gathers are no faster, and much slower where their microcode has been
            // patched.
            QT_UNROLL(16)
            for (int lane = 0; lane < LANES; lane++)
                memcpy(&found[lane], from + p.indices[i + lane], sizeof *found);
            store(to + i, (vec)join_lanes(found));
        }
}
