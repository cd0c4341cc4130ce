// BERT: a post-norm encoder with learned positions and token types.
#include "families/bert.h"

#include "kernels/kernels.h"

const qt_setting qt_bert_settings[] = {
    {QT_HP_REQUIRED, "position_embedding_type", .text = "absolute"},
    {QT_HP_VOCABULARY, .key = "vocab_size"},
    {QT_HP_LAYERS, "num_hidden_layers", .usual = 12},
    {QT_HP_WIDTH, "hidden_size", .usual = 768},
    {QT_HP_HEADS, "num_attention_heads", .usual = 12},
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 3072},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 512},
    {QT_HP_SEGMENTS, "type_vocab_size", .usual = 2},
    {QT_HP_EPSILON, "layer_norm_eps", .usual = 1e-12},
    {QT_HP_ACTIVATION, "hidden_act", .text = "gelu"},
    {QT_HP_DROPOUT, "hidden_dropout_prob", .usual = 0.1, .flag = "dropout"},
    {QT_HP_EMBEDDING_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENDED_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENTION_DROPOUT, "attention_probs_dropout_prob", .usual = 0.1, .flag = "attention_dropout"},
    {QT_HP_CLASSIFIER_DROPOUT, "classifier_dropout", .same_as = QT_HP_DROPOUT},
    {0},
};

const qt_layer_row qt_bert_layers[] = {
    {QT_AT_TOKENS, "embeddings.word_embeddings.weight", "token_embd",
     .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_POSITIONS, "embeddings.position_embeddings.weight", "position_embd",
     .shape = {QT_HP_POSITIONS, QT_HP_WIDTH}},
    {QT_AT_SEGMENTS, "embeddings.token_type_embeddings.weight", "token_types",
     .shape = {QT_HP_SEGMENTS, QT_HP_WIDTH}},
    {QT_AT_EMBEDDING_NORM, "embeddings.LayerNorm.*", "token_embd_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_Q, "attention.self.query.*", "attn_q", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_K, "attention.self.key.*", "attn_k", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_V, "attention.self.value.*", "attn_v", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUT, "attention.output.dense.*", "attn_output", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_ATTENTION_NORM, "attention.output.LayerNorm.*", "attn_output_norm", .shape = {QT_HP_WIDTH}},
    {QT_AT_UP, "intermediate.dense.*", "ffn_up", QT_BIASED(QT_HP_FFN_WIDTH, QT_HP_WIDTH)},
    {QT_AT_DOWN, "output.dense.*", "ffn_down", QT_BIASED(QT_HP_WIDTH, QT_HP_FFN_WIDTH)},
    {QT_AT_FFN_NORM, "output.LayerNorm.*", "layer_output_norm", .shape = {QT_HP_WIDTH}},
    {0},
};

const qt_setting qt_masked_settings[] = {
    {QT_HP_TIED, "tie_word_embeddings", .usual = true},
    {QT_HP_HEAD_ACTIVATION, .same_as = QT_HP_ACTIVATION},
    {0},
};

static const qt_layer_row masked_layers[] = {
    {QT_AT_TRANSFORM, "cls.predictions.transform.dense.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_HEAD_NORM, "cls.predictions.transform.LayerNorm.*", .shape = {QT_HP_WIDTH}},
    QT_MASKED_OUTPUT("cls.predictions"),
    {0},
};

static const qt_setting classifier_settings[] = {
    {QT_HP_POOLING, .usual = QT_POOL_FIRST},
    {QT_HP_HEAD_ACTIVATION, .usual = QT_TANH},
    {QT_HP_HEAD_OUTPUT_DROPOUT, .same_as = QT_HP_CLASSIFIER_DROPOUT},
    {0},
};

static const qt_layer_row classifier_layers[] = {
    {QT_AT_TRANSFORM, "bert.pooler.dense.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUTPUT, "classifier.*", QT_BIASED(QT_HP_CLASSES, QT_HP_WIDTH)},
    {0},
};

const qt_layer_row qt_span_layers[] = {{QT_AT_OUTPUT, "qa_outputs.*", QT_BIASED(QT_HP_TWO, QT_HP_WIDTH)},
                                       {0}};

const qt_setting qt_tagger_settings[] = {{QT_HP_HEAD_INPUT_DROPOUT, .same_as = QT_HP_CLASSIFIER_DROPOUT},
                                         {0}};

const qt_layer_row qt_tagger_layers[] = {
    {QT_AT_OUTPUT, "classifier.*", QT_BIASED(QT_HP_CLASSES, QT_HP_WIDTH)}, {0}};

static const qt_head_form heads[] = {
    {QT_HEAD_MASKED_TOKEN, "ForMaskedLM", "cls.predictions.transform.dense.weight",
     .settings = qt_masked_settings, .layers = masked_layers},
    {QT_HEAD_CLASSES, "ForSequenceClassification", "classifier.weight", .settings = classifier_settings,
     .layers = classifier_layers},
    {QT_HEAD_SPAN, "ForQuestionAnswering", "qa_outputs.weight", .layers = qt_span_layers},
    QT_TAGGER(qt_tagger_settings),
    {0},
};

// The heads of pretraining, which stay in many a fine-tuned file, and index buffers.
const char *const qt_bert_spare[] = {"cls.*",
                                     "lm_head.*",
                                     "vocab_*",
                                     "*pooler.dense.weight",
                                     "*pooler.dense.bias",
                                     "*embeddings.position_ids",
                                     "*embeddings.token_type_ids",
                                     NULL};

static const qt_tie ties[] = {
    {"bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight", true, "cls.predictions.bias",
     "bert.embeddings.position_embeddings.weight"},
    {"cls.predictions.bias", "cls.predictions.decoder.bias", true, "cls.predictions.bias",
     "cls.predictions.transform.dense.weight"},
    {0},
};

const qt_gguf_key qt_bert_gguf_keys[] = {
    {".context_length", QT_HP_POSITIONS},
    {".embedding_length", QT_HP_WIDTH},
    {".block_count", QT_HP_LAYERS},
    {".feed_forward_length", QT_HP_FFN_WIDTH},
    {".attention.head_count", QT_HP_HEADS},
    {".attention.layer_norm_epsilon", QT_HP_EPSILON},
    {0},
};

const qt_family qt_bert = {
    .name = "bert",
    .class_stem = "Bert",
    .body = {"bert.", "encoder.layer", {qt_bert_settings}, .layers = qt_bert_layers},
    .heads = heads,
    .keys = QT_BERT_KEYS,
    .spare = qt_bert_spare,
    .ties = ties,
    .tokenizer.class = "BertTokenizer",
    .gguf = QT_BERT_GGUF("hidden_act"),
};
