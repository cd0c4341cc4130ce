// Operations on one element at a time.
#include "model/engine/ops.h"

typedef struct pointwise_node {
    qt_node node;
    qt_value *x, *other;
    qt_activation activation;
    float scale;
} pointwise_node;

static void activation_backward(qt_tape *tape, qt_node *node) {
    pointwise_node *op = (pointwise_node *)node;
    op->activation.y = node->output.gradient;
    op->activation.factor_gradient = op->other ? qt_tape_floats(tape, op->activation.count) : NULL;
    if (tape->failed)
        return;
    QT_RUN(tape->backend, activation_backward, &op->activation);
    qt_tape_pass_gradient(tape, op->x, op->activation.y);
    if (op->other)
        qt_tape_pass_gradient(tape, op->other, op->activation.factor_gradient);
}

static qt_value *activate(qt_tape *tape, const char *name, qt_value *x, qt_activation_kind kind,
                          qt_value *factor, float dropout) {
    pointwise_node *op =
        x ? qt_tape_record_with_output(tape, sizeof *op, name, activation_backward, x->rows, x->width) : NULL;
    if (!op)
        return NULL;
    op->x = x;
    op->other = factor;
    op->activation = (qt_activation){x->rows * x->width,
                                     kind,
                                     x->data,
                                     op->node.output.data,
                                     qt_tape_dropout(tape, dropout),
                                     .factor = factor ? factor->data : NULL};
    QT_RUN(tape->backend, activation, &op->activation);
    return qt_tape_finish(tape, &op->node);
}

qt_value *qt_op_activate(qt_tape *tape, qt_value *x, qt_activation_kind kind, qt_value *factor) {
    return activate(tape, "activation", x, kind, factor, 0);
}

qt_value *qt_op_dropout(qt_tape *tape, qt_value *x, float rate) {
    return tape->pass.dropout && rate > 0 ? activate(tape, "dropout", x, QT_IDENTITY, NULL, rate) : x;
}

qt_value *qt_op_mask(qt_tape *tape, qt_value *x, qt_value *mask) {
    return activate(tape, "dropout", x, QT_IDENTITY, mask, 0);
}

static void scale_backward(qt_tape *tape, qt_node *node) {
    pointwise_node *op = (pointwise_node *)node;
    if (qt_tape_gradient_of(tape, op->x))
        QT_RUN(tape->backend, add_scaled, op->x->rows * op->x->width, op->scale, node->output.gradient,
               op->x->gradient);
    qt_tape_give_back(tape, node->output.gradient);
}

qt_value *qt_op_scale(qt_tape *tape, qt_value *x, float scale) {
    pointwise_node *op =
        x ? qt_tape_record_with_output(tape, sizeof *op, "scaling", scale_backward, x->rows, x->width) : NULL;
    if (!op)
        return NULL;
    *op = (pointwise_node){op->node, x, .scale = scale};
    float *y = op->node.output.data;
    QT_RUN(tape->backend, zero, y, (size_t)(x->rows * x->width) * sizeof *y);
    QT_RUN(tape->backend, add_scaled, x->rows * x->width, scale, x->data, y);
    return qt_tape_finish(tape, &op->node);
}

static void add_backward(qt_tape *tape, qt_node *node) {
    pointwise_node *op = (pointwise_node *)node;
    if (qt_tape_gradient_of(tape, op->other))
        QT_RUN(tape->backend, add_scaled, op->x->rows * op->x->width, op->scale, node->output.gradient,
               op->other->gradient);
    qt_tape_pass_gradient(tape, op->x, node->output.gradient);
}

qt_value *qt_op_add(qt_tape *tape, qt_value *x, float scale, qt_value *other) {
    pointwise_node *op =
        x ? qt_tape_record_with_output(tape, sizeof *op, "sum", add_backward, x->rows, x->width) : NULL;
    if (!op)
        return NULL;
    *op = (pointwise_node){op->node, x, other, .scale = scale};
    float *y = op->node.output.data;
    QT_RUN(tape->backend, copy, y, x->data, (size_t)(x->rows * x->width) * sizeof *y);
    QT_RUN(tape->backend, add_scaled, x->rows * x->width, scale, other->data, y);
    return qt_tape_finish(tape, &op->node);
}

void qt_op_penalise(qt_tape *tape, qt_value *x, float weight) {
    if (x && tape->pass.gradients && qt_tape_gradient_of(tape, x))
        QT_RUN(tape->backend, add_scaled, x->rows * x->width, 2 * weight, x->data, x->gradient);
}
