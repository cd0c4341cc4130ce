// DistilBERT: BERT under other names, without token types.
#include "families/bert.h"
#include "kernels/kernels.h"

static const qt_setting settings[] = {
    {QT_HP_VOCABULARY, .key = "vocab_size"},
    {QT_HP_LAYERS, "n_layers", .usual = 6},
    {QT_HP_WIDTH, "dim", .usual = 768},
    {QT_HP_HEADS, "n_heads", .usual = 12},
    {QT_HP_FFN_WIDTH, "hidden_dim", .usual = 3072},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 512},
    {QT_HP_FROZEN_POSITIONS, "sinusoidal_pos_embds", .usual = false}, // they are saved like learned ones
    {QT_HP_EPSILON, .usual = 1e-12},
    {QT_HP_ACTIVATION, "activation", .text = "gelu"},
    {QT_HP_DROPOUT, "dropout", .usual = 0.1, .flag = "dropout"},
    {QT_HP_EMBEDDING_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENTION_DROPOUT, "attention_dropout", .usual = 0.1, .flag = "attention_dropout"},
    {QT_HP_CLASSIFIER_DROPOUT, "seq_classif_dropout", .usual = 0.2},
    {0},
};

static const qt_layer_row layers[] = {
    {QT_AT_TOKENS, "embeddings.word_embeddings.weight", "token_embd",
     .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_POSITIONS, "embeddings.position_embeddings.weight", "position_embd",
     .shape = {QT_HP_POSITIONS, QT_HP_WIDTH}},
    {QT_AT_EMBEDDING_NORM, "embeddings.LayerNorm.*", "token_embd_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_Q, "attention.q_lin.*", "attn_q", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_K, "attention.k_lin.*", "attn_k", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_V, "attention.v_lin.*", "attn_v", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUT, "attention.out_lin.*", "attn_output", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_ATTENTION_NORM, "sa_layer_norm.*", "attn_output_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_UP, "ffn.lin1.*", "ffn_up", QT_BIASED(QT_HP_FFN_WIDTH, QT_HP_WIDTH)},
    {QT_AT_DOWN, "ffn.lin2.*", "ffn_down", QT_BIASED(QT_HP_WIDTH, QT_HP_FFN_WIDTH)},
    {QT_AT_FFN_NORM, "output_layer_norm.*", "layer_output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

static const qt_layer_row masked_layers[] = {
    {QT_AT_TRANSFORM, "vocab_transform.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_HEAD_NORM, "vocab_layer_norm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_OUTPUT, "vocab_projector.*", QT_BIASED(QT_HP_VOCABULARY, QT_HP_WIDTH), .tied = QT_HP_TIED},
    {0},
};

static const qt_setting classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_FIRST},
    {QT_HP_HEAD_ACTIVATION, .usual = QT_RELU},
    {QT_HP_HEAD_OUTPUT_DROPOUT, .same_as = QT_HP_CLASSIFIER_DROPOUT},
    {0},
};

static const qt_layer_row classifier_layers[] = {
    {QT_AT_TRANSFORM, "pre_classifier.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUTPUT, "classifier.*", QT_BIASED(QT_HP_CLASSES, QT_HP_WIDTH)},
    {0},
};

static const qt_setting span_settings[] = {{QT_HP_HEAD_INPUT_DROPOUT, "qa_dropout", .usual = 0.1}, {0}};

static const qt_setting tagger_settings[] = {{QT_HP_HEAD_INPUT_DROPOUT, .same_as = QT_HP_DROPOUT}, {0}};

static const qt_head_form heads[] = {
    {QT_HEAD_MASKED_TOKEN, "ForMaskedLM", "vocab_transform.weight", .settings = qt_masked_settings,
     .layers = masked_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "classifier.weight", .settings = classifier_settings,
     .layers = classifier_layers},
    {QT_HEAD_SPAN, "ForQuestionAnswering", "qa_outputs.weight", .settings = span_settings,
     .layers = qt_span_layers},
    QT_TAGGER(tagger_settings),
    {0},
};

static const qt_tie ties[] = {
    {"distilbert.embeddings.word_embeddings.weight", "vocab_projector.weight", true, "vocab_projector.bias",
     "distilbert.embeddings.position_embeddings.weight"},
    {0},
};

const qt_family qt_distilbert = {
    .name = "distilbert",
    .class_stem = "DistilBert",
    .body = {"distilbert.", "transformer.layer", {settings}, .layers = layers},
    .heads = heads,
    .keys = {.harmless = "tie_weights_ sliding_window layer_types"},
    .spare = qt_bert_spare,
    .ties = ties,
    .tokenizer.class = "BertTokenizer",
    .gguf = QT_BERT_GGUF("activation"),
};
