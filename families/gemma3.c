// Gemma 3: Gemma 2 with an RMS norm on each head's queries and keys in place of soft-capping. Five layers in
// six slide, and those have rotary positions of their own. A checkpoint that also reads images is run on
// text, which never passes through its vision tower.
#include "families/gemma.h"

static const qt_setting own_settings[] = {
    {QT_HP_VOCABULARY, "vocab_size", .usual = 262208},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 131072, .highest = INT32_MAX},
    {QT_HP_WINDOW_PERIOD, "sliding_window_pattern", .usual = 6},
    {QT_HP_QK_NORM, .usual = true},
    {QT_HP_LOGIT_CAP, .key = "final_logit_softcapping"},
    {0},
};

static double gguf_query_scalar(const qt_hparams *hp) {
    return qt_gemma_gguf_query_scalar(hp, 62);
}

static const qt_gguf_key gguf_keys[] = {
    QT_LLAMA_GGUF_KEYS, {".final_logit_softcapping", QT_HP_LOGIT_CAP}, {0}};

#define READ_KEYS QT_ROPE_KEYS " rope_local_base_freq sliding_window layer_types"
#define HARMLESS_KEYS                                                                             \
    "_sliding_window_pattern vision_config mm_tokens_per_image image_token_id image_token_index " \
    "boi_token_id boi_token_index eoi_token_id eoi_token_index"
// transformers records the first of these, and then passes over it.
#define REFUSED_KEYS "attn_logit_softcapping use_bidirectional_attention"

#define GEMMA3_FIELDS                                                                                       \
    .window = QT_WINDOW_PERIODIC, .rope = {1e6, .sliding_theta = 1e4}, .tokenizer.class = "GemmaTokenizer", \
    .gguf = {"gemma3",                                                                                      \
             gguf_keys,                                                                                     \
             QT_GGUF_ASSUMES_GELU_TANH,                                                                     \
             .has_window = true,                                                                            \
             .window_period = 6,                                                                            \
             .query_scalar = gguf_query_scalar,                                                             \
             .objection = qt_gemma_gguf_objection}

// The plain name of the classifier is that of the model with images.
static const qt_head_form text_heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForCausalLM", .settings = qt_gemma_head_settings, .layers = qt_lm_head_layers},
    {QT_HEAD_CLASSES, "TextForSequenceClassification", "score.weight",
     .settings = qt_gemma_classifier_settings, .layers = qt_score_layers},
    {0},
};

const qt_family qt_gemma3_text = {
    .name = "gemma3_text",
    .class_stem = "Gemma3",
    .body = {"model.", "layers", {qt_gemma_settings, own_settings}, .layers = qt_gemma_layers},
    .heads = text_heads,
    .keys = {READ_KEYS, .harmless = HARMLESS_KEYS, .refused = REFUSED_KEYS},
    .spare = qt_llama_spare,
    GEMMA3_FIELDS,
};

static const qt_layer_row output_layers[] = {
    {QT_AT_OUTPUT,
     "language_model.lm_head.weight",
     "output",
     {QT_HP_VOCABULARY, QT_HP_WIDTH},
     .tied = QT_HP_TIED},
    {0},
};

static const qt_head_form heads[] = {
    {QT_HEAD_NEXT_TOKEN, "ForConditionalGeneration", .settings = qt_gemma_head_settings,
     .layers = output_layers},
    {0},
};

static const char *const spare[] = {"vision_tower.*", "multi_modal_projector.*", NULL};

static const qt_tie ties[] = {
    {"language_model.model.embed_tokens.weight", "language_model.lm_head.weight",
     .neighbour = "language_model.model.norm.weight"},
    {0},
};

const qt_family qt_gemma3 = {
    .name = "gemma3",
    .class_stem = "Gemma3",
    .text_config = "text_config",
    .body = {"language_model.model.", "layers", {qt_gemma_settings, own_settings}, .layers = qt_gemma_layers},
    .heads = heads,
    .keys = {READ_KEYS, .harmless = HARMLESS_KEYS, .refused = REFUSED_KEYS " final_logit_softcapping"},
    .spare = spare,
    .ties = ties,
    GEMMA3_FIELDS,
};
