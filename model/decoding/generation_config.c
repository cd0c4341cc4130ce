#include "model/decoding/generation_config.h"

#include "base/settings.h"
#include "model/decoding/settings.h"
#include "model/decoding/token_settings.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_TOP_K = 50 };

typedef enum search_kind { GREEDY = 1, SAMPLING = 2, BEAMS = 4, ANY = GREEDY | SAMPLING | BEAMS } search_kind;

// Settings that qtool does not follow, with the searches that each would change, and the number that turns
// it off. tests/peers/hf/test_settings.py fails when the installed transformers has a setting that is neither
// here, nor read, nor known to be harmless.
static const struct {
    const char *name;
    search_kind changes;
    double off;
} unsupported[] = {
    {"typical_p", SAMPLING, 1},
    {"epsilon_cutoff", SAMPLING, 0},
    {"eta_cutoff", SAMPLING, 0},
    {"top_h", SAMPLING, NAN},
    {"penalty_alpha", GREEDY, 0},
    {"num_beam_groups", BEAMS, 1},
    {"guidance_scale", ANY, 1},
    {"encoder_repetition_penalty", ANY, 1},
    {"encoder_no_repeat_ngram_size", ANY, 0},
    {"sequence_bias", ANY, NAN},
    {"exponential_decay_length_penalty", ANY, NAN},
    {"force_words_ids", ANY, NAN},
    {"constraints", ANY, NAN},
    {"dola_layers", ANY, NAN},
    {"watermarking_config", ANY, NAN},
    {"token_healing", ANY, 0},
    {"max_time", ANY, NAN},
    {"use_mtp", ANY, 0},
    {"is_assistant", ANY, 0},
    {"assistant_ensemble_weight", ANY, NAN},
    {"force_bos_token_to_be_generated", ANY, 0},
};

static qt_status refuse(const char *what, search_kind changes, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "qtool cannot follow %s; remove it from the file%s", what,
                   changes == ANY      ? ""
                   : changes == GREEDY ? ", or pass --sampling"
                                       : ", or pass --beam 1");
}

static qt_status check_supported(const json_t *settings, const qt_generation_request *options,
                                 const qt_search_options *search, qt_error *err) {
    search_kind kind = search->sampling ? SAMPLING : search->beam > 1 ? BEAMS : GREEDY;
    for (size_t i = 0; i < QT_COUNT(unsupported); i++) {
        const json_t *value = json_object_get(settings, unsupported[i].name);
        bool on =
            json_is_number(value) ? json_number_value(value) != unsupported[i].off : qt_json_is_truthy(value);
        if (on && (unsupported[i].changes & kind))
            return refuse(unsupported[i].name, unsupported[i].changes, err);
    }
    const char *cache = qt_json_get_string(settings, "cache_implementation");
    if (cache && strcmp(cache, "quantized") == 0)
        return refuse("cache_implementation 'quantized'", ANY, err);
    if (search->sampling && search->beam > 1 && !options->search.sampling)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "qtool cannot follow do_sample together with num_beams; pass --beam N to search, or "
                       "--sampling to draw");
    return QT_OK;
}

static int read_count(qt_settings *file, const char *name, int fallback) {
    return (int)qt_settings_int(file, name, fallback, 0, INT32_MAX);
}

static qt_early_stopping read_early_stopping(qt_settings *file) {
    const json_t *value = qt_json_get(file->object, "early_stopping");
    if (json_is_string(value) && strcmp(json_string_value(value), "never") == 0)
        return QT_STOP_WHEN_HOPELESS;
    if (value && !json_is_boolean(value))
        qt_settings_expect(file, "early_stopping", "true, false or \"never\"");
    return json_is_true(value) ? QT_STOP_AT_ONCE : QT_STOP_WHEN_BEHIND;
}

// The fallbacks are transformers' defaults.
static qt_search_options read_search(qt_settings *file, bool chat) {
    qt_search_options search = {.stops_at_limit = true};
    file->remedy = "write one of them, without quotes";
    search.sampling = qt_settings_bool(file, "do_sample", false);
    file->remedy = "correct it";
    search.early_stopping = read_early_stopping(file);
    search.renormalizes = qt_settings_bool(file, "renormalize_logits", false);
    search.beam = read_count(file, "num_beams", 1);
    search.max_len_b =
        read_count(file, "max_new_tokens", chat ? QT_DEFAULT_REPLY_TOKENS : QT_DEFAULT_NEW_TOKENS);
    search.min_len = read_count(file, "min_new_tokens", 0);
    search.no_repeat_ngram_size = read_count(file, "no_repeat_ngram_size", 0);
    search.sampling_topk = read_count(file, "top_k", DEFAULT_TOP_K);
    search.sampling_topp = fmin(qt_settings_number(file, "top_p", 1), 1);
    if (search.sampling_topp == 0) // keeps one token, where the flag's 0 keeps all
        search.sampling_topk = 1;
    search.sampling_minp = qt_settings_number(file, "min_p", 0);
    search.temperature = qt_settings_number(file, "temperature", 1);
    search.lenpen = qt_settings_number(file, "length_penalty", 1);
    search.repetition_penalty = qt_settings_number(file, "repetition_penalty", 0);
    return search;
}

// Lengths that count the prompt give way to those that do not.
static void read_total_lengths(qt_settings *file, const qt_search_flags *given,
                               qt_generation_config *config) {
    qt_search_options *search = &config->search;
    if (!given->min_len && !qt_json_get(file->object, "min_new_tokens"))
        search->min_total_length = read_count(file, "min_length", 0);
    if (given->limit || qt_json_get(file->object, "max_new_tokens"))
        return;
    config->has_default_limit = !qt_json_get(file->object, "max_length");
    if (config->has_default_limit)
        return;
    search->max_len_b = INT32_MAX;
    search->max_total_length = (int)qt_settings_int(file, "max_length", 0, 1, INT32_MAX);
}

static void apply_flags(const qt_generation_request *options, qt_search_options *search) {
    const qt_search_options *flags = &options->search;
    const qt_search_flags *given = &options->given;
    search->seed = flags->seed;
    search->batch_size = flags->batch_size;
    search->sampling = flags->sampling || (search->sampling && !given->beam && !given->sampling);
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

// Where the settings name no start, transformers takes their BOS.
static qt_status read_start(const json_t *settings, const qt_model *model, int32_t *start, qt_error *err) {
    const char *key =
        qt_json_get(settings, "decoder_start_token_id") ? "decoder_start_token_id" : "bos_token_id";
    if (qt_json_get(settings, key))
        QT_TRY(qt_generation_id(qt_json_get(settings, key), key, model, start, err));
    if (*start != QT_NO_ID)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT, "decoder_start_token_id is missing or names no token; set it");
}

static qt_status read_settings(qt_generation_config *config, const json_t *settings,
                               const qt_generation_request *options, const qt_model *model,
                               const qt_codec *codec, qt_arena *arena, qt_error *err) {
    qt_search_options *search = &config->search;
    qt_settings file = {.object = settings, .err = err};
    *search = read_search(&file, options->chat);
    search->window = (int)model->body.cache_window;
    read_total_lengths(&file, &options->given, config);
    QT_TRY(file.status);
    apply_flags(options, search);
    if (qt_search_options_check(search, err) != QT_OK)
        return err->status = QT_ERR_INPUT; // the flags have passed this check already
    QT_TRY(check_supported(settings, options, search, err));
    QT_TRY(qt_generation_ends(settings, model, &config->special, err));
    if (model->has_encoder)
        QT_TRY(read_start(settings, model, &config->special.start, err));
    QT_TRY(qt_constraints_read(settings, model, &config->special, codec, arena, &search->constraints, err));
    // Without a BOS here transformers refuses an empty prompt, so another one contradicts nothing.
    const json_t *bos = qt_json_get(settings, "bos_token_id");
    bos = bos ? bos : qt_json_get(model->dict->architecture, "bos_token_id");
    return bos ? qt_generation_id(bos, "bos_token_id", model, &config->bos, err) : QT_OK;
}

qt_status qt_generation_config_read(qt_generation_config *config, const qt_generation_request *options,
                                    const qt_model *model, const qt_codec *codec, qt_arena *arena,
                                    qt_error *err) {
    int32_t bos = qt_codec_marks(codec).bos;
    *config = (qt_generation_config){.bos = bos >= 0 && bos < qt_model_classes(model) ? bos : QT_NO_ID};
    json_auto_t *settings = NULL;
    const char *file = NULL;
    QT_TRY(qt_generation_settings(model->dict, &settings, &file, err));
    json_auto_t *for_task = json_copy(settings);
    if (!for_task || (options->task && json_object_update(for_task, (json_t *)options->task) != 0))
        return QT_FAIL_MEMORY(err);
    QT_TRY_AT(read_settings(config, for_task, options, model, codec, arena, err), err, "%s: %s%s",
              qt_model_path(model), file, options->task ? " with task_specific_params" : "");
    return QT_OK;
}
