// Products with coded weights that share their input and take their epilogue with them, in one call.
#include "model/engine/ops.h"
#include "model/engine/rounded_inputs.h"

static bool can_fuse(const qt_tape *tape, const qt_fusion *fusion) {
    if (tape->failed || tape->pass.gradients || tape->pass.dropout || tape->observer)
        return false;
    for (int i = 0; i < QT_CODED_MOST_OUTPUTS && fusion->layers[i]; i++) {
        const qt_weight *weight = fusion->layers[i]->weight;
        if (!weight->coded.kind || weight->parts || qt_rounds_inputs(weight))
            return false;
    }
    return true;
}

static qt_node *record(qt_tape *tape, const qt_weight *weight, int64_t rows, const qt_value *onto) {
    qt_node *node = qt_tape_record(tape, sizeof *node, "product", NULL, rows, weight->rows);
    if (node) {
        node->layer = weight->name;
        node->output.data = onto ? onto->data : qt_tape_floats(tape, rows * weight->rows);
    }
    return node;
}

bool qt_op_fused(qt_tape *tape, const qt_value *x, const qt_fusion *fusion, qt_value **outputs) {
    if (!can_fuse(tape, fusion))
        return false;
    qt_coded_product product = {x->rows, x->data, .activation = fusion->activation, .gated = fusion->gated};
    qt_node *nodes[QT_CODED_MOST_OUTPUTS] = {0};
    for (int i = 0; i < QT_CODED_MOST_OUTPUTS && fusion->layers[i]; i++) {
        const qt_linear *layer = fusion->layers[i];
        nodes[i] = fusion->gated && i ? NULL : record(tape, layer->weight, x->rows, fusion->onto);
        product.outputs[product.output_count++] =
            (qt_coded_output){layer->weight->coded, layer->bias ? layer->bias->values : NULL,
                              nodes[i] ? nodes[i]->output.data : NULL, fusion->onto != NULL};
        tape->backend->flops += 2 * (double)(x->rows * x->width) * (double)layer->weight->rows;
    }
    if (tape->failed)
        return false;
    QT_RUN(tape->backend, coded_product, &product);
    for (int i = 0; i < QT_CODED_MOST_OUTPUTS && nodes[i]; i++)
        outputs[i] = qt_tape_finish(tape, nodes[i]);
    return true;
}
