// XLNet's content stream, which is all that its fine-tuned heads use: no memories and no permutation.
#include "families/architecture.h"
#include "families/bert.h"
#include "kernels/kernels.h"

#include <strings.h>

static const qt_setting settings[] = {
    {QT_HP_REQUIRED, "attn_type", .text = "bi"},
    {QT_HP_VOCABULARY, .key = "vocab_size"},
    {QT_HP_LAYERS, "n_layer", .usual = 24},
    {QT_HP_WIDTH, "d_model", .usual = 1024},
    {QT_HP_HEADS, "n_head", .usual = 16},
    {QT_HP_FFN_WIDTH, "d_inner", .usual = 4096},
    {QT_HP_POSITIONS, .usual = QT_MAX_POSITIONS},
    {QT_HP_RELATIVE, .usual = true},
    {QT_HP_FARTHEST, "clamp_len", .usual = -1},
    {QT_HP_SEGMENTS, .usual = 4}, // the two texts, <cls> and padding; only whether two are equal matters
    {QT_HP_EPSILON, "layer_norm_eps", .usual = 1e-12},
    {QT_HP_ACTIVATION, "ff_activation", .text = "gelu"},
    {QT_HP_DROPOUT, "dropout", .usual = 0.1, .flag = "dropout"},
    {QT_HP_EMBEDDING_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENTION_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ATTENDED_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_ACTIVATION_DROPOUT, .same_as = QT_HP_DROPOUT},
    {QT_HP_FINAL_DROPOUT, .same_as = QT_HP_DROPOUT},
    {0},
};

static void check_width(qt_architecture *arch, qt_hparams *hp) {
    if (qt_hp_int(hp, QT_HP_WIDTH) % 2)
        qt_settings_fail(&arch->config.settings, QT_ERR_INPUT,
                         "the model's d_model must be even; check config.json");
}

#define BY_HEAD QT_HP_HEADS, QT_HP_HEAD_WIDTH

static const qt_layer_row layers[] = {
    {QT_AT_NOTHING, "mask_emb", .shape = {QT_HP_ONE, QT_HP_ONE, QT_HP_WIDTH}},
    {QT_AT_TOKENS, "word_embedding.weight", .shape = {QT_HP_VOCABULARY, QT_HP_WIDTH}},
    {QT_AT_Q, "rel_attn.q", .shape = {QT_HP_WIDTH, BY_HEAD}, .role = QT_INPUTS_FIRST},
    {QT_AT_K, "rel_attn.k", .shape = {QT_HP_WIDTH, BY_HEAD}, .role = QT_INPUTS_FIRST},
    {QT_AT_V, "rel_attn.v", .shape = {QT_HP_WIDTH, BY_HEAD}, .role = QT_INPUTS_FIRST},
    {QT_AT_OUT, "rel_attn.o", .shape = {QT_HP_WIDTH, BY_HEAD},
     .role = {QT_ROLE_MATRIX, 1 << 1 | 1 << 2, false}},
    {QT_AT_DISTANCES, "rel_attn.r", .shape = {QT_HP_WIDTH, BY_HEAD}, .role = QT_INPUTS_FIRST},
    {QT_AT_POSITION_BIAS, "rel_attn.r_r_bias", .shape = {BY_HEAD}},
    {QT_AT_SEGMENT_BIAS, "rel_attn.r_s_bias", .shape = {BY_HEAD}},
    {QT_AT_CONTENT_BIAS, "rel_attn.r_w_bias", .shape = {BY_HEAD}},
    {QT_AT_SEGMENT_KEYS, "rel_attn.seg_embed", .shape = {QT_HP_TWO, BY_HEAD}},
    {QT_AT_ATTENTION_NORM, "rel_attn.layer_norm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_FFN_NORM, "ff.layer_norm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_UP, "ff.layer_1.*", QT_BIASED(QT_HP_FFN_WIDTH, QT_HP_WIDTH)},
    {QT_AT_DOWN, "ff.layer_2.*", QT_BIASED(QT_HP_WIDTH, QT_HP_FFN_WIDTH)},
    {0},
};

static const qt_setting classifier_settings[] = {
    {QT_HP_HEAD_INPUT_DROPOUT, "summary_first_dropout", .usual = 0},
    {QT_HP_HEAD_ACTIVATION, "summary_activation", .text = "tanh"},
    {QT_HP_HEAD_OUTPUT_DROPOUT, "summary_last_dropout", .usual = 0.1},
    {0},
};

static void read_summary(qt_architecture *arch, qt_hparams *hp) {
    qt_config *config = &arch->config;
    const json_t *object = config->settings.object;
    bool first = strcasecmp(qt_settings_string(&config->settings, "summary_type", "last"), "first") == 0;
    if (!first)
        qt_config_require(config, "summary_type", "last");
    if (!qt_settings_bool(&config->settings, "summary_use_proj", true))
        qt_config_refuse(config, "summary_use_proj false");
    if (qt_json_is_truthy(json_object_get(object, "summary_proj_to_labels")))
        qt_config_refuse(config, "summary_proj_to_labels");
    hp->of[QT_HP_POOLING] = first ? QT_POOL_FIRST : QT_POOL_LAST;
    if (json_is_null(json_object_get(object, "summary_activation")))
        hp->of[QT_HP_HEAD_ACTIVATION] = QT_IDENTITY;
}

static const qt_layer_row classifier_layers[] = {
    {QT_AT_TRANSFORM, "sequence_summary.summary.*", QT_BIASED(QT_HP_WIDTH, QT_HP_WIDTH)},
    {QT_AT_OUTPUT, "logits_proj.*", QT_BIASED(QT_HP_CLASSES, QT_HP_WIDTH)},
    {0},
};

static void check_span_beam(qt_architecture *arch, qt_hparams *hp) {
    (void)hp;
    qt_config *config = &arch->config;
    if (qt_settings_number(&config->settings, "start_n_top", QT_SPAN_BEAM) != QT_SPAN_BEAM ||
        qt_settings_number(&config->settings, "end_n_top", QT_SPAN_BEAM) != QT_SPAN_BEAM)
        qt_config_refuse(config, "a start_n_top or end_n_top other than %d", QT_SPAN_BEAM);
}

static const qt_layer_row full_span_layers[] = {
    {QT_AT_OUTPUT, "start_logits.dense.*", QT_BIASED(QT_HP_ONE, QT_HP_WIDTH)},
    {QT_AT_END_TRANSFORM, "end_logits.dense_0.*", QT_BIASED(QT_HP_WIDTH, QT_HP_TWO_WIDTHS)},
    {QT_AT_END_NORM, "end_logits.LayerNorm.*", .shape = {QT_HP_WIDTH}},
    {QT_AT_END_OUTPUT, "end_logits.dense_1.*", QT_BIASED(QT_HP_ONE, QT_HP_WIDTH)},
    {QT_AT_ANSWER_TRANSFORM, "answer_class.dense_0.*", QT_BIASED(QT_HP_WIDTH, QT_HP_TWO_WIDTHS)},
    {QT_AT_ANSWER_OUTPUT, "answer_class.dense_1.weight", .shape = {QT_HP_ONE, QT_HP_WIDTH}},
    {0},
};

static const qt_head_form heads[] = {
    {QT_HEAD_CLASSES, "ForSequenceClassification", "logits_proj.weight", .settings = classifier_settings,
     .adjust = read_summary, .layers = classifier_layers},
    {QT_HEAD_SPAN, "ForQuestionAnsweringSimple", "qa_outputs.weight", .layers = qt_span_layers},
    QT_TAGGER(NULL),
    {QT_HEAD_SPAN, "ForQuestionAnswering", "start_logits.dense.weight", .ends_follow_starts = true,
     .adjust = check_span_beam, .layers = full_span_layers},
    {0},
};

static const qt_tie ties[] = {
    {"transformer.word_embedding.weight", "lm_loss.weight", true, "lm_loss.bias", "transformer.mask_emb"},
    {0},
};

const qt_family qt_xlnet = {
    .name = "xlnet",
    .class_stem = "XLNet",
    .body = {"transformer.", "layer", {settings}, check_width, layers},
    .heads = heads,
    .keys = {.read = "summary_type summary_use_proj summary_proj_to_labels start_n_top end_n_top",
             .harmless = "d_head n_token n_layers untie_r mem_len reuse_len use_mems_eval use_mems_train "
                         "same_length attention_dropout sliding_window layer_types",
             .refused = "bi_data"},
    .spare = (const char *const[]){"lm_loss.*", "*mask_emb", NULL}, // what only pretraining uses
    .ties = ties,
    .tokenizer.class = "XLNetTokenizer",
};
