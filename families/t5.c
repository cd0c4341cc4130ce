// T5 (Raffel et al., 2020), with v1.1 and Flan-T5: a pre-norm encoder and decoder with RMS norms and no
// biases. It has no positions but a bias of the attention's scores, which the first block of each stack holds
// for all.
#include "families/translators.h"

#include "base/path.h"
#include "kernels/kernels.h"

#include <string.h>

static const qt_setting encoder_settings[] = {{QT_HP_LAYERS, "num_layers", .usual = 6, .lowest = 1}, {0}};

static const qt_setting decoder_settings[] = {
    {QT_HP_LAYERS, "num_layers", .usual = 6, .own_key_only = true},
    {QT_HP_LAYERS, "num_decoder_layers", .same_as = QT_HP_LAYERS, .own_key_only = true, .lowest = 1},
    {QT_HP_CAUSAL, .usual = true},
    {QT_HP_TIED, "tie_word_embeddings", .usual = true},
    {QT_HP_SCALES_OUTPUT, "scale_decoder_outputs", .same_as = QT_HP_TIED},
    {0},
};

static const qt_setting settings[] = {
    {QT_HP_VOCABULARY, "vocab_size", .usual = 32128},
    {QT_HP_WIDTH, "d_model", .usual = 512},
    {QT_HP_HEADS, "num_heads", .usual = 8},
    {QT_HP_HEAD_WIDTH, "d_kv", .usual = 64},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_HEAD_WIDTH},
    {QT_HP_FFN_WIDTH, "d_ff", .usual = 2048},
    {QT_HP_BUCKETS, "relative_attention_num_buckets", .usual = 32},
    {QT_HP_FARTHEST, "relative_attention_max_distance", .usual = 128, .lowest = 1},
    {QT_HP_POSITIONS, .usual = QT_MAX_POSITIONS},
    {QT_HP_SHARES_TOKENS, .usual = true},
    {QT_HP_PRE_NORM, .usual = true},
    {QT_HP_RMS_NORM, .usual = true},
    {QT_HP_SCALES_SCORES, .usual = false},
    {QT_HP_EPSILON, "layer_norm_epsilon", .usual = 1e-6},
    {QT_HP_DROPOUT, "dropout_rate", .usual = 0.1, .flag = "dropout"},
    {QT_HP_EMBEDDING_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENTION_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENDED_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ACTIVATION_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_FINAL_DROPOUT, .same_as = QT_HP_DROPOUT},
    {0},
};

// feed_forward_proj is an activation, perhaps after "gated-". It gives the defaults of two other keys.
static void read_feed_forward(qt_config *config, qt_hparams *hp) {
    const char *kind = qt_settings_string(&config->settings, "feed_forward_proj", "relu");
    bool gated = qt_starts_with(kind, "gated-");
    const char *activation = strcmp(kind, "gated-gelu") == 0 ? "gelu_new"
                             : gated                         ? strchr(kind, '-') + 1
                                                             : kind;
    const qt_setting table[] = {{QT_HP_GATED, "is_gated_act", .usual = gated},
                                {QT_HP_ACTIVATION, "dense_act_fn", .text = activation},
                                {0}};
    bool for_export = config->for_export;
    config->for_export = false; // whether llama.cpp can run it depends on the activation
    qt_read_settings(config, table, hp);
    config->for_export = for_export;
}

static void adjust(qt_architecture *arch, qt_hparams *hp) {
    qt_check_translator_class(arch, hp);
    read_feed_forward(&arch->config, hp);
    if (arch->of_gguf) // where the last norm's gains hold that scale
        hp->of[QT_HP_SCALES_OUTPUT] = false;
    if (qt_hp_int(hp, QT_HP_FARTHEST) <= qt_hp_int(hp, QT_HP_BUCKETS) / 2)
        qt_settings_expect(&arch->config.settings, "relative_attention_max_distance",
                           "over half of relative_attention_num_buckets");
}

#define NORM .shape = {QT_HP_WIDTH}
#define INTO_HEADS .shape = {QT_HP_QUERY_WIDTH, QT_HP_WIDTH}
#define FROM_HEADS .shape = {QT_HP_WIDTH, QT_HP_QUERY_WIDTH}
#define EXPANDING .shape = {QT_HP_FFN_WIDTH, QT_HP_WIDTH}

// `side` starts llama.cpp's names, and `sublayer` is that of the feed-forward layer.
// clang-format off
#define UP_TO_SELF_ATTENTION(side)                                                                             \
    {QT_AT_TOKENS, "embed_tokens.weight", "token_embd", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH},              \
     .tied = QT_HP_SHARES_TOKENS},                                                                             \
    {QT_AT_BUCKET_BIAS, "block.0.layer.0.SelfAttention.relative_attention_bias.weight",                        \
     side ".blk.0.attn_rel_b", .shape = {QT_HP_BUCKETS, QT_HP_HEADS}},                                         \
    {QT_AT_Q, "layer.0.SelfAttention.q.weight", side ".blk.#.attn_q", INTO_HEADS},                             \
    {QT_AT_K, "layer.0.SelfAttention.k.weight", side ".blk.#.attn_k", INTO_HEADS},                             \
    {QT_AT_V, "layer.0.SelfAttention.v.weight", side ".blk.#.attn_v", INTO_HEADS},                             \
    {QT_AT_OUT, "layer.0.SelfAttention.o.weight", side ".blk.#.attn_o", FROM_HEADS},                           \
    {QT_AT_ATTENTION_NORM, "layer.0.layer_norm.weight", side ".blk.#.attn_norm", NORM}

#define FROM_FEED_FORWARD(side, sublayer)                                                                      \
    {QT_AT_GATE, sublayer ".DenseReluDense.wi_0.weight", side ".blk.#.ffn_gate", EXPANDING, .when = QT_HP_GATED}, \
    {QT_AT_UP, sublayer ".DenseReluDense.wi_1.weight", side ".blk.#.ffn_up", EXPANDING, .when = QT_HP_GATED},  \
    {QT_AT_UP, sublayer ".DenseReluDense.wi.weight", side ".blk.#.ffn_up", EXPANDING},                         \
    {QT_AT_DOWN, sublayer ".DenseReluDense.wo.weight", side ".blk.#.ffn_down",                                 \
     .shape = {QT_HP_WIDTH, QT_HP_FFN_WIDTH}},                                                                 \
    {QT_AT_FFN_NORM, sublayer ".layer_norm.weight", side ".blk.#.ffn_norm", NORM},                             \
    {QT_AT_FINAL_NORM, "final_layer_norm.weight", side ".output_norm", NORM}
// clang-format on

static const qt_layer_row encoder_layers[] = {
    UP_TO_SELF_ATTENTION("enc"),
    FROM_FEED_FORWARD("enc", "layer.1"),
    {0},
};

static const qt_layer_row decoder_layers[] = {
    UP_TO_SELF_ATTENTION("dec"),
    {QT_AT_CROSS_Q, "layer.1.EncDecAttention.q.weight", "dec.blk.#.cross_attn_q", INTO_HEADS},
    {QT_AT_CROSS_K, "layer.1.EncDecAttention.k.weight", "dec.blk.#.cross_attn_k", INTO_HEADS},
    {QT_AT_CROSS_V, "layer.1.EncDecAttention.v.weight", "dec.blk.#.cross_attn_v", INTO_HEADS},
    {QT_AT_CROSS_OUT, "layer.1.EncDecAttention.o.weight", "dec.blk.#.cross_attn_o", FROM_HEADS},
    {QT_AT_CROSS_NORM, "layer.1.layer_norm.weight", "dec.blk.#.cross_attn_norm", NORM},
    FROM_FEED_FORWARD("dec", "layer.2"),
    {0},
};

static const qt_layer_row output_layers[] = {
    {QT_AT_OUTPUT, "lm_head.weight", "output", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}, .tied = QT_HP_TIED},
    {0},
};

static const qt_head_form heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForConditionalGeneration", .layers = output_layers},
    {0},
};

// The first checkpoints have a bias for cross attention, which was never used.
static const char *const spare[] = {"shared.weight", "*.EncDecAttention.relative_attention_bias.weight",
                                    "*.cross_attn_rel_b.weight", NULL};

static const qt_gguf_key gguf_keys[] = {
    {".embedding_length", QT_HP_WIDTH},
    {".feed_forward_length", QT_HP_FFN_WIDTH},
    {".attention.head_count", QT_HP_HEADS},
    {".attention.key_length", QT_HP_HEAD_WIDTH},
    {".attention.value_length", QT_HP_HEAD_WIDTH},
    {".attention.relative_buckets_count", QT_HP_BUCKETS},
    {".attention.layer_norm_rms_epsilon", QT_HP_EPSILON},
    {0},
};

static const char *gguf_objection(const qt_hparams *hp) {
    if (qt_hp_int(hp, QT_HP_ACTIVATION) != (qt_hp_is(hp, QT_HP_GATED) ? QT_GELU_TANH : QT_RELU))
        return "needs a feed_forward_proj of relu or gated-gelu";
    return qt_hp_int(hp, QT_HP_FARTHEST) == 128 ? NULL : "needs a relative_attention_max_distance of 128";
}

const qt_family qt_t5 = {
    .name = "t5",
    .class_stem = "T5",
    .encoder = {"encoder.", "block", {encoder_settings, settings}, adjust, encoder_layers},
    .body = {"decoder.", "block", {decoder_settings, settings}, adjust, decoder_layers},
    .heads = heads,
    .token_tables = (const char *const[]){"shared.weight", "encoder.embed_tokens.weight",
                                          "decoder.embed_tokens.weight", NULL},
    .keys = {.read = "feed_forward_proj is_gated_act dense_act_fn " QT_TRANSLATOR_KEYS,
             .harmless = "n_positions classifier_dropout attention_dropout",
             .refused = QT_TRANSLATOR_REFUSED},
    .spare = spare,
    .tokenizer.class = "T5Tokenizer",
    .gguf = {"t5", gguf_keys, .objection = gguf_objection},
};
