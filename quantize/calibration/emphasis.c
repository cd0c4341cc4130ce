#include "quantize/calibration/emphasis.h"

#include "base/numbers.h"

#include <math.h>

// Keeps the other tokens above the damping, and within float32's reach.
static const double MOST_SINK_WEIGHT = 1000;

static const qt_layer_sensitivity *layer_of(const qt_emphasis *e, int i) {
    return &e->sensitivity->layers[qt_tensor_index_of(e->model, e->group->layers[i])];
}

// The energies of one batch; NULL for a layer that has none.
typedef struct probed {
    const float *energies[QT_MAX_GROUP_LAYERS];
    bool has_any;
} probed;

static probed probed_of(const qt_emphasis *e, size_t batch, int64_t rows) {
    probed found = {0};
    for (int i = 0; batch < e->sensitivity->probed && i < e->group->count; i++) {
        const qt_layer_sensitivity *layer = layer_of(e, i);
        if (layer->energy > 0 && isfinite(layer->energy))
            found.energies[i] = qt_energies_of(layer, e->samples, batch, rows);
        found.has_any |= found.energies[i] != NULL;
    }
    return found;
}

static double share_of(const qt_emphasis *e, const probed *p, int64_t row) {
    double share = 0;
    for (int i = 0; i < e->group->count; i++)
        share += p->energies[i] ? p->energies[i][row] / layer_of(e, i)->energy : 0;
    return share;
}

// Inputs that are no tokens all get the last bin.
typedef struct positions {
    qt_sequences sequences;
    int32_t at; // the sequence of the row before
} positions;

static positions positions_of(const qt_emphasis *e, size_t batch) {
    const qt_model_input *input = &e->samples->batches.items[batch];
    qt_input_kind kind = e->group->kind;
    return (positions){.sequences = kind == QT_SOURCE_TOKENS   ? input->source
                                    : kind == QT_TARGET_TOKENS ? input->target
                                                               : (qt_sequences){0}};
}

static int next_bin(positions *p, int64_t row) {
    if (row >= qt_token_count(p->sequences))
        return QT_POSITION_BINS - 1;
    while (row >= p->sequences.offsets[p->at + 1])
        p->at++;
    int bin = 0;
    while (bin < QT_POSITION_BINS - 1 && (row - p->sequences.offsets[p->at]) >> bin)
        bin++;
    return bin;
}

typedef struct bin_sums {
    double tokens, reached, roots, shares;
} bin_sums;

static void add_batch(qt_emphasis *e, size_t batch, bin_sums *bins) {
    positions places = positions_of(e, batch);
    bool are_tokens = places.sequences.count > 0;
    int64_t rows =
        are_tokens ? qt_token_count(places.sequences) : qt_energy_room(&e->samples->batches.items[batch]);
    probed p = probed_of(e, batch, rows);
    for (int64_t row = 0; row < rows; row++) {
        bin_sums *bin = &bins[next_bin(&places, row)];
        double share = share_of(e, &p, row);
        *bin = (bin_sums){bin->tokens + (are_tokens || share > 0), bin->reached + (share > 0),
                          bin->roots + sqrt(share), bin->shares + share};
        for (int i = 0; bin != bins && i < e->group->count; i++)
            e->beside_sink[i] += p.energies[i] ? p.energies[i][row] / layer_of(e, i)->energy : 0;
    }
}

void qt_emphasis_find(qt_emphasis *e) {
    bin_sums bins[QT_POSITION_BINS] = {0};
    bin_sums rest = {0};
    for (size_t batch = 0; batch < e->sensitivity->probed; batch++)
        add_batch(e, batch, bins);
    for (const bin_sums *bin = bins + 1; bin < bins + QT_POSITION_BINS; bin++)
        rest = (bin_sums){rest.tokens + bin->tokens, rest.reached + bin->reached, rest.roots + bin->roots,
                          rest.shares + bin->shares};
    e->has_sink =
        e->group->kind == QT_TARGET_TOKENS && e->model->body.causal && bins->reached > 0 && rest.reached > 0;
    double reached = rest.reached + (e->has_sink ? 0 : bins->reached);
    e->unit = reached > 0 ? (rest.roots + (e->has_sink ? 0 : bins->roots)) / reached : 0;
    for (int bin = 0; bin < QT_POSITION_BINS; bin++) {
        double before = bin ? e->by_position[bin - 1] : 1;
        e->by_position[bin] =
            e->unit > 0 && bins[bin].tokens > 0 ? bins[bin].roots / bins[bin].tokens / e->unit : before;
    }
    if (e->has_sink)
        e->by_position[0] = fmin(bins->shares / bins->tokens / (rest.shares / rest.tokens), MOST_SINK_WEIGHT);
}

void qt_emphasis_weigh(const qt_emphasis *e, size_t batch, int64_t rows, float *weights,
                       double sums[QT_EMPHASIS_SUMS]) {
    probed p = probed_of(e, batch, rows);
    positions places = positions_of(e, batch);
    for (int64_t row = 0; row < rows; row++) {
        int bin = next_bin(&places, row);
        bool is_sink = e->has_sink && bin == 0;
        bool is_own = p.has_any && e->unit > 0 && !is_sink;
        weights[row] = (float)(is_own ? sqrt(share_of(e, &p, row)) / e->unit : e->by_position[bin]);
        double count = is_sink ? fminf(weights[row], 1) : weights[row];
        sums[QT_SUM_OF_WEIGHTS] += weights[row];
        sums[QT_SUM_OF_COUNTS] += count;
        sums[QT_SUM_OF_SQUARED_COUNTS] += count * count;
    }
}

double qt_emphasis_of_layer(const qt_emphasis *e, const qt_weight *layer) {
    double mean = 0;
    double own = 0;
    for (int i = 0; i < e->group->count; i++) {
        mean += e->beside_sink[i] / e->group->count;
        own = e->group->layers[i]->tensor == layer->tensor ? e->beside_sink[i] : own;
    }
    return e->has_sink && own > 0 ? sqrt(own / mean) : 1;
}
