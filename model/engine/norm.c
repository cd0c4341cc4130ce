// Residual, dropout and layer norm as one operation of the tape.
#include "model/engine/ops.h"

typedef struct norm_node {
    qt_node node;
    qt_value *x, *residual;
    qt_layer_norm layer;
    qt_norm norm;
} norm_node;

static void norm_backward(qt_tape *tape, qt_node *node) {
    norm_node *op = (norm_node *)node;
    qt_norm_gradients grad = {.y = node->output.gradient,
                              .gain = op->layer.gain ? op->layer.gain->gradient : NULL,
                              .bias = op->layer.bias ? op->layer.bias->gradient : NULL};
    grad.x = op->residual ? qt_tape_floats(tape, op->norm.rows * op->norm.width) : grad.y;
    if (tape->failed)
        return;
    QT_RUN(tape->backend, norm_backward, &op->norm, &grad);
    qt_tape_pass_gradient(tape, op->x, grad.x);
    if (op->residual)
        qt_tape_pass_gradient(tape, op->residual, grad.y);
}

qt_value *qt_op_norm(qt_tape *tape, qt_value *x, qt_value *residual, float dropout,
                     const qt_layer_norm *norm) {
    bool normalises = norm && norm->gain;
    if (!x || (!normalises && !residual && !(tape->pass.dropout && dropout > 0)))
        return x;
    norm_node *op =
        qt_tape_record(tape, sizeof *op, normalises ? "layer norm" : "sum", norm_backward, x->rows, x->width);
    if (!op)
        return NULL;
    op->x = x;
    op->residual = residual;
    int64_t width = normalises ? norm->gain->columns : x->width;
    op->norm = (qt_norm){.rows = x->rows * (x->width / width),
                         .width = width,
                         .x = x->data,
                         .residual = residual ? residual->data : NULL,
                         .dropout = qt_tape_dropout(tape, dropout),
                         .sum = x->data};
    if (normalises) {
        op->node.layer = norm->gain->name;
        op->layer = *norm;
        qt_tape_claim(tape, norm->gain);
        qt_tape_claim(tape, norm->bias);
        op->norm.gain = norm->gain->values;
        op->norm.bias = norm->bias ? norm->bias->values : NULL;
        op->norm.epsilon = norm->epsilon;
        op->norm.rms = norm->rms;
        op->norm.gain_offset = norm->gain_offset;
        op->norm.y = qt_tape_floats(tape, x->rows * x->width);
        op->norm.moments = qt_tape_floats(tape, op->norm.rows * 2);
    }
    if (tape->failed)
        return NULL;
    op->node.output.data = normalises ? op->norm.y : op->norm.sum;
    QT_RUN(tape->backend, norm, &op->norm);
    return qt_tape_finish(tape, &op->node);
}
