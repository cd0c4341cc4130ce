// Configures the stacks and the head from an architecture's hyperparameters, and puts each layer in its
// place.
#include "model/binder.h"

#include "base/numbers.h"
#include "families/experts.h"

#include <math.h>

// fairseq's positions: all sines, then all cosines. The arithmetic is in float, as fairseq's is.
static void fill_sinusoids(const void *user, float *values, int64_t rows, int64_t columns) {
    (void)user;
    int64_t half = columns / 2;
    float decay = half > 1 ? (float)(log(10000) / (double)(half - 1)) : 0;
    for (int64_t i = 0; i < half; i++) {
        float frequency = expf(-(float)i * decay);
        for (int64_t position = 0; position < rows; position++) {
            values[position * columns + i] = sinf((float)position * frequency);
            values[position * columns + half + i] = cosf((float)position * frequency);
        }
    }
}

// Marian's: likewise, with the frequencies 10000^(-2 i / columns), and in double.
static void fill_vaswani_sinusoids(const void *user, float *values, int64_t rows, int64_t columns) {
    (void)user;
    int64_t sines = (columns + 1) / 2;
    for (int64_t column = 0; column < columns; column++) {
        double period = pow(10000, 2 * (double)(column % sines) / (double)columns);
        for (int64_t position = 0; position < rows; position++) {
            double angle = (double)position / period;
            values[position * columns + column] = (float)(column < sines ? sin(angle) : cos(angle));
        }
    }
}

static void fill_frequencies(const void *user, float *values, int64_t rows, int64_t count) {
    const qt_rope *rope = user;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < count; i++) {
            double frequency = 1 / powf((float)rope->theta, (float)i / (float)count);
            values[row * count + i] = (float)(frequency / qt_rope_divisor(rope, i, row == 1));
        }
}

static qt_rotary bind_rotary(qt_binder *binder, const qt_rope *rope) {
    return (qt_rotary){qt_bind_constant(binder, "rotary frequencies", rope->type == QT_ROPE_LONG ? 2 : 1,
                                        rope->pairs, fill_frequencies, rope),
                       (float)rope->amplitude};
}

static void configure_positions(qt_stack *stack, qt_binder *binder, const qt_hparams *hp) {
    stack->first_position = (int32_t)qt_hp_int(hp, QT_HP_FIRST_POSITION);
    stack->skips_padding = qt_hp_is(hp, QT_HP_SKIPS_PADDING);
    stack->farthest = (int32_t)qt_max(qt_hp_int(hp, QT_HP_FARTHEST), 0);
    int64_t positions = qt_rope_positions(&hp->rope, qt_hp_int(hp, QT_HP_POSITIONS));
    stack->max_positions = qt_min(positions - stack->first_position, QT_MAX_POSITIONS);
    stack->window = hp->window;
    stack->cache_window = hp->cache_window < stack->max_positions ? hp->cache_window : 0;
    stack->longest_short = hp->rope.type == QT_ROPE_LONG ? (int64_t)hp->rope.original_positions : 0;
    stack->interleaves_rotary = binder->arch.of_gguf && binder->arch.family->gguf.interleaves_rotary_rows;
    // Where two kinds of layers turn differently, most layers slide.
    qt_rotary of_full_layers = {0};
    if (hp->sliding_rope.pairs)
        of_full_layers = bind_rotary(binder, &hp->rope);
    if (qt_hp_is(hp, QT_HP_ROTARY))
        stack->rotary = bind_rotary(binder, hp->sliding_rope.pairs ? &hp->sliding_rope : &hp->rope);
    for (int64_t i = 0; stack->blocks && i < stack->layers; i++) {
        stack->blocks[i].self.slides = hp->slides[i];
        if (!hp->slides[i])
            stack->blocks[i].self.rotary = of_full_layers;
    }
    if (qt_hp_is(hp, QT_HP_RELATIVE))
        stack->distance_frequencies = qt_bind_constant(binder, "distance frequencies", 1, stack->width / 2,
                                                       fill_frequencies, &(qt_rope){.theta = 10000});
}

static void configure_stack(qt_stack *stack, qt_binder *binder, const qt_hparams *hp) {
    *stack = (qt_stack){
        .layers = qt_hp_int(hp, QT_HP_LAYERS),
        .width = qt_hp_int(hp, QT_HP_WIDTH),
        .heads = qt_hp_int(hp, QT_HP_HEADS),
        .key_heads = qt_hp_int(hp, QT_HP_KEY_HEADS),
        .head_width = qt_hp_int(hp, QT_HP_HEAD_WIDTH),
        .segment_count = qt_hp_int(hp, QT_HP_SEGMENTS),
        .pre_norm = qt_hp_is(hp, QT_HP_PRE_NORM),
        .causal = qt_hp_is(hp, QT_HP_CAUSAL),
        .activation = qt_hp_int(hp, QT_HP_ACTIVATION),
        .token_scale = qt_hp_is(hp, QT_HP_SCALES_TOKENS) ? sqrtf(qt_hp_float(hp, QT_HP_WIDTH)) : 1,
        .score_cap = qt_hp_float(hp, QT_HP_SCORE_CAP),
        .output_scale = qt_hp_is(hp, QT_HP_SCALES_OUTPUT) ? 1 / sqrtf(qt_hp_float(hp, QT_HP_WIDTH)) : 1,
        .embedding_dropout = qt_hp_float(hp, QT_HP_EMBEDDING_DROPOUT),
        .attention_dropout = qt_hp_float(hp, QT_HP_ATTENTION_DROPOUT),
        .attended_dropout = qt_hp_float(hp, QT_HP_ATTENDED_DROPOUT),
        .activation_dropout = qt_hp_float(hp, QT_HP_ACTIVATION_DROPOUT),
        .dropout = qt_hp_float(hp, QT_HP_DROPOUT),
        .final_dropout = qt_hp_float(hp, QT_HP_FINAL_DROPOUT),
    };
    stack->blocks = qt_binder_alloc(binder, stack->layers, sizeof *stack->blocks);
    configure_positions(stack, binder, hp);
    qt_hparam scalar = qt_hp_is(hp, QT_HP_QUERY_SCALAR) ? QT_HP_QUERY_SCALAR : QT_HP_HEAD_WIDTH;
    float scale = qt_hp_is(hp, QT_HP_SCALES_SCORES) ? 1 / sqrtf(qt_hp_float(hp, scalar)) : 1;
    for (int64_t i = 0; stack->blocks && i < stack->layers; i++)
        stack->blocks[i].self.scale = stack->blocks[i].cross.scale =
            qt_hp_is(hp, QT_HP_SCALES_BY_DEPTH) ? scale / (float)(i + 1) : scale;
}

// What a place holds: one of these is not NULL.
typedef struct slot {
    const qt_weight **table, **vector;
    qt_linear *linear;
    qt_layer_norm *norm;
    qt_attention_layer *stacked;
} slot;

static slot slot_in_block(qt_block *block, qt_place place) {
    qt_attention_layer *self = &block->self;
    qt_attention_layer *cross = &block->cross;
    const slot slots[] = {
        [QT_AT_ATTENTION_NORM].norm = &self->norm,
        [QT_AT_QKV].stacked = self,
        [QT_AT_Q].linear = &self->q,
        [QT_AT_K].linear = &self->k,
        [QT_AT_V].linear = &self->v,
        [QT_AT_OUT].linear = &self->out,
        [QT_AT_Q_NORM].norm = &self->q_norm,
        [QT_AT_K_NORM].norm = &self->k_norm,
        [QT_AT_ATTENTION_RESULT_NORM].norm = &self->result_norm,
        [QT_AT_DISTANCES].linear = &self->relative.positions,
        [QT_AT_POSITION_BIAS].vector = &self->relative.position_bias,
        [QT_AT_SEGMENT_BIAS].vector = &self->relative.segment_bias,
        [QT_AT_CONTENT_BIAS].vector = &self->relative.content_bias,
        [QT_AT_SEGMENT_KEYS].vector = &self->relative.segment_keys,
        [QT_AT_CROSS_NORM].norm = &cross->norm,
        [QT_AT_CROSS_QKV].stacked = cross,
        [QT_AT_CROSS_Q].linear = &cross->q,
        [QT_AT_CROSS_K].linear = &cross->k,
        [QT_AT_CROSS_V].linear = &cross->v,
        [QT_AT_CROSS_OUT].linear = &cross->out,
        [QT_AT_FFN_NORM].norm = &block->feed_forward_norm,
        [QT_AT_FFN_RESULT_NORM].norm = &block->feed_forward_result_norm,
        [QT_AT_GATE_AND_UP].linear = &block->gate_and_up,
        [QT_AT_GATE].linear = &block->gate,
        [QT_AT_UP].linear = &block->up,
        [QT_AT_DOWN].linear = &block->down,
        [QT_AT_ROUTER].linear = &block->experts.router,
    };
    return slots[place];
}

static slot slot_outside_blocks(qt_model *model, qt_stack *stack, qt_place place) {
    qt_head *head = &model->head;
    const slot slots[] = {
        [QT_AT_TOKENS].table = &stack->tokens,
        [QT_AT_POSITIONS].table = &stack->positions,
        [QT_AT_SEGMENTS].table = &stack->segments,
        [QT_AT_BUCKET_BIAS].table = &stack->bucket_bias,
        [QT_AT_TOKEN_NOISE].linear = &stack->before_positions[0],
        [QT_AT_TOKEN_PROJECTION].linear = &stack->before_positions[1],
        [QT_AT_EMBEDDING_NORM].norm = &stack->embedding_norm,
        [QT_AT_AFTER_EMBEDDING].linear = &stack->after_embedding,
        [QT_AT_FINAL_NORM].norm = &stack->final_norm,
        [QT_AT_FINAL_PROJECTION].linear = &stack->final_projection,
        [QT_AT_TRANSFORM].linear = &head->transform,
        [QT_AT_HEAD_NORM].norm = &head->norm,
        [QT_AT_OUTPUT].linear = &model->output,
        [QT_AT_OUTPUT_BIAS].vector = &model->output.bias,
        [QT_AT_END_TRANSFORM].linear = &head->end_transform,
        [QT_AT_END_NORM].norm = &head->end_norm,
        [QT_AT_END_OUTPUT].linear = &head->end_output,
        [QT_AT_ANSWER_TRANSFORM].linear = &head->answer_transform,
        [QT_AT_ANSWER_OUTPUT].linear = &head->answer_output,
    };
    return slots[place];
}

static void fill_slot(slot at, const qt_layer *layer, const qt_hparams *hp, qt_weight *weight,
                      const qt_weight *bias) {
    qt_place place = layer->row->place;
    if (at.table) {
        *at.table = weight;
        weight->looked_up = true;
        weight->frozen |= place == QT_AT_POSITIONS && qt_hp_is(hp, QT_HP_FROZEN_POSITIONS);
    } else if (at.vector) {
        *at.vector = weight;
    } else if (at.norm) {
        *at.norm = (qt_layer_norm){weight, bias, qt_hp_float(hp, QT_HP_EPSILON), qt_hp_is(hp, QT_HP_RMS_NORM),
                                   layer->gain_offset};
    } else if (at.linear) {
        *at.linear = (qt_linear){.weight = weight, .bias = bias};
    } else if (at.stacked && qt_hp_int(hp, QT_HP_KEY_HEADS) != qt_hp_int(hp, QT_HP_HEADS)) {
        at.stacked->q = (qt_linear){.weight = weight, .bias = bias};
        at.stacked->q_yields_all = true;
    } else if (at.stacked) {
        weight->parts = 3;
        weight->needs_floats |= place == QT_AT_CROSS_QKV; // its parts meet different inputs
        at.stacked->q = (qt_linear){weight, bias, .part = 0};
        at.stacked->k = (qt_linear){weight, bias, .part = 1};
        at.stacked->v = (qt_linear){weight, bias, .part = 2};
    }
    weight->frozen |= layer->row->frozen;
    weight->multiplied |= at.linear || at.stacked;
    if (layer->inputs_first) {
        weight->transposed = true;
        weight->columns = layer->shape.dims[0];
        weight->rows = qt_shape_elements(&layer->shape) / weight->columns;
    }
}

static void configure_experts(qt_experts *experts, qt_binder *binder, const qt_hparams *hp) {
    experts->chosen = qt_hp_int(hp, QT_HP_CHOSEN_EXPERTS);
    experts->normalises = qt_hp_is(hp, QT_HP_NORMALISES_CHOSEN);
    experts->jitter = qt_hp_float(hp, QT_HP_ROUTER_JITTER);
    experts->activation = qt_hp_int(hp, QT_HP_ACTIVATION);
    experts->count = qt_hp_int(hp, QT_HP_EXPERTS);
    experts->each = qt_binder_alloc(binder, experts->count, sizeof *experts->each);
}

static void bind_expert(qt_expert *expert, qt_place place, qt_weight *weight) {
    weight->multiplied = weight->routed = true;
    qt_linear *const layers[] = {&expert->gate, &expert->up, &expert->down};
    layers[place - QT_AT_EXPERT_GATE]->weight = weight;
}

static void bind_layer(qt_model *model, qt_binder *binder, const qt_layer *layer) {
    const qt_hparams *hp = layer->in_encoder ? &binder->arch.encoder : &binder->arch.body;
    qt_stack *stack = layer->in_encoder ? &model->encoder : &model->body;
    qt_place place = layer->row->place;
    binder->in_head = layer->in_head;
    if (place == QT_AT_SINUSOIDS) {
        stack->positions = qt_bind_constant(
            binder, qt_binder_name(binder, "%s", layer->weight), layer->shape.dims[0], stack->width,
            qt_hp_is(hp, QT_HP_VASWANI_SINUSOIDS) ? fill_vaswani_sinusoids : fill_sinusoids, NULL);
        return;
    }
    if (place == QT_AT_NOTHING && !binder->fresh)
        return;
    qt_weight *weight = qt_bind(binder, layer->weight, layer->shape, layer->init, layer->tied_to);
    const qt_weight *bias =
        layer->bias ? qt_bind(binder, layer->bias, layer->bias_shape, layer->bias_init, NULL) : NULL;
    if (!weight)
        return;
    if (layer->block < 0) {
        fill_slot(slot_outside_blocks(model, stack, place), layer, hp, weight, bias);
        return;
    }
    qt_block *block = &stack->blocks[layer->block];
    if (qt_is_expert_place(place)) {
        bind_expert(&block->experts.each[layer->expert], place, weight);
        return;
    }
    fill_slot(slot_in_block(block, place), layer, hp, weight, bias);
    if (place == QT_AT_ROUTER) // its row comes before those of the experts
        configure_experts(&block->experts, binder, hp);
    if (place == QT_AT_OUT)
        block->self.name = qt_binder_name(binder, "%s", layer->module);
    if (place == QT_AT_CROSS_OUT)
        block->cross.name = qt_binder_name(binder, "%s", layer->module);
}

void qt_bind_transformer(qt_model *model, qt_binder *binder) {
    qt_architecture *arch = &binder->arch;
    binder->settings.status = qt_architecture_make(arch, binder->dict->architecture, binder->settings.err);
    if (!qt_binder_ok(binder))
        return;
    const qt_hparams *hp = &arch->body;
    model->has_encoder = arch->family->encoder.layers != NULL;
    if (model->has_encoder)
        configure_stack(&model->encoder, binder, &arch->encoder);
    configure_stack(&model->body, binder, hp);
    model->head_kind = arch->head_kind;
    if (arch->head_kind == QT_HEAD_NEXT_TOKEN && qt_hp_is(hp, QT_HP_BALANCES_EXPERTS))
        model->balance = qt_hp_float(hp, QT_HP_BALANCE);
    model->head = (qt_head){.pooling = qt_hp_int(hp, QT_HP_POOLING),
                            .padding = (int32_t)qt_hp_int(hp, QT_HP_PADDING_ID),
                            .input_dropout = qt_hp_float(hp, QT_HP_HEAD_INPUT_DROPOUT),
                            .activation = qt_hp_int(hp, QT_HP_HEAD_ACTIVATION),
                            .output_dropout = qt_hp_float(hp, QT_HP_HEAD_OUTPUT_DROPOUT)};
    for (size_t i = 0; qt_binder_ok(binder) && i < arch->layers.count; i++)
        bind_layer(model, binder, &arch->layers.items[i]);
    model->output.cap = qt_hp_float(hp, QT_HP_LOGIT_CAP);
    if (qt_hp_is(hp, QT_HP_SEGMENTS_ARE_TOKENS))
        model->body.segments = model->body.tokens;
}
