// Codes one column of a section, as error feedback hands it over. It gets a scale, and then the Viterbi
// algorithm finds, for each band, the stream of bits whose windows come closest to the targets.
#include "quantize/encodings/trellis/search.h"

#include "base/numbers.h"

#include <math.h>

enum { GROUP = QT_TRELLIS_GROUP_ROWS, BAND_GROUPS = QT_TRELLIS_BAND_ROWS / GROUP };

// The tiles that get bits. Shares fall from group to group, so those come first.
typedef struct column {
    int64_t tiles;
    int rates[QT_TRELLIS_SECTION_ROWS / GROUP];
    float *targets;
} column;

// What the tiles would lose at a scale: more with coarser steps, and whatever lies beyond the largest value.
static double expected_loss(const column *in, float scale) {
    double loss = 0;
    for (int64_t tile = 0, end = 0; tile < in->tiles; tile = end) {
        while (end < in->tiles && in->rates[end] == in->rates[tile])
            end++;
        qt_trellis_rate code = qt_searched_rates()[in->rates[tile]];
        float reach = -scale * qt_trellis_curve_values(code.bytes)[0] * code.gain;
        float clipped = 0;
#pragma omp simd reduction(+ : clipped)
        for (int64_t i = tile * GROUP; i < end * GROUP; i++) {
            float excess = fabsf(in->targets[i]) - reach;
            excess += fabsf(excess);
            clipped += excess * excess;
        }
        loss += clipped / 4 +
                (double)((end - tile) * GROUP) * qt_trellis_distortion(in->rates[tile]) * scale * scale / 2;
    }
    return loss;
}

static uint8_t choose_scale(const column *in, bool wide) {
    double squares = 0;
#pragma omp simd reduction(+ : squares)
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

static void search_bands(qt_backend *backend, qt_section_coder *coder, const column *in, float scale) {
    qt_viterbi search = qt_trellis_search_up_to(in->rates[0]);
    search.rings = qt_ceil_div(in->tiles, BAND_GROUPS);
    search.offsets = coder->offsets;
    search.weights = coder->weights;
    search.windows = coder->windows;
    for (int64_t band = 0; band <= search.rings; band++)
        coder->offsets[band] = (int32_t)(qt_min(band * BAND_GROUPS, in->tiles) * GROUP);
    const qt_trellis_rate *codes = qt_searched_rates();
    for (int64_t tile = 0; tile < in->tiles; tile++) {
        int64_t band_end = qt_min(qt_round_up(tile + 1, BAND_GROUPS), in->tiles);
        qt_pose_tile(in->targets + tile * GROUP, scale * codes[in->rates[tile]].gain, in->rates[tile],
                     in->rates[tile % BAND_GROUPS ? tile - 1 : band_end - 1], coder->weights + tile * GROUP);
    }
    QT_RUN(backend, viterbi, &search);
}

// Each window contributes the bits that the next one no longer sees. Four weights take `rate` bits.
static void write_tile(const int32_t *windows, int rate, uint8_t *bytes) {
    uint64_t bits = 0;
    int filled = 0;
    for (int first = 0; first < GROUP; first += 4) {
        uint64_t four = 0;
        for (int i = 0; i < 4; i++) // where windows overlap, they agree
            four |= (uint64_t)windows[first + i] << qt_trellis_window_start(rate, i);
        bits |= (four & ((1ULL << rate) - 1)) << filled;
        for (filled += rate; filled >= 8; filled -= 8, bits >>= 8)
            *bytes++ = (uint8_t)bits;
    }
}

static void subtract_tile(const qt_section_coder *coder, int64_t tile, int rate, float scale,
                          float *targets) {
    qt_trellis_rate code = qt_searched_rates()[rate];
    const float *curve = qt_trellis_curve_values(code.bytes);
    const uint32_t multipliers[2] = {qt_trellis_multiplier(code, false), qt_trellis_multiplier(code, true)};
    scale *= code.gain;
    for (int64_t i = tile * GROUP; i < (tile + 1) * GROUP; i++) {
        uint32_t hash = (uint32_t)coder->windows[i] * multipliers[coder->weights[i].fresh_bits == 0];
        targets[i] -= scale * curve[hash % QT_TRELLIS_WINDOWS];
    }
}

void qt_code_trellis_column(const qt_feedback *feedback, int64_t step) {
    qt_section_coder *coder = feedback->user;
    column in = {.targets = feedback->targets + step * feedback->rows};
    for (; in.tiles < feedback->rows / GROUP; in.tiles++) {
        int rate = qt_trellis_tile_rate(coder->group_shares[in.tiles], coder->column_shares[step]);
        if (!rate)
            break;
        in.rates[in.tiles] = rate;
    }
    int64_t index = feedback->hessian->order[step];
    // A column of zeros stays one, whatever was fed back into it.
    coder->column_scales[index] = coder->powers[step] > 0 ? choose_scale(&in, coder->wide_scales) : 0;
    float scale = qt_trellis_scale(coder->column_scales[index], coder->wide_scales);
    if (scale == 0)
        return;
    search_bands(feedback->quantizer->backend, coder, &in, scale);
    uint8_t *bytes = NULL;
    for (int64_t tile = 0; tile < in.tiles; bytes += in.rates[tile++]) {
        if (tile % BAND_GROUPS == 0)
            bytes =
                coder->streams + coder->stream_starts[tile / BAND_GROUPS * feedback->hessian->size + index];
        write_tile(coder->windows + tile * GROUP, in.rates[tile], bytes);
        subtract_tile(coder, tile, in.rates[tile], scale, in.targets);
    }
}
