#include "api/quantizing/find_samples.h"

#include "base/numbers.h"

#include <inttypes.h>

enum { LEAST_USUAL_TOKENS = 32768, MOST_USUAL_TOKENS = 131072, SCANT_TOKENS_PER_INPUT = 2 };

// A small model can afford more.
static int64_t usual_tokens(const qt_state_dict *dict) {
    const int64_t affordable_products = (int64_t)1 << 40;
    int64_t tokens = affordable_products / qt_max(qt_state_dict_parameters(dict), 1);
    return qt_min(qt_max(tokens, LEAST_USUAL_TOKENS), MOST_USUAL_TOKENS);
}

static bool counts_on_calibration(const qt_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        const qt_plan_entry *entry = &plan->entries[i];
        if (entry->budgeted || (entry->stage && entry->encoding.kind == QT_ENCODING_TRELLIS))
            return true;
    }
    return false;
}

static void report_samples(const qt_samples *samples, const qt_model *model, const qt_reporter *reporter) {
    int64_t widest = 0;
    for (size_t i = 0; i < model->weights.all.count; i++)
        if (model->weights.all.items[i]->multiplied)
            widest = qt_max(widest, model->weights.all.items[i]->columns);
    qt_report(reporter, QT_LEVEL_INFO, "calibrating on %" PRId64 " tokens of %s", samples->tokens,
              samples->origin);
    if (samples->tokens < SCANT_TOKENS_PER_INPUT * widest)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: the data is scant, at %" PRId64 " tokens for layers of up to %" PRId64
                  " inputs, so calibration trusts it little; give %d tokens or more",
                  samples->origin, samples->tokens, widest, LEAST_USUAL_TOKENS);
}

qt_status qt_find_samples(qt_samples *samples, const qt_quantize_options *options, const qt_state_dict *dict,
                          const qt_plan *plan, qt_backend *backend, qt_error *err) {
    const qt_calibration_options *wish = &options->calibration;
    bool is_asked_for = wish->data || wish->when == QT_CALIBRATE_ALWAYS;
    if (wish->when == QT_CALIBRATE_NEVER || !plan->stage_count ||
        !(is_asked_for || counts_on_calibration(plan)))
        return QT_OK;
    QT_AUTO(qt_model) model = {0};
    qt_status bound = qt_model_bind(&model, dict, backend, err);
    if (bound != QT_OK && (is_asked_for || bound == QT_ERR_MEMORY))
        return bound;
    int64_t tokens = wish->tokens ? wish->tokens : usual_tokens(dict);
    if (wish->data) {
        QT_TRY(qt_samples_load(samples, wish->data, &wish->task, &model, tokens, options->seed,
                               options->reporter, err));
    } else if (bound == QT_OK && qt_model_writes_samples(&model)) {
        QT_TRY(qt_samples_generate(samples, &model, wish->task.tokens_per_sample, tokens, options->seed,
                                   options->reporter, err));
    } else if (is_asked_for) {
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: only a language model can write its own calibration text; give --data",
                       qt_model_path(&model));
    } else {
        qt_report(options->reporter, QT_LEVEL_NOTICE, "%s: %s", dict->path,
                  bound == QT_OK
                      ? "without --data, codes are chosen by the weights alone, which loses much more"
                      : "qtool cannot run this model, so codes are chosen by the weights alone; "
                        "qtool.torch.collect writes statistics for --calibration");
        return QT_OK;
    }
    report_samples(samples, &model, options->reporter);
    return QT_OK;
}
