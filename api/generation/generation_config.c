#include "api/generation/generation_config.h"

#include "base/python_json.h"

#include <math.h>

enum { DEFAULT_TOP_K = 50 };

// Settings that would change the output, with the number that turns each off.
static const struct {
    const char *name;
    double off;
} unsupported[] = {
    {"min_length", 0},
    {"min_p", 0},
    {"typical_p", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"penalty_alpha", 0},
    {"num_beam_groups", 1},
    {"guidance_scale", 1},
    {"bad_words_ids", NAN},
    {"force_words_ids", NAN},
    {"suppress_tokens", NAN},
    {"begin_suppress_tokens", NAN},
    {"sequence_bias", NAN},
    {"stop_strings", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"exponential_decay_length_penalty", NAN},
};

// NULL for one that is absent or null.
static const json_t *setting(const json_t *settings, const char *name) {
    const json_t *value = json_object_get(settings, name);
    return json_is_null(value) ? NULL : value;
}

static void notice_unsupported(const json_t *settings, const qt_generate_options *options) {
    for (size_t i = 0; i < QT_COUNT(unsupported); i++) {
        const json_t *value = setting(settings, unsupported[i].name);
        bool off = json_is_number(value) ? json_number_value(value) == unsupported[i].off
                                         : !value || (json_is_array(value) && !json_array_size(value));
        if (!off)
            qt_report(options->reporter, QT_LEVEL_NOTICE,
                      "%s: %s is not supported, so the output may differ from transformers'",
                      options->checkpoint, unsupported[i].name);
    }
}

static qt_status read_number(const json_t *settings, const char *name, double *number, qt_error *err) {
    const json_t *value = setting(settings, name);
    if (value && !json_is_number(value))
        return QT_FAIL(err, QT_ERR_INPUT, "%s is not a number; correct it", name);
    *number = value ? json_number_value(value) : *number;
    return QT_OK;
}

static qt_status read_count(const json_t *settings, const char *name, int *count, qt_error *err) {
    int64_t value = *count;
    if (setting(settings, name) && !qt_json_get_integer(settings, name, 0, INT32_MAX, &value))
        return QT_FAIL(err, QT_ERR_INPUT, "%s is not a whole number from 0 up; correct it", name);
    *count = (int)value;
    return QT_OK;
}

static qt_status read_search(const json_t *settings, qt_search_options *search, qt_error *err) {
    const json_t *sampling = json_object_get(settings, "do_sample");
    if (sampling && !json_is_boolean(sampling) && !json_is_null(sampling))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "do_sample is neither true nor false; write one of them, without quotes");
    search->sampling = json_is_true(sampling);
    if (json_is_null(json_object_get(settings, "top_k")))
        search->sampling_topk = 0;
    QT_TRY(read_count(settings, "num_beams", &search->beam, err));
    QT_TRY(read_count(settings, "max_new_tokens", &search->max_len_b, err));
    QT_TRY(read_count(settings, "min_new_tokens", &search->min_len, err));
    QT_TRY(read_count(settings, "no_repeat_ngram_size", &search->no_repeat_ngram_size, err));
    QT_TRY(read_count(settings, "top_k", &search->sampling_topk, err));
    QT_TRY(read_number(settings, "top_p", &search->sampling_topp, err));
    QT_TRY(read_number(settings, "temperature", &search->temperature, err));
    QT_TRY(read_number(settings, "length_penalty", &search->lenpen, err));
    return read_number(settings, "repetition_penalty", &search->repetition_penalty, err);
}

// Old configurations spell out max_length's default, which transformers takes to count new tokens.
static qt_status read_limit(const json_t *settings, const qt_generate_options *options,
                            qt_generation_config *config, qt_error *err) {
    int longest = QT_DEFAULT_NEW_TOKENS;
    QT_TRY(read_count(settings, "max_length", &longest, err));
    if (options->given.limit || setting(settings, "max_new_tokens"))
        return QT_OK;
    config->has_default_limit = longest == QT_DEFAULT_NEW_TOKENS;
    if (!config->has_default_limit) {
        config->search.max_total_length = longest;
        config->search.max_len_b = INT32_MAX;
    }
    return QT_OK;
}

static void apply_flags(const qt_generate_options *options, qt_search_options *search) {
    const qt_search_options *flags = &options->search;
    const qt_search_flags *given = &options->given;
    search->seed = flags->seed;
    search->batch_size = flags->batch_size;
    search->sampling = flags->sampling || (search->sampling && !given->beam);
    search->beam = given->beam ? flags->beam : search->beam;
    search->max_len_a = flags->max_len_a;
    search->max_len_b = given->limit ? flags->max_len_b : search->max_len_b;
    search->min_len = given->min_len ? flags->min_len : search->min_len;
    search->lenpen = given->lenpen ? flags->lenpen : search->lenpen;
    search->sampling_topk = given->topk ? flags->sampling_topk : search->sampling_topk;
    search->sampling_topp = given->topp ? flags->sampling_topp : search->sampling_topp;
    search->temperature = given->temperature ? flags->temperature
                          : search->sampling ? search->temperature
                                             : 1;
    if (given->no_repeats)
        search->no_repeat_ngram_size = flags->no_repeat_ngram_size;
    if (flags->repetition_penalty > 0)
        search->repetition_penalty = flags->repetition_penalty;
    if (given->temperature && !search->sampling && search->beam == 1)
        qt_report(options->reporter, QT_LEVEL_NOTICE,
                  "--temperature does not change a greedy output; add --sampling");
}

// The model can neither read nor write an id beyond its vocabulary, where a family's default may well lie.
static int32_t usable_id(json_int_t id, const qt_model *model) {
    return id >= 0 && id < qt_model_classes(model) ? (int32_t)id : QT_NO_ID;
}

static qt_status read_id(const json_t *value, const char *name, const qt_model *model, int32_t *id,
                         qt_error *err) {
    if (!json_is_integer(value))
        return QT_FAIL(err, QT_ERR_INPUT, "%s is not the number of a token; correct it", name);
    *id = usable_id(json_integer_value(value), model);
    return QT_OK;
}

static const json_t *token_setting(const json_t *settings, const qt_model *model, const char *name) {
    return setting(settings, name) ? setting(settings, name) : setting(model->dict->architecture, name);
}

static qt_status read_ends(const json_t *settings, const qt_model *model, qt_special_ids *special,
                           qt_error *err) {
    const json_t *ends = token_setting(settings, model, "eos_token_id");
    if (!json_is_array(ends))
        return ends ? read_id(ends, "eos_token_id", model, &special->end, err) : QT_OK;
    if (json_array_size(ends) > 1 + QT_MAX_OTHER_ENDS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "eos_token_id lists more than the limit of %d ids; shorten it", 1 + QT_MAX_OTHER_ENDS);
    for (size_t i = 0; i < json_array_size(ends); i++)
        QT_TRY(read_id(json_array_get(ends, i), "eos_token_id", model,
                       i ? &special->other_ends[special->other_end_count++] : &special->end, err));
    return QT_OK;
}

static qt_status read_settings(qt_generation_config *config, const json_t *settings,
                               const qt_generate_options *options, const qt_model *model, qt_error *err) {
    notice_unsupported(settings, options);
    QT_TRY(read_search(settings, &config->search, err));
    QT_TRY(read_limit(settings, options, config, err));
    apply_flags(options, &config->search);
    if (qt_search_options_check(&config->search, err) != QT_OK)
        return err->status = QT_ERR_INPUT; // the flags have passed this check already
    QT_TRY(read_ends(settings, model, &config->special, err));
    const json_t *bos = token_setting(settings, model, "bos_token_id");
    return bos ? read_id(bos, "bos_token_id", model, &config->bos, err) : QT_OK;
}

qt_status qt_generation_config_read(qt_generation_config *config, const qt_generate_options *options,
                                    const qt_model *model, const qt_tokenizer_facts *tokenizer,
                                    qt_error *err) {
    *config = (qt_generation_config){
        .search = {.beam = 1,
                   .max_len_b = options->chat ? QT_DEFAULT_REPLY_TOKENS : QT_DEFAULT_NEW_TOKENS,
                   .lenpen = 1,
                   .sampling_topk = DEFAULT_TOP_K,
                   .temperature = 1,
                   .stops_at_limit = true},
        .special = {.start = QT_NO_ID,
                    .end = usable_id(tokenizer->eos, model),
                    .pad = QT_NO_ID,
                    .unknown = QT_NO_ID},
        .bos = usable_id(tokenizer->bos, model)};
    const qt_attachment *file = qt_state_dict_attachment(model->dict, "hf/generation_config.json");
    QT_AUTO(qt_buffer) text = {0};
    json_auto_t *own = NULL;
    if (file) {
        QT_TRY_AT(qt_read_folder_text(file, &text, err), err, "%s: generation_config.json",
                  options->checkpoint);
        QT_TRY_AT(qt_python_json_parse(qt_buffer_text(&text), text.size, &own, err), err,
                  "%s: generation_config.json", options->checkpoint);
    }
    QT_TRY_AT(read_settings(config, own ? own : model->dict->architecture, options, model, err), err,
              "%s: %s", options->checkpoint, own ? "generation_config.json" : "config.json");
    return QT_OK;
}
