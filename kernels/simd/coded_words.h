// Decodes a segment of integers or of product-quantized blocks into the words of coded_sums.h, which stay in
// the L1 cache while all tokens use them.
#pragma once

#include "kernels/simd/coded_sums.h"

enum { WORD_ROW_BYTES = 4 * GROUP_ROWS };

// One of a block's eight words, for the rows of a vector.
INLINE vec_short unpack_word(const uint32_t *packed, const int bits, const int64_t word) {
    vec_bits codes = {0};
    QT_UNROLL(3)
    for (int power = 2; power >= 0; power--) {
        const int field = 1 << power;
        const int done = bits & -2 * field;
        const int shift = (int)(word * field % 8) - done;
        if (!(bits & field))
            continue;
        vec_bits own = (vec_bits)load_shorts(packed + (done + word * field / 8) * GROUP_ROWS);
        codes |= (shift < 0 ? own << -shift : own >> shift) & (((1U << field) - 1) * 0x01010101U << done);
    }
    return (vec_short)codes;
}

INLINE void fetch_block_ahead(const uint32_t *packed, const int bits) {
    QT_UNROLL(16)
    for (int64_t line = 0; line < (int64_t)bits * WORD_ROW_BYTES; line += 64)
        __builtin_prefetch((const char *)packed + FETCH_DISTANCE + line);
}

INLINE void unpack_fields_of(const uint32_t *restrict packed, int64_t columns, const int bits,
                             uint32_t *restrict words) {
    for (; columns > 0; columns -= QT_CODED_BLOCK_COLUMNS, packed += (int64_t)bits * GROUP_ROWS,
                        words += (int64_t)BLOCK_WORDS * GROUP_ROWS) {
        fetch_block_ahead(packed, bits);
        for (int64_t row = 0; row < GROUP_ROWS; row += LANES) {
            QT_UNROLL(8)
            for (int64_t word = 0; word < BLOCK_WORDS; word++)
                store_shorts(words + word * GROUP_ROWS + row, unpack_word(packed + row, bits, word));
        }
    }
}

// The width is a constant in each call, and so are all the shifts.
static void unpack_fields(const uint32_t *packed, int64_t columns, int bits, uint32_t *words) {
#define WIDTH(bits)                                     \
    case bits:                                          \
        unpack_fields_of(packed, columns, bits, words); \
        break;
    switch (bits) {
        WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) default : unpack_fields_of(packed, columns, 7, words);
    }
#undef WIDTH
}

INLINE const uint32_t *integer_codes(const qt_coded *w, int64_t group, int64_t column) {
    return (const uint32_t *)(w->data + w->codes + group * w->stride) +
           column / QT_CODED_BLOCK_COLUMNS * w->bits * GROUP_ROWS;
}

INLINE void load_spans(const qt_coded *w, int64_t array, int64_t index, float unit, group_floats *out) {
    const int16_t *values = (const int16_t *)(w->data + array) + index * GROUP_ROWS;
    __builtin_prefetch(values + FETCH_DISTANCE / 8);
    QT_UNROLL(8)
    for (int64_t v = 0; v < GROUP_VECTORS; v++)
        out->rows[v] = to_floats(widen_shorts(values + v * LANES)) * unit;
}

// A piece's first segment decodes all of it, unless its bytes can be multiplied where they lie.
INLINE void decode_integers(const qt_coded *w, int64_t group, int64_t spans, uint32_t *space,
                            segment_weights *out) {
    int64_t lane = out->segment.lane;
    const uint32_t *codes = integer_codes(w, group, lane - lane % PIECE_LANES);
    out->method = w->shorts ? BY_SHORTS : w->narrow ? BY_BLOCKS : BY_SETS;
    if (lane % PIECE_LANES == 0) {
        int64_t columns = qt_min(PIECE_LANES, w->columns - lane);
        if (w->bits < 8)
            unpack_fields(codes, columns, w->bits, space);
        if (w->shorts)
            widen_words(w->bits < 8 ? space : codes, columns, zero_of(w), space);
    }
    out->words = w->shorts ? space + lane % PIECE_LANES / 2 * GROUP_ROWS
                           : (w->bits < 8 ? space : codes) + lane % PIECE_LANES / 4 * GROUP_ROWS;
    load_spans(w, w->scales, group * spans + out->segment.key, 1 / (float)zero_of(w), &out->scales);
    out->in_place = w->bits == 8 && !w->shorts;
    out->has_offsets = w->offsets;
    if (w->offsets)
        load_spans(w, w->offsets, group * spans + out->segment.key, 1, &out->offsets);
}

// The same sums as by decode_integers and multiply_segment, for one token. Each weight is then used once, so
// it goes from memory to its product in registers.
INLINE group_floats stream_narrow_of(const qt_coded *w, int64_t group, const rounded_tokens *x,
                                     const int bits) {
    const int zero = 1 << (bits - 1);
    const qt_coded_segment *segments = qt_coded_segments(w, 0);
    const int64_t first_span = group * qt_coded_spans(w);
    const uint32_t *packed = integer_codes(w, group, 0);
    group_floats sums = {0};
    for (int64_t block = 0; block < w->most_segments; block++, packed += (int64_t)bits * GROUP_ROWS) {
        const byte_step *steps = x->steps + block * (BLOCK_WORDS / 2);
        const segment_input input = x->byte_segments[block];
        fetch_block_ahead(packed, bits);
        vec_bits parts[GROUP_VECTORS] = {0};
        QT_UNROLL(8)
        for (int64_t word = 0; word < BLOCK_WORDS; word++) {
            QT_UNROLL(8)
            for (int64_t v = 0; v < GROUP_VECTORS; v++) {
                parts[v] = add_narrow_products(parts[v], unpack_word(packed + v * LANES, bits, word),
                                               steps[word / 2].values + word % 2 * 4);
                IN_REGISTER(parts[v]);
            }
        }
        group_floats factors;
        load_spans(w, w->scales, first_span + segments[block].key, 1 / (float)zero, &factors);
        QT_UNROLL(8)
        for (int v = 0; v < GROUP_VECTORS; v++)
            sums.rows[v] =
                add_scaled_parts(sums.rows[v], add_narrow_sums(starting_sums(&input), parts[v], steps),
                                 factors.rows[v], input);
        if (!w->offsets)
            continue;
        load_spans(w, w->offsets, first_span + segments[block].key, 1, &factors);
        QT_UNROLL(8)
        for (int v = 0; v < GROUP_VECTORS; v++)
            sums.rows[v] = add_offsets(sums.rows[v], factors.rows[v], input);
    }
    return sums;
}

static group_floats stream_narrow(const qt_coded *w, int64_t group, const rounded_tokens *x) {
    return w->bits == 4   ? stream_narrow_of(w, group, x, 4)
           : w->bits == 3 ? stream_narrow_of(w, group, x, 3)
                          : stream_narrow_of(w, group, x, 2);
}

// For the rows of a vector, the first word of each one's entry. Entries are `entry_bytes` apart.
INLINE vec_bits look_up_entries(const uint8_t *codes, int64_t row, const int bits, const uint8_t *codebook,
                                const int64_t entry_bytes) {
    uint32_t found[LANES];
    // The codes of four rows come from one load.
    QT_UNROLL(4)
    for (int64_t first = 0; first < LANES; first += 4) {
        uint64_t window;
        memcpy(&window, codes + (uint64_t)((row + first) * bits) / 8, sizeof window);
        window >>= (uint64_t)((row + first) * bits) % 8;
        QT_UNROLL(4)
        for (int64_t i = 0; i < 4; i++, window >>= bits)
            memcpy(&found[first + i],
                   codebook + (bits == 8 ? codes[row + first + i] : (int64_t)(window & ((1U << bits) - 1))) *
                                  entry_bytes,
                   sizeof *found);
    }
    return join_lanes(found);
}

// In pieces of `size` bytes, which divides both an entry and a word.
INLINE void decode_blocks_by(const qt_coded *w, int64_t group, qt_coded_segment segment, const int bits,
                             const int64_t entry_bytes, const int64_t size, uint32_t *restrict words) {
    const int64_t value_bytes = w->shorts ? 2 : 1;
    const int64_t end = segment.columns * value_bytes;
    const uint8_t *codebook = w->data + w->codebook;
    const uint8_t *codes =
        w->data + w->codes + group * w->stride + segment.lane / w->span * bits * GROUP_ROWS / 8;
    for (int64_t at = 0, in_entry = segment.lane % w->span * value_bytes; at < end; at += size) {
        __builtin_prefetch(codes + FETCH_DISTANCE);
        uint32_t *word = words + at / 4 * GROUP_ROWS;
        const uint8_t *entries = codebook + in_entry;
        __asm__("" : "+r"(entries)); // or each lookup adds the two again
        QT_UNROLL(8)
        for (int64_t row = 0; row < GROUP_ROWS; row += LANES) {
            vec_bits piece = look_up_entries(codes, row, bits, entries, entry_bytes);
            if (size < 4)
                piece = (piece & ((1U << 8 * size % 32) - 1)) << 8 * (int)(at % 4) |
                        (at % 4 ? (vec_bits)load_shorts(word + row) : (vec_bits){0});
            store_shorts(word + row, (vec_short)piece);
        }
        in_entry += size;
        if (in_entry == entry_bytes) {
            in_entry = 0;
            codes += bits * GROUP_ROWS / 8;
        }
    }
}

INLINE void decode_blocks_of(const qt_coded *w, int64_t group, qt_coded_segment segment, const int bits,
                             uint32_t *words) {
    int64_t entry_bytes = w->span * (w->shorts ? 2 : 1);
    if (entry_bytes == 2)
        decode_blocks_by(w, group, segment, bits, 2, 2, words);
    else if (entry_bytes == 4)
        decode_blocks_by(w, group, segment, bits, 4, 4, words);
    else if (entry_bytes == 8)
        decode_blocks_by(w, group, segment, bits, 8, 4, words);
    else if (entry_bytes % 4 == 0)
        decode_blocks_by(w, group, segment, bits, entry_bytes, 4, words);
    else
        decode_blocks_by(w, group, segment, bits, entry_bytes, 1, words);
}

INLINE group_floats same_for_all_rows(float value) {
    group_floats all;
    QT_UNROLL(8)
    for (int v = 0; v < GROUP_VECTORS; v++)
        all.rows[v] = splat(value);
    return all;
}

static __attribute__((noinline)) void decode_blocks(const qt_coded *w, int64_t group, uint32_t *space,
                                                    segment_weights *out) {
    if (w->bits == 8)
        decode_blocks_of(w, group, out->segment, 8, space);
    else
        decode_blocks_of(w, group, out->segment, w->bits, space);
    out->words = space;
    out->method = w->shorts ? BY_SHORTS : BY_SETS;
    out->scales = same_for_all_rows(1);
}
