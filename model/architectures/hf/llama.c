// Llama, and with it SmolLM2, Mistral and Qwen2: RMS norm, rotary positions, grouped queries and a gated
// feed-forward layer.
#include "base/json.h"
#include "base/numbers.h"
#include "model/architectures/hf/family.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const qt_setting_alias dropouts[] = {{"attention_dropout", "attention_dropout"}, {0}};

#define FAMILY(stem)                                                             \
    {                                                                            \
        stem, "model.", "embed_tokens.weight",                                   \
            {[QT_HEAD_NEXT_TOKEN] = {"ForCausalLM", NULL},                       \
             [QT_HEAD_CLASSES] = {"ForSequenceClassification", "score.weight"}}, \
            dropouts, NULL                                                       \
    }

static const qt_family llama = FAMILY("Llama"), mistral = FAMILY("Mistral"), qwen2 = FAMILY("Qwen2");

static const qt_size_settings sizes = {{"num_hidden_layers", 32},
                                       {"hidden_size", 4096},
                                       {"num_attention_heads", 32},
                                       {"intermediate_size", 11008}};

// Frequency i is theta^(-i / count). Waves longer than `slow_length` are slowed by `factor`, those shorter
// than `fast_length` are left alone, and those between are blended.
typedef struct rotary {
    double theta, factor, fast_length, slow_length;
} rotary;

static void fill_frequencies(const void *user, float *values, int64_t rows, int64_t count) {
    (void)rows;
    const rotary *r = user;
    for (int64_t i = 0; i < count; i++) {
        double frequency = 1 / powf((float)r->theta, (float)i / (float)count);
        double length = 2 * M_PI / frequency;
        double kept =
            length >= r->slow_length
                ? 0
                : fmin(1, (1 / length - 1 / r->slow_length) / (1 / r->fast_length - 1 / r->slow_length));
        values[i] = (float)(frequency * (kept + (1 - kept) / r->factor));
    }
}

static double scaling_number(qt_binder *binder, const json_t *scaling, const char *name) {
    double value = json_number_value(json_object_get(scaling, name));
    if (value <= 0)
        qt_binder_fail(binder, QT_ERR_INPUT,
                       "the model's rope_scaling needs a positive %s; check config.json", name);
    return value;
}

// transformers 5 has rope_parameters in place of rope_scaling and rope_theta.
static rotary read_rotary(qt_binder *binder) {
    const json_t *scaling = json_object_get(binder->dict->architecture, "rope_scaling");
    if (!scaling || json_is_null(scaling))
        scaling = json_object_get(binder->dict->architecture, "rope_parameters");
    rotary r = {.theta = qt_setting_number(binder, "rope_theta", 1e4), .factor = 1};
    if (json_object_get(scaling, "rope_theta"))
        r.theta = scaling_number(binder, scaling, "rope_theta");
    if (r.theta <= 0)
        qt_binder_fail(binder, QT_ERR_INPUT, "the model's rope_theta must be positive; check config.json");
    const json_t *share = json_object_get(scaling, "partial_rotary_factor");
    if (qt_setting_number(binder, "partial_rotary_factor", 1) != 1 ||
        (share && json_number_value(share) != 1))
        qt_setting_unsupported(binder, "partial_rotary_factor");
    qt_setting_refuse(binder, "rope_interleaved");
    const char *kind =
        qt_json_get_string(scaling, json_object_get(scaling, "rope_type") ? "rope_type" : "type");
    if (!kind && scaling && !json_is_null(scaling) &&
        (!json_is_object(scaling) || json_object_get(scaling, "factor")))
        kind = "without a type";
    // Dynamic scaling begins beyond max_position_embeddings, where qtool does not go.
    if (!kind || strcmp(kind, "default") == 0 || strcmp(kind, "dynamic") == 0)
        return r;
    if (strcmp(kind, "llama3") == 0) {
        double trained_length = scaling_number(binder, scaling, "original_max_position_embeddings");
        r.fast_length = trained_length / scaling_number(binder, scaling, "high_freq_factor");
        r.slow_length = trained_length / scaling_number(binder, scaling, "low_freq_factor");
    } else if (strcmp(kind, "linear") != 0) {
        qt_setting_unsupported(binder, qt_binder_name(binder, "rope_scaling '%s'", kind));
    }
    r.factor = scaling_number(binder, scaling, "factor");
    return r;
}

// A sliding window changes nothing for a sequence that fits in it, so it is the limit.
static int64_t usable_positions(qt_binder *binder, const qt_family *family) {
    int64_t positions =
        qt_min(qt_setting_int(binder, "max_position_embeddings", 2048, 1, INT32_MAX), QT_MAX_POSITIONS);
    bool slides =
        family == &mistral || (family == &qwen2 && qt_setting_bool(binder, "use_sliding_window", false));
    if (!slides || json_is_null(json_object_get(binder->dict->architecture, "sliding_window")))
        return positions;
    return qt_min(positions, qt_setting_int(binder, "sliding_window", 4096, 1, INT32_MAX));
}

static void read_heads(const qt_builder *b) {
    qt_stack *stack = b->stack;
    stack->key_heads = qt_setting_int(b->binder, "num_key_value_heads", stack->heads, 1, stack->heads);
    stack->head_width = qt_setting_int(b->binder, "head_dim", stack->width / stack->heads, 2, QT_MAX_WIDTH);
    if (stack->heads % stack->key_heads || stack->head_width % 2)
        qt_binder_fail(b->binder, QT_ERR_INPUT,
                       "the model has %" PRId64 " heads of width %" PRId64 " on %" PRId64
                       " key heads, but needs whole groups and an even width; check config.json",
                       stack->heads, stack->head_width, stack->key_heads);
}

static qt_layer_norm bind_rms_norm(const qt_builder *b, const char *layer) {
    return (qt_layer_norm){.gain = qt_bind(b->binder, qt_name_in(b, layer, "weight"),
                                           QT_SHAPE(b->stack->width), (qt_init){.scale = 1}, NULL),
                           .epsilon = b->epsilon,
                           .rms = true};
}

static void bind_block(const qt_builder *b, const qt_family *family, int64_t index) {
    const qt_stack *stack = b->stack;
    const char *name = qt_block_name(b, "layers", index);
    qt_block *block = &stack->blocks[index];
    qt_attention_layer *self = &block->self;
    bool out_bias = family == &llama && qt_setting_bool(b->binder, "attention_bias", false);
    bool in_bias = family == &qwen2 || out_bias;
    bool inner_bias = family == &llama && qt_setting_bool(b->binder, "mlp_bias", false);
    int64_t width = stack->width;
    int64_t query_width = stack->heads * stack->head_width;
    int64_t key_width = stack->key_heads * stack->head_width;
    self->name = qt_name_in(b, name, "self_attn");
    self->q = qt_builder_linear(b, qt_name_in(b, self->name, "q_proj"), query_width, width, in_bias);
    self->k = qt_builder_linear(b, qt_name_in(b, self->name, "k_proj"), key_width, width, in_bias);
    self->v = qt_builder_linear(b, qt_name_in(b, self->name, "v_proj"), key_width, width, in_bias);
    self->out = qt_builder_linear(b, qt_name_in(b, self->name, "o_proj"), width, query_width, out_bias);
    block->gate =
        qt_builder_linear(b, qt_name_in(b, name, "mlp.gate_proj"), b->feed_forward_width, width, inner_bias);
    block->up =
        qt_builder_linear(b, qt_name_in(b, name, "mlp.up_proj"), b->feed_forward_width, width, inner_bias);
    block->down =
        qt_builder_linear(b, qt_name_in(b, name, "mlp.down_proj"), width, b->feed_forward_width, inner_bias);
    self->norm = bind_rms_norm(b, qt_name_in(b, name, "input_layernorm"));
    block->feed_forward_norm = bind_rms_norm(b, qt_name_in(b, name, "post_attention_layernorm"));
}

static void build(qt_model *model, qt_binder *binder, const qt_family *family) {
    qt_builder b = qt_builder_start(model, binder, family);
    qt_stack *stack = b.stack;
    qt_builder_read_sizes(&b, &sizes);
    read_heads(&b);
    b.epsilon = (float)qt_setting_within(binder, "rms_norm_eps", 1e-6, 1);
    stack->pre_norm = stack->causal = true;
    stack->max_positions = usable_positions(binder, family);
    stack->activation = qt_builder_activation(&b, "hidden_act", "silu");
    stack->attention_dropout = qt_setting_rate(binder, "attention_dropout", 0);
    rotary scaling = read_rotary(binder);
    stack->rotary_frequencies =
        qt_bind_constant(binder, "rotary frequencies", 1, stack->head_width / 2, fill_frequencies, &scaling);

    qt_builder_bind_tokens(&b);
    for (int64_t i = 0; binder->status == QT_OK && i < stack->layers; i++)
        bind_block(&b, family, i);
    stack->final_norm = bind_rms_norm(&b, qt_body_name(&b, "norm"));
    qt_builder_bind_decoder_head(&b, false);
}

static void build_llama(qt_model *model, qt_binder *binder) {
    build(model, binder, &llama);
}

static void build_mistral(qt_model *model, qt_binder *binder) {
    build(model, binder, &mistral);
}

static void build_qwen2(qt_model *model, qt_binder *binder) {
    build(model, binder, &qwen2);
}

static bool is_spare(const char *name) {
    return qt_name_is_among(name, (const char *[]){NULL}, (const char *[]){"rotary_emb.inv_freq", NULL});
}

const qt_architecture qt_llama = {"llama", build_llama, is_spare, &llama};
const qt_architecture qt_mistral = {"mistral", build_mistral, is_spare, &mistral};
const qt_architecture qt_qwen2 = {"qwen2", build_qwen2, is_spare, &qwen2};
