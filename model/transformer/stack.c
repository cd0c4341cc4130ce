// The forward pass of a stack of transformer blocks, whole or a sublayer at a time.
#include "model/transformer/stack.h"

#include "base/numbers.h"

#include <math.h>

qt_stack_input qt_stack_input_of(qt_tape *tape, const qt_stack *stack, qt_sequences sequences) {
    qt_stack_input input = {.rows = sequences.offsets[sequences.count], .self.sequences = sequences.count};
    int32_t *positions = qt_tape_host(tape, (size_t)input.rows * sizeof *positions);
    int32_t *is_long = stack->longest_short ? qt_tape_integers(tape, input.rows) : NULL;
    for (int32_t s = 0; positions && s < sequences.count; s++) {
        int32_t start = sequences.offsets[s];
        int32_t length = sequences.offsets[s + 1] - start;
        input.self.max_keys = qt_max(input.self.max_keys, length);
        int32_t padding = stack->first_position - 1;
        for (int32_t i = start, next = stack->first_position; i < start + length; i++)
            positions[i] = stack->skips_padding && sequences.ids[i] == padding ? padding : next++;
        for (int32_t i = start; is_long && i < start + length; i++)
            is_long[i] = length > stack->longest_short;
    }
    input.is_long = is_long ? qt_tape_upload(tape, is_long, input.rows) : NULL;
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
    qt_value *made[2];
    if (qt_op_fused(tape, x, &(qt_fusion){.layers = {&layer->k, &layer->v}}, made))
        return (qt_keys_and_values){made[0], made[1]};
    qt_value *k = project(tape, x, &layer->k);
    return (qt_keys_and_values){k, project(tape, x, &layer->v)};
}

static const int32_t *segments_of(qt_tape *tape, const qt_stack_input *input) {
    return input->segments ? input->segments : (const void *)qt_tape_zeros(tape, input->rows);
}

static qt_value *rotary_angles(qt_tape *tape, const qt_rotary *rotary, const qt_stack_input *input) {
    return qt_op_sinusoids(tape, rotary->frequencies,
                           (qt_sinusoids){input->rows, .positions = input->positions,
                                          .amplitude = rotary->amplitude, .frequency_rows = input->is_long});
}

// T5's bucket for a key so far after its query. Near keys have one each, and the other half of the buckets
// grow logarithmically up to `farthest`. An encoder has one set for each direction. The arithmetic is in
// float, as transformers' is.
static int32_t bucket_of(const qt_stack *stack, int64_t distance) {
    int64_t buckets = stack->causal ? stack->bucket_bias->rows : stack->bucket_bias->rows / 2;
    int64_t first = !stack->causal && distance > 0 ? buckets : 0;
    distance = stack->causal ? qt_max(-distance, 0) : qt_max(distance, -distance);
    int64_t exact = buckets / 2;
    if (distance < exact)
        return (int32_t)(first + distance);
    float share = logf((float)distance / (float)exact) / (float)log((double)stack->farthest / (double)exact);
    return (int32_t)(first + qt_min(exact + (int64_t)(share * (float)(buckets - exact)), buckets - 1));
}

// As qt_attention takes it, which is before the scores are scaled.
static qt_value *distance_bias(qt_tape *tape, const qt_stack *stack, int64_t max_keys) {
    int64_t count = 2 * max_keys - 1;
    float scale = stack->layers ? stack->blocks[0].self.scale : 1;
    int32_t *buckets = qt_tape_integers(tape, count);
    for (int64_t i = 0; buckets && i < count; i++)
        buckets[i] = bucket_of(stack, i - (max_keys - 1));
    return qt_op_embed(tape, stack->bucket_bias, qt_tape_upload(tape, buckets, count), count, 1 / scale,
                       NULL);
}

// What every layer's attention reads, if anything: the sinusoids of each row's position, or the sinusoids or
// the bias of every distance.
static qt_value *position_sinusoids(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input) {
    if (stack->rotary.frequencies)
        return rotary_angles(tape, &stack->rotary, input);
    if (stack->bucket_bias)
        return distance_bias(tape, stack, input->self.max_keys);
    if (!stack->distance_frequencies)
        return NULL;
    int64_t count = 2 * input->self.max_keys - 1;
    int64_t farthest = stack->farthest ? stack->farthest : count;
    int32_t *distances = qt_tape_host(tape, (size_t)count * sizeof *distances);
    for (int64_t i = 0; distances && i < count; i++)
        distances[i] = (int32_t)qt_max(-farthest, qt_min(input->self.max_keys - 1 - i, farthest));
    qt_value *sinusoids = qt_op_sinusoids(
        tape, stack->distance_frequencies,
        (qt_sinusoids){count, .positions = qt_tape_upload(tape, distances, count), .amplitude = 1});
    // One mask for the batch, so that each layer projects the distances once and not once per sequence.
    sinusoids = qt_op_norm(tape, sinusoids, NULL, stack->embedding_dropout, NULL);
    if (sinusoids)
        sinusoids->constant = true;
    return sinusoids;
}

static qt_value *embed(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input) {
    tape->layer = stack->tokens->name;
    qt_value *x = qt_op_embed(tape, stack->tokens, input->ids, input->rows, stack->token_scale, NULL);
    for (size_t i = 0; i < QT_COUNT(stack->before_positions); i++)
        x = project(tape, x, &stack->before_positions[i]);
    if (stack->segments && (input->segments || stack->segments != stack->tokens))
        x = qt_op_embed(tape, stack->segments, segments_of(tape, input), input->rows, 1, x);
    if (stack->positions)
        x = qt_op_embed(tape, stack->positions, input->positions, input->rows, 1, x);
    x = qt_op_norm(tape, x, NULL, 0, &stack->embedding_norm);
    x = qt_op_norm(tape, x, NULL, stack->embedding_dropout, NULL);
    return project(tape, x, &stack->after_embedding);
}

typedef struct residual_stream {
    qt_value *value;
    bool may_change; // nothing reads it after this sublayer
} residual_stream;

// A sublayer f gives x + f(norm(x)) with pre-norm, and norm(x + f(x)) with post-norm.
static qt_value *enter_sublayer(qt_tape *tape, const qt_stack *stack, residual_stream x,
                                const qt_layer_norm *norm) {
    return stack->pre_norm ? qt_op_norm(tape, x.value, NULL, 0, norm) : x.value;
}

// `inner` is f before its output projection.
static qt_value *leave_sublayer(qt_tape *tape, const qt_stack *stack, residual_stream x, qt_value *inner,
                                const qt_linear *out, float dropout, const qt_layer_norm *norm,
                                const qt_layer_norm *result_norm) {
    norm = stack->pre_norm ? NULL : norm;
    if (result_norm->gain)
        return qt_op_norm(tape, qt_op_norm(tape, project(tape, inner, out), NULL, 0, result_norm), x.value,
                          dropout, norm);
    qt_value *sum = NULL;
    if (x.may_change && out->weight && qt_op_fused(tape, inner, &(qt_fusion){{out}, .onto = x.value}, &sum))
        return qt_op_norm(tape, sum, NULL, 0, norm);
    // A norm adds the residual in its own pass.
    if (!norm && out->weight)
        return qt_op_residual_linear(tape, inner, out, dropout, x.value);
    return qt_op_norm(tape, project(tape, inner, out), x.value, dropout, norm);
}

// What one attention reads. A cache stands in for the keys and values.
typedef struct attention_inputs {
    qt_value *q;
    qt_keys_and_values keys;
    const qt_kv_cache *cache;
    qt_value *sinusoids; // of the distances, for relative attention
    qt_value *bias;      // likewise, for T5's
} attention_inputs;

// The codes of a weight that holds all three projections cannot be cut apart, so its product is.
static attention_inputs project_all(qt_tape *tape, const qt_stack *stack, const qt_attention_layer *layer,
                                    qt_value *x) {
    const qt_weight *weight = layer->q.weight;
    attention_inputs made = {0};
    if (layer->q_yields_all || (weight->parts && weight->coded.kind)) {
        int64_t width = stack->heads * stack->head_width;
        int64_t key_width = stack->key_heads * stack->head_width;
        qt_value *all = project(tape, x, &layer->q);
        made.keys.k = qt_op_columns(tape, all, width, key_width);
        made.keys.v = qt_op_columns(tape, all, width + key_width, key_width);
        made.q = qt_op_columns(tape, all, 0, width);
        return made;
    }
    qt_value *fused[3];
    if (qt_op_fused(tape, x, &(qt_fusion){.layers = {&layer->q, &layer->k, &layer->v}}, fused))
        return (attention_inputs){fused[0], .keys = {fused[1], fused[2]}};
    made.keys = qt_project_keys_and_values(tape, layer, x);
    made.q = project(tape, x, &layer->q);
    return made;
}

static qt_value *attend(qt_tape *tape, const qt_stack *stack, const qt_attention_layer *layer,
                        const attention_inputs *in, qt_attention layout) {
    layout.heads = stack->heads;
    layout.head_width = stack->head_width;
    layout.scale = layer->scale > 0 ? layer->scale : 1 / sqrtf((float)layout.head_width);
    layout.cap = stack->score_cap;
    tape->layer = layer->name;
    if (in->cache) {
        layout.distance_bias = in->bias ? in->bias->data : NULL;
        return qt_op_cached_attention(tape, in->q, in->cache, &layout);
    }
    if (in->bias)
        return qt_op_biased_attention(tape, in->q, in->keys.k, in->keys.v, in->bias, &layout,
                                      stack->attention_dropout);
    qt_value *distances =
        layer->relative.positions.weight ? project(tape, in->sinusoids, &layer->relative.positions) : NULL;
    return qt_op_relative_attention(tape, in->q, in->keys.k, in->keys.v, distances, &layer->relative, &layout,
                                    stack->attention_dropout);
}

static qt_value *norm_and_rotate(qt_tape *tape, const qt_stack *stack, qt_value *heads,
                                 const qt_layer_norm *norm, const qt_value *sinusoids) {
    heads = qt_op_norm(tape, heads, NULL, 0, norm);
    return stack->rotary.frequencies
               ? qt_op_rotate(tape, heads, stack->head_width, sinusoids, stack->interleaves_rotary)
               : heads;
}

static qt_value *self_attention(qt_tape *tape, const qt_stack *stack, int64_t index,
                                const qt_stack_input *input, qt_value *sinusoids, residual_stream x) {
    const qt_attention_layer *layer = &stack->blocks[index].self;
    attention_inputs in = project_all(tape, stack, layer, enter_sublayer(tape, stack, x, &layer->norm));
    tape->layer = layer->name;
    if (layer->rotary.frequencies)
        sinusoids = rotary_angles(tape, &layer->rotary, input);
    in.keys.k = norm_and_rotate(tape, stack, in.keys.k, &layer->k_norm, sinusoids);
    in.q = norm_and_rotate(tape, stack, in.q, &layer->q_norm, sinusoids);
    in.sinusoids = sinusoids;
    in.bias = stack->bucket_bias ? sinusoids : NULL;
    qt_attention layout = input->self;
    layout.causal = stack->causal;
    if (layer->slides) {
        layout.window = stack->window;
        layout.key_rows = input->window_rows;
    }
    if (stack->distance_frequencies)
        layout.segments = segments_of(tape, input);
    if (input->cache) {
        in.cache = &input->cache[index];
        qt_op_cache(tape, in.cache, layer->slides ? input->window_places : input->cache_places, in.keys.k,
                    in.keys.v);
    }
    // The other rows have now given the cache all that they will.
    if (input->last_rows && index == stack->layers - 1) {
        x.value = qt_op_select(tape, x.value, input->last_rows, layout.sequences);
        in.q = qt_op_select(tape, in.q, input->last_rows, layout.sequences);
        layout.query_offsets = input->counting;
        layout.max_queries = 1;
    }
    return leave_sublayer(tape, stack, x, attend(tape, stack, layer, &in, layout), &layer->out,
                          stack->attended_dropout, &layer->norm, &layer->result_norm);
}

static qt_value *cross_attention(qt_tape *tape, const qt_stack *stack, int64_t index,
                                 const qt_stack_input *input, residual_stream x) {
    const qt_attention_layer *layer = &stack->blocks[index].cross;
    qt_value *inner = enter_sublayer(tape, stack, x, &layer->norm);
    attention_inputs in = {0};
    if (input->projected_memory)
        in.cache = &input->projected_memory[index];
    else
        in.keys = qt_project_keys_and_values(tape, layer, input->memory);
    in.q = project(tape, inner, &layer->q);
    return leave_sublayer(tape, stack, x, attend(tape, stack, layer, &in, input->cross), &layer->out,
                          stack->attended_dropout, &layer->norm, &layer->result_norm);
}

static qt_value *expand(qt_tape *tape, const qt_stack *stack, const qt_block *block, qt_value *x) {
    if (block->gate_and_up.weight) {
        int64_t width = block->gate_and_up.weight->rows / 2;
        qt_value *both = project(tape, x, &block->gate_and_up);
        qt_value *up = qt_op_columns(tape, both, width, width);
        qt_value *product = qt_op_activate(tape, qt_op_columns(tape, both, 0, width), stack->activation, up);
        return qt_op_dropout(tape, product, stack->activation_dropout);
    }
    return qt_expand(tape, &block->gate, &block->up, stack->activation, stack->activation_dropout, x);
}

static qt_value *feed_forward(qt_tape *tape, const qt_stack *stack, const qt_block *block,
                              residual_stream x) {
    const qt_weight *router = block->experts.router.weight;
    tape->layer = router ? router->name : block->down.weight->name;
    qt_value *inner = enter_sublayer(tape, stack, x, &block->feed_forward_norm);
    inner = router ? qt_experts_forward(tape, &block->experts, inner) : expand(tape, stack, block, inner);
    return leave_sublayer(tape, stack, x, inner, &block->down, stack->dropout, &block->feed_forward_norm,
                          &block->feed_forward_result_norm);
}

typedef struct step_place {
    enum { EMBEDDING, SELF, CROSS, FEED_FORWARD, FINISH } kind;
    int64_t block;
} step_place;

static int64_t steps_per_block(const qt_stack *stack) {
    return stack->layers && stack->blocks[0].cross.q.weight ? 3 : 2;
}

int64_t qt_stack_step_count(const qt_stack *stack) {
    return 2 + stack->layers * steps_per_block(stack);
}

static step_place place_of(const qt_stack *stack, int64_t step) {
    if (step == 0 || step == qt_stack_step_count(stack) - 1)
        return (step_place){step ? FINISH : EMBEDDING, 0};
    int64_t per_block = steps_per_block(stack);
    int64_t within = (step - 1) % per_block;
    int64_t block = (step - 1) / per_block;
    if (within == 0)
        return (step_place){SELF, block};
    return (step_place){within == per_block - 1 ? FEED_FORWARD : CROSS, block};
}

typedef struct sublayer_end {
    const qt_linear *out; // NULL unless the step is a sublayer
    float dropout;
    const qt_layer_norm *norm, *result_norm;
} sublayer_end;

static sublayer_end end_of(const qt_stack *stack, int64_t step) {
    step_place place = place_of(stack, step);
    if (place.kind == EMBEDDING || place.kind == FINISH)
        return (sublayer_end){0};
    const qt_block *block = &stack->blocks[place.block];
    if (place.kind == FEED_FORWARD)
        return (sublayer_end){&block->down, stack->dropout, &block->feed_forward_norm,
                              &block->feed_forward_result_norm};
    const qt_attention_layer *layer = place.kind == SELF ? &block->self : &block->cross;
    return (sublayer_end){&layer->out, stack->attended_dropout, &layer->norm, &layer->result_norm};
}

const qt_weight *qt_stack_step_output_projection(const qt_stack *stack, int64_t step) {
    sublayer_end end = end_of(stack, step);
    return end.out && !end.result_norm->gain ? end.out->weight : NULL;
}

qt_value *qt_stack_finish_step(qt_tape *tape, const qt_stack *stack, int64_t step, qt_value *x,
                               qt_value *inner) {
    sublayer_end end = end_of(stack, step);
    return end.out ? leave_sublayer(tape, stack, (residual_stream){x, false}, inner, end.out, end.dropout,
                                    end.norm, end.result_norm)
                   : NULL;
}

const qt_experts *qt_stack_step_experts(const qt_stack *stack, int64_t step) {
    step_place place = place_of(stack, step);
    const qt_experts *experts = place.kind == FEED_FORWARD ? &stack->blocks[place.block].experts : NULL;
    return experts && experts->router.weight ? experts : NULL;
}

static qt_value *run_step(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input,
                          qt_value *sinusoids, step_place place, residual_stream x) {
    switch (place.kind) {
    case EMBEDDING:
        return embed(tape, stack, input);
    case SELF:
        return self_attention(tape, stack, place.block, input, sinusoids, x);
    case CROSS:
        return cross_attention(tape, stack, place.block, input, x);
    case FEED_FORWARD:
        return feed_forward(tape, stack, &stack->blocks[place.block], x);
    case FINISH:
        break;
    }
    qt_value *y =
        project(tape, qt_op_norm(tape, x.value, NULL, 0, &stack->final_norm), &stack->final_projection);
    if (stack->output_scale != 1)
        y = qt_op_scale(tape, y, stack->output_scale);
    return qt_op_norm(tape, y, NULL, stack->final_dropout, NULL);
}

qt_value *qt_stack_step(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input, int64_t step,
                        qt_value *x) {
    step_place place = place_of(stack, step);
    return run_step(tape, stack, input, place.kind == SELF ? position_sinusoids(tape, stack, input) : NULL,
                    place, (residual_stream){x, false});
}

qt_value *qt_stack_forward(qt_tape *tape, const qt_stack *stack, const qt_stack_input *input) {
    qt_value *sinusoids = position_sinusoids(tape, stack, input);
    int64_t mark = qt_tape_mark(tape);
    qt_value *x = NULL;
    for (int64_t step = 0; step < qt_stack_step_count(stack); step++) {
        x = run_step(tape, stack, input, sinusoids, place_of(stack, step), (residual_stream){x, true});
        qt_tape_forget(tape, mark, x);
    }
    return x;
}
