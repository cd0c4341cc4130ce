// Llama, and with it SmolLM2: RMS norm, rotary positions, grouped queries and a gated feed-forward layer.
#include "families/llama.h"

#include "regexes/families.h"

const qt_setting qt_llama_settings[] = {
    {QT_HP_VOCABULARY, .key = "vocab_size"},
    {QT_HP_LAYERS, "num_hidden_layers", .usual = 32},
    {QT_HP_WIDTH, "hidden_size", .usual = 4096},
    {QT_HP_HEADS, "num_attention_heads", .usual = 32},
    {QT_HP_CAUSAL, .usual = true},
    {QT_HP_PRE_NORM, .usual = true},
    {QT_HP_RMS_NORM, .usual = true},
    {QT_HP_ROTARY, .usual = true},
    {QT_HP_EPSILON, "rms_norm_eps", .usual = 1e-6},
    {QT_HP_ACTIVATION, "hidden_act", .text = "silu"},
    {QT_HP_ATTENTION_DROPOUT, "attention_dropout", .flag = "attention_dropout"},
    {0},
};

static const qt_setting own_settings[] = {
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 11008},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 2048, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .same_as = QT_HP_HEADS},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {QT_HP_QKV_BIAS, "attention_bias", .usual = false},
    {QT_HP_OUT_BIAS, .same_as = QT_HP_QKV_BIAS},
    {QT_HP_FFN_BIAS, "mlp_bias", .usual = false},
    {0},
};

const qt_layer_row qt_llama_layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_Q, "self_attn.q_proj.*", "attn_q", {QT_HP_QUERY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_K, "self_attn.k_proj.*", "attn_k", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_V, "self_attn.v_proj.*", "attn_v", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_OUT,
     "self_attn.o_proj.*",
     "attn_output",
     {QT_HP_WIDTH, QT_HP_QUERY_WIDTH},
     .bias = QT_HP_OUT_BIAS},
    {QT_AT_GATE, "mlp.gate_proj.*", "ffn_gate", {QT_HP_FFN_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_FFN_BIAS},
    {QT_AT_UP, "mlp.up_proj.*", "ffn_up", {QT_HP_FFN_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_FFN_BIAS},
    {QT_AT_DOWN, "mlp.down_proj.*", "ffn_down", {QT_HP_WIDTH, QT_HP_FFN_WIDTH}, .bias = QT_HP_FFN_BIAS},
    {QT_AT_ATTENTION_NORM, "input_layernorm.*", "attn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "post_attention_layernorm.*", "ffn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FINAL_NORM, "norm.*", "output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

const qt_layer_row qt_lm_head_layers[] = {
    {QT_AT_OUTPUT, "lm_head.weight", "output", {QT_HP_VOCABULARY, QT_HP_WIDTH}, .tied = QT_HP_TIED},
    {0},
};

const qt_layer_row qt_score_layers[] = {
    {QT_AT_OUTPUT, "score.weight", .shape = {QT_HP_CLASSES, QT_HP_WIDTH}},
    {0},
};

const qt_setting qt_llama_head_settings[] = {{QT_HP_TIED, "tie_word_embeddings", .usual = false}, {0}};

static const qt_setting classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_LAST_UNPADDED},
    {QT_HP_PADDING_ID, "pad_token_id", .usual = -1},
    {0},
};

const qt_head_form qt_llama_heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForCausalLM", .settings = qt_llama_head_settings, .layers = qt_lm_head_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "score.weight", .settings = classifier_settings,
     .layers = qt_score_layers},
    {0},
};

const char *const qt_llama_spare[] = {"*rotary_emb.inv_freq", QT_GGUF_ROPE_DIVISORS, QT_GGUF_SHORT_DIVISORS,
                                      QT_GGUF_LONG_DIVISORS, NULL};

static const qt_tie ties[] = {
    {"model.embed_tokens.weight", "lm_head.weight", .neighbour = "model.norm.weight"},
    {0},
};

const qt_gguf_key qt_llama_gguf_keys[] = {
    QT_LLAMA_GGUF_KEYS,
    {0},
};

const char *qt_gguf_needs_full_heads(const qt_hparams *hp) {
    bool fills_width = qt_hp_int(hp, QT_HP_QUERY_WIDTH) == qt_hp_int(hp, QT_HP_WIDTH);
    return fills_width ? NULL : "needs a head_dim of hidden_size / num_attention_heads";
}

const qt_family qt_llama = {
    .name = "llama",
    .class_stem = "Llama",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, .layers = qt_llama_layers},
    .heads = qt_llama_heads,
    .window = QT_WINDOW_IN_CACHE,
    .keys = QT_LLAMA_KEYS,
    .spare = qt_llama_spare,
    .ties = ties,
    .gguf = {"llama", qt_llama_gguf_keys, QT_GGUF_ASSUMES_SILU, .interleaves_rotary_rows = true,
             .rope_types = 1 << QT_ROPE_LLAMA3 | 1 << QT_ROPE_LONG},
};
