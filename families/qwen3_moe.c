// Qwen3-MoE: Qwen3 with a mixture of experts in place of some or all of its feed-forward layers.
#include "families/architecture.h"
#include "families/experts.h"
#include "families/llama.h"

static const qt_setting own_settings[] = {
    {QT_HP_LAYERS, "num_hidden_layers", .usual = 24},
    {QT_HP_WIDTH, "hidden_size", .usual = 2048},
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 6144},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 32768, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .usual = 4},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {QT_HP_QKV_BIAS, "attention_bias", .usual = false},
    {QT_HP_OUT_BIAS, .same_as = QT_HP_QKV_BIAS},
    {QT_HP_EXPERTS, "num_experts", .usual = 128},
    {QT_HP_EXPERTS, "num_local_experts", .same_as = QT_HP_EXPERTS},
    {QT_HP_CHOSEN_EXPERTS, "num_experts_per_tok", .usual = 8},
    {QT_HP_EXPERT_WIDTH, "moe_intermediate_size", .usual = 768},
    {QT_HP_EXPERT_STEP, "decoder_sparse_step", .usual = 1},
    {QT_HP_NORMALISES_CHOSEN, "norm_topk_prob", .usual = false},
    {QT_HP_BALANCES_EXPERTS, "output_router_logits", .usual = false},
    {QT_HP_BALANCE, "router_aux_loss_coef", .usual = 0.001},
    {0},
};

static void read_dense_blocks(qt_architecture *arch, qt_hparams *hp) {
    const json_t *blocks = qt_json_get(arch->config.settings.object, "mlp_only_layers");
    bool is_sound = !blocks || (json_is_array(blocks) && json_array_size(blocks) <= QT_MAX_LAYERS);
    for (size_t i = 0; i < json_array_size(blocks); i++)
        is_sound &= json_is_integer(json_array_get(blocks, i));
    if (!is_sound)
        qt_settings_expect(&arch->config.settings, "mlp_only_layers", "a list of layers' numbers");
    hp->dense_blocks = blocks;
}

#define EXPERT(name) "mlp.experts.#." name ".weight"

static const qt_layer_row layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_Q, "self_attn.q_proj.*", "attn_q", {QT_HP_QUERY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_K, "self_attn.k_proj.*", "attn_k", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_V, "self_attn.v_proj.*", "attn_v", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_OUT, "self_attn.o_proj.*", "attn_output", .shape = {QT_HP_WIDTH, QT_HP_QUERY_WIDTH},
     .bias = QT_HP_OUT_BIAS},
    {QT_AT_Q_NORM, "self_attn.q_norm.*", "attn_q_norm", .shape = {QT_HP_HEAD_WIDTH}},
    {QT_AT_K_NORM, "self_attn.k_norm.*", "attn_k_norm", .shape = {QT_HP_HEAD_WIDTH}},
    {QT_AT_GATE, "mlp.gate_proj.*", "ffn_gate", .shape = {QT_HP_FFN_WIDTH, QT_HP_WIDTH}},
    {QT_AT_UP, "mlp.up_proj.*", "ffn_up", .shape = {QT_HP_FFN_WIDTH, QT_HP_WIDTH}},
    {QT_AT_DOWN, "mlp.down_proj.*", "ffn_down", .shape = {QT_HP_WIDTH, QT_HP_FFN_WIDTH}},
    {QT_AT_ROUTER, "mlp.gate.*", "ffn_gate_inp", {QT_HP_EXPERTS, QT_HP_WIDTH}, .role = QT_ROUTER_ROLE},
    {QT_AT_EXPERT_GATE, EXPERT("gate_proj"), "ffn_gate_exps", .shape = {QT_HP_EXPERT_WIDTH, QT_HP_WIDTH}},
    {QT_AT_EXPERT_UP, EXPERT("up_proj"), "ffn_up_exps", .shape = {QT_HP_EXPERT_WIDTH, QT_HP_WIDTH}},
    {QT_AT_EXPERT_DOWN, EXPERT("down_proj"), "ffn_down_exps", .shape = {QT_HP_WIDTH, QT_HP_EXPERT_WIDTH}},
    {QT_AT_ATTENTION_NORM, "input_layernorm.*", "attn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "post_attention_layernorm.*", "ffn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FINAL_NORM, "norm.*", "output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

static const qt_gguf_key gguf_keys[] = {
    QT_LLAMA_GGUF_KEYS,
    {".expert_count", QT_HP_EXPERTS},
    {".expert_used_count", QT_HP_CHOSEN_EXPERTS},
    {".expert_feed_forward_length", QT_HP_EXPERT_WIDTH},
    {0},
};

static const char *gguf_objection(const qt_hparams *hp) {
    for (int64_t block = 0; block < qt_hp_int(hp, QT_HP_LAYERS); block++)
        if (!qt_block_has_experts(hp, block))
            return "has experts in every layer, which mlp_only_layers or decoder_sparse_step rules out";
    if (!qt_hp_is(hp, QT_HP_NORMALISES_CHOSEN))
        return "computes as if norm_topk_prob were true";
    return qt_hp_is(hp, QT_HP_OUT_BIAS) ? "has no bias on o_proj, which attention_bias adds" : NULL;
}

const qt_family qt_qwen3_moe = {
    .name = "qwen3_moe",
    .class_stem = "Qwen3Moe",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, read_dense_blocks, layers},
    .heads = qt_llama_heads,
    .window = QT_WINDOW_IF_USED,
    .keys = QT_LLAMA_KEYS_AND("mlp_only_layers"),
    .spare = qt_llama_spare,
    .tokenizer.class = "Qwen2Tokenizer",
    .gguf = {"qwen3moe", gguf_keys, QT_GGUF_ASSUMES_SILU, .objection = gguf_objection},
};
