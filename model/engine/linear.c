// Products with a weight: a linear layer, and the output layer with its loss.
#include "base/numbers.h"
#include "model/engine/ops.h"
#include "model/engine/rounded_inputs.h"

#include <assert.h>

enum { LOGIT_TILE_FLOATS = 4 << 20, LEAST_TILE_ROWS = 256 };

// The layer's share of its tensors.
typedef struct operands {
    int64_t rows, columns;
    qt_matrix values;
    const float *bias;
    float *gradient, *bias_gradient;
} operands;

static float *advance(float *values, int64_t count) {
    return values ? values + count : NULL;
}

static int64_t output_width(const qt_linear *layer) {
    const qt_weight *w = layer->weight;
    return w->parts && !w->coded.kind ? w->rows / w->parts : w->rows;
}

static operands operands_of(const qt_backend *backend, const qt_linear *layer) {
    const qt_weight *w = layer->weight;
    int64_t rows = output_width(layer);
    int64_t first = layer->part * rows;
    bool in_halves = backend->precision != QT_FLOAT32 && w->halves.data;
    return (operands){.rows = rows,
                      .columns = w->columns,
                      .values = in_halves ? qt_corner(w->halves, first, 0)
                                          : qt_rows(advance(w->values, first * w->columns), w->columns),
                      .bias = layer->bias ? advance(layer->bias->values, first) : NULL,
                      .gradient = advance(w->gradient, first * w->columns),
                      .bias_gradient = layer->bias ? advance(layer->bias->gradient, first) : NULL};
}

// x[rows, width] in the type that this pass multiplies. A cast lies in the tape's memory.
static qt_matrix as_operand(qt_tape *tape, const float *x, int64_t rows, int64_t width) {
    qt_cast cast = {rows, width, x, .type = qt_operand_type(tape->backend, tape->backend->precision)};
    if (cast.type == QT_FLOAT32)
        return qt_rows(x, width);
    int64_t words = rows * qt_cast_stride(width) / 2;
    float *memory = qt_tape_floats(tape, words + 1);
    if (!memory)
        return qt_rows(x, width);
    cast.to = (uint16_t *)memory;
    cast.peak = cast.type == QT_FLOAT16 ? memory + words : NULL;
    QT_RUN(tape->backend, cast, &cast);
    return qt_cast_result(&cast);
}

// A value is cast once, for all the products that read it in either pass.
static qt_matrix value_as_operand(qt_tape *tape, qt_value *x) {
    if (x->halves.data)
        return x->halves;
    qt_matrix operand = as_operand(tape, x->data, x->rows, x->width);
    if (operand.type != QT_FLOAT32)
        x->halves = operand;
    return operand;
}

// Rounded `inputs` are multiplied as they are.
static qt_matrix inputs_as_operand(qt_tape *tape, const qt_linear *layer, qt_value *x, const float *inputs) {
    return inputs == x->data && !layer->weight->coded.kind ? value_as_operand(tape, x)
                                                           : qt_rows(inputs, x->width);
}

static bool announce(qt_tape *tape, const qt_linear *layer, const qt_value *x, const float *gradient) {
    int64_t outputs = output_width(layer);
    qt_tape_claim(tape, layer->bias);
    return qt_tape_announce(tape, (qt_use){layer->weight, x->rows, x->data, layer->part * outputs, outputs,
                                           .gradient = gradient});
}

static bool does_nothing(const qt_activation *activation) {
    return activation->kind == QT_IDENTITY && activation->dropout.rate == 0 && !activation->factor &&
           !activation->residual;
}

// y = x W^T + b, and then the epilogue on y, unless it is NULL.
static void forward(qt_backend *backend, const qt_linear *layer, int64_t rows, qt_matrix x, float *y,
                    const qt_activation *epilogue) {
    const operands w = operands_of(backend, layer);
    const char *packed = layer->weight->packed;
    backend->flops += 2 * (double)(rows * w.rows) * (double)w.columns;
    // A ReLU is applied while the sums are still in registers.
    qt_activation rest = epilogue ? *epilogue : (qt_activation){0};
    bool relu = rest.kind == QT_RELU;
    rest.kind = relu ? QT_IDENTITY : rest.kind;
    if (layer->weight->coded.kind) {
        assert(layer->part == 0);
        QT_RUN(backend, coded_product,
               &(qt_coded_product){rows,
                                   x.data,
                                   1,
                                   {{layer->weight->coded, w.bias, y, false}},
                                   .activation = relu ? QT_RELU : QT_IDENTITY});
        if (!does_nothing(&rest))
            QT_RUN(backend, activation, &rest);
        return;
    }
    if (packed)
        packed += (size_t)layer->part * qt_weight_packed_stride(backend, layer->weight);
    QT_RUN(backend, gemm,
           &(qt_gemm){.m = rows,
                      .n = w.rows,
                      .k = w.columns,
                      .a = x,
                      .b = qt_flipped(w.values),
                      .packed_b = packed,
                      .bias = w.bias,
                      .c = y,
                      .c_stride = w.rows,
                      .relu = relu,
                      .epilogue = does_nothing(&rest) ? NULL : &rest});
}

// dx (+)= dy W;  dW += dy^T x;  db += the sum of dy's rows
static void backward(qt_tape *tape, const qt_linear *layer, int64_t rows, qt_matrix x, const float *gradient,
                     bool accumulate, float *dx) {
    qt_backend *backend = tape->backend;
    const operands w = operands_of(backend, layer);
    int products = (w.gradient ? 1 : 0) + (dx ? 1 : 0);
    backend->flops += 2 * (double)(rows * w.rows) * (double)w.columns * products;
    qt_matrix dy = products ? as_operand(tape, gradient, rows, w.rows) : qt_rows(gradient, w.rows);
    QT_RUN(backend, linear_backward,
           &(qt_linear_gradients){rows, w.columns, w.rows, x, w.values, dy, gradient, dx, w.gradient,
                                  w.bias_gradient, accumulate});
    if (dy.data != gradient)
        qt_tape_give_back(tape, dy.data);
}

typedef struct linear_node {
    qt_node node;
    qt_value *x, *factor, *residual;
    qt_linear layer;
    qt_activation activation;
} linear_node;

// The gradient of the product itself. That of the output is used up, unless a residual needs it.
static float *undo_epilogue(qt_tape *tape, linear_node *op) {
    float *gradient = op->node.output.gradient;
    qt_activation epilogue = op->activation;
    epilogue.residual = NULL;
    if (does_nothing(&epilogue))
        return gradient;
    epilogue.y = op->residual ? qt_tape_floats(tape, epilogue.count) : gradient;
    epilogue.factor_gradient = op->factor ? qt_tape_floats(tape, epilogue.count) : NULL;
    if (tape->failed)
        return NULL;
    if (op->residual) { // there is only a dropout, which is its own backward pass
        epilogue.x = gradient;
        QT_RUN(tape->backend, activation, &epilogue);
    } else {
        QT_RUN(tape->backend, activation_backward, &epilogue);
    }
    if (op->factor)
        qt_tape_pass_gradient(tape, op->factor, epilogue.factor_gradient);
    return epilogue.y;
}

static void linear_backward(qt_tape *tape, qt_node *node) {
    linear_node *op = (linear_node *)node;
    qt_value *x = op->x;
    bool accumulate = x->gradient != NULL;
    if (!accumulate && !x->constant)
        x->gradient = qt_tape_floats(tape, x->rows * x->width);
    float *dy = undo_epilogue(tape, op);
    if (tape->failed || !announce(tape, &op->layer, x, dy))
        return;
    backward(tape, &op->layer, x->rows, value_as_operand(tape, x), dy, accumulate, x->gradient);
    if (!op->residual || dy != node->output.gradient)
        qt_tape_give_back(tape, dy);
    if (op->residual)
        qt_tape_pass_gradient(tape, op->residual, node->output.gradient);
}

// residual? + dropout(activation(x W^T + b) factor?). With a residual there is no activation and no factor.
static qt_value *linear(qt_tape *tape, qt_value *x, const qt_linear *layer, qt_activation_kind activation,
                        qt_value *factor, float dropout, qt_value *residual) {
    int64_t width = output_width(layer);
    linear_node *op = x ? qt_tape_record(tape, sizeof *op, "product", linear_backward, x->rows, width) : NULL;
    if (!op || !announce(tape, layer, x, NULL))
        return NULL;
    int64_t count = x->rows * width;
    if (layer->cap > 0)
        activation = QT_TANH;
    // The slope of a ReLU can be read from its output, so only the other functions keep their input.
    bool keeps_input =
        tape->pass.gradients && (factor || (activation != QT_RELU && activation != QT_IDENTITY));
    float *product = qt_tape_floats(tape, count);
    float *y = op->node.output.data = keeps_input ? qt_tape_floats(tape, count) : product;
    const float *inputs = qt_rounded_inputs(tape, layer->weight, x);
    if (tape->failed)
        return NULL;
    op->node.layer = layer->weight->name;
    op->x = x;
    op->layer = *layer;
    op->factor = factor;
    op->residual = residual;
    op->activation = (qt_activation){count,
                                     activation,
                                     product,
                                     y,
                                     qt_tape_dropout(tape, dropout),
                                     .factor = factor ? factor->data : NULL,
                                     .residual = residual ? residual->data : NULL,
                                     .cap = layer->cap};
    forward(tape->backend, layer, x->rows, inputs_as_operand(tape, layer, x, inputs), product,
            &op->activation);
    if (inputs != x->data)
        qt_tape_give_back(tape, inputs);
    return qt_tape_finish(tape, &op->node);
}

qt_value *qt_op_linear(qt_tape *tape, qt_value *x, const qt_linear *layer, qt_activation_kind activation,
                       float dropout) {
    return linear(tape, x, layer, activation, NULL, dropout, NULL);
}

qt_value *qt_op_gated_linear(qt_tape *tape, qt_value *x, const qt_linear *layer,
                             qt_activation_kind activation, qt_value *factor, float dropout) {
    return linear(tape, x, layer, activation, factor, dropout, NULL);
}

qt_value *qt_op_residual_linear(qt_tape *tape, qt_value *x, const qt_linear *layer, float dropout,
                                qt_value *residual) {
    return linear(tape, x, layer, QT_IDENTITY, NULL, dropout, residual);
}

// The epilogue of an output layer, from its product to its logits.
static qt_activation capping(const qt_linear *layer, int64_t rows, const float *product, float *logits) {
    return (qt_activation){rows * layer->weight->rows, layer->cap > 0 ? QT_TANH : QT_IDENTITY, product,
                           logits, .cap = layer->cap};
}

// Knowledge distillation. With the student's p, the teacher's q and the target y, the gradient p - y becomes
// p - (1 - share) y - share q. That is p - y less a share of the teacher's own gradient, q - y.
static void distil(qt_tape *tape, const qt_teaching *teaching, int64_t first, qt_cross_entropy own) {
    qt_cross_entropy theirs = own;
    theirs.logits = qt_tape_floats(tape, own.rows * own.classes);
    theirs.losses = qt_tape_floats(tape, own.rows * 2);
    if (tape->failed)
        return;
    const qt_value *features = teaching->features;
    qt_activation cap = capping(teaching->layer, own.rows, theirs.logits, theirs.logits);
    forward(tape->backend, teaching->layer, own.rows,
            qt_rows(features->data + first * features->width, features->width), theirs.logits, &cap);
    QT_RUN(tape->backend, cross_entropy, &theirs);
    QT_RUN(tape->backend, add_scaled, own.rows * own.classes, -teaching->share, theirs.logits, own.logits);
    qt_tape_give_back(tape, theirs.logits);
    qt_tape_give_back(tape, theirs.losses);
}

qt_value *qt_op_output_loss(qt_tape *tape, qt_value *x, const qt_linear *layer, const int32_t *targets,
                            float smoothing, const qt_teaching *teaching) {
    qt_node *node = x ? qt_tape_record(tape, sizeof *node, "loss", NULL, x->rows, 2) : NULL;
    if (!node || !announce(tape, layer, x, NULL))
        return NULL;
    node->layer = layer->weight->name;
    int64_t classes = layer->weight->rows;
    int64_t tiles = qt_ceil_div(x->rows, qt_max(LEAST_TILE_ROWS, LOGIT_TILE_FLOATS / classes));
    int64_t tile_rows = qt_ceil_div(x->rows, tiles);
    float *losses = node->output.data = qt_tape_floats(tape, x->rows * 2);
    float *logits = qt_tape_floats(tape, tile_rows * classes);
    float *dx = tape->pass.gradients ? qt_tape_floats(tape, x->rows * x->width) : NULL;
    float *product = dx && layer->cap > 0 ? qt_tape_floats(tape, tile_rows * classes) : logits;
    const float *inputs = qt_rounded_inputs(tape, layer->weight, x);
    if (tape->failed)
        return NULL;
    qt_matrix operand = inputs_as_operand(tape, layer, x, inputs);
    // The backward pass runs here, while the tile's logits exist.
    for (int64_t first = 0; first < x->rows; first += tile_rows) {
        int64_t rows = qt_min(tile_rows, x->rows - first);
        qt_matrix tile = qt_corner(operand, first, 0);
        qt_activation cap = capping(layer, rows, product, logits);
        forward(tape->backend, layer, rows, tile, product, &cap);
        qt_cross_entropy loss = {rows,       classes,           logits, targets + first, smoothing,
                                 dx != NULL, losses + 2 * first};
        QT_RUN(tape->backend, cross_entropy, &loss);
        if (dx && teaching)
            distil(tape, teaching, first, loss);
        if (product != logits)
            QT_RUN(tape->backend, activation_backward, &cap);
        if (dx)
            backward(tape, layer, rows, tile, logits, false, dx + first * x->width);
    }
    qt_tape_give_back(tape, logits);
    if (product != logits)
        qt_tape_give_back(tape, product);
    if (dx)
        qt_tape_pass_gradient(tape, x, dx);
    return qt_tape_finish(tape, node);
}
