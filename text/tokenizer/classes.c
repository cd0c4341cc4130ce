// The tokenizer classes of transformers, and AutoTokenizer's choice among them.
#include "text/tokenizer/settings.h"

#include <string.h>

#define END_OF_TEXT "<|endoftext|>"
#define BERT_TOKENS NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"
#define ROBERTA_TOKENS "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"

const char *const QT_ROLE_KEYS[QT_ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                            "pad_token", "cls_token", "mask_token"};

static const qt_tokenizer_class BACKEND = {.names = "TokenizersBackend"};

static const qt_tokenizer_class CLASSES[] = {
    {"Bert Electra LayoutLM Lxmert MobileBert SqueezeBert", "WordPiece", qt_build_bert, true,
     .tokens = {BERT_TOKENS}, .gives_segments = true},
    {"DistilBert", "WordPiece", qt_build_bert, true, .tokens = {BERT_TOKENS}},
    {"MPNet", "WordPiece", qt_build_mpnet, true,
     .tokens = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"}, .mask_strips_left = true},
    {"GPT2", "BPE", qt_build_gpt2, true, .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, ""}},
    {"GPTNeoX", "BPE", qt_build_gpt_neox, true,
     .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, "<|padding|>"}},
    {"Roberta Bart LED Longformer Mvp", "BPE", qt_build_roberta, true, .tokens = {ROBERTA_TOKENS}},
    {"Qwen2", "BPE", qt_build_qwen2, true, .tokens = {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
     .resets_special_tokens = true},
    {"Llama", "BPE", qt_build_llama, .tokens = {"<s>", "</s>", "<unk>"}, .pads_left = true},
    {"CodeLlama", "BPE", qt_build_code_llama, .tokens = {"<s>", "</s>", "<unk>"},
     .named_tokens = "prefix_token ▁<PRE> middle_token ▁<MID> suffix_token ▁<SUF> eot_token ▁<EOT> "
                     "fill_token <FILL_ME>",
     .pads_left = true},
    {"Gemma", "BPE", qt_build_gemma, .tokens = {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"},
     .pads_left = true},
    {"XLNet", "Unigram", qt_build_xlnet,
     .tokens = {"<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"}, .extra_tokens = "<eop> <eod>",
     .mask_strips_left = true, .pads_left = true},
    {"XLMRoberta", "Unigram", qt_build_xlm_roberta, .tokens = {ROBERTA_TOKENS}},
    {"Camembert", "Unigram", qt_build_camembert, .tokens = {ROBERTA_TOKENS},
     .extra_tokens = "<s>NOTUSED </s>NOTUSED <unk>NOTUSED", .mask_strips_left = true},
    {"T5", "Unigram", qt_build_t5, .tokens = {NULL, "</s>", "<unk>", NULL, "<pad>"}, .has_sentinels = true},
    {"Marian", "WordLevel", qt_build_marian, .tokens = {NULL, "</s>", "<unk>", NULL, "<pad>"},
     .has_splitters = true},
};

// transformers has rules for these too, which qtool lacks. A name that it does not know means
// TokenizersBackend.
static const char OTHER_CLASSES[] =
    "Albert Barthez Bartpho BertGeneration BertJapanese Bertweet BigBird BioGpt Blenderbot "
    "BlenderbotSmall ByT5 CLIP CTRL Canine Clvp CodeGen Cohere ConvBert Cpm CpmAnt DPRContextEncoder "
    "DPRQuestionEncoder DPRReader Deberta DebertaV2 Dia Ergo Esm Esmc FNet FSMT FastSpeech2Conformer "
    "Flaubert Funnel GPTNeoXJapanese GPTSw3 Herbert Lasr LayoutLMv2 LayoutLMv3 LayoutXLM Luke M2M100 "
    "MBart MBart50 MLuke MarkupLM Mgpstr MyT5 Nllb Nougat OpenAIGPT PLBart Parakeet Pegasus "
    "Perceiver Phi3 Phobert Pop2Piano ProphetNet Qwen3_5 Rag Reformer RemBert RoCBert RoFormer "
    "SeamlessM4T Siglip Siglip2 Speech2Text SpeechT5 Splinter Tapas Tipsv2 Udop VideoPrism Vits "
    "Wav2Vec2CTC Wav2Vec2PhonemeCTC Whisper XGLM XLM BertTokenizerLegacy";

void qt_tokenizer_settings_release(qt_tokenizer_settings *settings) {
    json_decref(settings->config);
    json_decref(settings->special_tokens);
    json_decref(settings->added_tokens);
    json_decref(settings->model_config);
    *settings = (qt_tokenizer_settings){0};
}

static qt_text without_ending(qt_text name, const char *ending) {
    return (qt_text){name.data,
                     name.size - (qt_text_ends_with(name, qt_text_of(ending)) ? strlen(ending) : 0)};
}

// NULL for one that qtool lacks.
static const qt_tokenizer_class *class_named(const char *name) {
    qt_text slow = without_ending(qt_text_of(name), "Fast");
    qt_text stem = without_ending(slow, "Tokenizer");
    for (size_t i = 0; i < QT_COUNT(CLASSES) && stem.size < slow.size; i++)
        if (qt_is_among_words(stem, CLASSES[i].names))
            return &CLASSES[i];
    return qt_is_among_words(stem, OTHER_CLASSES) ? NULL : &BACKEND;
}

static const char *stated_class(const json_t *file) {
    const char *name = qt_json_get_string(file, "tokenizer_class");
    return name && *name ? name : NULL;
}

qt_status qt_choose_tokenizer_class(qt_tokenizer_settings *settings, bool mentions_bytes, qt_error *err) {
    const json_t *code = qt_json_get(settings->config, "auto_map");
    bool has_own_code = json_is_array(code) || qt_json_get(code, "AutoTokenizer");
    const char *stated = stated_class(settings->config);
    stated = stated ? stated : stated_class(settings->model_config);
    qt_usual_tokenizer usual = settings->usual;
    const char *name = !stated || (usual.overrules && !has_own_code) ? usual.class : stated;
    settings->class = name ? class_named(name) : &BACKEND;
    if (!settings->class)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "its tokenizer_class %.100s is not supported; have transformers load and save the "
            "tokenizer, and if its tokenizer.json then holds all of its rules, set tokenizer_class "
            "to TokenizersBackend",
            name);
    if (has_own_code && settings->class == &BACKEND)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "tokenizer_config.json: auto_map names Python code for the tokenizer, which qtool does "
            "not run; if tokenizer.json holds all of its rules, remove auto_map");
    if (settings->class->build == qt_build_llama && mentions_bytes && !has_own_code)
        settings->class = &BACKEND;
    return QT_OK;
}
