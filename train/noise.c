#include "train/noise.h"

#include "base/random.h"
#include "model/recurrent/recurrent.h"

#include <math.h>

enum { DEFAULT_BLOCK_SIZE = 8, DEFAULT_BITS = 8 };

qt_noise_options qt_noise_with_defaults(qt_noise_options options) {
    return (qt_noise_options){fmax(options.pq, 0), fmax(options.scalar, 0),
                              options.block_size > 0 ? options.block_size : DEFAULT_BLOCK_SIZE};
}

static void place_as_planned(qt_weight *weight, const qt_noise_options *options, const qt_encoding *planned) {
    if (planned->kind == QT_ENCODING_PQ)
        weight->block_noise = (qt_noise){.rate = (float)options->pq, .block = planned->pq.block_size};
    if (planned->kind == QT_ENCODING_TRELLIS || planned->kind == QT_ENCODING_GGML)
        weight->block_noise = (qt_noise){.rate = (float)options->pq, .block = options->block_size};
    if (planned->kind == QT_ENCODING_INT) {
        const qt_int_parameters *integer = &planned->integer;
        int64_t group = integer->scope == QT_INT_PER_GROUP ? integer->group_size : weight->columns;
        weight->scalar_noise = (qt_noise){(float)options->scalar,
                                          integer->scope == QT_INT_PER_TENSOR ? 0 : group, integer->bits};
    }
}

static bool is_self_attention(const qt_stack *stack, const qt_weight *weight) {
    for (int64_t i = 0; i < stack->layers; i++) {
        const qt_attention_layer *self = &stack->blocks[i].self;
        if (weight == self->q.weight || weight == self->k.weight || weight == self->v.weight ||
            weight == self->out.weight || weight == self->relative.positions.weight)
            return true;
    }
    return false;
}

static bool is_output(const qt_model *model, const qt_weight *weight) {
    for (int i = 0; model->recurrent && i < model->recurrent->head_count; i++)
        if (weight == model->recurrent->heads[i].output.weight)
            return true;
    return weight == model->output.weight;
}

// Dropping blocks of self-attention slows learning, and the model then repeats itself.
static bool drops_blocks_by_default(const qt_model *model, const qt_weight *weight) {
    return weight->multiplied && !weight->looked_up && !is_output(model, weight) &&
           !is_self_attention(&model->encoder, weight) && !is_self_attention(&model->body, weight);
}

static void place_by_default(const qt_model *model, qt_weight *weight, const qt_noise_options *options) {
    if (drops_blocks_by_default(model, weight))
        weight->block_noise = (qt_noise){.rate = (float)options->pq, .block = options->block_size};
    if (weight->multiplied || weight->looked_up)
        weight->scalar_noise = (qt_noise){.rate = (float)options->scalar, .bits = DEFAULT_BITS};
}

qt_status qt_noise_place(qt_model *model, const qt_noise_options *options, const qt_plan *plan,
                         qt_error *err) {
    qt_noise_options chosen = qt_noise_with_defaults(*options);
    bool any_block = false;
    bool any_scalar = false;
    bool any_encoded = false;
    for (size_t i = 0; i < model->weights.all.count; i++) {
        qt_weight *weight = model->weights.all.items[i];
        if (weight->tensor->encoding.kind != QT_ENCODING_DENSE && !weight->bits)
            any_encoded = true;
        else if (plan)
            place_as_planned(weight, &chosen,
                             &plan->entries[qt_state_dict_index(model->dict, weight->name)].encoding);
        else
            place_by_default(model, weight, &chosen);
        any_block |= weight->block_noise.rate > 0;
        any_scalar |= weight->scalar_noise.rate > 0;
    }
    bool block_misses = chosen.pq > 0 && !any_block;
    if (plan && !any_encoded && (block_misses || (chosen.scalar > 0 && !any_scalar)))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--quant-noise-%s would fall on no tensor, since the recipe has no %s rule; use "
                       "--quant-noise-%s or another recipe",
                       block_misses ? "pq" : "scalar", block_misses ? "pq" : "int",
                       block_misses ? "scalar" : "pq");
    return QT_OK;
}

uint32_t qt_noise_fingerprint(const qt_model *model) {
    uint64_t hash = 0;
    for (size_t i = 0; i < model->weights.all.count; i++) {
        const qt_weight *weight = model->weights.all.items[i];
        const qt_noise both[] = {weight->block_noise, weight->scalar_noise};
        for (size_t kind = 0; kind < QT_COUNT(both); kind++)
            if (both[kind].rate > 0)
                hash = qt_random_key(qt_random_key_named(hash, weight->name),
                                     (uint64_t)(both[kind].block * 16 + both[kind].bits));
    }
    return (uint32_t)hash;
}
