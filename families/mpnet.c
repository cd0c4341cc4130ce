// MPNet (Song et al., 2020): RoBERTa without token types, and with T5's bias of the attention's scores.
#include "families/bert.h"

// transformers fixes these, whatever the config says.
static const qt_setting own_settings[] = {
    {QT_HP_SKIPS_PADDING, .usual = true},
    {QT_HP_FIRST_POSITION, .usual = 2},
    {QT_HP_BUCKETS, .usual = 32},
    {QT_HP_FARTHEST, .usual = 128},
    {0},
};

static void drop_token_types(struct qt_architecture *arch, qt_hparams *hp) {
    (void)arch;
    hp->of[QT_HP_SEGMENTS] = 0;
}

static const qt_layer_row layers[] = {
    {QT_AT_TOKENS, "embeddings.word_embeddings.weight", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_POSITIONS, "embeddings.position_embeddings.weight", .shape = {QT_HP_POSITIONS, QT_HP_WIDTH}},
    {QT_AT_EMBEDDING_NORM, "embeddings.LayerNorm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_Q, "attention.attn.q.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_K, "attention.attn.k.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_V, "attention.attn.v.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUT, "attention.attn.o.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_ATTENTION_NORM, "attention.LayerNorm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_UP, "intermediate.dense.*", QT_BIASED(QT_HP_FFN_WIDTH, QT_HP_WIDTH)},
    {QT_AT_DOWN, "output.dense.*", QT_BIASED(QT_HP_WIDTH, QT_HP_FFN_WIDTH)},
    {QT_AT_FFN_NORM, "output.LayerNorm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_BUCKET_BIAS, "encoder.relative_attention_bias.weight", .shape = {QT_HP_BUCKETS, QT_HP_HEADS}},
    {0},
};

static const qt_tie ties[] = {
    {"mpnet.embeddings.word_embeddings.weight", "lm_head.decoder.weight", true, "lm_head.bias",
     "mpnet.embeddings.position_embeddings.weight"},
    {0},
};

const qt_family qt_mpnet = {
    .name = "mpnet",
    .class_stem = "MPNet",
    .body = {"mpnet.",
             "encoder.layer",
             {own_settings, qt_bert_settings},
             .adjust = drop_token_types,
             .layers = layers},
    .heads = qt_roberta_heads,
    .keys = {.harmless =
                 "relative_attention_num_buckets embedding_size attention_dropout sliding_window layer_types",
             .refused = "is_decoder"},
    .spare = qt_bert_spare,
    .ties = ties,
    .tokenizer.class = "MPNetTokenizer",
};
