// Mistral: Llama with a sliding window in every layer, and without biases.
#include "families/llama.h"

static const qt_setting own_settings[] = {
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 14336},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 131072, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .usual = 8, .same_as = QT_HP_HEADS},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {0},
};

const qt_family qt_mistral = {
    .name = "mistral",
    .class_stem = "Mistral",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, .layers = qt_llama_layers},
    .heads = qt_llama_heads,
    .window = QT_WINDOW_EVERY_LAYER,
    .keys = QT_LLAMA_KEYS,
    .spare = qt_llama_spare,
    .tokenizer = {"TokenizersBackend", .overrules = true, .heeds_fix_mistral_regex = true},
    .gguf = {"llama", qt_llama_gguf_keys, QT_GGUF_ASSUMES_SILU, .interleaves_rotary_rows = true,
             .rope_types = 1 << QT_ROPE_LLAMA3 | 1 << QT_ROPE_LONG},
};
