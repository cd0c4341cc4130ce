// One function and one row per kernel. Values are scaled so that results are of order 1.
#include "kernels/check/cases.h"

#include "base/numbers.h"
#include "base/random.h"

#include <math.h>

static float *optional_input(qt_trial *t, const char *name, int64_t count) {
    return flag(t, name) ? qt_trial_input(t, name, count, unit) : NULL;
}

// In one case of five there is a NaN among the values, and it must come out as the reference's does.
static qt_trial_values sometimes_nan(qt_trial *t, float spread) {
    static const float nan = NAN;
    return (qt_trial_values){.spread = spread, .rare = &nan, .rare_count = qt_trial_option(t, "nan", 5) == 1};
}

static qt_matrix matrix(qt_trial *t, const char *name, int64_t rows, int64_t columns, bool transposed,
                        int64_t gap, qt_trial_values values) {
    int64_t lines = transposed ? columns : rows;
    int64_t stride = (transposed ? rows : columns) + gap;
    const float *data = qt_trial_input(t, name, lines * stride - gap, values);
    return transposed ? qt_transposed(data, stride) : qt_rows(data, stride);
}

// With a `step`, the operands are multiples of it.
static qt_gemm product(qt_trial *t, float step, int64_t widest_gap) {
    qt_gemm g = {0};
    g.m = qt_trial_size(t, "m", BLOCKS, 512);
    g.n = qt_trial_size(t, "n", BLOCKS, 512);
    g.k = qt_trial_size(t, "k", BLOCKS, 256);
    int64_t gap = flag(t, "gaps") ? widest_gap : 0;
    qt_trial_values inputs = sometimes_nan(t, 1);
    inputs.step = step;
    g.a = matrix(t, "a", g.m, g.k, flag(t, "transposed_a"), gap, inputs);
    g.b = matrix(t, "b", g.k, g.n, flag(t, "transposed_b"), gap,
                 (qt_trial_values){.spread = 3 / sqrtf((float)g.k), .step = step});
    g.bias = optional_input(t, "bias", g.n);
    g.accumulate = flag(t, "accumulate");
    g.relu = flag(t, "relu");
    g.c_stride = g.n + gap;
    int64_t count = g.m * g.c_stride - gap;
    g.c = g.accumulate ? qt_trial_updated(t, "c", count, unit) : output(t, "c", count);
    t->flops = 2 * (double)(g.m * g.n * g.k);
    return g;
}

static void gemm(qt_trial *t) {
    qt_gemm g = product(t, 0, 3);
    QT_TRIAL_RUN(t, gemm, &g);
}

static qt_product_type draw_type(qt_trial *t, const char *name, int count) {
    static const qt_product_type types[] = {QT_BFLOAT16, QT_FLOAT16, QT_FLOAT32};
    return types[qt_trial_option(t, name, count)];
}

static qt_cast cast_of(qt_trial *t, const char *name, const float *from, int64_t rows, int64_t width,
                       qt_product_type type) {
    // In guards at first, because that aligns it.
    uint16_t *to = qt_trial_output(t, name, rows * qt_cast_stride(width) / 2, QT_AGREE_IN_GUARDS);
    float *peak = type == QT_FLOAT16 ? qt_trial_output(t, "peak", 1, QT_AGREE_EXACTLY) : NULL;
    return (qt_cast){rows, width, from, type, to, peak};
}

static void cast(qt_trial *t) {
    static const float extremes[] = {0, -0.0F, 1.00390625F, 1.01171875F, 1e-30F, 1e30F, INFINITY};
    static const float spreads[] = {1, 1e-9F, 1e9F};
    int64_t rows = qt_trial_size(t, "rows", TALL, 1024);
    int64_t width = qt_trial_size(t, "width", WIDE, 256);
    qt_trial_values values = {.spread = spreads[qt_trial_option(t, "spread", QT_COUNT(spreads))],
                              .rare = extremes,
                              .rare_count = flag(t, "extremes") ? QT_COUNT(extremes) : 0};
    const float *from = qt_trial_input(t, "from", rows * width, values);
    size_t to = t->array_count;
    qt_cast c = cast_of(t, "to", from, rows, width, draw_type(t, "type", 2));
    t->arrays[to].agreement = QT_AGREE_EXACTLY;
    QT_TRIAL_RUN(t, cast, &c);
}

// The same `count` elements in another type. Gaps are cast too, and may leave the rows unaligned.
static qt_matrix typed(qt_trial *t, const char *name, qt_matrix x, int64_t count, qt_product_type type) {
    if (type == QT_FLOAT32)
        return x;
    x.type = type;
    qt_cast c = cast_of(t, name, x.data, 1, count, x.type);
    QT_TRIAL_PREPARE(t, cast, &c);
    x.data = c.to;
    x.peak = c.peak;
    return x;
}

// The operands are exact in 16 bits, so a table that rounds them agrees with one that does not.
static void half_gemm(qt_trial *t) {
    qt_gemm g = product(t, 1.0F / 64, 3);
    g.a = typed(t, "half a", g.a, qt_matrix_extent(g.a, g.m, g.k), draw_type(t, "type_a", 3));
    g.b = typed(t, "half b", g.b, qt_matrix_extent(g.b, g.k, g.n), draw_type(t, "type_b", 3));
    t->backend->precision = draw_type(t, "precision", 3);
    QT_TRIAL_RUN(t, gemm, &g);
    t->backend->precision = QT_FLOAT32;
}

// As in half_gemm, the operands are exact in every type.
static void linear_backward(qt_trial *t) {
    qt_linear_gradients g = {.rows = qt_trial_size(t, "rows", BLOCKS, 1024)};
    g.inputs = qt_trial_size(t, "inputs", TALL, 256);
    g.outputs = qt_trial_size(t, "outputs", TALL, 256);
    qt_product_type type = flag(t, "halves") ? draw_type(t, "type", 2) : QT_FLOAT32;
    const qt_trial_values values = {.spread = 0.5F, .step = 1.0F / 64};
    g.exact_dy = qt_trial_input(t, "dy", g.rows * g.outputs, values);
    g.dy = typed(t, "half dy", qt_rows(g.exact_dy, g.outputs), g.rows * g.outputs, type);
    g.x = typed(t, "half x", matrix(t, "x", g.rows, g.inputs, false, 0, values), g.rows * g.inputs, type);
    g.w =
        typed(t, "half w", matrix(t, "w", g.outputs, g.inputs, false, 0, values), g.outputs * g.inputs, type);
    g.accumulate = flag(t, "accumulate");
    if (qt_trial_option(t, "no_dx", 5) != 1)
        g.dx = g.accumulate ? qt_trial_updated(t, "dx", g.rows * g.inputs, unit)
                            : output(t, "dx", g.rows * g.inputs);
    if (qt_trial_option(t, "no_dw", 5) != 1)
        g.dw = qt_trial_updated(t, "dw", g.outputs * g.inputs, unit);
    if (qt_trial_option(t, "no_bias", 3) != 1)
        g.d_bias = qt_trial_updated(t, "d bias", g.outputs, unit);
    t->flops = 4 * (double)(g.rows * g.inputs * g.outputs);
    QT_TRIAL_RUN(t, linear_backward, &g);
}

// The products lie one after the other, or else side by side within each row, as the heads of attention do.
static void batched_gemm(qt_trial *t) {
    qt_batched_gemm b = {.count = qt_trial_size(t, "count", 33, 1280)};
    qt_gemm *g = &b.first;
    g->m = qt_trial_size(t, "m", 65, 24);
    g->n = qt_trial_size(t, "n", 65, 24);
    g->k = qt_trial_size(t, "k", 65, 48);
    int64_t beside = flag(t, "in_turn") ? 1 : b.count;
    bool transposed_a = flag(t, "transposed_a");
    bool transposed_b = !flag(t, "plain_b");
    int64_t a_width = transposed_a ? g->m : g->k;
    int64_t b_width = transposed_b ? g->k : g->n;
    // As in half_gemm.
    bool in_halves = flag(t, "halves");
    float step = in_halves ? 1.0F / 64 : 0;
    int64_t a_count = b.count * g->m * g->k;
    int64_t b_count = b.count * g->k * g->n;
    const float *x = qt_trial_input(t, "a", a_count, (qt_trial_values){.spread = 1, .step = step});
    const float *y =
        qt_trial_input(t, "b", b_count, (qt_trial_values){.spread = 3 / sqrtf((float)g->k), .step = step});
    g->a = transposed_a ? qt_transposed(x, beside * a_width) : qt_rows(x, beside * a_width);
    g->b = transposed_b ? qt_transposed(y, beside * b_width) : qt_rows(y, beside * b_width);
    if (in_halves) {
        qt_product_type type = draw_type(t, "type", 2);
        g->a = typed(t, "half a", g->a, a_count, type);
        g->b = typed(t, "half b", g->b, b_count, type);
    }
    g->c_stride = beside * g->n;
    b.a_step = beside > 1 ? a_width : g->m * g->k;
    b.b_step = beside > 1 ? b_width : g->k * g->n;
    b.c_step = beside > 1 ? g->n : g->m * g->n;
    g->bias = optional_input(t, "bias", g->n);
    g->accumulate = flag(t, "accumulate");
    g->relu = flag(t, "relu");
    int64_t count = b.count * g->m * g->n;
    g->c = g->accumulate ? qt_trial_updated(t, "c", count, unit) : output(t, "c", count);
    t->flops = 2 * (double)(count * g->k);
    QT_TRIAL_RUN(t, batched_gemm, &b);
}

static void fixed_gemm(qt_trial *t) {
    qt_gemm g = product(t, 0, 3);
    t->backend->fixed_point = true;
    QT_TRIAL_RUN(t, gemm, &g);
    t->backend->fixed_point = false;
}

static void packed_gemm(qt_trial *t) {
    qt_gemm g = product(t, 0, 3);
    g.packed_b = packed_matrix(t, "packed", g.b, g.k, g.n);
    g.b = (qt_matrix){0};
    QT_TRIAL_RUN(t, gemm, &g);
}

// A few rows by a packed matrix that is too large for the cache.
static void streamed_gemm(qt_trial *t) {
    qt_gemm g = {.m = flag(t, "several_rows") ? qt_trial_size(t, "m", 33, 1) : 1};
    g.c_stride = g.n = TALL + qt_trial_size(t, "more_n", TALL, 1024);
    g.k = TALL + qt_trial_size(t, "more_k", TALL, 256);
    g.a = matrix(t, "a", g.m, g.k, false, 0, unit);
    qt_matrix b = matrix(t, "b", g.k, g.n, true, 0, (qt_trial_values){.spread = 3 / sqrtf((float)g.k)});
    g.packed_b = packed_matrix(t, "packed", b, g.k, g.n);
    g.bias = optional_input(t, "bias", g.n);
    g.relu = flag(t, "relu");
    g.c = output(t, "c", g.m * g.n);
    t->flops = 2 * (double)(g.m * g.n * g.k);
    QT_TRIAL_RUN(t, gemm, &g);
}

static qt_lookup lookup(qt_trial *t) {
    qt_lookup l = {.scale = 1.5F};
    l.count = qt_trial_size(t, "count", WIDE, 1024);
    l.width = qt_trial_size(t, "width", TALL, 256);
    int64_t entries = qt_trial_size(t, "entries", TALL, 4096);
    l.entries = flag(t, "counted") ? entries : 0;
    l.ids = qt_trial_indices(t, "ids", l.count, entries);
    l.table = qt_trial_updated(t, "table", entries * l.width, unit);
    return l;
}

static void gather(qt_trial *t) {
    qt_lookup l = lookup(t);
    l.accumulate = flag(t, "accumulate");
    int64_t count = l.count * l.width;
    l.rows = l.accumulate ? qt_trial_updated(t, "rows", count, unit) : output(t, "rows", count);
    QT_TRIAL_RUN(t, gather, &l);
}

static void scatter(qt_trial *t) {
    qt_lookup l = lookup(t);
    l.rows =
        qt_trial_input(t, "rows", l.count * l.width, (qt_trial_values){.spread = 1 / sqrtf((float)l.count)});
    QT_TRIAL_RUN(t, scatter, &l);
}

static qt_norm layer_norm(qt_trial *t) {
    qt_norm n = {0};
    n.rows = qt_trial_size(t, "rows", TALL, 1024);
    n.width = qt_trial_size(t, "width", WIDE, 256);
    n.epsilon = n.width < 8 ? 0.1F : 1e-5F; // a few values may lie so close that rounding decides the result
    n.dropout = qt_trial_dropout(t);
    int64_t count = n.rows * n.width;
    float *x = qt_trial_updated(t, "x", count, sometimes_nan(t, 2));
    n.x = x;
    n.sum = flag(t, "in_place") ? x : output(t, "sum", count);
    int residual = qt_trial_option(t, "residual", 3); // small, none, or far from 0
    if (residual != 1)
        n.residual =
            qt_trial_input(t, "residual", count, (qt_trial_values){.centre = residual ? 30 : 0, .spread = 1});
    if (qt_trial_option(t, "sum_only", 4) == 1)
        return n;
    n.rms = flag(t, "rms");
    n.gain = qt_trial_input(t, "gain", n.width, unit);
    n.gain_offset = flag(t, "gain_offset") ? 1 : 0;
    n.bias = optional_input(t, "bias", n.width);
    n.y = output(t, "y", count);
    n.moments = output(t, "moments", 2 * n.rows);
    return n;
}

static void norm(qt_trial *t) {
    qt_norm n = layer_norm(t);
    QT_TRIAL_RUN(t, norm, &n);
}

static void norm_backward(qt_trial *t) {
    qt_norm n = layer_norm(t);
    qt_norm_gradients grad = {.y = qt_trial_updated(t, "d y", n.rows * n.width, unit)};
    int x = qt_trial_option(t, "d_x", 3); // apart, in place, or skipped
    if (x < 2)
        grad.x = x ? grad.y : output(t, "d x", n.rows * n.width);
    grad.gain = flag(t, "frozen_gain") ? NULL : qt_trial_updated(t, "d gain", n.width, unit);
    grad.bias = flag(t, "frozen_bias") ? NULL : qt_trial_updated(t, "d bias", n.width, unit);
    QT_TRIAL_PREPARE(t, norm, &n);
    QT_TRIAL_RUN(t, norm_backward, &n, &grad);
}

static qt_activation draw_activation(qt_trial *t) {
    static const qt_activation_kind kinds[] = {QT_GELU, QT_IDENTITY, QT_RELU,    QT_GELU_TANH,
                                               QT_TANH, QT_SILU,     QT_SIGMOID, QT_ABS};
    static const float extremes[] = {0, -0.0F, 1e-30F, 20, -20, 89, -89, 1e4F, -1e4F, 1e9F, -1e9F, NAN};
    qt_activation a = {.count = qt_trial_size(t, "count", LONG, 1 << 18)};
    a.kind = kinds[qt_trial_option(t, "kind", QT_COUNT(kinds))];
    a.cap = flag(t, "capped") && a.kind == QT_TANH ? 2.5F : 0;
    a.dropout = qt_trial_dropout(t);
    size_t rare_count = flag(t, "extremes") ? QT_COUNT(extremes) : 0;
    a.y = qt_trial_updated(t, "x", a.count,
                           (qt_trial_values){.spread = 6, .rare = extremes, .rare_count = rare_count});
    a.x = a.y;
    a.factor = optional_input(t, "factor", a.count);
    return a;
}

static void gemm_epilogue(qt_trial *t) {
    static const qt_activation_kind kinds[] = {QT_GELU, QT_IDENTITY, QT_SILU};
    qt_gemm g = product(t, 0, 0);
    if (flag(t, "packed"))
        g.packed_b = packed_matrix(t, "packed", g.b, g.k, g.n);
    qt_activation a = {g.m * g.n, kinds[qt_trial_option(t, "kind", QT_COUNT(kinds))], .x = g.c};
    a.y = flag(t, "in_place") ? g.c : output(t, "y", a.count);
    a.dropout = qt_trial_dropout(t);
    a.factor = optional_input(t, "factor", a.count);
    a.residual = optional_input(t, "residual", a.count);
    g.epilogue = &a;
    QT_TRIAL_RUN(t, gemm, &g);
}

static void activation(qt_trial *t) {
    qt_activation a = draw_activation(t);
    a.residual = optional_input(t, "residual", a.count);
    if (!flag(t, "in_place"))
        a.y = output(t, "y", a.count);
    QT_TRIAL_RUN(t, activation, &a);
}

static void activation_backward(qt_trial *t) {
    qt_activation a = draw_activation(t);
    a.y = qt_trial_updated(t, "d y", a.count, unit);
    a.factor_gradient = a.factor ? output(t, "d factor", a.count) : NULL;
    QT_TRIAL_RUN(t, activation_backward, &a);
}

static void add_scaled(qt_trial *t) {
    int64_t count = qt_trial_size(t, "count", LONG, 1 << 18);
    const float *x = qt_trial_input(t, "x", count, sometimes_nan(t, 1));
    float *y = qt_trial_updated(t, "y", count, unit);
    QT_TRIAL_RUN(t, add_scaled, count, -0.7F, x, y);
}

static void add_rows(qt_trial *t) {
    int64_t rows = qt_trial_size(t, "rows", TALL, 1024);
    int64_t width = qt_trial_size(t, "width", WIDE, 256);
    const float *x = qt_trial_input(t, "x", rows * width, sometimes_nan(t, 1 / sqrtf((float)rows)));
    float *sums = qt_trial_updated(t, "sums", width, unit);
    QT_TRIAL_RUN(t, add_rows, rows, width, x, sums);
}

static void sum_squares(qt_trial *t) {
    int64_t count = qt_trial_size(t, "count", LONG, 1 << 18);
    const float *x = qt_trial_input(t, "x", count, sometimes_nan(t, flag(t, "huge") ? 1e15F : 2));
    float *sum = output(t, "sum", 1);
    QT_TRIAL_RUN(t, sum_squares, count, x, sum);
}

// Unless the largest is subtracted first, exp() of the extreme ones overflows.
static qt_trial_values logits(qt_trial *t) {
    return sometimes_nan(t, qt_trial_option(t, "extreme", 3) == 1 ? 200 : 5);
}

static void cross_entropy(qt_trial *t) {
    qt_cross_entropy c = {.rows = qt_trial_size(t, "rows", TALL, 64)};
    c.classes = qt_trial_size(t, "classes", WIDE, 8192);
    c.smoothing = flag(t, "unsmoothed") || c.classes == 1 ? 0 : 0.1F;
    c.gradient = !flag(t, "loss_only");
    c.logits = qt_trial_updated(t, "logits", c.rows * c.classes, logits(t));
    if (!c.gradient)
        qt_trial_ignore_contents(t);
    c.targets = qt_trial_indices(t, "targets", c.rows, c.classes);
    c.losses = output(t, "losses", 2 * c.rows);
    QT_TRIAL_RUN(t, cross_entropy, &c);
}

static void sequence_loss(qt_trial *t) {
    enum { MAX_SEQUENCES = 65, LEAST_ROWS = 3 };
    int32_t offsets[MAX_SEQUENCES + 1] = {0};
    qt_sequence_loss l = {.kind = qt_trial_option(t, "kind", 3), .columns = 1, .weight = 0.5F};
    l.sequences = qt_trial_size(t, "sequences", MAX_SEQUENCES, 32);
    for (int32_t s = 0; s < l.sequences; s++)
        offsets[s + 1] = offsets[s] + (l.kind == QT_LOSS_SPAN ? LEAST_ROWS + s * 37 % 101 : 1);
    if (l.kind == QT_LOSS_SPAN && flag(t, "two_columns"))
        l.columns++;
    l.offsets = qt_trial_integers(t, "offsets", l.sequences + 1, offsets);
    l.targets = qt_trial_indices(t, "targets", l.sequences * l.columns, LEAST_ROWS);
    l.numbers = qt_trial_input(t, "numbers", l.sequences, (qt_trial_values){.centre = 0.5F, .spread = 0.5F});
    l.scores = qt_trial_input(t, "scores", offsets[l.sequences] * l.columns, logits(t));
    l.losses = qt_trial_updated(t, "losses", 2 * l.sequences, unit);
    l.gradient = flag(t, "loss_only") ? NULL : output(t, "gradient", offsets[l.sequences] * l.columns);
    QT_TRIAL_RUN(t, sequence_loss, &l);
}

static void log_softmax(qt_trial *t) {
    static const float banned = -INFINITY;
    int64_t rows = qt_trial_size(t, "rows", TALL, 64);
    int64_t width = qt_trial_size(t, "width", WIDE, 8192);
    qt_trial_values values = logits(t);
    if (flag(t, "banned") && !values.rare_count)
        values = (qt_trial_values){.spread = values.spread, .rare = &banned, .rare_count = 1};
    float scale = flag(t, "temperature") ? 1.7F : 1;
    float *x = qt_trial_updated(t, "x", rows * width, values);
    QT_TRIAL_RUN(t, log_softmax, rows, width, scale, x);
}

static void divergence(qt_trial *t) {
    int64_t rows = qt_trial_size(t, "rows", TALL, 64);
    int64_t width = qt_trial_size(t, "width", WIDE, 8192);
    qt_trial_values values = logits(t);
    values.centre = -values.spread - logf((float)width) / 2;
    const float *log_p = qt_trial_input(t, "log_p", rows * width, values);
    const float *log_q = qt_trial_input(t, "log_q", rows * width, values);
    float *out = output(t, "out", rows);
    QT_TRIAL_RUN(t, divergence, rows, width, log_p, log_q, out);
}

static void top_k(qt_trial *t) {
    static const float extremes[] = {-INFINITY, -INFINITY, INFINITY};
    qt_top_k top = {.rows = qt_trial_size(t, "rows", TALL, 64)};
    top.width = qt_trial_size(t, "width", WIDE, 8192);
    top.k = qt_min(top.width, qt_trial_size(t, "k", 33, 10));
    qt_trial_values values = {.centre = -4, .spread = 5, .rare = extremes, .rare_count = QT_COUNT(extremes)};
    values.step = flag(t, "ties") ? 0.5F : 0;
    top.x = qt_trial_input(t, "x", top.rows * top.width, values);
    top.values = qt_trial_output(t, "values", top.rows * top.k, QT_AGREE_EXACTLY);
    top.indices = qt_trial_output(t, "indices", top.rows * top.k, QT_AGREE_EXACTLY);
    top.scale = flag(t, "temperature") ? 1.7F : 1;
    top.log_sums = flag(t, "no_softmax") ? NULL : output(t, "log_sums", top.rows);
    QT_TRIAL_RUN(t, top_k, &top);
}

static qt_weight_noise noise(qt_trial *t, int64_t realistic_block) {
    static const qt_trial_values kinds[] = {
        {.spread = 1}, {.centre = 2, .spread = 1}, {.centre = -2}, {.spread = 0}};
    qt_weight_noise n = {.rows = qt_trial_size(t, "rows", TALL, 512)};
    n.width = qt_trial_size(t, "width", WIDE, 512);
    n.block = qt_trial_size(t, "block", 65, realistic_block);
    n.dropout = qt_trial_dropout(t);
    float *weights = qt_trial_updated(t, "weights", n.rows * n.width,
                                      kinds[qt_trial_option(t, "values", QT_COUNT(kinds))]);
    n.weights = weights;
    n.out = flag(t, "in_place") ? weights : output(t, "out", n.rows * n.width);
    return n;
}

static void block_noise(qt_trial *t) {
    qt_weight_noise n = noise(t, 8);
    QT_TRIAL_RUN(t, block_noise, &n);
}

static void scalar_noise(qt_trial *t) {
    qt_weight_noise n = noise(t, 512);
    n.bits = (int)qt_trial_size(t, "bits", 8, 8);
    QT_TRIAL_RUN(t, scalar_noise, &n);
}

// The step and the decay are large, so that the weights' own rounding hides nothing.
static qt_update update(qt_trial *t) {
    qt_update u = {.gradient_scale = 0.6F, .step = 0.3F, .beta1 = 0.9F, .beta2 = 0.98F, .epsilon = 1e-3F};
    u.count = qt_trial_size(t, "count", LONG, 1 << 18);
    u.decay = flag(t, "decay") ? 0.1F : 0;
    u.weights = qt_trial_updated(t, "weights", u.count, unit);
    u.gradient = qt_trial_updated(t, "gradient", u.count, sometimes_nan(t, flag(t, "unused") ? 0 : 2));
    return u;
}

static void adam(qt_trial *t) {
    qt_update u = update(t);
    float history = flag(t, "first_update") ? 0 : 1;
    u.first = qt_trial_updated(t, "first", u.count, (qt_trial_values){.spread = history});
    u.second =
        qt_trial_updated(t, "second", u.count, (qt_trial_values){.centre = history, .spread = history});
    QT_TRIAL_RUN(t, adam, &u);
}

static void sgd(qt_trial *t) {
    qt_update u = update(t);
    u.first = flag(t, "no_momentum") ? NULL : qt_trial_updated(t, "first", u.count, unit);
    QT_TRIAL_RUN(t, sgd, &u);
}

// On a coarse grid every distance is exact, so the codes must be the same, and the first of a tie must win.
static void nearest(qt_trial *t) {
    const qt_trial_values grid = {.spread = 2, .step = 0.125F};
    qt_nearest n = {.count = qt_trial_size(t, "points", WIDE, 8192)};
    n.count *= qt_trial_option(t, "thrice", 4) == 1 ? 3 : 1;
    n.dimensions = qt_trial_size(t, "dimensions", 33, 8);
    n.centroid_count = qt_trial_size(t, "centroids", TALL, 256);
    n.points = qt_trial_input(t, "points", n.count * n.dimensions, grid);
    n.centroids = qt_trial_input(t, "centroids", n.centroid_count * n.dimensions, grid);
    n.codes = qt_trial_output(t, "codes", n.count, QT_AGREE_EXACTLY);
    n.distances = flag(t, "distances") ? output(t, "distances", n.count) : NULL;
    t->flops = 2 * (double)(n.count * n.centroid_count * n.dimensions);
    QT_TRIAL_RUN(t, nearest, &n);
}

// Likewise: on a grid every cost is exact.
// For each shift, two codes with multipliers of their own.
static const qt_viterbi_code *viterbi_codes(qt_trial *t, int count, qt_random *random) {
    static const int32_t multipliers[2][2] = {{265, 3385}, {1143, 1351}};
    qt_viterbi_code *codes = qt_arena_alloc(&t->arena, (size_t)count, sizeof *codes);
    t->out_of_memory |= !codes;
    for (int i = 0; codes && i < count; i++) {
        codes[i] = (qt_viterbi_code){multipliers[i % 2][0], multipliers[i % 2][1], .shift = i / 2};
        for (int level = 0; level < QT_VITERBI_WINDOWS >> codes[i].shift; level++)
            codes[i].values[level] = (int16_t)((level << codes[i].shift) / 8 + qt_random_below(random, 9));
    }
    return codes ? qt_trial_bytes(t, "codes", codes, (size_t)count * sizeof *codes) : NULL;
}

// Most weights are as the trellis encoding poses them, which the vector kernels favour.
static void viterbi(qt_trial *t) {
    enum { RINGS = 3, LONGEST = 256, SHIFTS = 9, QUARTERS = 31 };
    int64_t length = t->timed ? LONGEST : 24 + qt_trial_size(t, "weights", 33, 0);
    int quarters = t->timed ? 17 : 2 + qt_trial_option(t, "quarter bits", QUARTERS);
    bool is_fine = flag(t, "fine");
    qt_random random = {.key = qt_random_key(t->seed, (uint64_t)t->number)};
    qt_viterbi_weight weights[2 * LONGEST];
    for (int i = 0; i < 2 * length; i++) {
        bool is_odd = !t->timed && qt_random_below(&random, 8) == 0;
        int bits = is_odd ? 1 + (int)qt_random_below(&random, 8) : (i + 1) * quarters / 4 - i * quarters / 4;
        int next_bits = (i + 2) * quarters / 4 - (i + 1) * quarters / 4;
        int choices = (int)qt_min(t->timed ? 3 : 1 + (int64_t)qt_random_below(&random, 5), 1 << bits);
        int range = choices * (QT_VITERBI_WINDOWS >> bits);
        int first = (int)qt_random_below(&random, QT_VITERBI_WINDOWS - range + 1);
        weights[i] = (qt_viterbi_weight){(int16_t)((first + range / 2) / 8 + (is_odd ? 300 : 0)),
                                         (uint16_t)(is_odd ? first : first >> next_bits << next_bits),
                                         (uint16_t)(2 * (is_fine ? 0 : next_bits) + i / 32 % 2),
                                         (uint8_t)bits, (uint8_t)choices};
    }
    int32_t offsets[RINGS + 1] = {0, (int32_t)length, (int32_t)length, (int32_t)(2 * length)};
    qt_viterbi v = {RINGS, length, .code_count = 2L * SHIFTS};
    v.offsets = qt_trial_integers(t, "offsets", RINGS + 1, offsets);
    v.weights = qt_trial_bytes(t, "weights", weights, 2 * (size_t)length * sizeof *weights);
    v.codes = viterbi_codes(t, 2 * SHIFTS, &random);
    v.windows = qt_trial_output(t, "windows", 2 * length, QT_AGREE_EXACTLY);
    QT_TRIAL_RUN(t, viterbi, &v);
}

static void copy_and_zero(qt_trial *t) {
    int64_t count = qt_trial_size(t, "count", LONG, 1 << 18);
    float *from = qt_trial_updated(t, "from", count, unit);
    float *to = output(t, "to", count);
    QT_TRIAL_RUN(t, copy, to, from, (size_t)count * sizeof(float));
    QT_TRIAL_PREPARE(t, zero, from, (size_t)count * sizeof(float));
}

// 39 cases draw every size. Tolerances follow what a kernel's rounding errors can add up to.
#define EXACT 0
#define FEW_ROUNDINGS 2e-6
#define LONG_SUM 2e-5
#define AMPLIFIED 2e-4     // a sum's error, multiplied by an exponential or by 1 / deviation
#define ROUNDED 2e-3       // a sum over values that may each fall on the next level of a grid
#define SHORTS 1e-3        // a sum over weights that are rounded to 16 bits
#define FIXED_POINT 2.5e-3 // both operands are, which leaves a deviation of 2e-4 in a result of about 1
#define BYTES 6e-2         // a sum over activations that are rounded to bytes

const qt_kernel_case qt_kernel_cases[] = {
    {"gemm", gemm, 128, LONG_SUM},
    {"fixed_gemm", fixed_gemm, 64, FIXED_POINT},
    {"packed_gemm", packed_gemm, 64, LONG_SUM},
    {"streamed_gemm", streamed_gemm, 31, LONG_SUM},
    {"gemm_epilogue", gemm_epilogue, 39, LONG_SUM},
    {"linear_backward", linear_backward, 64, LONG_SUM},
    {"cast", cast, 39, 0},
    {"half_gemm", half_gemm, 128, LONG_SUM},
    {"batched_gemm", batched_gemm, 64, LONG_SUM},
    {"float_product", qt_try_float_product, 31, LONG_SUM},
    {"integer_product", qt_try_integer_product, 62, BYTES},
    {"block_product", qt_try_block_product, 62, BYTES},
    {"trellis_product", qt_try_trellis_product, 62, BYTES},
    {"fused_product", qt_try_fused_product, 31, BYTES},
    {"coded_gather", qt_try_coded_gather, 62, SHORTS},
    {"gather", gather, 39, FEW_ROUNDINGS},
    {"scatter", scatter, 39, LONG_SUM},
    {"norm", norm, 78, AMPLIFIED},
    {"norm_backward", norm_backward, 78, AMPLIFIED},
    {"activation", activation, 117, FEW_ROUNDINGS},
    {"activation_backward", activation_backward, 117, LONG_SUM},
    {"sinusoids", qt_try_sinusoids, 39, FEW_ROUNDINGS},
    {"rotate", qt_try_rotate, 39, FEW_ROUNDINGS},
    {"cache_rows", qt_try_cache_rows, 39, EXACT},
    {"cached_attention", qt_try_cached_attention, 58, AMPLIFIED},
    {"attention", qt_try_attention, 58, AMPLIFIED},
    {"attention_backward", qt_try_attention_backward, 58, AMPLIFIED},
    {"relative_attention", qt_try_relative_attention, 39, AMPLIFIED},
    {"relative_attention_backward", qt_try_relative_attention_backward, 39, AMPLIFIED},
    {"add_scaled", add_scaled, 39, FEW_ROUNDINGS},
    {"add_rows", add_rows, 39, LONG_SUM},
    {"sum_squares", sum_squares, 39, LONG_SUM},
    {"cross_entropy", cross_entropy, 78, LONG_SUM},
    {"sequence_loss", sequence_loss, 39, LONG_SUM},
    {"log_softmax", log_softmax, 39, LONG_SUM},
    {"divergence", divergence, 39, AMPLIFIED},
    {"top_k", top_k, 78, LONG_SUM},
    {"block_noise", block_noise, 39, FEW_ROUNDINGS},
    {"scalar_noise", scalar_noise, 39, FEW_ROUNDINGS},
    {"adam", adam, 39, FEW_ROUNDINGS},
    {"sgd", sgd, 39, FEW_ROUNDINGS},
    {"nearest", nearest, 39, EXACT},
    {"viterbi", viterbi, 93, EXACT},
    {"copy_block", qt_try_copy_block, 39, FEW_ROUNDINGS},
    {"unfold", qt_try_unfold, 39, LONG_SUM},
    {"pool", qt_try_pool, 39, LONG_SUM},
    {"pool_backward", qt_try_pool_backward, 39, LONG_SUM},
    {"batch_norm", qt_try_batch_norm, 39, LONG_SUM},
    {"batch_norm_backward", qt_try_batch_norm_backward, 39, LONG_SUM},
    {"round", qt_try_round, 39, EXACT},
    {"round_backward", qt_try_round_backward, 39, AMPLIFIED},
    {"lstm", qt_try_lstm, 39, AMPLIFIED},
    {"lstm_backward", qt_try_lstm_backward, 39, ROUNDED},
    {"copy", copy_and_zero, 39, EXACT},
};

size_t qt_checked_kernel_count(void) {
    return QT_COUNT(qt_kernel_cases);
}

const char *qt_checked_kernel_name(size_t kernel) {
    return qt_kernel_cases[kernel].kernel;
}
