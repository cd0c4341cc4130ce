#include "convert/gguf/vocabulary.h"

#include "text/tokenizer/patterns.h"

#include <string.h>

const qt_gguf_splitter qt_gguf_splitters[] = {
    {"gpt-2", QT_GPT2_WORDS,
     .aliases = "phi-2 mpt olmo jais gigachat a.x-4.0 mellum trillion granite-docling"},
    {"smollm", QT_GPT2_WORDS, "starcoder refact command-r minerva-7b", .splits_digits = true},
    {"llama-bpe", QT_LLAMA3_WORDS, "llama3 llama-v3 falcon3 midm-2.0", .ignores_merges = true,
     .adds_bos = true},
    {"dbrx", QT_LLAMA3_WORDS, .aliases = "smaug-bpe"},
    {"qwen2", QT_QWEN2_WORDS, .aliases = "deepseek-r1-qwen stablelm2 kormo megrez f2llmv2"},
    {"tekken", QT_TEKKEN_WORDS, "pixtral", .ignores_merges = true, .adds_bos = true},
    {0},
};

const char *const qt_gguf_stop_keys[] = {".eos_token_id", ".eot_token_id", ".eom_token_id"};

bool qt_gguf_name_strips(const char *model_name) {
    return strcasestr(model_name, QT_GGUF_STRIPPING_NAME) || strcasestr(model_name, "phi3");
}

bool qt_gguf_token_strips(qt_text token, bool is_added) {
    return qt_is_among_words(token, QT_GGUF_STRIPPING_NEEDS) ? qt_text_equals(token, "</s>") : is_added;
}

bool qt_gguf_stops_by_name(qt_text token) {
    return qt_is_among_words(token,
                             "<|endoftext|> <|end_of_text|> <|eot_id|> <|eom_id|> <|im_end|> <end_of_turn>");
}
