// Gemma 2: Llama with a norm before and after each sublayer, gains stored less 1, scaled embeddings, a
// sliding window in every other layer, and soft-capping of the scores and the logits.
#include "families/gemma.h"

const qt_setting qt_gemma_settings[] = {
    {QT_HP_LAYERS, "num_hidden_layers", .usual = 26},
    {QT_HP_WIDTH, "hidden_size", .usual = 2304},
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 9216},
    {QT_HP_HEADS, "num_attention_heads", .usual = 8},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .usual = 4},
    {QT_HP_HEAD_WIDTH, "head_dim", .usual = 256},
    {QT_HP_QUERY_SCALAR, "query_pre_attn_scalar", .usual = 256},
    {QT_HP_CAUSAL, .usual = true},
    {QT_HP_PRE_NORM, .usual = true},
    {QT_HP_RMS_NORM, .usual = true},
    {QT_HP_GAIN_OFFSET, .usual = 1},
    {QT_HP_ROTARY, .usual = true},
    {QT_HP_SCALES_TOKENS, .usual = true},
    {QT_HP_QKV_BIAS, "attention_bias", .usual = false},
    {QT_HP_OUT_BIAS, .same_as = QT_HP_QKV_BIAS},
    {QT_HP_EPSILON, "rms_norm_eps", .usual = 1e-6},
    {QT_HP_ACTIVATION, "hidden_activation", .text = "gelu_pytorch_tanh"},
    {QT_HP_ATTENTION_DROPOUT, "attention_dropout", .flag = "attention_dropout"},
    {0},
};

static const qt_setting own_settings[] = {
    {QT_HP_VOCABULARY, "vocab_size", .usual = 256000},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 8192, .highest = INT32_MAX},
    {QT_HP_WINDOW_PERIOD, .usual = 2},
    {QT_HP_SCORE_CAP, "attn_logit_softcapping", .usual = 50},
    {QT_HP_LOGIT_CAP, "final_logit_softcapping", .usual = 30},
    {0},
};

const qt_layer_row qt_gemma_layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_Q, "self_attn.q_proj.*", "attn_q", {QT_HP_QUERY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_K, "self_attn.k_proj.*", "attn_k", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_V, "self_attn.v_proj.*", "attn_v", {QT_HP_KEY_WIDTH, QT_HP_WIDTH}, .bias = QT_HP_QKV_BIAS},
    {QT_AT_OUT, "self_attn.o_proj.*", "attn_output", .shape = {QT_HP_WIDTH, QT_HP_QUERY_WIDTH},
     .bias = QT_HP_OUT_BIAS},
    {QT_AT_Q_NORM, "self_attn.q_norm.*", "attn_q_norm", {QT_HP_HEAD_WIDTH}, .when = QT_HP_QK_NORM},
    {QT_AT_K_NORM, "self_attn.k_norm.*", "attn_k_norm", {QT_HP_HEAD_WIDTH}, .when = QT_HP_QK_NORM},
    {QT_AT_GATE, "mlp.gate_proj.*", "ffn_gate", .shape = {QT_HP_FFN_WIDTH, QT_HP_WIDTH}},
    {QT_AT_UP, "mlp.up_proj.*", "ffn_up", .shape = {QT_HP_FFN_WIDTH, QT_HP_WIDTH}},
    {QT_AT_DOWN, "mlp.down_proj.*", "ffn_down", .shape = {QT_HP_WIDTH, QT_HP_FFN_WIDTH}},
    {QT_AT_ATTENTION_NORM, "input_layernorm.*", "attn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_ATTENTION_RESULT_NORM, "post_attention_layernorm.*", "post_attention_norm",
     .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "pre_feedforward_layernorm.*", "ffn_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_RESULT_NORM, "post_feedforward_layernorm.*", "post_ffw_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_FINAL_NORM, "norm.*", "output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

const qt_setting qt_gemma_head_settings[] = {{QT_HP_TIED, "tie_word_embeddings", .usual = true}, {0}};

const qt_setting qt_gemma_classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_LAST_UNPADDED},
    {QT_HP_PADDING_ID, "pad_token_id", .usual = 0},
    {QT_HP_LOGIT_CAP, .usual = 0},
    {0},
};

static const qt_head_form heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForCausalLM", .settings = qt_gemma_head_settings, .layers = qt_lm_head_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "score.weight", .settings = qt_gemma_classifier_settings,
     .layers = qt_score_layers},
    {0},
};

double qt_gemma_gguf_query_scalar(const qt_hparams *hp, int64_t layers_of_27b) {
    return hp->of[qt_hp_int(hp, QT_HP_LAYERS) == layers_of_27b ? QT_HP_WIDTH_PER_HEAD : QT_HP_HEAD_WIDTH];
}

const char *qt_gemma_gguf_objection(const qt_hparams *hp) {
    return qt_hp_is(hp, QT_HP_OUT_BIAS) ? "has no bias on o_proj, which attention_bias adds" : NULL;
}

static double gguf_query_scalar(const qt_hparams *hp) {
    return qt_gemma_gguf_query_scalar(hp, 46);
}

static const char *gguf_objection(const qt_hparams *hp) {
    if (!qt_hp_is(hp, QT_HP_SCORE_CAP) || !qt_hp_is(hp, QT_HP_LOGIT_CAP))
        return "needs attn_logit_softcapping and final_logit_softcapping";
    return qt_hp_is(hp, QT_HP_UNTIED) ? "needs tie_word_embeddings" : qt_gemma_gguf_objection(hp);
}

static const qt_gguf_key gguf_keys[] = {
    QT_LLAMA_GGUF_KEYS,
    {".attn_logit_softcapping", QT_HP_SCORE_CAP},
    {".final_logit_softcapping", QT_HP_LOGIT_CAP},
    {0},
};

const qt_family qt_gemma2 = {
    .name = "gemma2",
    .class_stem = "Gemma2",
    .body = {"model.", "layers", {qt_gemma_settings, own_settings}, .layers = qt_gemma_layers},
    .heads = heads,
    .window = QT_WINDOW_PERIODIC,
    .keys = {.read = QT_ROPE_KEYS " sliding_window layer_types", .refused = "use_bidirectional_attention"},
    .spare = qt_llama_spare,
    .tokenizer.class = "GemmaTokenizer",
    .gguf = {"gemma2", gguf_keys, QT_GGUF_ASSUMES_GELU_TANH, .has_window = true, .window_period = 2,
             .query_scalar = gguf_query_scalar, .objection = gguf_objection},
};
