#include "model/engine/ops.h"

typedef struct attention_node {
    qt_node node;
    qt_value *q, *k, *v;
    qt_attention attention;
} attention_node;

static void attention_backward(qt_tape *tape, qt_node *node) {
    attention_node *op = (attention_node *)node;
    qt_attention_gradients grad = {.out = node->output.gradient};
    grad.q = qt_tape_floats(tape, op->q->rows * op->q->width);
    grad.k = qt_tape_floats(tape, op->k->rows * op->k->width);
    grad.v = qt_tape_floats(tape, op->v->rows * op->v->width);
    if (tape->failed)
        return;
    QT_RUN(tape->backend, attention_backward, &op->attention, &grad);
    qt_tape_pass_gradient(tape, op->q, grad.q);
    qt_tape_pass_gradient(tape, op->k, grad.k);
    qt_tape_pass_gradient(tape, op->v, grad.v);
    qt_tape_give_back(tape, node->output.gradient);
}

qt_value *qt_op_attention(qt_tape *tape, qt_value *q, qt_value *k, qt_value *v, const qt_attention *layout,
                          float dropout) {
    attention_node *op =
        q && k && v ? qt_tape_record(tape, sizeof *op, "attention", attention_backward, q->rows, q->width)
                    : NULL;
    if (!op)
        return NULL;
    op->q = q;
    op->k = k;
    op->v = v;
    op->attention = *layout;
    op->attention.query_rows = q->rows;
    op->attention.q = q->data;
    op->attention.k = k->data;
    op->attention.v = v->data;
    op->attention.dropout = qt_tape_dropout(tape, dropout);
    op->attention.out = op->node.output.data = qt_tape_floats(tape, q->rows * q->width);
    if (tape->failed)
        return NULL;
    QT_RUN(tape->backend, attention, &op->attention);
    return qt_tape_finish(tape, &op->node);
}
