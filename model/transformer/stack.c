#include "model/transformer/stack.h"

#include "base/numbers.h"

#include <math.h>

qt_stack_input qt_stack_input_of(qt_tape *tape, const qt_stack *stack, qt_sequences sequences) {
    qt_stack_input input = {.rows = sequences.offsets[sequences.count], .self.sequences = sequences.count};
    int32_t *positions = qt_tape_host(tape, (size_t)input.rows * sizeof *positions);
    for (int32_t s = 0; positions && s < sequences.count; s++) {
        int32_t start = sequences.offsets[s];
        int32_t length = sequences.offsets[s + 1] - start;
        input.self.max_keys = qt_max(input.self.max_keys, length);
        for (int32_t i = 0; i < length; i++)
            positions[start + i] = stack->first_position + i;
    }
    input.ids = qt_tape_upload(tape, sequences.ids, input.rows);
    input.positions = qt_tape_upload(tape, positions, input.rows);
    const int32_t *offsets = qt_tape_upload(tape, sequences.offsets, sequences.count + 1);
    input.self.query_offsets = input.self.key_starts = offsets;
    input.self.key_ends = offsets ? offsets + 1 : NULL;
    return input;
}

static qt_value *project(qt_tape *tape, qt_value *x, const qt_linear *layer) {
    return layer->weight ? qt_op_linear(tape, x, layer, QT_IDENTITY, 0) : x;
}

qt_keys_and_values qt_project_keys_and_values(qt_tape *tape, const qt_attention_layer *layer, qt_value *x) {
    qt_value *k = project(tape, x, &layer->k);
    return (qt_keys_and_values){k, project(tape, x, &layer->v)};
}

static qt_value *embed(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input) {
    tape->layer = stack->tokens->name;
    qt_value *x = qt_op_embed(tape, stack->tokens, input->ids, input->rows, stack->token_scale, NULL);
    for (size_t i = 0; i < QT_COUNT(stack->before_positions); i++)
        x = project(tape, x, &stack->before_positions[i]);
    if (stack->positions)
        x = qt_op_embed(tape, stack->positions, input->positions, input->rows, 1, x);
    x = qt_op_norm(tape, x, NULL, 0, &stack->embedding_norm);
    x = qt_op_norm(tape, x, NULL, stack->dropout, NULL);
    return project(tape, x, &stack->after_embedding);
}

// A sublayer f is x + f(norm(x)) before the norm, and norm(x + f(x)) after it.
static qt_value *enter_sublayer(qt_tape *tape, const qt_stack *stack, qt_value *x,
                                const qt_layer_norm *norm) {
    return stack->pre_norm ? qt_op_norm(tape, x, NULL, 0, norm) : x;
}

static qt_value *leave_sublayer(qt_tape *tape, const qt_stack *stack, qt_value *x, qt_value *change,
                                const qt_layer_norm *norm) {
    return qt_op_norm(tape, change, x, stack->dropout, stack->pre_norm ? NULL : norm);
}

static qt_value *attend(qt_tape *tape, const qt_stack *stack, const qt_attention_layer *layer, qt_value *x,
                        qt_keys_and_values keys, qt_attention layout) {
    layout.heads = stack->heads;
    layout.head_width = stack->width / stack->heads;
    layout.scale = 1 / sqrtf((float)layout.head_width);
    tape->layer = layer->name;
    qt_value *q = project(tape, x, &layer->q);
    return project(tape, qt_op_attention(tape, q, keys.k, keys.v, &layout, stack->attention_dropout),
                   &layer->out);
}

static qt_value *append_rows(qt_tape *tape, qt_value *cache, int64_t at, const qt_value *rows) {
    if (!rows)
        return NULL;
    QT_RUN(tape->backend, copy, cache->data + at * rows->width, rows->data,
           (size_t)(rows->rows * rows->width) * sizeof(float));
    return cache;
}

static qt_value *self_attention(qt_tape *tape, const qt_stack *stack, int64_t index,
                                const qt_stack_input *input, qt_value *x) {
    const qt_attention_layer *layer = &stack->blocks[index].self;
    qt_value *inner = enter_sublayer(tape, stack, x, &layer->norm);
    qt_keys_and_values keys = qt_project_keys_and_values(tape, layer, inner);
    if (input->cache) {
        keys.k = append_rows(tape, input->cache[index].k, input->cached_rows, keys.k);
        keys.v = append_rows(tape, input->cache[index].v, input->cached_rows, keys.v);
    }
    qt_attention layout = input->self;
    layout.causal = stack->causal;
    return leave_sublayer(tape, stack, x, attend(tape, stack, layer, inner, keys, layout), &layer->norm);
}

static qt_value *cross_attention(qt_tape *tape, const qt_stack *stack, int64_t index,
                                 const qt_stack_input *input, qt_value *x) {
    const qt_attention_layer *layer = &stack->blocks[index].cross;
    qt_value *inner = enter_sublayer(tape, stack, x, &layer->norm);
    qt_keys_and_values keys = input->projected_memory
                                  ? input->projected_memory[index]
                                  : qt_project_keys_and_values(tape, layer, input->memory);
    return leave_sublayer(tape, stack, x, attend(tape, stack, layer, inner, keys, input->cross),
                          &layer->norm);
}

static qt_value *feed_forward(qt_tape *tape, const qt_stack *stack, const qt_block *block, qt_value *x) {
    tape->layer = block->down.weight->name;
    qt_value *inner = enter_sublayer(tape, stack, x, &block->feed_forward_norm);
    inner = qt_op_linear(tape, inner, &block->up, stack->activation, stack->activation_dropout);
    return leave_sublayer(tape, stack, x, project(tape, inner, &block->down), &block->feed_forward_norm);
}

qt_value *qt_stack_forward(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input) {
    int64_t mark = qt_tape_mark(tape);
    qt_value *x = embed(tape, stack, input);
    for (int64_t index = 0; index < stack->layers; index++) {
        x = self_attention(tape, stack, index, input, x);
        if (stack->blocks[index].cross.q.weight)
            x = cross_attention(tape, stack, index, input, x);
        qt_tape_forget(tape, mark, x);
        x = feed_forward(tape, stack, &stack->blocks[index], x);
        qt_tape_forget(tape, mark, x);
    }
    return project(tape, qt_op_norm(tape, x, NULL, 0, &stack->final_norm), &stack->final_projection);
}
