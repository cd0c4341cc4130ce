// Positions that are computed, not looked up.
#include "model/engine/ops.h"

qt_value *qt_op_sinusoids(qt_tape *tape, const qt_weight *frequencies, qt_sinusoids wanted) {
    wanted.frequency_count = frequencies->columns;
    wanted.frequencies = frequencies->values;
    qt_value *sinusoids = qt_tape_host(tape, sizeof *sinusoids);
    wanted.out = qt_tape_floats(tape, wanted.rows * 2 * frequencies->columns);
    if (!sinusoids || !wanted.out)
        return NULL;
    *sinusoids = (qt_value){wanted.rows, 2 * frequencies->columns, wanted.out, .constant = true};
    QT_RUN(tape->backend, sinusoids, &wanted);
    return sinusoids;
}

typedef struct rotation_node {
    qt_node node;
    qt_value *x;
    qt_rotation rotation;
} rotation_node;

static void rotation_backward(qt_tape *tape, qt_node *node) {
    rotation_node *op = (rotation_node *)node;
    op->rotation.inverse = true;
    op->rotation.x = node->output.gradient;
    QT_RUN(tape->backend, rotate, &op->rotation);
    qt_tape_pass_gradient(tape, op->x, node->output.gradient);
}

qt_value *qt_op_rotate(qt_tape *tape, qt_value *x, int64_t head_width, const qt_value *angles,
                       bool interleaved) {
    rotation_node *op =
        x && angles ? qt_tape_record(tape, sizeof *op, "rotation", rotation_backward, x->rows, x->width)
                    : NULL;
    if (!op)
        return NULL;
    op->x = x;
    op->node.output.data = x->data;
    op->rotation = (qt_rotation){x->rows, x->width / head_width, head_width, angles->width / 2, angles->data,
                                 false,   interleaved,           x->data};
    QT_RUN(tape->backend, rotate, &op->rotation);
    return qt_tape_finish(tape, &op->node);
}
