// Rounds a token's activations to the integers that coded_sums.h multiplies.
//
// Bytes. x = unit f q, with one unit for the token, a byte q for each lane, and an int16 factor f for each
// set of four lanes. Of a step's eight lanes, 0, 1, 4 and 5 are a set, and so are the others: those are the
// ones whose products meet in one 16-bit sum. f is the least for which neither the positive nor the negative
// q of the set add up to more than 128, so that no such sum overflows, whatever the weights' bytes. Applying
// f is free, since the 16-bit sums are widened by a multiplication anyway. An outlier coarsens only its own
// set.
//
// Some models have a few activations that are hundreds of times the rest, so that even their relative error
// counts. What rounding leaves of such a step is rounded again, as one more step for the same weights.
//
// Codes of 4 bits or fewer are narrow: a 16-bit sum holds a whole block of 32 lanes. So there the block's
// sets share a factor, the least that brings each q into a byte.
//
// Shorts. x = unit q, with one unit for each segment.
#pragma once

#include "kernels/coded/read.h"
#include "kernels/simd/permuting.h"

enum {
    STEP_LANES = QT_CODED_STEP_LANES,
    PIECE_LANES = QT_CODED_PIECE_LANES,
    STEP_RUN = STEP_LANES * LANES, // lanes are rounded a step to each lane of a vector
    SET_REACH = 126,               // 128, less what rounding four values can add
    // An outlier has this share of the token's sum of magnitudes, and is so many times their mean.
    MOST_OUTLIERS = 16,
    OUTLIER_RATIO = 24,
    // These keep a segment's sums within 32 bits, with room for rounding.
    SEGMENT_FACTORS = INT16_MAX - PIECE_LANES / 2,
    SEGMENT_SHORTS = INT32_MAX / (QT_CODED_PEAK + 8) - PIECE_LANES,
};

typedef struct byte_step {
    int8_t values[STEP_LANES];
    int16_t factors[2];
    int32_t total; // of factor * value
} byte_step;

typedef struct segment_input {
    float unit;
    float sum;     // of the rounded activations
    int32_t start; // of each integer sum, which takes off what the weights' zero adds
} segment_input;

// The byte of the weight 0, or of an integer's middle code.
INLINE int32_t zero_of(const qt_coded *w) {
    return w->kind == QT_CODED_INTEGERS ? 1 << (w->bits - 1) : QT_CODED_BYTE_ZERO;
}

// Sums may wrap round on the way.
INLINE segment_input input_of_bytes(const qt_coded *w, float unit, uint32_t total) {
    return (segment_input){unit, unit * (float)(int32_t)total, (int32_t)((uint32_t)-zero_of(w) * total)};
}

typedef struct step_remainder {
    byte_step step;
    segment_input input;
    int32_t lane;
} step_remainder;

typedef struct token_extras {
    float mean; // what a trellis's means add to each row
    int32_t remainder_count;
    step_remainder remainders[MOST_OUTLIERS];
} token_extras;

// Where the first token's arrays lie. Each further token's are `stride` bytes on.
typedef struct rounded_tokens {
    int64_t stride;
    token_extras *extras;
    segment_input *byte_segments, *short_segments;
    byte_step *steps;
    int16_t *shorts;
} rounded_tokens;

INLINE rounded_tokens tokens_from(const rounded_tokens *x, int64_t first) {
#define FROM_FIRST(array) (void *)((char *)x->array + first * x->stride)
    return (rounded_tokens){
        x->stride,         FROM_FIRST(extras), FROM_FIRST(byte_segments), FROM_FIRST(short_segments),
        FROM_FIRST(steps), FROM_FIRST(shorts)};
#undef FROM_FIRST
}

INLINE const qt_coded_section *section_of(const qt_coded *w, int64_t section) {
    return QT_CODED_ARRAY(const qt_coded_section, w, sections) + section;
}

INLINE int64_t lane_of_segment(const qt_coded *w, int64_t section, int64_t segment) {
    return segment < section_of(w, section)->segments ? qt_coded_segments(w, section)[segment].lane
                                                      : section_of(w, section)->lanes;
}

// The bytes of each token's arrays, and those arrays in `memory`, if that is given.
static int64_t lay_out_tokens(const qt_coded *w, int64_t section, char *memory, rounded_tokens *tokens) {
    const qt_coded_section *own = section_of(w, section);
    int64_t step_bytes = own->first_bytes < own->segments
                             ? (own->lanes + STEP_RUN) / STEP_LANES * (int64_t)sizeof(byte_step)
                             : 0;
    int64_t short_bytes = (lane_of_segment(w, section, own->short_end) + LANES) * (int64_t)sizeof(int16_t);
    int64_t input_bytes = (own->segments + own->short_end) * (int64_t)sizeof(segment_input);
    // An odd number of cache lines, so that tokens fall on different cache sets.
    int64_t stride =
        qt_round_up(step_bytes + short_bytes + input_bytes + (int64_t)sizeof(token_extras), 64) | 64;
    if (memory) {
        segment_input *inputs = (void *)(memory + step_bytes + short_bytes);
        *tokens = (rounded_tokens){stride,         (void *)(inputs + own->segments + own->short_end),
                                   inputs,         inputs + own->segments,
                                   (void *)memory, (void *)(memory + step_bytes)};
    }
    return stride;
}

// Of |x|. The sum is NaN if any value is not finite, and so then are the results.
typedef struct magnitudes {
    float sum, largest;
} magnitudes;

INLINE magnitudes measure_magnitudes(const float *x, int64_t count) {
    vec sums[4] = {0};
    vec largest[2] = {0};
    int64_t i = 0;
    for (; i + (int64_t)4 * LANES <= count; i += (int64_t)4 * LANES) {
        QT_UNROLL(4)
        for (int64_t j = 0; j < 4; j++) {
            vec size = magnitude(load(x + i + j * LANES));
            sums[j] += size;
            largest[j % 2] = larger(largest[j % 2], size);
        }
    }
    for (; i < count; i += LANES) {
        vec size = magnitude(load_some(x + i, count - i));
        sums[0] += size;
        largest[0] = larger(largest[0], size);
    }
    float sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    return (magnitudes){sum + sum * 0, largest_lane(larger(largest[0], largest[1]))};
}

INLINE float inverse_of(float unit) {
    return unit > 1e-36F ? 1 / unit : 0;
}

static segment_input round_to_shorts(const float *x, int64_t count, int16_t *values) {
    magnitudes sizes = measure_magnitudes(x, count);
    float unit = sizes.largest / INT16_MAX > sizes.sum / SEGMENT_SHORTS ? sizes.largest / INT16_MAX
                                                                        : sizes.sum / SEGMENT_SHORTS;
    float inverse = inverse_of(unit);
    vec total = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vec_int rounded = to_integers(load_some(x + i, count - i) * inverse);
        narrow_shorts narrow = __builtin_convertvector(rounded, narrow_shorts);
        memcpy(values + i, &narrow, sizeof narrow);
        total += to_floats(rounded);
    }
    return (segment_input){unit, unit * sum_lanes(total), 0};
}

// x[i] has lane i of a step in each of its lanes. `fields` get the four words of each byte_step likewise.
INLINE void round_steps(const vec *x, float inverse, const bool narrow, vec *fields) {
    vec largest = {0};
    QT_UNROLL(8)
    for (int i = 0; i < STEP_LANES; i++)
        largest = larger(largest, magnitude(x[i]));
    largest = larger(largest, SWAP_LANES(largest, 1));
    largest = larger(largest, SWAP_LANES(largest, 2));
    vec_bits words[2] = {0};
    vec_bits factors = {0};
    QT_UNROLL(2)
    for (int set = 0; set < 2; set++) {
        const vec *own = x + (int64_t)2 * set;
        // The larger of the sum of the positive values and that of the negative ones, twice.
        vec reach = (magnitude(own[0]) + magnitude(own[1])) + (magnitude(own[4]) + magnitude(own[5])) +
                    magnitude((own[0] + own[1]) + (own[4] + own[5]));
        vec factor = (narrow ? 2 * largest : reach) * (inverse / (2 * SET_REACH)) + 0.51F + ROUNDING_SHIFT;
        vec multiplier = inverse / (factor - ROUNDING_SHIFT);
        factors |= ((vec_bits)factor & 0xffff) << (16 * set);
        QT_UNROLL(4)
        for (int i = 0; i < 4; i++)
            words[i / 2] |= ((vec_bits)(own[i / 2 * 4 + i % 2] * multiplier + ROUNDING_SHIFT) & 0xff)
                            << (16 * set + 8 * (i % 2));
    }
    const vec_short ones = (vec_short)splat_int(0x01010101);
    vec_ushort sums = byte_products(ones, (vec_short)words[0]) + byte_products(ones, (vec_short)words[1]);
    fields[0] = (vec)words[0];
    fields[1] = (vec)words[1];
    fields[2] = (vec)factors;
    fields[3] = (vec)pair_products((vec_short)sums, (vec_short)factors);
}

static byte_step round_remainder(const float *x, const byte_step *step, float unit) {
    vec by_lane[STEP_LANES];
    for (int i = 0; i < STEP_LANES; i++) {
        int rounded = step->factors[i % 4 / 2] * step->values[i];
        by_lane[i] = splat(x[i] - unit * (float)rounded);
    }
    vec fields[4];
    round_steps(by_lane, inverse_of(unit), false, fields);
    byte_step remainder;
    for (int i = 0; i < 4; i++)
        memcpy((char *)&remainder + i * sizeof(float), &fields[i], sizeof(float));
    return remainder;
}

// Of the lanes from `first` to `end`, whose magnitudes these are.
static void find_remainders(const qt_coded *w, const float *x, int64_t first, int64_t end, magnitudes sizes,
                            float unit, const byte_step *steps, token_extras *out) {
    float share = OUTLIER_RATIO / (float)(end - first);
    float least = sizes.sum * (share > 1.0F / MOST_OUTLIERS ? share : 1.0F / MOST_OUTLIERS);
    if (!(sizes.largest > least))
        return;
    for (int64_t lane = first; lane < end && out->remainder_count < MOST_OUTLIERS; lane += STEP_LANES) {
        vec_int large = {0};
        for (int64_t i = 0; i < STEP_LANES; i += LANES)
            large |= magnitude(load_some(x + lane + i, STEP_LANES - i)) > least;
        if (!any_lane(large))
            continue;
        byte_step step = round_remainder(x + lane, steps + lane / STEP_LANES, unit);
        out->remainders[out->remainder_count++] =
            (step_remainder){step, input_of_bytes(w, unit, (uint32_t)step.total), (int32_t)lane};
    }
}

// x has zeros up to a multiple of STEP_RUN. Yields the unit.
INLINE float round_to_bytes(const float *x, int64_t count, magnitudes sizes, const bool narrow,
                            byte_step *steps) {
    // No segment's sets reach further than this together.
    float unit = (PIECE_LANES * sizes.largest < sizes.sum ? PIECE_LANES * sizes.largest : sizes.sum) /
                 (SET_REACH * SEGMENT_FACTORS);
    float inverse = inverse_of(unit);
    for (; count > 0; count -= STEP_RUN, x += STEP_RUN, steps += LANES) {
        vec by_lane[STEP_LANES];
        QT_UNROLL(8)
        for (int64_t i = 0; i < STEP_LANES; i++)
            by_lane[i] = load_quads(x + i % 4 * STEP_LANES + i / 4 * 4, (int64_t)4 * STEP_LANES);
        transpose_in_quads(by_lane);
        transpose_in_quads(by_lane + 4);
        vec fields[4];
        round_steps(by_lane, inverse, narrow, fields);
        transpose_in_quads(fields);
        QT_UNROLL(16)
        for (int step = 0; step < LANES; step++)
            memcpy(steps + step, (quad[]){quad_of(fields[step % 4], step / 4)}, sizeof *steps);
    }
    return unit;
}

// `x` is by lane, with zeros up to a multiple of STEP_RUN past any segment's start.
static void round_token(const qt_coded *w, int64_t section, const float *x, float mean, rounded_tokens to) {
    const qt_coded_section own = *section_of(w, section);
    const qt_coded_segment *segments = qt_coded_segments(w, section);
    to.extras->mean = mean;
    to.extras->remainder_count = 0;
    for (int64_t i = 0; i < own.short_end; i++)
        to.short_segments[i] =
            round_to_shorts(x + segments[i].lane, segments[i].columns, to.shorts + segments[i].lane);
    if (own.first_bytes == own.segments)
        return;
    int64_t first = segments[own.first_bytes].lane;
    byte_step *step = to.steps + first / STEP_LANES;
    magnitudes sizes = measure_magnitudes(x + first, own.lanes - first);
    float unit = w->narrow ? round_to_bytes(x, own.lanes, sizes, true, step)
                           : round_to_bytes(x + first, own.lanes - first, sizes, false, step);
    if (!w->narrow)
        find_remainders(w, x, first, own.lanes, sizes, unit, to.steps, to.extras);
    for (int64_t i = own.first_bytes; i < own.segments; i++) {
        uint32_t total = 0;
        for (int64_t left = segments[i].columns; left > 0; left -= STEP_LANES)
            total += (uint32_t)step++->total;
        to.byte_segments[i] = input_of_bytes(w, unit, total);
    }
}

// Multiplies a trellis's lanes by their scales, and yields what their means add to each row.
static float scale_lanes(const qt_coded *w, int64_t section, float *x) {
    const float *scales = QT_CODED_ARRAY(const float, w, trellis.lane_scales) + section * w->most_lanes;
    const float *means = QT_CODED_ARRAY(const float, w, trellis.lane_means) + section * w->most_lanes;
    vec sums[2] = {0};
    for (int64_t lane = 0, left = section_of(w, section)->lanes; left > 0; lane += LANES, left -= LANES) {
        vec values = load_some(x + lane, left);
        vec sum = sums[0] + values * load_some(means + lane, left);
        sums[0] = sums[1];
        sums[1] = sum;
        store(x + lane, values * load(scales + lane));
    }
    return sum_lanes(sums[0] + sums[1]);
}

// The work space of round_tokens.
static int64_t rounding_floats(const qt_coded *w, int64_t tokens) {
    int64_t at_once = w->kind == QT_CODED_TRELLIS ? permuted_tokens(tokens, w->columns) : 1;
    return at_once * (w->most_lanes + STEP_RUN + w->columns);
}

static void round_tokens(const qt_coded *w, int64_t section, const float *x, int64_t count,
                         const rounded_tokens *out, float *space) {
    const int64_t lanes = section_of(w, section)->lanes;
    const int64_t stride = w->most_lanes + STEP_RUN;
    if (w->kind != QT_CODED_TRELLIS) {
        memset(space + w->columns, 0, STEP_RUN * sizeof *space);
        for (int64_t t = 0; t < count; t++, x += w->columns)
            round_token(w, section,
                        w->columns % STEP_RUN ? memcpy(space, x, (size_t)w->columns * sizeof *x) : x, 0,
                        tokens_from(out, t));
        return;
    }
    const permutation to_lanes = {
        QT_CODED_ARRAY(const int32_t, w, trellis.lane_columns) + section * w->most_lanes, lanes, w->columns};
    for (int64_t first = 0, at_once = 0; first < count; first += at_once) {
        at_once = permuted_tokens(count - first, w->columns);
        permute_tokens(to_lanes, at_once, x + first * w->columns, space, stride, space + at_once * stride);
        for (int64_t t = 0; t < at_once; t++) {
            float *own = space + t * stride;
            float mean = scale_lanes(w, section, own);
            memset(own + lanes, 0, STEP_RUN * sizeof *own);
            round_token(w, section, own, mean, tokens_from(out, first + t));
        }
    }
}
