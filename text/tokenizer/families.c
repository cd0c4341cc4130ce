// The tokenizer classes of transformers: their default tokens, their parts, and what they override.
#include "text/tokenizer/settings.h"

#include <string.h>
#include <strings.h>

#define END_OF_TEXT "<|endoftext|>"

const char *const QT_ROLE_KEYS[QT_ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                            "pad_token", "cls_token", "mask_token"};

static const qt_tokenizer_family FAMILIES[] = {
    {.names = "PreTrained"},
    {.names = "Bert DistilBert Electra MobileBert bert distilbert electra mobilebert",
     .kind = QT_FAMILY_BERT,
     .tokens = {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {.names = "GPT2 gpt2 gpt_neo gptj gpt_bigcode",
     .kind = QT_FAMILY_GPT2,
     .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {.names = "Roberta Bart Longformer roberta bart longformer",
     .kind = QT_FAMILY_ROBERTA,
     .tokens = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
     .mask_strips_left = true},
    {.names = "Qwen2 qwen2 qwen2_moe qwen3",
     .kind = QT_FAMILY_QWEN2,
     .tokens = {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
    {.names = "Llama llama mistral mixtral", .kind = QT_FAMILY_LLAMA, .tokens = {"<s>", "</s>", "<unk>"}},
    {.names = "XLNet xlnet",
     .tokens = {"<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"},
     .mask_strips_left = true,
     .more_tokens = {"<eop>", "<eod>"}},
    {.names = "XLMRoberta xlm-roberta",
     .tokens = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
     .mask_strips_left = true},
    {.names = "T5 t5", .tokens = {NULL, "</s>", "<unk>", NULL, "<pad>"}},
};

static const char QWEN2_WORDS[] = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|"
                                  " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

void qt_tokenizer_settings_release(qt_tokenizer_settings *settings) {
    json_decref(settings->config);
    json_decref(settings->special_tokens);
    json_decref(settings->added_tokens);
    json_decref(settings->model_config);
    *settings = (qt_tokenizer_settings){0};
}

const char *qt_tokenizer_family_name(const qt_tokenizer_settings *settings) {
    const char *name = qt_json_get_string(settings->config, "tokenizer_class");
    name = name ? name : qt_json_get_string(settings->model_config, "tokenizer_class");
    return name ? name : qt_json_get_string(settings->model_config, "model_type");
}

const qt_tokenizer_family *qt_find_tokenizer_family(const char *name) {
    static const qt_tokenizer_family PLAIN = {0};
    const char *suffix = strcasestr(name, "Tokenizer");
    size_t size = suffix ? (size_t)(suffix - name) : strlen(name);
    for (size_t i = 0; i < QT_COUNT(FAMILIES); i++)
        for (qt_text rest = qt_text_of(FAMILIES[i].names), word; qt_next_word(&rest, &word);)
            if (word.size == size && strncasecmp(word.data, name, size) == 0)
                return &FAMILIES[i];
    return &PLAIN;
}

static qt_status read_flag(const qt_tokenizer_settings *settings, const char *key, bool otherwise,
                           bool *value, qt_error *err) {
    qt_fields fields = {settings->config, err, QT_OK};
    *value = qt_field_flag(&fields, key, otherwise);
    QT_TRY_AT(fields.status, err, "tokenizer_config.json");
    return QT_OK;
}

// `pattern` has a letter for each part: A and B for the texts, and b, e, s and c for the roles bos, eos, sep
// and cls. The parts after a | are of the second segment.
static qt_status set_template(json_t *processor, const char *key, const char *pattern,
                              const json_t *description, qt_error *err) {
    json_t *parts = json_array();
    QT_TRY(qt_json_set(processor, key, parts, err));
    int segment = 0;
    for (const char *at = pattern; *at; at++) {
        if (*at == '|') {
            segment = 1;
        } else if (*at == 'A' || *at == 'B') {
            QT_TRY(qt_json_append(parts, json_pack("{s{ss#si}}", "Sequence", "id", at, 1, "type_id", segment),
                                  err));
        } else {
            const char *role = *at == 'b'   ? "bos_token"
                               : *at == 'e' ? "eos_token"
                               : *at == 's' ? "sep_token"
                                            : "cls_token";
            const char *token = qt_json_get_string(description, role);
            if (!token)
                return QT_DAMAGED(err, "tokenizer_config.json: the frame around a text needs a %s", role);
            QT_TRY(qt_json_append(
                parts, json_pack("{s{sssi}}", "SpecialToken", "id", token, "type_id", segment), err));
        }
    }
    return QT_OK;
}

static qt_status set_frame(json_t *description, const char *single, const char *pair, qt_error *err) {
    json_t *processor = json_pack("{ss}", "type", "TemplateProcessing");
    QT_TRY(qt_json_set(description, "post_processor", processor, err));
    QT_TRY(set_template(processor, "single", single, description, err));
    return set_template(processor, "pair", pair, description, err);
}

static qt_status set_part(json_t *description, const char *key, const char *type, qt_error *err) {
    return qt_json_set(description, key, json_pack("{ss}", "type", type), err);
}

static qt_status add_bert_parts(json_t *description, qt_error *err) {
    json_t *unknown = json_object_get(description, "unk_token");
    if (unknown)
        QT_TRY(qt_json_set(json_object_get(description, "model"), "unk_token", json_incref(unknown), err));
    QT_TRY(set_part(description, "normalizer", "BertNormalizer", err));
    QT_TRY(set_part(description, "pre_tokenizer", "BertPreTokenizer", err));
    QT_TRY(set_part(description, "decoder", "WordPiece", err));
    QT_TRY(qt_json_set(description, "clean_up_tokenization_spaces", json_true(), err));
    return set_frame(description, "cAs", "cAs|Bs", err);
}

static qt_status add_qwen2_parts(json_t *description, bool adds_space, qt_error *err) {
    QT_TRY(set_part(description, "normalizer", "NFC", err));
    return qt_json_set(description, "pre_tokenizer",
                       json_pack("{sss[{sss{ss}}{sssbsb}]}", "type", "Sequence", "pretokenizers", "type",
                                 "Split", "pattern", "Regex", QWEN2_WORDS, "type", "ByteLevel",
                                 "add_prefix_space", adds_space, "use_regex", false),
                       err);
}

static qt_status add_roberta_frame(json_t *description, bool adds_space, bool trims, qt_error *err) {
    QT_TRY(set_frame(description, "cAs", "cAssBs", err));
    return qt_json_set(description, "post_processor",
                       json_pack("{sss[{sssbsb}O]}", "type", "Sequence", "processors", "type", "ByteLevel",
                                 "add_prefix_space", adds_space, "trim_offsets", trims,
                                 json_object_get(description, "post_processor")),
                       err);
}

qt_status qt_add_family_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    if (settings->family->kind == QT_FAMILY_BERT)
        return add_bert_parts(description, err);
    bool adds_space = false;
    bool adds_bos = false;
    bool trims = false;
    QT_TRY(read_flag(settings, "add_prefix_space", false, &adds_space, err));
    QT_TRY(read_flag(settings, "add_bos_token", false, &adds_bos, err));
    QT_TRY(read_flag(settings, "trim_offsets", true, &trims, err));
    QT_TRY(set_part(description, "decoder", "ByteLevel", err));
    if (settings->family->kind == QT_FAMILY_QWEN2)
        return add_qwen2_parts(description, adds_space, err);
    QT_TRY(qt_json_set(description, "pre_tokenizer",
                       json_pack("{sssb}", "type", "ByteLevel", "add_prefix_space", adds_space), err));
    if (settings->family->kind == QT_FAMILY_ROBERTA)
        return add_roberta_frame(description, adds_space, trims, err);
    return adds_bos ? set_frame(description, "bA", "bA|B", err) : QT_OK;
}

static json_t *part_of_type(const json_t *description, const char *key, const char *type) {
    json_t *part = json_object_get(description, key);
    const char *found = qt_json_get_string(part, "type");
    return found && strcmp(found, type) == 0 ? part : NULL;
}

static qt_status override(const qt_tokenizer_settings *settings, const char *key, bool otherwise,
                          json_t *part, const char *field, qt_error *err) {
    bool value = false;
    QT_TRY(read_flag(settings, key, otherwise, &value, err));
    return part ? qt_json_set(part, field, json_boolean(value), err) : QT_OK;
}

static qt_status override_bert(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    json_t *normalizer = part_of_type(description, "normalizer", "BertNormalizer");
    QT_TRY(override(settings, "do_lower_case", true, normalizer, "lowercase", err));
    QT_TRY(override(settings, "tokenize_chinese_chars", true, normalizer, "handle_chinese_chars", err));
    return override(settings, "strip_accents", json_is_true(json_object_get(normalizer, "lowercase")),
                    normalizer, "strip_accents", err);
}

static qt_status override_roberta(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    json_t *processor = part_of_type(description, "post_processor", "RobertaProcessing");
    processor = processor ? processor : part_of_type(description, "post_processor", "ByteLevel");
    QT_TRY(override(settings, "add_prefix_space", false, processor, "add_prefix_space", err));
    return override(settings, "trim_offsets", true, processor, "trim_offsets", err);
}

static qt_status override_llama(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    static const char *const FRAMES[2][2][2] = {{{"A", "A|B"}, {"Ae", "Ae|Be"}},
                                                {{"bA", "bA|bB"}, {"bAe", "bAe|bBe"}}};
    bool adds_bos = false;
    bool adds_eos = false;
    QT_TRY(read_flag(settings, "add_bos_token", true, &adds_bos, err));
    QT_TRY(read_flag(settings, "add_eos_token", false, &adds_eos, err));
    return set_frame(description, FRAMES[adds_bos][adds_eos][0], FRAMES[adds_bos][adds_eos][1], err);
}

qt_status qt_override_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    static const char *const PASSED_ON[] = {"clean_up_tokenization_spaces", "split_special_tokens"};
    for (size_t i = 0; i < QT_COUNT(PASSED_ON); i++)
        QT_TRY(override(settings, PASSED_ON[i], json_is_true(json_object_get(description, PASSED_ON[i])),
                        description, PASSED_ON[i], err));
    qt_family_kind kind = settings->family->kind;
    // Every class but Llama's has a default for it.
    if (kind != QT_FAMILY_LLAMA || qt_field(settings->config, "add_prefix_space"))
        QT_TRY(override(settings, "add_prefix_space", false,
                        part_of_type(description, "pre_tokenizer", "ByteLevel"), "add_prefix_space", err));
    if (kind == QT_FAMILY_BERT)
        return override_bert(settings, description, err);
    if (kind == QT_FAMILY_ROBERTA)
        return override_roberta(settings, description, err);
    return kind == QT_FAMILY_LLAMA ? override_llama(settings, description, err) : QT_OK;
}
