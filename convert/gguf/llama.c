// Llama, Mistral and Qwen2.
#include "base/json.h"
#include "convert/gguf/family.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

typedef struct sizes {
    int64_t positions, width, blocks, inner, heads, key_heads, head;
} sizes;

static bool is_a(const qt_gguf_model *model, const char *type) {
    return strcasecmp(model->type, type) == 0;
}

static bool is_on(const qt_gguf_model *model, const char *key) {
    return json_is_true(json_object_get(model->config, key));
}

// llama.cpp attends to all earlier tokens here, which is the same only up to the window's length.
static qt_status cap_at_window(const qt_gguf_model *model, int64_t *positions, qt_error *err) {
    bool slides = is_a(model, "mistral") || (is_a(model, "qwen2") && is_on(model, "use_sliding_window"));
    if (!slides || json_is_null(json_object_get(model->config, "sliding_window")))
        return QT_OK;
    int64_t window = 0;
    QT_TRY(qt_gguf_size_setting(model->config, "sliding_window", 4096, &window, err));
    if (window < *positions) {
        qt_report(model->out->reporter, QT_LEVEL_NOTICE,
                  "%s: llama.cpp has no sliding_window for %s, so the context length is the window's %" PRId64
                  " tokens and not %" PRId64,
                  model->out->path, model->type, window, *positions);
        *positions = window;
    }
    return QT_OK;
}

static qt_status read_sizes(qt_gguf_model *model, sizes *size, qt_error *err) {
    const json_t *config = model->config;
    QT_TRY(qt_gguf_size_setting(config, "vocab_size", 0, &model->vocabulary, err));
    QT_TRY(qt_gguf_size_setting(config, "max_position_embeddings", 2048, &size->positions, err));
    QT_TRY(qt_gguf_size_setting(config, "hidden_size", 0, &size->width, err));
    QT_TRY(qt_gguf_size_setting(config, "num_hidden_layers", 0, &size->blocks, err));
    QT_TRY(qt_gguf_size_setting(config, "intermediate_size", 0, &size->inner, err));
    QT_TRY(qt_gguf_size_setting(config, "num_attention_heads", 0, &size->heads, err));
    QT_TRY(qt_gguf_size_setting(config, "num_key_value_heads", size->heads, &size->key_heads, err));
    QT_TRY(qt_gguf_size_setting(config, "head_dim", size->width / size->heads, &size->head, err));
    if (size->head % 2 || size->heads % size->key_heads)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "config.json: head_dim must be even, and num_key_value_heads must divide num_attention_heads");
    if (is_a(model, "qwen2") && size->heads * size->head != size->width)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "config.json: llama.cpp's qwen2 needs a head_dim of hidden_size / "
                       "num_attention_heads; use --to qtool or --to hf");
    return cap_at_window(model, &size->positions, err);
}

static qt_status take_tensors(qt_gguf_model *model, const sizes *size, qt_error *err) {
    int64_t width = size->width;
    int64_t queries = size->heads * size->head;
    int64_t keys = size->key_heads * size->head;
    bool output_bias = is_a(model, "llama") && is_on(model, "attention_bias");
    bool input_bias = output_bias || is_a(model, "qwen2");
    bool mlp_bias = is_a(model, "llama") && is_on(model, "mlp_bias");
    int64_t rotary_head = is_a(model, "qwen2") ? 0 : size->head; // its qwen2 pairs rows as transformers does
    const qt_gguf_layer outer[] = {
        {"embed_tokens", "token_embd", model->vocabulary, .inputs = width},
        {"norm", "output_norm", .outputs = width},
    };
    const qt_gguf_layer block[] = {
        {"input_layernorm", "attn_norm", .outputs = width},
        {"self_attn.q_proj", "attn_q", queries, width, input_bias, .rotary_head = rotary_head},
        {"self_attn.k_proj", "attn_k", keys, width, input_bias, .rotary_head = rotary_head},
        {"self_attn.v_proj", "attn_v", keys, width, .has_bias = input_bias},
        {"self_attn.o_proj", "attn_output", width, queries, .has_bias = output_bias},
        {"post_attention_layernorm", "ffn_norm", .outputs = width},
        {"mlp.gate_proj", "ffn_gate", size->inner, width, .has_bias = mlp_bias},
        {"mlp.up_proj", "ffn_up", size->inner, width, .has_bias = mlp_bias},
        {"mlp.down_proj", "ffn_down", width, size->inner, .has_bias = mlp_bias},
    };
    QT_TRY(qt_gguf_take_layers(model, "", "", outer, QT_COUNT(outer), err));
    QT_TRY(qt_gguf_take_blocks(model, "layers.", size->blocks, block, QT_COUNT(block), err));
    return qt_gguf_take_output(model, width, false, err);
}

// What each frequency is divided by: 1 if it turns often within the original context, `factor` if it turns
// seldom, and a blend between.
static qt_status add_llama3_divisors(qt_gguf_export *out, const json_t *scaling, double base, int64_t head,
                                     qt_error *err) {
    double factor = 0;
    double seldom = 0;
    double often = 0;
    double context = 0;
    QT_TRY(qt_gguf_real_setting(scaling, "factor", 0, &factor, err));
    QT_TRY(qt_gguf_real_setting(scaling, "low_freq_factor", 0, &seldom, err));
    QT_TRY(qt_gguf_real_setting(scaling, "high_freq_factor", 0, &often, err));
    QT_TRY(qt_gguf_real_setting(scaling, "original_max_position_embeddings", 0, &context, err));
    float *divisors = NULL;
    QT_TRY(QT_NEW(&out->made.arena, divisors, head / 2, err));
    for (int64_t i = 0; i < head / 2; i++) {
        double turns = context * pow(base, -2.0 * (double)i / (double)head) / (2 * M_PI);
        double blend = turns <= seldom ? 0 : turns >= often ? 1 : (turns - seldom) / (often - seldom);
        divisors[i] = (float)(1 / ((1 - blend) / factor + blend));
    }
    qt_gguf_tensor tensor = {.name = "rope_freqs.weight"};
    QT_TRY(qt_state_dict_add_f32(&out->made, tensor.name, QT_SHAPE(head / 2), divisors, err));
    tensor.source = qt_state_dict_find(&out->made, tensor.name);
    return QT_PUSH(&out->made.arena, &out->tensors, tensor, err);
}

static qt_status describe_rotation(qt_gguf_model *model, int64_t head, qt_error *err) {
    const json_t *scaling = json_object_get(model->config, "rope_scaling");
    scaling = json_is_object(scaling) ? scaling : json_object_get(model->config, "rope_parameters");
    const char *key = json_object_get(scaling, "rope_type") ? "rope_type" : "type";
    QT_TRY(QT_GGUF_REQUIRE(model->config, "partial_rotary_factor", err, "1", "1.0"));
    QT_TRY(QT_GGUF_REQUIRE(scaling, "partial_rotary_factor", err, "1", "1.0"));
    QT_TRY(QT_GGUF_REQUIRE(scaling, key, err, "default", "linear", is_a(model, "qwen2") ? NULL : "llama3"));
    double base = 0;
    QT_TRY(qt_gguf_real_setting(model->config, "rope_theta", 10000, &base, err));
    QT_TRY(qt_gguf_real_setting(scaling, "rope_theta", base, &base, err));
    qt_gguf_pairs *pairs = &model->out->pairs;
    qt_gguf_put_u32(pairs, ".rope.dimension_count", head);
    qt_gguf_put_f32(pairs, ".rope.freq_base", base);

    const char *type = qt_json_get_string(scaling, key);
    if (type && strcmp(type, "llama3") == 0)
        return add_llama3_divisors(model->out, scaling, base, head, err);
    if (type && strcmp(type, "linear") == 0) {
        double factor = 0;
        QT_TRY(qt_gguf_real_setting(scaling, "factor", 0, &factor, err));
        qt_gguf_put_text(pairs, ".rope.scaling.type", type);
        qt_gguf_put_f32(pairs, ".rope.scaling.factor", factor);
    }
    return QT_OK;
}

qt_status qt_gguf_describe_llama(qt_gguf_model *model, qt_error *err) {
    sizes size = {0};
    double epsilon = 0;
    QT_TRY(QT_GGUF_REQUIRE(model->config, "hidden_act", err, "silu", "swish"));
    QT_TRY(read_sizes(model, &size, err));
    QT_TRY(qt_gguf_real_setting(model->config, "rms_norm_eps", 1e-6, &epsilon, err));
    qt_gguf_pairs *pairs = &model->out->pairs;
    qt_gguf_put_u32(pairs, ".context_length", size.positions);
    qt_gguf_put_u32(pairs, ".embedding_length", size.width);
    qt_gguf_put_u32(pairs, ".block_count", size.blocks);
    qt_gguf_put_u32(pairs, ".feed_forward_length", size.inner);
    qt_gguf_put_u32(pairs, ".attention.head_count", size.heads);
    qt_gguf_put_u32(pairs, ".attention.head_count_kv", size.key_heads);
    qt_gguf_put_u32(pairs, ".attention.key_length", size.head);
    qt_gguf_put_u32(pairs, ".attention.value_length", size.head);
    qt_gguf_put_f32(pairs, ".attention.layer_norm_rms_epsilon", epsilon);
    QT_TRY(take_tensors(model, &size, err));
    return describe_rotation(model, size.head, err);
}
