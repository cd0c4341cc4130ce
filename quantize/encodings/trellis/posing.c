// Puts a tile's search in the terms of the Viterbi kernel: integers, and a range of hashes near each target.
#include "quantize/encodings/trellis/search.h"

#include "base/numbers.h"

#include <math.h>
#include <pthread.h>

enum {
    GROUP = QT_TRELLIS_GROUP_ROWS,
    WINDOWS = QT_TRELLIS_WINDOWS,
    RATES = QT_TRELLIS_MOST_RATE + 1,
    PHASES = 4,     // rates are in quarter bits, so the fresh bits repeat after so many weights
    RATE_CODES = 3, // before fewer fresh bits, before more, and for a window that repeats
    BINS = 4096,    // of the targets, from -CURVE_REACH to CURVE_REACH
};

_Static_assert((int)WINDOWS == (int)QT_VITERBI_WINDOWS, "the kernel searches these windows");

static const float CURVE_REACH = 3;
// The usual error at any rate, as an integer. The finest rate's values then just fit the kernel.
static const double USUAL_ERROR = 17;
static const double MOST_EXCESS = 4; // usual errors by which a target may pass the largest value
// The choices of a state. On Gaussian weights, two err 0.4% more than all, and three no more.
static const double CHOICES = 2.5;

// Those of one weight in a tile.
typedef struct phase {
    qt_viterbi_weight weight;
    int16_t lead, last; // `first` is so far before the nearest hash, and at most `last`
    int16_t mask;       // which leaves it a multiple of 2^(the next weight's fresh bits)
} phase;

static struct {
    qt_viterbi_code codes[RATES * RATE_CODES];
    uint16_t nearest[2][BINS + 1];   // the hash, for each curve
    float units[RATES], most[RATES]; // integers for each unit of the curve, and the largest target
    phase phases[RATES][PHASES];
    phase openings[RATES][RATES]; // of a tile's first weight, by the rate of the tile before
} tables;

static int fresh_bits(int rate, int weight) {
    return qt_trellis_window_start(rate, weight + PHASES) -
           qt_trellis_window_start(rate, weight + PHASES - 1);
}

static int inverse_of(int odd) {
    int inverse = 1;
    while (inverse * odd % WINDOWS != 1)
        inverse += 2;
    return inverse;
}

// A value of the byte curve serves a run of hashes, which lets the kernel take each run at once.
static int fill_code(int rate, bool repeats, int next_bits) {
    qt_trellis_rate of_rate = qt_searched_rates()[rate];
    const float *curve = qt_trellis_curve_values(of_rate.bytes);
    int shift = of_rate.bytes && !repeats ? next_bits : 0;
    int index = rate * RATE_CODES + (repeats ? 2 : shift > rate / 4);
    qt_viterbi_code *code = &tables.codes[index];
    if (code->multiplier)
        return index;
    *code = (qt_viterbi_code){of_rate.multiplier, inverse_of(of_rate.multiplier), .shift = shift};
    for (int i = 0; i < WINDOWS >> shift; i++)
        code->values[i] = (int16_t)lrintf(tables.units[rate] *
                                          curve[repeats ? i * of_rate.multiplier % WINDOWS : i << shift]);
    return index;
}

static phase phase_of(int rate, int bits, int next_bits) {
    int states = WINDOWS >> bits;
    int step = (int)qt_min(1 << next_bits, states);
    double wanted = CHOICES * WINDOWS * exp2(-rate / 4.0) + step / 2.0;
    int choices = (int)fmin(fmax(rint(wanted / states), 2), 1 << bits);
    if (qt_searched_rates()[rate].bytes && states == 4 << next_bits) // the kernel takes these in pairs
        choices += choices % 2;
    qt_viterbi_weight weight = {.code = (uint16_t)fill_code(rate, bits == 0, next_bits),
                                .fresh_bits = (uint8_t)bits,
                                .choices = (uint8_t)choices};
    return (phase){weight, (int16_t)((choices * states - step) / 2), (int16_t)(WINDOWS - choices * states),
                   (int16_t)-step};
}

static void fill_tables(void) {
    for (int bytes = 0; bytes < 2; bytes++) {
        const float *curve = qt_trellis_curve_values(bytes);
        // A value of the byte curve lies in the middle of its run.
        const int run = bytes ? WINDOWS / QT_TRELLIS_LEVELS : 1;
        for (int bin = 0, hash = 0; bin <= BINS; bin++) {
            float target = CURVE_REACH * (2 * (float)bin / BINS - 1);
            while (hash + 2 * run < WINDOWS && curve[hash + run] < target)
                hash += run;
            float between = fminf(fmaxf((target - curve[hash]) / (curve[hash + run] - curve[hash]), 0), 1);
            tables.nearest[bytes][bin] = (uint16_t)((float)hash + (between + 0.5F) * (float)run);
        }
    }
    for (int rate = QT_TRELLIS_LEAST_RATE; rate < RATES; rate++) {
        qt_trellis_rate code = qt_searched_rates()[rate];
        tables.units[rate] = (float)(USUAL_ERROR * code.gain / sqrt(qt_trellis_distortion(rate)));
        tables.most[rate] = (float)(qt_trellis_curve_values(code.bytes)[WINDOWS - 1] * tables.units[rate] +
                                    MOST_EXCESS * USUAL_ERROR);
        for (int i = 0; i < PHASES; i++)
            tables.phases[rate][i] = phase_of(rate, fresh_bits(rate, i), fresh_bits(rate, i + 1));
        for (int before = QT_TRELLIS_LEAST_RATE; before < RATES; before++)
            tables.openings[rate][before] = phase_of(rate, fresh_bits(before, 0), fresh_bits(rate, 1));
    }
}

qt_viterbi qt_trellis_search_up_to(int rate) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    return (qt_viterbi){.longest = QT_TRELLIS_BAND_ROWS,
                        .code_count = (int64_t)(rate + 1) * RATE_CODES,
                        .codes = tables.codes};
}

void qt_pose_tile(const float *targets, float scale, int rate, int before, qt_viterbi_weight *weights) {
    const float rounder = 0x1.8p23F; // adding it drops the fraction
    const float factor = 1 / scale;
    const float unit = tables.units[rate];
    const float most = tables.most[rate];
    int32_t rounded[GROUP];
    int32_t bins[GROUP];
#pragma omp simd
    for (int i = 0; i < GROUP; i++) {
        float target = targets[i] * factor * unit;
        target = target > -most ? target : -most;
        target = target < most ? target : most;
        rounded[i] = (int32_t)((target + rounder) - rounder);
        float bin = targets[i] * factor * (BINS / (2 * CURVE_REACH)) + (BINS + 1) / 2.0F;
        bin = bin > 0 ? bin : 0;
        bins[i] = (int32_t)(bin < BINS ? bin : BINS);
    }
    const uint16_t *nearest = tables.nearest[qt_searched_rates()[rate].bytes];
    for (int i = 0; i < GROUP; i++) {
        const phase *own = i ? &tables.phases[rate][i % PHASES] : &tables.openings[rate][before];
        weights[i] = own->weight;
        weights[i].target = (int16_t)rounded[i];
        weights[i].first = (uint16_t)(qt_min(qt_max(nearest[bins[i]] - own->lead, 0), own->last) & own->mask);
    }
}
