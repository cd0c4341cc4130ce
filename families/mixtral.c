// Mixtral: Mistral with a mixture of experts in place of every feed-forward layer.
#include "families/experts.h"
#include "families/llama.h"

static const qt_setting own_settings[] = {
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 14336},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 131072, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .usual = 8, .same_as = QT_HP_HEADS},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {QT_HP_EPSILON, "rms_norm_eps", .usual = 1e-5},
    {QT_HP_EXPERTS, "num_local_experts", .usual = 8, .lowest = 1},
    {QT_HP_EXPERTS, "num_experts", .same_as = QT_HP_EXPERTS, .lowest = 1},
    {QT_HP_CHOSEN_EXPERTS, "num_experts_per_tok", .usual = 2},
    {QT_HP_EXPERT_WIDTH, .same_as = QT_HP_FFN_WIDTH},
    {QT_HP_EXPERT_STEP, .usual = 1},
    {QT_HP_NORMALISES_CHOSEN, .usual = true},
    {QT_HP_ROUTER_JITTER, .key = "router_jitter_noise"},
    {QT_HP_BALANCES_EXPERTS, "output_router_logits", .usual = false},
    {QT_HP_BALANCE, "router_aux_loss_coef", .usual = 0.001},
    {0},
};

#define EXPERT(name) "block_sparse_moe.experts.#." name ".weight"

static const qt_layer_row layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_Q, "self_attn.q_proj.*", "attn_q", .shape = {QT_HP_QUERY_WIDTH, QT_HP_WIDTH}},
    {QT_AT_K, "self_attn.k_proj.*", "attn_k", .shape = {QT_HP_KEY_WIDTH, QT_HP_WIDTH}},
    {QT_AT_V, "self_attn.v_proj.*", "attn_v", .shape = {QT_HP_KEY_WIDTH, QT_HP_WIDTH}},
    {QT_AT_OUT, "self_attn.o_proj.*", "attn_output", .shape = {QT_HP_WIDTH, QT_HP_QUERY_WIDTH}},
    {QT_AT_ROUTER, "block_sparse_moe.gate.*", "ffn_gate_inp", .shape = {QT_HP_EXPERTS, QT_HP_WIDTH},
     .role = QT_ROUTER_ROLE},
    {QT_AT_EXPERT_GATE, EXPERT("w1"), "ffn_gate_exps", .shape = {QT_HP_EXPERT_WIDTH, QT_HP_WIDTH}},
    {QT_AT_EXPERT_UP, EXPERT("w3"), "ffn_up_exps", .shape = {QT_HP_EXPERT_WIDTH, QT_HP_WIDTH}},
    {QT_AT_EXPERT_DOWN, EXPERT("w2"), "ffn_down_exps", .shape = {QT_HP_WIDTH, QT_HP_EXPERT_WIDTH}},
    {QT_AT_ATTENTION_NORM, "input_layernorm.*", "attn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "post_attention_layernorm.*", "ffn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FINAL_NORM, "norm.*", "output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

static const qt_gguf_key gguf_keys[] = {
    QT_LLAMA_GGUF_KEYS,
    {".expert_count", QT_HP_EXPERTS},
    {".expert_used_count", QT_HP_CHOSEN_EXPERTS},
    {0},
};

const qt_family qt_mixtral = {
    .name = "mixtral",
    .class_stem = "Mixtral",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, .layers = layers},
    .heads = qt_llama_heads,
    .window = QT_WINDOW_IF_GIVEN,
    .rope.theta = 1e6,
    .keys = QT_LLAMA_KEYS,
    .spare = qt_llama_spare,
    .tokenizer = {"TokenizersBackend", .overrules = true},
    .gguf = {"llama", gguf_keys, QT_GGUF_ASSUMES_SILU, .interleaves_rotary_rows = true,
             .rope_types = 1 << QT_ROPE_LLAMA3},
};
