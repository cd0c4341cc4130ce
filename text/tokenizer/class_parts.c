// The parts that each of transformers' tokenizer classes builds, written as tokenizer.json would hold them.
#include "text/tokenizer/patterns.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/subwords.h"

#include <string.h>

struct qt_rebuilding {
    const qt_tokenizer_settings *settings;
    qt_settings config;
    json_t *description, *model;
    json_t *charsmap; // the Precompiled normalizer of the file, or NULL
    qt_error *err;
};

// Each of these yields NULL when memory runs out, which whatever takes the value over reports.

static json_t *plain(const char *type) {
    return json_pack("{ss}", "type", type);
}

static json_t *both(const char *members, json_t *first, json_t *second) {
    return json_pack("{sss[oo]}", "type", "Sequence", members, first, second);
}

static json_t *replace(const char *old, const char *new) {
    return json_pack("{sss{ss}ss}", "type", "Replace", "pattern", "String", old, "content", new);
}

static json_t *byte_level(bool adds_space, bool cuts_words) {
    return json_pack("{sssbsb}", "type", "ByteLevel", "add_prefix_space", adds_space, "use_regex",
                     cuts_words);
}

static json_t *metaspace(const char *scheme, bool splits) {
    return json_pack("{sssssssb}", "type", "Metaspace", "replacement", QT_SPACE_MARK, "prepend_scheme",
                     scheme, "split", splits);
}

static json_t *split(const char *pattern) {
    return json_pack("{sss{ss}}", "type", "Split", "pattern", "Regex", pattern);
}

static qt_status set(qt_rebuilding *parts, const char *key, json_t *part) {
    return qt_json_set(parts->description, key, part, parts->err);
}

static bool flag(qt_rebuilding *parts, const char *key, bool otherwise) {
    return qt_settings_bool(&parts->config, key, otherwise);
}

static json_t *named_token(const qt_rebuilding *parts, const char *name) {
    return json_object_get(json_object_get(parts->description, "named_tokens"), name);
}

static qt_status need_token(const qt_rebuilding *parts, const char *name, json_t **token) {
    *token = named_token(parts, name);
    return *token ? QT_OK : QT_DAMAGED(parts->err, "tokenizer_config.json: its class needs a %s", name);
}

// `pattern` has a letter for each part: A and B for the texts, and b, e, s and c for the roles bos, eos, sep
// and cls. A digit gives the segment of the parts after it.
static qt_status set_template(qt_rebuilding *parts, json_t *processor, const char *key, const char *pattern) {
    static const char LETTERS[QT_ROLES + 1] = "beuspcm";
    json_t *list = json_array();
    QT_TRY(qt_json_set(processor, key, list, parts->err));
    int segment = 0;
    for (const char *at = pattern; *at; at++) {
        if (*at == '1' || *at == '2') {
            segment = *at - '0';
            continue;
        }
        const char *role = strchr(LETTERS, *at);
        json_t *token = NULL;
        if (role)
            QT_TRY(need_token(parts, QT_ROLE_KEYS[role - LETTERS], &token));
        QT_TRY(qt_json_append(list,
                              role ? json_pack("{s{sOsi}}", "SpecialToken", "id", token, "type_id", segment)
                                   : json_pack("{s{ss#si}}", "Sequence", "id", at, 1, "type_id", segment),
                              parts->err));
    }
    return QT_OK;
}

static qt_status set_frame(qt_rebuilding *parts, const char *single, const char *pair) {
    json_t *processor = plain("TemplateProcessing");
    QT_TRY(set(parts, "post_processor", processor));
    QT_TRY(set_template(parts, processor, "single", single));
    return set_template(parts, processor, "pair", pair);
}

// add_bos_token and add_eos_token count only where there is no tokenizer.json.
static qt_status set_frame_by_flags(qt_rebuilding *parts, bool usual_bos) {
    static const char *const FRAMES[2][2][2] = {{{"A", "A1B"}, {"Ae", "Ae1Be"}},
                                                {{"bA", "bA1bB"}, {"bAe", "bAe1bBe"}}};
    bool counts = !parts->settings->has_whole_file;
    bool bos =
        (counts ? flag(parts, "add_bos_token", usual_bos) : usual_bos) && named_token(parts, "bos_token");
    bool eos = counts && flag(parts, "add_eos_token", false) && named_token(parts, "eos_token");
    return set_frame(parts, FRAMES[bos][eos][0], FRAMES[bos][eos][1]);
}

static qt_status set_unknown(qt_rebuilding *parts) {
    json_t *token = NULL;
    QT_TRY(need_token(parts, "unk_token", &token));
    return qt_json_set(parts->model, "unk_token", json_incref(token), parts->err);
}

qt_status qt_build_bert(qt_rebuilding *parts) {
    bool lowers = flag(parts, "do_lower_case", true);
    QT_TRY(set_unknown(parts));
    QT_TRY(set(parts, "normalizer",
               json_pack("{sssbsbsb}", "type", "BertNormalizer", "lowercase", lowers, "strip_accents",
                         flag(parts, "strip_accents", lowers), "handle_chinese_chars",
                         flag(parts, "tokenize_chinese_chars", true))));
    QT_TRY(set(parts, "pre_tokenizer", plain("BertPreTokenizer")));
    QT_TRY(set(parts, "decoder", plain("WordPiece")));
    return set_frame(parts, "cAs", "cAs1Bs");
}

qt_status qt_build_gpt2(qt_rebuilding *parts) {
    QT_TRY(set(parts, "pre_tokenizer", byte_level(flag(parts, "add_prefix_space", false), true)));
    QT_TRY(set(parts, "decoder", plain("ByteLevel")));
    return parts->settings->has_whole_file ? QT_OK : set_frame_by_flags(parts, false);
}

qt_status qt_build_gpt_neox(qt_rebuilding *parts) {
    QT_TRY(qt_build_gpt2(parts));
    QT_TRY(set(parts, "normalizer", plain("NFC")));
    return set_frame_by_flags(parts, false);
}

static qt_status set_roberta_frame(qt_rebuilding *parts, bool adds_space, bool trims) {
    QT_TRY(set_frame(parts, "cAs", "cAssBs"));
    json_t *trimming =
        json_pack("{sssbsb}", "type", "ByteLevel", "add_prefix_space", adds_space, "trim_offsets", trims);
    return set(
        parts, "post_processor",
        both("processors", trimming, json_incref(json_object_get(parts->description, "post_processor"))));
}

qt_status qt_build_roberta(qt_rebuilding *parts) {
    QT_TRY(qt_build_gpt2(parts));
    return set_roberta_frame(parts, flag(parts, "add_prefix_space", false),
                             flag(parts, "trim_offsets", true));
}

qt_status qt_build_mpnet(qt_rebuilding *parts) {
    QT_TRY(qt_build_bert(parts));
    return set_roberta_frame(parts, false, true);
}

qt_status qt_build_qwen2(qt_rebuilding *parts) {
    QT_TRY(qt_build_gpt2(parts));
    QT_TRY(set(parts, "normalizer", plain("NFC")));
    return set(parts, "pre_tokenizer",
               both("pretokenizers", split(QT_QWEN2_WORDS),
                    byte_level(flag(parts, "add_prefix_space", false), false)));
}

static qt_status set_byte_fallback(qt_rebuilding *parts, bool strips_space) {
    QT_TRY(qt_json_set(parts->model, "byte_fallback", json_true(), parts->err));
    QT_TRY(qt_json_set(parts->model, "fuse_unk", json_true(), parts->err));
    return set(parts, "decoder",
               json_pack("{sss[ooo{sssssi}]}", "type", "Sequence", "decoders", replace(QT_SPACE_MARK, " "),
                         plain("ByteFallback"), plain("Fuse"), "type", "Strip", "content", " ", "start",
                         strips_space));
}

qt_status qt_build_llama(qt_rebuilding *parts) {
    bool adds_space = flag(parts, "add_prefix_space", true);
    const char *scheme = flag(parts, "legacy", false) ? "always" : "first";
    QT_TRY(set(parts, "pre_tokenizer", metaspace(adds_space ? scheme : "never", false)));
    return set_byte_fallback(parts, adds_space);
}

qt_status qt_build_code_llama(qt_rebuilding *parts) {
    QT_TRY(set(parts, "pre_tokenizer",
               metaspace(flag(parts, "add_prefix_space", true) ? "first" : "never", false)));
    QT_TRY(set_unknown(parts));
    QT_TRY(set_byte_fallback(parts, true));
    return set_frame_by_flags(parts, true);
}

qt_status qt_build_gemma(qt_rebuilding *parts) {
    QT_TRY(set(parts, "normalizer", replace(" ", QT_SPACE_MARK)));
    QT_TRY(set_unknown(parts));
    return set_byte_fallback(parts, false);
}

static qt_status set_unigram(qt_rebuilding *parts, json_int_t unknown, bool adds_space) {
    const char *scheme = adds_space ? "always" : "never";
    QT_TRY(qt_json_set(parts->model, "unk_id", json_integer(unknown), parts->err));
    if (parts->charsmap)
        QT_TRY(set(parts, "normalizer", json_incref(parts->charsmap)));
    QT_TRY(set(parts, "pre_tokenizer",
               both("pretokenizers", plain("WhitespaceSplit"), metaspace(scheme, true))));
    return set(parts, "decoder", metaspace(scheme, true));
}

qt_status qt_build_xlnet(qt_rebuilding *parts) {
    QT_TRY(set_unigram(parts, qt_settings_int(&parts->config, "unk_id", 0, 0, INT32_MAX), true));
    QT_TRY(set(parts, "normalizer",
               json_pack("{sss[oooo]}", "type", "Sequence", "normalizers", replace("``", "\""),
                         replace("''", "\""), plain("NFKD"), plain("StripAccents"))));
    json_t *steps = json_object_get(json_object_get(parts->description, "normalizer"), "normalizers");
    if (flag(parts, "do_lower_case", false))
        QT_TRY(qt_json_append(steps, plain("Lowercase"), parts->err));
    if (parts->charsmap)
        QT_TRY(qt_json_append(steps, json_incref(parts->charsmap), parts->err));
    return set_frame(parts, "As2c", "As1Bs2c");
}

qt_status qt_build_xlm_roberta(qt_rebuilding *parts) {
    QT_TRY(set_unigram(parts, 3, flag(parts, "add_prefix_space", true)));
    return set_frame(parts, "bAe", "bAeeBe");
}

qt_status qt_build_camembert(qt_rebuilding *parts) {
    const json_t *vocabulary = json_object_get(parts->model, "vocab");
    size_t unknown = 0;
    for (size_t id = json_array_size(vocabulary); id-- > 0;)
        if (json_equal(json_array_get(json_array_get(vocabulary, id), 0), named_token(parts, "unk_token")))
            unknown = id;
    QT_TRY(set_unigram(parts, (json_int_t)unknown, flag(parts, "add_prefix_space", true)));
    return set_frame(parts, "bAe", "bAeeBe");
}

qt_status qt_build_t5(qt_rebuilding *parts) {
    QT_TRY(set_unigram(parts, 2, true));
    return set_frame(parts, "Ae", "AeBe");
}

qt_status qt_build_marian(qt_rebuilding *parts) {
    static const char *const REFUSED[] = {"separate_vocabs", "sp_model_kwargs"};
    for (size_t i = 0; i < QT_COUNT(REFUSED); i++)
        if (qt_json_is_truthy(json_object_get(parts->settings->config, REFUSED[i])))
            return QT_FAIL(
                parts->err, QT_ERR_UNSUPPORTED,
                "tokenizer_config.json: %s is not supported; the model can still be converted, and "
                "quantized without data",
                REFUSED[i]);
    QT_TRY(set_unknown(parts));
    QT_TRY(set(parts, "decoder",
               json_pack("{sss[ooo{sssssisi}]}", "type", "Sequence", "decoders", plain("ByteFallback"),
                         plain("Fuse"), replace(QT_SPACE_MARK, " "), "type", "Strip", "content", " ", "start",
                         INT32_MAX, "stop", INT32_MAX)));
    return set_frame(parts, "Ae", "ABe");
}

static bool has_type(const json_t *part, const char *type) {
    const char *stated = qt_json_get_string(part, "type");
    return stated && strcmp(stated, type) == 0;
}

static json_t *find_charsmap(json_t *normalizer) {
    const json_t *members = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (has_type(json_array_get(members, i), "Precompiled"))
            return json_array_get(members, i);
    return has_type(normalizer, "Precompiled") ? normalizer : NULL;
}

static qt_status rebuild(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    const qt_tokenizer_class *class = settings->class;
    const json_t *stored = json_object_get(description, "model");
    // transformers would go on, with tokens that the class cannot reach.
    if (strcmp(qt_subwords_type(stored), class->model) != 0)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "tokenizer.json: holds a %.100s model, but transformers takes it for the %s of "
            "%.*sTokenizer; set tokenizer_class in tokenizer_config.json to TokenizersBackend, or put "
            "the model's own tokenizer in its folder",
            qt_subwords_type(stored), class->model, (int)strcspn(class->names, " "), class->names);
    json_auto_t *charsmap = json_incref(find_charsmap(json_object_get(description, "normalizer")));
    qt_rebuilding parts = {settings, qt_part_settings(settings->config, err), description,
                           .charsmap = charsmap, err};
    parts.model = json_pack("{sssO?sO?}", "type", class->model, "vocab", json_object_get(stored, "vocab"),
                            "merges", json_object_get(stored, "merges"));
    QT_TRY(set(&parts, "model", parts.model));
    json_object_del(description, "normalizer");
    json_object_del(description, "pre_tokenizer");
    QT_TRY(class->build(&parts));
    QT_TRY_AT(parts.config.status, err, "tokenizer_config.json");
    return QT_OK;
}

// Some large Mistral tokenizers were published with Llama 3's pattern. The setting puts their own in its
// place, in a folder that transformers 4 saved.
static qt_status fix_mistral_regex(const qt_tokenizer_settings *settings, json_t *description,
                                   qt_error *err) {
    enum { LARGE_VOCABULARY = 100000 };
    const char *version = qt_json_get_string(settings->model_config, "transformers_version");
    const json_t *vocabulary = json_object_get(json_object_get(description, "model"), "vocab");
    if (!json_is_true(json_object_get(settings->config, "fix_mistral_regex")) ||
        !settings->usual.heeds_fix_mistral_regex || (version && strtol(version, NULL, 10) >= 5) ||
        json_object_size(vocabulary) + json_array_size(vocabulary) <= LARGE_VOCABULARY)
        return QT_OK;
    json_t *steps = json_object_get(json_object_get(description, "pre_tokenizer"), "pretokenizers");
    if (!json_array_size(steps))
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "tokenizer_config.json: fix_mistral_regex is set, but the pre_tokenizer is no Sequence; "
            "remove the setting");
    return json_array_set_new(steps, 0, split(QT_TEKKEN_WORDS)) == 0 ? QT_OK : QT_FAIL_MEMORY(err);
}

qt_status qt_rebuild_parts(const qt_tokenizer_settings *settings, json_t *description, qt_error *err) {
    if (settings->class->build && json_is_object(json_object_get(description, "model")))
        QT_TRY(rebuild(settings, description, err));
    return fix_mistral_regex(settings, description, err);
}
