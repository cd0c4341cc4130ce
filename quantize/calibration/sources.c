#include "quantize/calibration/sources.h"

#include "base/cores.h"
#include "base/numbers.h"
#include "families/family.h"
#include "quantize/calibration/hooked_model.h"
#include "quantize/stages.h"
#include "text/codec.h"

#include <inttypes.h>
#include <string.h>

enum {
    USUAL_TOKENS = 32768,
    MOST_USUAL_TOKENS = 131072,
    SCANT_TOKENS_PER_INPUT = 2,
    AMPLE_TOKENS_PER_INPUT = 15,
    FEWEST_USUAL_TOKENS = 24000
};
enum { WEIGHTS_PER_OWN_TOKEN = 128, MOST_OWN_HELD_OUT_TOKENS = 2048, FINE_BITS = 6, FINE_SAVING = 8 };

// A small model can afford more, and a narrow one needs fewer.
static int64_t usual_tokens(const qt_sample_sources *sources, const qt_state_dict *dict) {
    const int64_t affordable_products = (int64_t)1 << 40;
    int64_t tokens = affordable_products / qt_max(qt_state_dict_parameters(dict), 1);
    int64_t enough =
        qt_min(qt_max(AMPLE_TOKENS_PER_INPUT * sources->widest, FEWEST_USUAL_TOKENS), USUAL_TOKENS);
    return qt_min(qt_max(tokens, enough), MOST_USUAL_TOKENS);
}

static bool has_only_fine_codes(const qt_state_dict *dict, const qt_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        const qt_plan_entry *entry = &plan->entries[i];
        if (entry->budgeted || (entry->stage && qt_planned_bits(dict->tensors.items[i], entry) < FINE_BITS))
            return false;
    }
    return true;
}

// Nobody has asked for this text, so it is no longer than is of use. Fine codes have little to gain from it.
static int64_t usual_own_tokens(const qt_sample_sources *sources, const qt_state_dict *dict, bool is_fine) {
    int64_t tokens =
        qt_min(usual_tokens(sources, dict), qt_state_dict_parameters(dict) / WEIGHTS_PER_OWN_TOKEN);
    return qt_max(is_fine ? tokens / FINE_SAVING : tokens,
                  qt_max(SCANT_TOKENS_PER_INPUT * sources->widest, QT_SAMPLE_BATCH_TOKENS / 2));
}

// Writing text holds all the weights at once, in f32, where calibration takes a layer at a time.
static bool fits_in_memory(const qt_state_dict *dict) {
    const double usable_share = 0.7;
    return sizeof(float) * (double)qt_state_dict_parameters(dict) <
           usable_share * (double)qt_allowed_memory("");
}

// Statistics may have been given as the data.
static const char *judge_of(const qt_sample_sources *sources) {
    const char *judge = sources->options->judge;
    return sources->has_statistics && judge && strcmp(judge, sources->options->data) == 0 ? NULL : judge;
}

qt_status qt_store_data_vocabularies(const qt_sample_sources *sources, qt_state_dict *dict, qt_error *err) {
    const qt_calibration_options *options = sources->options;
    const char *data = options->judge || sources->has_statistics ? judge_of(sources) : options->data;
    if (!data || !qt_is_fairseq_model(dict) || qt_codec_kind_in(dict, NULL))
        return QT_OK;
    QT_AUTO(qt_model) model = {0};
    QT_AUTO(qt_task) task = {0};
    qt_status bound = qt_model_bind(&model, dict, sources->quantizer->backend, err);
    if (bound != QT_OK)
        return bound == QT_ERR_MEMORY ? bound : QT_OK;
    QT_TRY(qt_task_open(&task, data, &options->task, &model, NULL, err));
    return qt_task_describe(&task, dict, err);
}

qt_status qt_expects_samples(const qt_sample_sources *sources, const qt_state_dict *dict, bool *expects,
                             qt_error *err) {
    const qt_calibration_options *options = sources->options;
    QT_AUTO(qt_model) model = {0};
    qt_status bound = qt_model_bind(&model, dict, sources->quantizer->backend, err);
    *expects = bound == QT_OK && (options->data || options->judge || qt_model_generates_text(&model));
    return bound == QT_ERR_MEMORY ? bound : QT_OK;
}

static qt_status load_data(qt_samples *samples, const char *data, const char *judge, const qt_model *model,
                           qt_sample_order order, qt_error *err) {
    if (data && (!judge || strcmp(data, judge) == 0))
        return qt_samples_load(samples, data, model, &order, err);
    qt_sample_order to_calibrate = order;
    to_calibrate.held_out = order.calibration = 0;
    if (data)
        QT_TRY(qt_samples_load(samples, data, model, &to_calibrate, err));
    return judge ? qt_samples_load(samples, judge, model, &order, err) : QT_OK;
}

qt_status qt_find_samples(qt_sample_sources *sources, const qt_state_dict *dict, const qt_plan *plan,
                          qt_error *err) {
    const qt_calibration_options *options = sources->options;
    if (!plan->stage_count)
        return QT_OK;
    bool calibrates = options->when != QT_CALIBRATE_NEVER && !sources->has_statistics;
    bool must_generate = options->when == QT_CALIBRATE_ALWAYS;
    const char *data = calibrates && !must_generate ? options->data : NULL;
    QT_AUTO(qt_model) model = {0};
    qt_status bound = qt_model_bind(&model, dict, sources->quantizer->backend, err);
    if (bound != QT_OK) {
        sources->obstacle = "qtool does not run this model";
        return data || must_generate || bound == QT_ERR_MEMORY ? bound : QT_OK;
    }
    if (must_generate && !qt_model_generates_text(&model))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: only a language model or a translator can write its own text; give --data",
                       qt_model_path(&model));
    sources->can_run = model.head_kind != QT_HEAD_NONE;
    sources->widest = qt_widest_layer(&model);
    int64_t tokens = options->tokens ? options->tokens : usual_tokens(sources, dict);
    qt_sample_order order = {tokens, qt_max(tokens, usual_tokens(sources, dict)) / QT_HELD_OUT_SHARE,
                             &options->task, sources->quantizer->seed, sources->quantizer->reporter};
    QT_TRY(
        load_data(&sources->samples, data, sources->can_run ? judge_of(sources) : NULL, &model, order, err));

    bool generates = qt_model_generates_text(&model) && (must_generate || fits_in_memory(dict));
    if (!options->tokens)
        tokens = usual_own_tokens(sources, dict, !options->measurements && has_only_fine_codes(dict, plan));
    order.calibration = generates && calibrates && !data ? tokens : 0;
    // A fine-tuned model is meant to differ from the original, so only data can judge it.
    bool judges = generates && !sources->samples.held_out.count && !sources->fine_tunes;
    order.held_out = judges
                         ? qt_min(qt_max(tokens / QT_HELD_OUT_SHARE, qt_min(tokens, QT_SAMPLE_BATCH_TOKENS)),
                                  MOST_OWN_HELD_OUT_TOKENS)
                         : 0;
    sources->to_generate = order;
    if (judges || data || sources->samples.held_out.count)
        return QT_OK;
    if (!sources->can_run)
        sources->obstacle = "the model has no head";
    else if (!qt_model_generates_text(&model))
        sources->obstacle = "the model writes no text, and has no --data";
    else if (!generates)
        sources->obstacle = "the model is too large to write text in this memory, and has no --data";
    else
        sources->obstacle = "only --data can judge a fine-tuned model";
    return QT_OK;
}

qt_status qt_complete_samples(qt_sample_sources *sources, const qt_state_dict *dict, qt_spool *spool,
                              qt_error *err) {
    const qt_batches *batches = &sources->samples.batches;
    if (sources->to_generate.calibration || sources->to_generate.held_out)
        QT_TRY(qt_samples_generate(&sources->samples, dict, sources->quantizer->backend,
                                   &sources->to_generate, spool, err));
    if (!batches->count)
        return QT_OK;
    qt_report(sources->quantizer->reporter, QT_LEVEL_INFO, "calibrating on %" PRId64 " tokens of %s",
              batches->tokens, batches->origin);
    if (batches->tokens < SCANT_TOKENS_PER_INPUT * sources->widest &&
        (sources->options->tokens || !batches->is_own_text))
        qt_report(sources->quantizer->reporter, QT_LEVEL_NOTICE,
                  "%s: the data is scant, at %" PRId64 " tokens for layers of up to %" PRId64
                  " inputs, so calibration trusts it little; give %d tokens or more",
                  batches->origin, batches->tokens, sources->widest, USUAL_TOKENS);
    return QT_OK;
}
