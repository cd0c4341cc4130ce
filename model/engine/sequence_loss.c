// The losses of heads that score a whole sequence. Each has its gradient at once, so none runs backward.
#include "model/engine/ops.h"

qt_value *qt_op_sequence_loss(qt_tape *tape, qt_value *scores, const qt_sequence_loss *loss, qt_value *onto) {
    qt_node *node = scores ? qt_tape_record(tape, sizeof *node, "loss", NULL, loss->sequences, 2) : NULL;
    if (!node)
        return NULL;
    qt_sequence_loss work = *loss;
    work.columns = loss->kind == QT_LOSS_SPAN ? scores->width : 1; // else each score is a sequence of its own
    work.scores = scores->data;
    work.losses = node->output.data = onto ? onto->data : qt_tape_zeros(tape, 2 * loss->sequences);
    work.gradient = tape->pass.gradients ? qt_tape_floats(tape, scores->rows * scores->width) : NULL;
    if (tape->failed)
        return NULL;
    QT_RUN(tape->backend, sequence_loss, &work);
    if (work.gradient)
        qt_tape_pass_gradient(tape, scores, work.gradient);
    return qt_tape_finish(tape, node);
}
