#include "model/engine/routing.h"

#include <math.h>

void qt_choose_experts(float *logits, int64_t experts, int64_t chosen, bool normalises, int32_t *picked,
                       float *weights) {
    // An insertion sort. It picks distinct experts even among NaNs, which then show in the weights.
    for (int32_t expert = 0; expert < experts; expert++) {
        int64_t at = expert < chosen ? expert : chosen;
        for (; at > 0 && logits[expert] > logits[picked[at - 1]]; at--)
            if (at < chosen)
                picked[at] = picked[at - 1];
        if (at < chosen)
            picked[at] = expert;
    }
    float largest = logits[picked[0]];
    float sum = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        logits[expert] = expf(logits[expert] - largest);
        sum += logits[expert];
    }
    for (int64_t expert = 0; expert < experts; expert++)
        logits[expert] /= sum;
    float share = 0;
    for (int64_t i = 0; i < chosen; i++)
        share += logits[picked[i]];
    for (int64_t i = 0; i < chosen; i++)
        weights[i] = normalises ? logits[picked[i]] / share : logits[picked[i]];
}

// Its arrays are on the host.
typedef struct route_node {
    qt_node node;
    qt_value *logits;
    bool normalises;
    float *p, *weights;
    int32_t *picked, *starts;
    const float *balancing; // [experts]: the auxiliary loss's gradient in every row's p; or NULL
} route_node;

// A softmax s passes a gradient g back as s (g - s . g). Normalised weights are a softmax of the chosen
// logits alone. The others are parts of p, whose gradient is 0 elsewhere.
static void row_backward(const route_node *op, int64_t row, const float *d_weights, float *d_logits) {
    int64_t experts = op->logits->width;
    int64_t chosen = op->node.output.width;
    const float *p = op->p + row * experts;
    const float *weights = op->weights + row * chosen;
    float mean = 0;
    for (int64_t i = 0; i < chosen; i++)
        mean += weights[i] * d_weights[i];
    float mean_over_all = op->normalises ? 0 : mean;
    for (int64_t expert = 0; op->balancing && expert < experts; expert++)
        mean_over_all += p[expert] * op->balancing[expert];
    for (int64_t expert = 0; expert < experts; expert++)
        d_logits[expert] = p[expert] * ((op->balancing ? op->balancing[expert] : 0) - mean_over_all);
    for (int64_t i = 0; i < chosen; i++)
        d_logits[op->picked[row * chosen + i]] += weights[i] * (d_weights[i] - (op->normalises ? mean : 0));
}

static float *on_host(qt_tape *tape, const float *values, int64_t count) {
    float *host = qt_tape_host(tape, (size_t)count * sizeof *host);
    if (host)
        QT_RUN(tape->backend, download, host, values, (size_t)count * sizeof *host);
    return host;
}

static void route_backward(qt_tape *tape, qt_node *node) {
    route_node *op = (route_node *)node;
    const qt_value *weights = &node->output;
    int64_t experts = op->logits->width;
    const float *d_weights = on_host(tape, weights->gradient, weights->rows * weights->width);
    float *d_logits = qt_tape_host(tape, (size_t)(weights->rows * experts) * sizeof *d_logits);
    if (tape->failed)
        return;
    for (int64_t row = 0; row < weights->rows; row++)
        row_backward(op, row, d_weights + row * weights->width, d_logits + row * experts);
    float *gradient = (float *)qt_tape_upload_floats(tape, d_logits, weights->rows * experts);
    if (gradient)
        qt_tape_pass_gradient(tape, op->logits, gradient);
    qt_tape_give_back(tape, weights->gradient);
}

// A counting sort.
static void sort_by_expert(qt_tape *tape, route_node *op, qt_routing *routing) {
    int64_t experts = op->logits->width;
    int64_t chosen = op->node.output.width;
    int64_t count = op->logits->rows * chosen;
    int32_t *filled = qt_tape_integers(tape, experts);
    int32_t *rows = qt_tape_integers(tape, count);
    int32_t *slots = qt_tape_integers(tape, count);
    op->starts = qt_tape_integers(tape, experts + 1);
    if (tape->failed)
        return;
    for (int64_t i = 0; i < count; i++)
        op->starts[op->picked[i] + 1]++;
    for (int64_t expert = 0; expert < experts; expert++)
        op->starts[expert + 1] += op->starts[expert];
    for (int64_t i = 0; i < count; i++) {
        slots[i] = op->starts[op->picked[i]] + filled[op->picked[i]]++;
        rows[slots[i]] = (int32_t)(i / chosen);
    }
    routing->starts = op->starts;
    routing->rows = qt_tape_upload(tape, rows, count);
    routing->slots = qt_tape_upload(tape, slots, count);
}

qt_value *qt_op_route(qt_tape *tape, qt_value *logits, int64_t chosen, bool normalises, qt_routing *routing) {
    route_node *op =
        logits ? qt_tape_record(tape, sizeof *op, "routing", route_backward, logits->rows, chosen) : NULL;
    if (!op)
        return NULL;
    int64_t count = logits->rows * chosen;
    op->logits = logits;
    op->normalises = normalises;
    op->p = on_host(tape, logits->data, logits->rows * logits->width);
    op->weights = qt_tape_host(tape, (size_t)count * sizeof *op->weights);
    op->picked = qt_tape_integers(tape, count);
    if (tape->failed)
        return NULL;
    for (int64_t row = 0; row < logits->rows; row++)
        qt_choose_experts(op->p + row * logits->width, logits->width, chosen, normalises,
                          op->picked + row * chosen, op->weights + row * chosen);
    sort_by_expert(tape, op, routing);
    op->node.output.data = (float *)qt_tape_upload_floats(tape, op->weights, count);
    return tape->failed ? NULL : qt_tape_finish(tape, &op->node);
}

// From `node` backwards.
static route_node *next_route(qt_node *node) {
    while (node && node->backward != route_backward)
        node = node->previous;
    return (route_node *)node;
}

void qt_op_balance(qt_tape *tape, float factor) {
    route_node *last = factor > 0 ? next_route(tape->last) : NULL;
    float *balancing = last ? qt_tape_host(tape, (size_t)last->logits->width * sizeof *balancing) : NULL;
    if (!balancing)
        return;
    int64_t experts = last->logits->width;
    double rows = 0;
    for (route_node *op = last; op; op = next_route(op->node.previous)) {
        op->balancing = balancing;
        rows += (double)op->logits->rows;
        for (int64_t expert = 0; expert < experts; expert++)
            balancing[expert] += (float)(op->starts[expert + 1] - op->starts[expert]);
    }
    for (int64_t expert = 0; expert < experts; expert++)
        balancing[expert] *= (float)(factor * (double)experts / (rows * rows));
}

typedef struct mix_node {
    qt_node node;
    qt_value *weights, *parts;
} mix_node;

// One product for each row: c[m, n] = a[m, k] b[k, n], where the rows' operands lie end to end.
static void multiply_each(qt_tape *tape, int64_t rows, qt_gemm first) {
    first.c_stride = first.n;
    QT_RUN(tape->backend, batched_gemm,
           &(qt_batched_gemm){first, rows, first.m * first.k, first.k * first.n, first.m * first.n});
}

static void mix_backward(qt_tape *tape, qt_node *node) {
    mix_node *op = (mix_node *)node;
    const qt_value *y = &node->output;
    int64_t chosen = op->weights->width;
    float *d_weights = qt_tape_floats(tape, y->rows * chosen);
    float *d_parts = qt_tape_floats(tape, y->rows * chosen * y->width);
    if (tape->failed)
        return;
    qt_matrix dy = qt_rows(y->gradient, y->width);
    multiply_each(
        tape, y->rows,
        (qt_gemm){1, chosen, y->width, dy, qt_transposed(op->parts->data, y->width), .c = d_weights});
    multiply_each(tape, y->rows,
                  (qt_gemm){chosen, y->width, 1, qt_rows(op->weights->data, 1), dy, .c = d_parts});
    qt_tape_pass_gradient(tape, op->weights, d_weights);
    qt_tape_pass_gradient(tape, op->parts, d_parts);
    qt_tape_give_back(tape, y->gradient);
}

qt_value *qt_op_mix(qt_tape *tape, qt_value *weights, qt_value *parts) {
    mix_node *op = weights && parts ? qt_tape_record_with_output(tape, sizeof *op, "mixing", mix_backward,
                                                                 weights->rows, parts->width)
                                    : NULL;
    if (!op)
        return NULL;
    op->weights = weights;
    op->parts = parts;
    multiply_each(tape, weights->rows,
                  (qt_gemm){1, parts->width, weights->width, qt_rows(weights->data, weights->width),
                            qt_rows(parts->data, parts->width), .c = op->node.output.data});
    return qt_tape_finish(tape, &op->node);
}
