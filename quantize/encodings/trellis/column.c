// Codes one column of a section, as error feedback hands it over. It gets a scale, and then the Viterbi
// algorithm finds, for each band, the stream of bits whose windows come closest to the targets.
#include "quantize/encodings/trellis/search.h"

#include "base/numbers.h"

#include <math.h>
#include <pthread.h>

enum { GROUP = QT_TRELLIS_GROUP_ROWS, BAND_GROUPS = QT_TRELLIS_BAND_ROWS / GROUP };

_Static_assert((int)QT_TRELLIS_WINDOWS == (int)QT_VITERBI_WINDOWS, "the kernel searches these windows");

// What each window stands for at each rate, without the rate's gain. The second row is for a weight whose
// window starts where the one before did.
static float window_values[QT_TRELLIS_MOST_RATE + 1][2][QT_TRELLIS_WINDOWS];

static qt_trellis_rate code_of(int rate) {
    return qt_trellis_rates(&(qt_trellis_parameters){0})[rate];
}

static void fill_window_values(void) {
    for (int rate = QT_TRELLIS_LEAST_RATE; rate <= QT_TRELLIS_MOST_RATE; rate++) {
        qt_trellis_rate code = code_of(rate);
        const float *curve = qt_trellis_curve_values(code.bytes);
        for (int repeats = 0; repeats < 2; repeats++)
            for (uint32_t window = 0; window < QT_TRELLIS_WINDOWS; window++)
                window_values[rate][repeats][window] =
                    curve[window * qt_trellis_multiplier(code, repeats) % QT_TRELLIS_WINDOWS];
    }
}

// The tiles that get bits. Shares fall from group to group, so those come first.
typedef struct column {
    int64_t tiles;
    int rates[QT_TRELLIS_SECTION_ROWS / GROUP];
    float gains[QT_TRELLIS_SECTION_ROWS / GROUP];
    float *targets;
} column;

// What the tiles would lose at a scale: more with coarser steps, and whatever lies beyond the largest value.
static double expected_loss(const column *in, float scale) {
    double loss = 0;
    for (int64_t tile = 0; tile < in->tiles; tile++) {
        float reach = -scale * window_values[in->rates[tile]][0][0] * in->gains[tile];
        float clipped = 0;
#pragma omp simd reduction(+ : clipped)
        for (int64_t i = tile * GROUP; i < (tile + 1) * GROUP; i++) {
            float excess = fabsf(in->targets[i]) - reach;
            clipped += excess > 0 ? excess * excess : 0;
        }
        loss += clipped + GROUP * qt_trellis_distortion(in->rates[tile]) * scale * scale / 2;
    }
    return loss;
}

static uint8_t choose_scale(const column *in, bool wide) {
    double squares = 0;
    for (int64_t i = 0; i < in->tiles * GROUP; i++)
        squares += (double)in->targets[i] * in->targets[i];
    uint8_t code = qt_trellis_scale_code((float)sqrt(squares / (double)qt_max(in->tiles * GROUP, 1)), wide);
    double loss = expected_loss(in, qt_trellis_scale(code, wide));
    for (; code && code < UINT8_MAX; code++) {
        double wider = expected_loss(in, qt_trellis_scale(code + 1, wide));
        if (!(wider < loss))
            break;
        loss = wider;
    }
    return code;
}

static void pose_search(qt_section_coder *coder, const column *in, float scale, int64_t bands) {
    for (int64_t tile = 0; tile < in->tiles; tile++) {
        int rate = in->rates[tile];
        int64_t band_end = qt_min(qt_round_up(tile + 1, BAND_GROUPS), in->tiles);
        int before = in->rates[tile % BAND_GROUPS ? tile - 1 : band_end - 1];
        int previous = qt_trellis_window_start(before, GROUP - 1) - 8 * before;
        for (int weight = 0; weight < GROUP; weight++) {
            int64_t i = tile * GROUP + weight;
            coder->fresh_bits[i] = qt_trellis_window_start(rate, weight) - previous;
            previous += coder->fresh_bits[i];
            coder->value_rows[i] = 2 * rate + (coder->fresh_bits[i] == 0);
            coder->targets[i] = in->targets[i] / (scale * in->gains[tile]);
        }
    }
    for (int64_t band = 0; band <= bands; band++)
        coder->offsets[band] = (int32_t)(qt_min(band * BAND_GROUPS, in->tiles) * GROUP);
}

// Each window contributes the bits that the next one no longer sees.
static void write_tile(const int32_t *windows, int rate, uint8_t *bytes) {
    for (int weight = 0; weight < GROUP; weight++) {
        int start = qt_trellis_window_start(rate, weight);
        int count = qt_trellis_window_start(rate, weight + 1) - start;
        uint8_t *byte = bytes + start / 8;
        for (unsigned bits = ((unsigned)windows[weight] & ((1U << count) - 1)) << start % 8; bits; bits >>= 8)
            *byte++ |= (uint8_t)bits;
    }
}

void qt_code_trellis_column(const qt_feedback *feedback, int64_t step) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_window_values);
    qt_section_coder *coder = feedback->user;
    column in = {.targets = feedback->targets + step * feedback->rows};
    for (; in.tiles < feedback->rows / GROUP; in.tiles++) {
        int rate = qt_trellis_tile_rate(coder->group_shares[in.tiles], coder->column_shares[step]);
        if (!rate)
            break;
        in.rates[in.tiles] = rate;
        in.gains[in.tiles] = code_of(rate).gain;
    }
    int64_t index = feedback->hessian->order[step];
    // A column of zeros stays one, whatever was fed back into it.
    coder->column_scales[index] = coder->powers[step] > 0 ? choose_scale(&in, coder->wide_scales) : 0;
    float scale = qt_trellis_scale(coder->column_scales[index], coder->wide_scales);
    if (scale == 0)
        return;
    int64_t bands = qt_ceil_div(in.tiles, BAND_GROUPS);
    pose_search(coder, &in, scale, bands);
    QT_RUN(feedback->quantizer->backend, viterbi,
           &(qt_viterbi){bands, QT_TRELLIS_BAND_ROWS, (int64_t)2 * (in.rates[0] + 1), coder->offsets,
                         coder->fresh_bits, coder->targets, coder->value_rows, (const float *)window_values,
                         coder->windows});
    uint8_t *bytes = NULL;
    for (int64_t tile = 0; tile < in.tiles; bytes += in.rates[tile++]) {
        if (tile % BAND_GROUPS == 0)
            bytes =
                coder->streams + coder->stream_starts[tile / BAND_GROUPS * feedback->hessian->size + index];
        write_tile(coder->windows + tile * GROUP, in.rates[tile], bytes);
        for (int64_t i = tile * GROUP; i < (tile + 1) * GROUP; i++)
            in.targets[i] -= scale * in.gains[tile] *
                             window_values[in.rates[tile]][coder->fresh_bits[i] == 0][coder->windows[i]];
    }
}
