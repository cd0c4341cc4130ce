// The LSTM, rounding, and what the heads of recurrent models need.
#include "base/numbers.h"
#include "kernels/check/cases.h"

#include <math.h>

enum { MAX_STEPS = 70, MAX_SETS = 33 };

void qt_try_copy_block(qt_trial *t) {
    qt_block_copy c = {.rows = qt_trial_size(t, "rows", TALL, 1024)};
    c.width = qt_trial_size(t, "width", TALL, 256);
    c.from_stride = c.width + qt_trial_option(t, "from_gap", 3);
    c.to_stride = c.width + qt_trial_option(t, "to_gap", 3);
    c.accumulate = flag(t, "accumulate");
    c.from = qt_trial_input(t, "from", c.rows * c.from_stride, unit);
    c.to = qt_trial_updated(t, "to", c.rows * c.to_stride, unit);
    QT_TRIAL_RUN(t, copy_block, &c);
}

void qt_try_unfold(qt_trial *t) {
    qt_unfolding u = {.count = qt_trial_size(t, "count", TALL, 1024)};
    u.length = qt_trial_size(t, "length", 7, 5);
    u.channels = qt_trial_size(t, "channels", 33, 16);
    u.backward = flag(t, "backward");
    u.starts = qt_trial_indices(t, "starts", u.count, u.count);
    u.x = qt_trial_updated(t, "x", (u.count + u.length) * u.channels, unit);
    u.windows = qt_trial_updated(t, "windows", u.count * u.length * u.channels, unit);
    QT_TRIAL_RUN(t, unfold, &u);
}

static qt_pooling pooling(qt_trial *t, int64_t *rows) {
    int32_t offsets[MAX_SETS + 1] = {0};
    int32_t members[MAX_SETS * MAX_SETS];
    qt_pooling p = {.sets = qt_trial_size(t, "sets", MAX_SETS, 32)};
    int64_t size = qt_trial_size(t, "size", MAX_SETS, 20);
    p.width = qt_trial_size(t, "width", TALL, 512);
    p.mean = flag(t, "mean");
    for (int64_t s = 0; s < p.sets; s++)
        offsets[s + 1] = offsets[s] + (int32_t)(t->timed ? size : 1 + (size + s - 1) % size);
    *rows = offsets[p.sets];
    for (int32_t i = 0; i < *rows; i++)
        members[i] = offsets[p.sets] - 1 - i;
    p.offsets = qt_trial_integers(t, "offsets", p.sets + 1, offsets);
    p.members = flag(t, "listed") ? qt_trial_integers(t, "members", *rows, members) : NULL;
    p.x =
        qt_trial_input(t, "x", *rows * p.width, (qt_trial_values){.spread = 1, .step = 0.125F}); // with ties
    p.y = output(t, "y", p.sets * p.width);
    return p;
}

void qt_try_pool(qt_trial *t) {
    qt_pooling p = pooling(t, &(int64_t){0});
    QT_TRIAL_RUN(t, pool, &p);
}

void qt_try_pool_backward(qt_trial *t) {
    int64_t rows;
    qt_pooling p = pooling(t, &rows);
    p.y_gradient = qt_trial_input(t, "d y", p.sets * p.width, unit);
    p.x_gradient = qt_trial_updated(t, "d x", rows * p.width, unit);
    QT_TRIAL_PREPARE(t, pool, &p);
    QT_TRIAL_RUN(t, pool_backward, &p);
}

static qt_batch_norm batch_norm(qt_trial *t) {
    qt_batch_norm n = {.rows = 1 + qt_trial_size(t, "rows", 65, 63), .epsilon = 1e-2F};
    n.width = qt_trial_size(t, "width", TALL, 256);
    n.momentum = flag(t, "running") ? 0 : 0.1F;
    n.x = qt_trial_input(t, "x", n.rows * n.width, unit);
    n.gain = qt_trial_input(t, "gain", n.width, unit);
    n.bias = qt_trial_input(t, "bias", n.width, unit);
    n.running_mean = qt_trial_updated(t, "mean", n.width, unit);
    n.running_variance =
        qt_trial_updated(t, "variance", n.width, (qt_trial_values){.centre = 2, .spread = 1});
    n.y = output(t, "y", n.rows * n.width);
    n.moments = output(t, "moments", 2 * n.width);
    return n;
}

void qt_try_batch_norm(qt_trial *t) {
    qt_batch_norm n = batch_norm(t);
    QT_TRIAL_RUN(t, batch_norm, &n);
}

void qt_try_batch_norm_backward(qt_trial *t) {
    qt_batch_norm n = batch_norm(t);
    QT_TRIAL_PREPARE(t, batch_norm, &n);
    n.y = qt_trial_updated(t, "d y", n.rows * n.width, unit);
    n.gain_gradient = qt_trial_updated(t, "d gain", n.width, unit);
    n.bias_gradient = qt_trial_updated(t, "d bias", n.width, unit);
    QT_TRIAL_RUN(t, batch_norm_backward, &n);
}

static qt_rounding rounding(qt_trial *t) {
    static const qt_grid grids[] = {{-128, 127, 128}, {0, 15, 15}, {-1, 1, 1}};
    qt_rounding r = {.count = qt_trial_size(t, "count", LONG, 65536)};
    r.grid = grids[qt_trial_option(t, "grid", QT_COUNT(grids))];
    r.rank = qt_min(qt_trial_option(t, "rank", 4), r.count);
    r.x = qt_trial_input(t, "x", r.count,
                         (qt_trial_values){.spread = 1, .step = flag(t, "ties") ? 0x1p-8F : 0});
    r.threshold = qt_trial_updated(t, "threshold", 1, unit);
    r.y = output(t, "y", r.count);
    return r;
}

void qt_try_round(qt_trial *t) {
    qt_rounding r = rounding(t);
    QT_TRIAL_RUN(t, round, &r);
}

void qt_try_round_backward(qt_trial *t) {
    qt_rounding r = rounding(t);
    QT_TRIAL_PREPARE(t, round, &r);
    r.y = qt_trial_updated(t, "d y", r.count, (qt_trial_values){.spread = 1 / sqrtf((float)r.count)});
    r.threshold_gradient = qt_trial_updated(t, "d threshold", 1, unit);
    QT_TRIAL_RUN(t, round_backward, &r);
}

// The grids are fine, so that a value which two tables round apart stays within the tolerance. The thresholds
// clamp only the gates' sums, which all tables clamp alike: no product adds to those of the first step.
static void round_finely(qt_trial *t, qt_lstm *l) {
    l->thresholds =
        qt_trial_input(t, "thresholds", QT_LSTM_ROUNDINGS, (qt_trial_values){.centre = 1, .spread = 0.2F});
    for (int place = 0; place < QT_LSTM_ROUNDINGS; place++) {
        bool clamps = l->steps == 1 && l->starts_at_zero && place >= QT_ROUND_SUMS && place < QT_ROUND_GATES;
        l->grids[place] =
            clamps ? (qt_grid){-0x1p15F, 0x1p15F, 0x1p16F} : (qt_grid){-0x1p21F, 0x1p21F, 0x1p16F};
    }
}

static float *zeros(qt_trial *t, const char *name, int64_t count) {
    return qt_trial_updated(t, name, count, (qt_trial_values){0});
}

static qt_lstm lstm(qt_trial *t, int32_t *offsets, const float **weights) {
    qt_lstm l = {.steps = qt_trial_size(t, "steps", 5, MAX_STEPS), .offsets = offsets};
    int64_t hidden = l.hidden = qt_trial_size(t, "hidden", 193, 128);
    int64_t sequences = qt_trial_size(t, "sequences", MAX_SETS, 32);
    bool ragged = flag(t, "ragged");
    for (int64_t step = 0; step < l.steps; step++)
        offsets[step + 1] = offsets[step] + (int32_t)qt_max(1, ragged ? sequences - 5 * step : sequences);
    int64_t rows = offsets[l.steps];
    l.reverse = flag(t, "reverse");
    l.starts_at_zero = flag(t, "from_zero");
    *weights =
        qt_trial_input(t, "R", 4 * hidden * hidden, (qt_trial_values){.spread = 1 / sqrtf((float)hidden)});
    l.packed = packed_matrix(t, "packed", qt_transposed(*weights, hidden), hidden, 4 * hidden);
    l.gates = qt_trial_updated(t, "gates", rows * 4 * hidden, unit);
    l.state_h = l.starts_at_zero ? zeros(t, "state h", sequences * hidden)
                                 : qt_trial_updated(t, "state h", sequences * hidden, unit);
    l.state_c = qt_trial_updated(t, "state c", sequences * hidden, unit);
    l.previous_h = output(t, "previous h", rows * hidden);
    l.previous_c = output(t, "previous c", rows * hidden);
    l.h = output(t, "h", rows * hidden);
    if (flag(t, "rounded"))
        round_finely(t, &l);
    t->flops = 8 * (double)(rows * hidden * hidden);
    return l;
}

void qt_try_lstm(qt_trial *t) {
    int32_t offsets[MAX_STEPS + 1] = {0};
    qt_lstm l = lstm(t, offsets, &(const float *){NULL});
    QT_TRIAL_RUN(t, lstm, &l);
}

void qt_try_lstm_backward(qt_trial *t) {
    int32_t offsets[MAX_STEPS + 1] = {0};
    const float *weights = NULL;
    qt_lstm l = lstm(t, offsets, &weights);
    QT_TRIAL_PREPARE(t, lstm, &l);
    l.detach_every = !l.reverse && flag(t, "detached") ? 2 : 0;
    l.packed = packed_matrix(t, "packed back", qt_rows(weights, l.hidden), 4 * l.hidden, l.hidden);
    l.state_h = zeros(t, "d state h", offsets[1] * l.hidden);
    qt_trial_ignore_contents(t);
    l.state_c = zeros(t, "d state c", offsets[1] * l.hidden);
    qt_trial_ignore_contents(t);
    l.h = qt_trial_input(t, "d h", offsets[l.steps] * l.hidden, unit);
    l.threshold_gradients = qt_trial_updated(t, "d thresholds", QT_LSTM_ROUNDINGS, unit);
    QT_TRIAL_RUN(t, lstm_backward, &l);
}
