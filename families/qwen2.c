// Qwen2: Llama with biases on queries, keys and values.
#include "families/llama.h"

static const qt_setting own_settings[] = {
    {QT_HP_FFN_WIDTH, "intermediate_size", .usual = 22016},
    {QT_HP_POSITIONS, "max_position_embeddings", .usual = 32768, .highest = INT32_MAX},
    {QT_HP_KEY_HEADS, "num_key_value_heads", .usual = 32, .same_as = QT_HP_HEADS},
    {QT_HP_HEAD_WIDTH, "head_dim", .same_as = QT_HP_WIDTH_PER_HEAD},
    {QT_HP_QKV_BIAS, .usual = true},
    {0},
};

const qt_family qt_qwen2 = {
    .name = "qwen2",
    .class_stem = "Qwen2",
    .body = {"model.", "layers", {qt_llama_settings, own_settings}, .layers = qt_llama_layers},
    .heads = qt_llama_heads,
    .window = QT_WINDOW_LATE_LAYERS,
    .keys = QT_LLAMA_KEYS,
    .spare = qt_llama_spare,
    .tokenizer = {"Qwen2Tokenizer", .overrules = true},
    .gguf = {"qwen2", qt_llama_gguf_keys, QT_GGUF_ASSUMES_SILU, .objection = qt_gguf_needs_full_heads},
};
