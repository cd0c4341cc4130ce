// Phi-3: Llama with one matrix for queries, keys and values, and one for the gate and the layer that it
// gates. Part of a head may turn, and long contexts use LongRoPE.
#include "families/llama.h"

static const qt_setting own_settings[] = {
    {QT_HP_VOCABULARY, "vocab_size", .usual = 32064},
    {QT_HP_WIDTH, "hidden_size", .usual = 3072},
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 8192},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 4096, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .same_as = QT_HP_HEADS},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {QT_HP_EPSILON, "rms_norm_eps", .usual = 1e-5},
    {QT_HP_DROPOUT, "resid_pdrop", .flag = "dropout"},
    {QT_HP_ATTENDED_DROPOUT, .same_as = QT_HP_DROPOUT},
    {0},
};

static const qt_layer_row layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_OUT, "self_attn.o_proj.*", "attn_output", .shape = {QT_HP_WIDTH, QT_HP_QUERY_WIDTH}},
    {QT_AT_QKV, "self_attn.qkv_proj.*", "attn_qkv", .shape = {QT_HP_QKV_WIDTH, QT_HP_WIDTH}},
    {QT_AT_GATE_AND_UP, "mlp.gate_up_proj.*", "ffn_up", .shape = {QT_HP_TWO_FFN_WIDTHS, QT_HP_WIDTH}},
    {QT_AT_DOWN, "mlp.down_proj.*", "ffn_down", .shape = {QT_HP_WIDTH, QT_HP_FFN_WIDTH}},
    {QT_AT_ATTENTION_NORM, "input_layernorm.*", "attn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "post_attention_layernorm.*", "ffn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FINAL_NORM, "norm.*", "output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

static const qt_setting classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_LAST_UNPADDED},
    {QT_HP_PADDING_ID, "pad_token_id", .usual = 32000},
    {0},
};

static const qt_head_form heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForCausalLM", .settings = qt_llama_head_settings, .layers = qt_lm_head_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "score.weight", .settings = classifier_settings,
     .layers = qt_score_layers},
    {0},
};

const qt_family qt_phi3 = {
    .name = "phi3",
    .class_stem = "Phi3",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, .layers = layers},
    .heads = heads,
    .window = QT_WINDOW_IF_GIVEN,
    .rope.as_phi3 = true,
    .keys = {.read = QT_ROPE_KEYS " sliding_window layer_types",
             .harmless = "embd_pdrop full_attn_mod interpolate_factor"},
    .spare = qt_llama_spare,
    .tokenizer = {"TokenizersBackend", .overrules = true},
    .gguf = {"phi3", qt_llama_gguf_keys, QT_GGUF_ASSUMES_SILU, .rope_types = 1 << QT_ROPE_LONG,
             .has_window = true, .objection = qt_gguf_needs_full_heads},
};
