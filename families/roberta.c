// RoBERTa and XLM-R: BERT's body, with positions that start after the id of padding, and other heads.
#include "families/bert.h"
#include "kernels/kernels.h"

static const qt_setting own_settings[] = {
    {QT_HP_SKIPS_PADDING, .usual = true},
    {QT_HP_FIRST_POSITION, "pad_token_id", .usual = 1, .plus = 1},
    {0},
};

static const qt_setting masked_settings[] = {
    {QT_HP_TIED, "tie_word_embeddings", .usual = true},
    {QT_HP_HEAD_ACTIVATION, .usual = QT_GELU},
    {0},
};

static const qt_layer_row masked_layers[] = {
    {QT_AT_TRANSFORM, "lm_head.dense.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_HEAD_NORM, "lm_head.layer_norm.*", .shape = {QT_HP_WIDTH}},
    QT_MASKED_OUTPUT("lm_head"),
    {0},
};

static const qt_setting classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_FIRST},
    {QT_HP_HEAD_ACTIVATION, .usual = QT_TANH},
    {QT_HP_HEAD_INPUT_DROPOUT, .same_as = QT_HP_CLASSIFIER_DROPOUT},
    {QT_HP_HEAD_OUTPUT_DROPOUT, .same_as = QT_HP_CLASSIFIER_DROPOUT},
    {0},
};

static const qt_layer_row classifier_layers[] = {
    {QT_AT_TRANSFORM, "classifier.dense.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUTPUT, "classifier.out_proj.*", QT_BIASED(QT_HP_CLASSES, QT_HP_WIDTH)},
    {0},
};

const qt_head_form qt_roberta_heads[] = {
    {QT_HEAD_MASKED_TOKEN, "ForMaskedLM", "lm_head.dense.weight", .settings = masked_settings,
     .layers = masked_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "classifier.out_proj.weight",
     .settings = classifier_settings, .layers = classifier_layers},
    {QT_HEAD_SPAN, "ForQuestionAnswering", "qa_outputs.weight", .layers = qt_span_layers},
    QT_TAGGER(qt_tagger_settings),
    {0},
};

static const qt_tie ties[] = {
    {"roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight", true, "lm_head.bias",
     "roberta.embeddings.position_embeddings.weight"},
    {"lm_head.bias", "lm_head.decoder.bias", true, "lm_head.layer_norm.weight", "lm_head.layer_norm.weight"},
    {0},
};

const qt_family qt_roberta = {
    .name = "roberta",
    .class_stem = "Roberta",
    .body = {"roberta.", "encoder.layer", {own_settings, qt_bert_settings}, .layers = qt_bert_layers},
    .heads = qt_roberta_heads,
    .keys = QT_BERT_KEYS,
    .spare = qt_bert_spare,
    .ties = ties,
    .tokenizer.class = "RobertaTokenizer",
};

const qt_family qt_xlm_roberta = {
    .name = "xlm-roberta",
    .class_stem = "XLMRoberta",
    .body = {"roberta.", "encoder.layer", {own_settings, qt_bert_settings}, .layers = qt_bert_layers},
    .heads = qt_roberta_heads,
    .keys = QT_BERT_KEYS,
    .spare = qt_bert_spare,
    .tokenizer.class = "XLMRobertaTokenizer",
};
