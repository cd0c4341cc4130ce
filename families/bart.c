// BART (Lewis et al., 2020): a post-norm encoder and decoder with learned positions and normed embeddings.
#include "families/translators.h"

#include "base/path.h"

#include <string.h>

void qt_check_translator_class(qt_architecture *arch, qt_hparams *hp) {
    (void)hp;
    const char *class = qt_recorded_class(arch->config.settings.object);
    const char *stem = arch->family->class_stem;
    const char *ending = qt_starts_with(class, stem) ? class + strlen(stem) : "";
    // The first T5 checkpoints have the last of these.
    if (*ending && strcmp(ending, arch->family->heads->class_ending) != 0 && strcmp(ending, "Model") != 0 &&
        strcmp(ending, "WithLMHeadModel") != 0)
        qt_config_refuse(&arch->config, "the class %.100s", class);
}

const qt_setting qt_bart_encoder_settings[] = {
    {QT_HP_WIDTH, "d_model", .usual = 1024},
    {QT_HP_LAYERS, "encoder_layers", .usual = 12},
    {QT_HP_HEADS, "encoder_attention_heads", .usual = 16},
    {QT_HP_FFN_WIDTH, "encoder_ffn_dim", .usual = 4096},
    {0},
};

const qt_setting qt_bart_decoder_settings[] = {
    {QT_HP_WIDTH, "d_model", .usual = 1024},
    {QT_HP_LAYERS, "decoder_layers", .usual = 12, .own_key_only = true},
    {QT_HP_HEADS, "decoder_attention_heads", .usual = 16, .own_key_only = true},
    {QT_HP_FFN_WIDTH, "decoder_ffn_dim", .usual = 4096},
    {QT_HP_CAUSAL, .usual = true},
    {QT_HP_TIED, "tie_word_embeddings", .usual = true},
    {0},
};

static const qt_setting settings[] = {
    {QT_HP_VOCABULARY, "vocab_size", .usual = 50265},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 1024, .plus = 2},
    {QT_HP_FIRST_POSITION, .usual = 2},
    {QT_HP_LEARNED_POSITIONS, .usual = true},
    {QT_HP_EMBEDDING_NORM, .usual = true},
    {QT_HP_SHARES_TOKENS, "tie_word_embeddings", .usual = true},
    QT_BART_SETTINGS,
    {0},
};

#define LINEAR(outputs, inputs) .shape = {outputs, inputs}, .bias = QT_HP_ALWAYS
#define SQUARE LINEAR(QT_HP_WIDTH, QT_HP_WIDTH)
#define IF_CROSS .when = QT_HP_CAUSAL

const qt_layer_row qt_bart_layers[] = {
    {QT_AT_TOKENS, "embed_tokens.weight", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH},
     .tied = QT_HP_SHARES_TOKENS},
    {QT_AT_SINUSOIDS, "embed_positions.weight", .shape = {QT_HP_POSITIONS, QT_HP_WIDTH},
     .when = QT_HP_SINUSOIDS},
    {QT_AT_POSITIONS, "embed_positions.weight", .shape = {QT_HP_POSITIONS, QT_HP_WIDTH},
     .when = QT_HP_LEARNED_POSITIONS},
    // Sinusoids that a checkpoint stores replace the computed ones.
    {QT_AT_POSITIONS, "embed_positions.weight", .shape = {QT_HP_POSITIONS, QT_HP_WIDTH}, .optional = true,
     .frozen = true},

    {QT_AT_K, "self_attn.k_proj.*", SQUARE},
    {QT_AT_V, "self_attn.v_proj.*", SQUARE},
    {QT_AT_Q, "self_attn.q_proj.*", SQUARE},
    {QT_AT_OUT, "self_attn.out_proj.*", SQUARE},
    {QT_AT_ATTENTION_NORM, "self_attn_layer_norm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_CROSS_K, "encoder_attn.k_proj.*", SQUARE, IF_CROSS},
    {QT_AT_CROSS_V, "encoder_attn.v_proj.*", SQUARE, IF_CROSS},
    {QT_AT_CROSS_Q, "encoder_attn.q_proj.*", SQUARE, IF_CROSS},
    {QT_AT_CROSS_OUT, "encoder_attn.out_proj.*", SQUARE, IF_CROSS},
    {QT_AT_CROSS_NORM, "encoder_attn_layer_norm.*", .shape = {QT_HP_WIDTH}, IF_CROSS},
    {QT_AT_UP, "fc1.*", LINEAR(QT_HP_FFN_WIDTH, QT_HP_WIDTH)},
    {QT_AT_DOWN, "fc2.*", LINEAR(QT_HP_WIDTH, QT_HP_FFN_WIDTH)},
    {QT_AT_FFN_NORM, "final_layer_norm.*", .shape = {QT_HP_WIDTH}},

    {QT_AT_EMBEDDING_NORM, "layernorm_embedding.*", .shape = {QT_HP_WIDTH}, .when = QT_HP_EMBEDDING_NORM},
    {0},
};

const qt_layer_row qt_bart_output_layers[] = {
    {QT_AT_OUTPUT, "lm_head.weight", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}, .tied = QT_HP_TIED},
    {QT_AT_OUTPUT_BIAS, "final_logits_bias", .shape = {QT_HP_ONE, QT_HP_VOCABULARY}, .optional = true,
     .frozen = true},
    {0},
};

const char *const qt_bart_token_tables[] = {"model.shared.weight",
                                            "shared.weight",
                                            "model.encoder.embed_tokens.weight",
                                            "model.decoder.embed_tokens.weight",
                                            "encoder.embed_tokens.weight",
                                            "decoder.embed_tokens.weight",
                                            "lm_head.weight",
                                            NULL};

static const qt_head_form heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForConditionalGeneration", .layers = qt_bart_output_layers},
    {0},
};

const qt_family qt_bart = {
    .name = "bart",
    .class_stem = "Bart",
    .encoder = {"model.encoder.",
                "layers",
                {qt_bart_encoder_settings, settings},
                qt_check_translator_class,
                qt_bart_layers},
    .body = {"model.decoder.", "layers", {qt_bart_decoder_settings, settings}, .layers = qt_bart_layers},
    .heads = heads,
    .token_tables = qt_bart_token_tables,
    .keys = {.read = QT_TRANSLATOR_KEYS, .harmless = QT_BART_HARMLESS, .refused = QT_TRANSLATOR_REFUSED},
    .spare = (const char *const[]){"*shared.weight", "*coder.version", NULL},
    .tokenizer.class = "BartTokenizer",
};
