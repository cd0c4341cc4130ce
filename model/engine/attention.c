// Attention as an operation of the tape, with or without XLNet's or T5's relative terms, or over a KV cache.
#include "model/engine/ops.h"

#include <math.h>

typedef struct attention_node {
    qt_node node;
    qt_value *q, *k, *v;
    qt_value *positions; // NULL for plain attention
    qt_relative_layer relative;
    qt_value *bias; // T5's, or NULL
    qt_attention attention;
} attention_node;

// The kernel needs somewhere to add to, even for a weight that is not trained.
static float *gradient_of(qt_tape *tape, const qt_weight *weight) {
    return weight->gradient ? weight->gradient : qt_tape_zeros(tape, weight->rows * weight->columns);
}

// As if every query met the most keys that any does, or half of them under a causal mask.
static void count_products(qt_tape *tape, const attention_node *op, int products) {
    double pairs = (double)(op->q->rows * op->attention.max_keys) / (op->attention.causal ? 2 : 1);
    if (op->attention.window)
        pairs = fmin(pairs, (double)(op->q->rows * op->attention.window));
    tape->backend->flops += 2 * pairs * (double)(op->q->width * products);
}

static void attention_backward(qt_tape *tape, qt_node *node) {
    attention_node *op = (attention_node *)node;
    qt_attention_gradients grad = {.out = node->output.gradient};
    grad.q = qt_tape_floats(tape, op->q->rows * op->q->width);
    grad.k = qt_tape_floats(tape, op->k->rows * op->k->width);
    grad.v = qt_tape_floats(tape, op->v->rows * op->v->width);
    if (op->positions)
        grad.relative =
            (qt_relative_terms){.content_bias = gradient_of(tape, op->relative.content_bias),
                                .position_bias = gradient_of(tape, op->relative.position_bias),
                                .segment_bias = gradient_of(tape, op->relative.segment_bias),
                                .positions = qt_tape_zeros(tape, op->positions->rows * op->positions->width),
                                .segment_keys = gradient_of(tape, op->relative.segment_keys)};
    if (op->bias)
        grad.distance_bias = qt_tape_gradient_of(tape, op->bias);
    if (tape->failed)
        return;
    QT_RUN(tape->backend, attention_backward, &op->attention, &grad);
    count_products(tape, op, 4);
    qt_tape_pass_gradient(tape, op->q, grad.q);
    qt_tape_pass_gradient(tape, op->k, grad.k);
    qt_tape_pass_gradient(tape, op->v, grad.v);
    if (op->positions)
        qt_tape_pass_gradient(tape, op->positions, grad.relative.positions);
    qt_tape_give_back(tape, node->output.gradient);
}

// `inputs` has all but the node, and the layout for its attention.
static qt_value *attend(qt_tape *tape, attention_node inputs, float dropout) {
    const qt_value *q = inputs.q;
    const qt_value *k = inputs.k;
    const qt_value *v = inputs.v;
    if (!q || !k || !v)
        return NULL;
    attention_node *op =
        qt_tape_record_with_output(tape, sizeof *op, "attention", attention_backward, q->rows, q->width);
    if (!op)
        return NULL;
    inputs.node = op->node;
    *op = inputs;
    if (op->positions) {
        const qt_relative_layer *layer = &op->relative;
        const qt_weight *const terms[] = {layer->content_bias, layer->position_bias, layer->segment_bias,
                                          layer->segment_keys};
        for (size_t i = 0; i < QT_COUNT(terms); i++)
            qt_tape_claim(tape, terms[i]);
        op->attention.relative = (qt_relative_terms){
            layer->content_bias->values, layer->position_bias->values, layer->segment_bias->values,
            op->positions->data, layer->segment_keys->values};
    }
    op->attention.group = q->width / k->width;
    op->attention.query_rows = q->rows;
    op->attention.q = q->data;
    op->attention.k = k->data;
    op->attention.v = v->data;
    op->attention.dropout = qt_tape_dropout(tape, dropout);
    op->attention.out = op->node.output.data;
    QT_RUN(tape->backend, attention, &op->attention);
    count_products(tape, op, 2);
    return qt_tape_finish(tape, &op->node);
}

qt_value *qt_op_relative_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, qt_value *positions,
                                   const qt_relative_layer *layer, const qt_attention *layout,
                                   float dropout) {
    attention_node inputs = {.q = q, .k = k, .v = v, .positions = positions, .attention = *layout};
    if (positions)
        inputs.relative = *layer;
    return attend(tape, inputs, dropout);
}

qt_value *qt_op_biased_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, qt_value *bias,
                                 const qt_attention *layout, float dropout) {
    if (!bias)
        return NULL;
    qt_attention biased = *layout;
    biased.distance_bias = bias->data;
    return attend(tape, (attention_node){.q = q, .k = k, .v = v, .bias = bias, .attention = biased}, dropout);
}

qt_value *qt_op_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, const qt_attention *layout,
                          float dropout) {
    return qt_op_relative_attention(tape, q, k, v, NULL, NULL, layout, dropout);
}

static void store_rows(qt_backend *backend, const qt_value *x, const int32_t *places, void *to, bool halves) {
    QT_RUN(backend, cache_rows,
           &(qt_cached_rows){x->rows, x->width, x->data, places, halves ? NULL : to, halves ? to : NULL});
}

void qt_op_cache(qt_tape *tape, const qt_kv_cache *cache, const int32_t *places, const qt_value *k,
                 const qt_value *v) {
    if (tape->failed)
        return;
    store_rows(tape->backend, k, places, cache->k, cache->halves);
    store_rows(tape->backend, v, places, cache->v, cache->halves);
}

qt_value *qt_op_cached_attention(qt_tape *tape, const qt_value *q, const qt_kv_cache *cache,
                                 const qt_attention *layout) {
    qt_node *node =
        q ? qt_tape_record_with_output(tape, sizeof *node, "attention", NULL, q->rows, q->width) : NULL;
    if (!node)
        return NULL;
    qt_attention attention = *layout;
    attention.group = q->width / cache->width;
    attention.query_rows = q->rows;
    attention.q = q->data;
    attention.out = node->output.data;
    if (cache->halves) {
        attention.half_k = cache->k;
        attention.half_v = cache->v;
    } else {
        attention.k = cache->k;
        attention.v = cache->v;
    }
    QT_RUN(tape->backend, attention, &attention);
    return qt_tape_finish(tape, node);
}
