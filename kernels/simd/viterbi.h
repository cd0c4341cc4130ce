// The Viterbi search's step, without a gather; kernels/shared/viterbi.h has its rules.
//
// Let the next weight have b fresh bits, and write a hash as first + a 2^b + e. While the multiplier stays
// the same, the next state is a + start[e], modulo their number. So for each e the later costs are one run
// in memory, a stream, and interleaving the 2^b streams puts them in the order of the hashes. Where the
// values depend only on a, the least of a state's choices is taken before that, which leaves less to
// interleave.
#pragma once

#include "kernels/shared/viterbi.h"
#include "kernels/simd/vector.h"

// Shuffles work within octets of eight costs. The steps are too short to fill wider vectors than these.
#if defined(NATIVE_AVX2) || defined(NATIVE_AVX512)
#define OCTETS 2
#else
#define OCTETS 1
#endif

enum { COST_LANES = 8 * OCTETS, MOST_STREAMS = 64 };

typedef uint16_t vec_costs __attribute__((vector_size(2 * COST_LANES)));
typedef int16_t vec_errors __attribute__((vector_size(2 * COST_LANES)));

INLINE vec_costs load_costs(const void *from) {
    vec_costs value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store_costs(uint16_t *to, vec_costs value) {
    memcpy(to, &value, sizeof value);
}

INLINE vec_costs splat_cost(int cost) {
    return (uint16_t)cost - (vec_costs){0};
}

// One octet from each place, as far as there is room.
INLINE vec_costs load_octets(const void *first, const void *second) {
#if OCTETS == 2
    return (vec_costs)_mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(first)),
                                              _mm_loadu_si128(second), 1);
#else
    (void)second;
    return load_costs(first);
#endif
}

INLINE vec_costs cheaper(vec_costs a, vec_costs b) {
#if OCTETS == 2
    return (vec_costs)_mm256_min_epu16((__m256i)a, (__m256i)b);
#elif defined(NATIVE_NEON)
    return vminq_u16(a, b);
#else
    return b ^ ((a ^ b) & (vec_costs)(a < b));
#endif
}

INLINE vec_costs add_costs(vec_costs a, vec_costs b) {
#if OCTETS == 2
    return (vec_costs)_mm256_adds_epu16((__m256i)a, (__m256i)b);
#elif defined(NATIVE_NEON)
    return vqaddq_u16(a, b);
#else
    return (a + b) | (vec_costs)(a + b < a);
#endif
}

INLINE int cheapest_lane(vec_costs costs) {
#if OCTETS == 2
    __m128i half =
        _mm_min_epu16(_mm256_castsi256_si128((__m256i)costs), _mm256_extracti128_si256((__m256i)costs, 1));
    return (uint16_t)_mm_cvtsi128_si32(_mm_minpos_epu16(half));
#elif defined(NATIVE_NEON)
    return vminvq_u16(costs);
#else
    int least = costs[0];
    for (int lane = 1; lane < COST_LANES; lane++)
        least = costs[lane] < least ? costs[lane] : least;
    return least;
#endif
}

INLINE vec_costs squared_errors(vec_costs target, vec_costs values) {
    vec_errors errors = (vec_errors)(target - values);
#if OCTETS == 2
    vec_costs sizes = (vec_costs)_mm256_abs_epi16((__m256i)errors);
#else
    vec_costs sizes = (vec_costs)((errors ^ errors >> 15) - (errors >> 15));
#endif
    sizes = cheaper(sizes, splat_cost(QT_VITERBI_MOST_ERROR));
    return sizes * sizes;
}

#define ZIP_AT(n)                                                                                 \
    (n), COST_LANES + (n), (n) + 1, COST_LANES + (n) + 1, (n) + 2, COST_LANES + (n) + 2, (n) + 3, \
        COST_LANES + (n) + 3
#if OCTETS == 2
#define ZIP(a, b, n) SHUFFLE(a, b, ZIP_AT(n), ZIP_AT((n) + 8))
#else
#define ZIP(a, b, n) SHUFFLE(a, b, ZIP_AT(n))
#endif

// Within each octet's place, up to 8 streams become one sequence. For 8 that is a transposition.
INLINE void interleave_streams(vec_costs *v, const int streams) {
    QT_UNROLL(3)
    for (int round = 0; round < __builtin_ctz(streams); round++) {
        vec_costs zipped[8];
        QT_UNROLL(4)
        for (int64_t i = 0; i < streams / 2; i++) {
            zipped[2 * i] = ZIP(v[i], v[i + streams / 2], 0);
            zipped[2 * i + 1] = ZIP(v[i], v[i + streams / 2], 4);
        }
        QT_UNROLL(8)
        for (int i = 0; i < streams; i++)
            v[i] = zipped[i];
    }
}

// Vector `index` of the sequence, which runs through all first octets before the second ones.
INLINE vec_costs in_sequence(const vec_costs *v, const int streams, const int64_t index) {
#if OCTETS == 2
    if (streams == 1)
        return v[0];
    __m256i a = (__m256i)v[2 * index % streams];
    __m256i b = (__m256i)v[2 * index % streams + 1];
    return (vec_costs)(2 * index < streams ? _mm256_permute2x128_si256(a, b, 0x20)
                                           : _mm256_permute2x128_si256(a, b, 0x31));
#else
    (void)streams;
    return v[index];
#endif
}

typedef struct trellis_step {
    vec_costs target, floor, least;
    const int16_t *values; // from the first hash on
    const uint16_t *later;
    uint16_t *costs;
    int64_t choices, states, later_mask;
    int64_t streams, period; // a state's choices are that far apart in a
    const uint16_t *starts;
} trellis_step;

INLINE void finish_costs(trellis_step *s, int64_t state, vec_costs costs) {
    s->least = cheaper(s->least, costs);
    store_costs(s->costs + state, costs - s->floor);
}

// For up to 8 streams, a vector holds neighbours in a. A `fine` step has one choice, and a value for each
// hash.
INLINE void step_few_streams(trellis_step *s, const int streams, const bool fine) {
    for (int64_t a = 0; a < s->period; a += COST_LANES) {
        vec_costs v[8];
        QT_UNROLL(8)
        for (int e = 0; e < streams; e++)
            v[e] = splat_cost(QT_VITERBI_MOST_COST);
        for (int64_t at = a; at < s->choices * s->period; at += s->period) {
            vec_costs own = fine ? splat_cost(0) : squared_errors(s->target, load_costs(s->values + at));
            QT_UNROLL(8)
            for (int e = 0; e < streams; e++)
                v[e] = cheaper(v[e],
                               add_costs(own, load_costs(s->later + ((s->starts[e] + at) & s->later_mask))));
        }
        interleave_streams(v, streams);
        QT_UNROLL(8)
        for (int64_t i = 0; i < streams; i++) {
            int64_t state = a * streams + i * COST_LANES;
            vec_costs costs = in_sequence(v, streams, i);
            if (fine)
                costs = add_costs(costs, squared_errors(s->target, load_costs(s->values + state)));
            finish_costs(s, state, costs);
        }
    }
}

// For more streams, each octet holds eight neighbours in a of a stream of its own.
INLINE vec_costs load_streams(const trellis_step *s, int64_t e, int64_t a) {
    return load_octets(s->later + a + s->starts[e], s->later + a + s->starts[e + COST_LANES - 8]);
}

// A period of 4 takes two choices in each octet.
INLINE void step_many_streams(trellis_step *s, const bool is_short) {
    const int64_t stride = is_short ? 8 : s->period;
    for (int64_t e = 0; e < s->streams; e += COST_LANES)
        for (int64_t a = 0; a < stride; a += 8) {
            vec_costs v[8];
            QT_UNROLL(8)
            for (int i = 0; i < 8; i++)
                v[i] = splat_cost(QT_VITERBI_MOST_COST);
            for (int64_t at = a; at < s->choices * s->period; at += stride) {
                vec_costs own = squared_errors(s->target, load_octets(s->values + at, s->values + at));
                QT_UNROLL(8)
                for (int i = 0; i < 8; i++)
                    v[i] = cheaper(v[i], add_costs(own, load_streams(s, e + i, at)));
            }
            interleave_streams(v, 8);
            QT_UNROLL(8)
            for (int i = 0; i < 8 >> is_short; i++)
                finish_costs(s, (a + i) * s->streams + e, is_short ? cheaper(v[i], v[i + 4]) : v[i]);
        }
}

// The same with a value for each hash, for a period of up to 8.
INLINE void step_fine_streams(trellis_step *s, const int period) {
    for (int64_t e = 0; e < s->streams; e += COST_LANES) {
        vec_costs least[8];
        QT_UNROLL(8)
        for (int i = 0; i < period; i++)
            least[i] = splat_cost(QT_VITERBI_MOST_COST);
        for (int64_t a = 0; a < s->choices * period; a += 8) {
            vec_costs v[8];
            QT_UNROLL(8)
            for (int i = 0; i < 8; i++)
                v[i] = load_streams(s, e + i, a);
            interleave_streams(v, 8);
            QT_UNROLL(8)
            for (int i = 0; i < 8; i++) {
                if (i % period == 0 && a + i == s->choices * period)
                    break;
                vec_costs own = squared_errors(s->target, load_costs(s->values + (a + i) * s->streams + e));
                least[i % period] = cheaper(least[i % period], add_costs(own, v[i]));
            }
        }
        QT_UNROLL(8)
        for (int i = 0; i < period; i++)
            finish_costs(s, i * s->streams + e, least[i]);
    }
}

typedef enum step_kind { PLAIN_STEP, FEW_STREAMS, FEW_FINE_STREAMS, MANY_STREAMS, FINE_STREAMS } step_kind;

INLINE step_kind kind_of_step(const qt_viterbi_move *move) {
    int streams = 1 << move->next_bits;
    int period = move->states >> move->next_bits;
    bool is_coarse = move->code->shift == move->next_bits;
    if (move->first & (streams - 1) || (move->code->shift && !is_coarse))
        return PLAIN_STEP;
    if (streams <= 8 && period >= COST_LANES)
        return is_coarse ? FEW_STREAMS : streams == 2 && move->choices == 1 ? FEW_FINE_STREAMS : PLAIN_STEP;
    if (streams <= 8 || streams > MOST_STREAMS || move->choices * period > QT_VITERBI_PADDING)
        return PLAIN_STEP;
    if (is_coarse)
        return period >= 8 || (period == 4 && move->choices % 2 == 0) ? MANY_STREAMS : PLAIN_STEP;
    return period >= 1 && period <= 8 ? FINE_STREAMS : PLAIN_STEP;
}

// The later costs as they would lie if the next weight had this one's multiplier, and 0 as its first hash.
static void renumber_costs(const qt_viterbi_move *move, const uint16_t *later, uint16_t *renumbered) {
    int factor = move->code->inverse * move->next_multiplier & (QT_VITERBI_WINDOWS - 1);
    for (int state = 0; state < move->next_states; state++)
        renumbered[state] = later[(state * factor - move->next_first) & (move->next_states - 1)];
}

INLINE void find_starts(const qt_viterbi_move *move, int next_first, uint16_t *starts) {
    static const uint16_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int e = 0; e < 1 << move->next_bits; e += COST_LANES) {
        vec_costs windows = (load_costs(lanes) + (uint16_t)e) * (uint16_t)move->code->inverse;
        vec_costs states = (windows >> move->next_bits) * (uint16_t)move->code->multiplier;
        states += (uint16_t)((move->first >> move->next_bits) - next_first);
        store_costs(starts + e, states & (uint16_t)(move->next_states - 1));
    }
}

static int viterbi_step(const qt_viterbi_move *move, uint16_t *later, int floor, uint16_t *costs) {
    step_kind kind = kind_of_step(move);
    if (kind == PLAIN_STEP)
        return qt_plain_step(move, later, floor, costs);
    uint16_t renumbered[QT_VITERBI_WINDOWS + QT_VITERBI_PADDING];
    uint16_t starts[MOST_STREAMS];
    bool is_alike = move->code->multiplier == move->next_multiplier;
    if (!is_alike) {
        renumber_costs(move, later, renumbered);
        later = renumbered;
    }
    find_starts(move, is_alike ? move->next_first : 0, starts);
    trellis_step s = {splat_cost(move->target),
                      splat_cost(floor),
                      splat_cost(QT_VITERBI_MOST_COST),
                      move->code->values + (move->first >> move->code->shift),
                      later,
                      costs,
                      move->choices,
                      move->states,
                      move->next_states - 1,
                      1 << move->next_bits,
                      move->states >> move->next_bits,
                      starts};
    // Streams run on past the last state, to the first ones again.
    store_costs(later + move->next_states, load_costs(later));
    for (int64_t i = COST_LANES; s.streams > 8 && i < s.choices * s.period; i += COST_LANES)
        store_costs(later + move->next_states + i, load_costs(later + i));
    if (kind == MANY_STREAMS && s.period > 4)
        step_many_streams(&s, false);
    else if (kind == MANY_STREAMS)
        step_many_streams(&s, true);
    else if (kind == FEW_STREAMS && s.streams == 8)
        step_few_streams(&s, 8, false);
    else if (kind == FEW_STREAMS && s.streams == 4)
        step_few_streams(&s, 4, false);
    else if (kind == FEW_STREAMS && s.streams == 2)
        step_few_streams(&s, 2, false);
    else if (kind == FEW_STREAMS)
        step_few_streams(&s, 1, false);
    else if (kind == FEW_FINE_STREAMS)
        step_few_streams(&s, 2, true);
    else if (s.period == 8)
        step_fine_streams(&s, 8);
    else if (s.period == 4)
        step_fine_streams(&s, 4);
    else if (s.period == 2)
        step_fine_streams(&s, 2);
    else
        step_fine_streams(&s, 1);
    return cheapest_lane(s.least) - floor;
}

static void search_ring(const qt_viterbi *search, int64_t ring, uint16_t *space) {
    qt_search_ring(search, ring, viterbi_step, space);
}

static void simd_viterbi(qt_backend *backend, const qt_viterbi *search) {
    qt_search_rings(backend, search, search_ring);
}
