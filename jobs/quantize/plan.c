// The step that decides how each tensor is to be stored, and refuses early what cannot be done.
#include "families/roles.h"
#include "jobs/quantize/run.h"

#include "convert/gguf/gguf.h"
#include "convert/gguf/import/import.h"
#include "families/family.h"
#include "quantize/adapt_plan.h"
#include "quantize/target_plan.h"

#include <inttypes.h>
#include <math.h>

static qt_status check_format(const qt_format *format, const char *path, const qt_state_dict *dict,
                              const qt_plan *plan, qt_error *err) {
    for (size_t i = 0; i < plan->count && !format->holds_encodings; i++)
        if (!qt_is_dense(&plan->entries[i].encoding))
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "%s: %s: the %s format cannot hold the %s encoding; name the output model.bin or "
                           "give --to qtool (qtool convert decodes it for other tools)%s",
                           path, dict->tensors.items[i]->name, format->name,
                           qt_encoding_name(plan->entries[i].encoding.kind),
                           qt_as_int(&plan->entries[i].encoding)
                               ? ", or --to compressed-tensors, which transformers loads"
                               : "");
    return QT_OK;
}

static void warn_of_growth(const qt_quantize_options *options, const qt_state_dict *dict,
                           const qt_plan *plan) {
    const qt_tensor *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        size_t bytes = qt_encoding_bytes(&plan->entries[i].encoding, &tensor->shape, tensor->dtype);
        if (plan->entries[i].stage && !plan->entries[i].budgeted && !tensor->tied_to &&
            bytes > qt_shape_bytes(&tensor->shape, tensor->dtype)) {
            first = first ? first : tensor;
            count++;
        }
    }
    if (first)
        qt_report(
            options->reporter, QT_LEVEL_NOTICE,
            "%s is larger encoded than dense (%zu such in all); use fewer centroids or scales, or leave "
            "it out of the rule",
            first->name, count);
}

qt_status qt_quantize_preview(const qt_quantize_run *run, qt_state_dict *preview, uint64_t *file_bytes,
                              qt_error *err) {
    QT_TRY(qt_preview_plan(&run->in, &run->plan, preview, err));
    QT_TRY(qt_quantize_reserve_step(run, preview, err));
    qt_gguf_forget(preview);
    qt_quantize_reserve_costs(run, preview);
    return run->format->measure ? run->format->measure(preview, run->output, file_bytes, err)
                                : qt_checkpoint_measure(preview, file_bytes, err);
}

qt_status qt_quantize_measure(void *run, uint64_t *file_bytes, qt_error *err) {
    QT_AUTO(qt_state_dict) preview = {0};
    return qt_quantize_preview(run, &preview, file_bytes, err);
}

// A GGUF file has one type for a stack of experts, so a budget makes one choice for it.
static qt_status chain_stacks(qt_quantize_run *run, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_llama_cpp_model model = {0};
    QT_TRY_AT(qt_gguf_llama_cpp_model(&run->in, &scratch, &model, err), err, "%s", run->output);
    for (size_t i = 0; i < model.count; i++) {
        qt_plan_entry *entry = &run->plan.entries[i];
        qt_plan_entry *first = &run->plan.entries[model.stacked[i].first];
        if (!model.stacked[i].matrix || !entry->budgeted || !first->budgeted)
            continue;
        entry->follows = true;
        entry->follower = first->follower;
        first->follower = entry;
    }
    return QT_OK;
}

static qt_status open_budget(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    double parameters = (double)run->result->parameters;
    qt_quantize_result *result = run->result;
    result->budget_bytes =
        qt_budget_bytes((qt_file_size){options->bits_per_weight, options->target_bytes}, result->parameters);
    if (options->sweep.count)
        QT_TRY(qt_sweep_open(run, err));
    uint64_t bytes = result->point_count ? result->points[0].budget_bytes : result->budget_bytes;
    run->budget = (qt_budget){result->budget_bytes, run->recipe.budget == QT_BUDGET_OF_LIST,
                              run->format->target,  &run->in,
                              &run->plan,           &run->quantizer,
                              qt_quantize_measure,  .user = run};
    if (run->budget.is_listed && !run->format->target)
        QT_TRY(chain_stacks(run, err));
    uint64_t smallest = 0;
    QT_TRY(qt_budget_open(&run->budget, &smallest, err));
    if (smallest <= bytes)
        return QT_OK;
    double least_hundredths = 100 * 8 * (double)smallest / fmax(parameters, 1); // of a bit per weight
    QT_AUTO(qt_buffer) limit = {0};
    if (run->format->target)
        qt_buffer_format(&limit, " in the %s format%s", run->format->name,
                         run->format->target->roles & QT_BIT(QT_ROLE_TOKEN_TABLE)
                             ? ""
                             : ", where token tables stay dense and count too");
    else if (run->budget.is_listed)
        qt_buffer_append_text(&limit, " with GGUF's block types");
    else if (run->recipe.rules.count)
        qt_buffer_append_text(&limit, " under the recipe's rules");
    return QT_FAIL(err, QT_ERR_INPUT,
                   "%s: cannot be made to fit %" PRIu64 " bytes%s; the least is --target-size %" PRIu64
                   ", or --bits %.2f",
                   run->result->input, bytes, qt_buffer_text(&limit), smallest, ceil(least_hundredths) / 100);
}

static qt_status adapt_to_values(qt_quantize_run *run, qt_error *err) {
    qt_error unknown;
    bool any_axes =
        !run->collected.layers && qt_family_of(&run->in, &(const qt_family *){NULL}, &unknown) != QT_OK;
    qt_plan_use use = {run->format->holds_ggml_blocks, run->options->tuning != NULL, any_axes,
                       run->options->reporter};
    QT_TRY(qt_adapt_plan(&run->plan, &run->in, &use, err));
    return qt_share_peaks(&run->plan, &run->in, err);
}

static qt_status prepare_mixes(qt_quantize_run *run, qt_error *err) {
    for (size_t i = 0; i < run->recipe.rules.count; i++) {
        const qt_mix *mix = run->recipe.rules.items[i].mix;
        if (!mix)
            continue;
        qt_llama_cpp_model *model = NULL;
        QT_TRY(QT_NEW(&run->in.arena, model, 1, err));
        QT_TRY_AT(qt_gguf_llama_cpp_model(&run->in, &run->in.arena, model, err), err,
                  "%s: %s is for llama.cpp's models", run->result->input, run->recipe.name);
        run->recipe.llama_cpp = model;
        return qt_gguf_name_mix(&run->in, mix, err);
    }
    return QT_OK;
}

qt_status qt_quantize_plan(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    const qt_tuning_options *tuning = options->tuning;
    run->recipe.hints = run->collected.hints;
    QT_TRY(qt_assign_roles(&run->in, err));
    QT_TRY(prepare_mixes(run, err));
    QT_TRY(qt_plan_make(&run->plan, &run->recipe, &run->in, options->reporter, err));
    QT_TRY(check_format(run->format, run->output, &run->in, &run->plan, err));
    qt_targeting targeting = {run->format->target, &run->recipe, !options->recipe_path, options->reporter};
    if (targeting.target)
        QT_TRY(qt_fit_plan_to_target(&run->plan, &run->in, &targeting, err));
    warn_of_growth(options, &run->in, &run->plan);
    QT_TRY(qt_backend_open_on_host(&run->backend, &options->compute, err));
    run->quantizer =
        (qt_quantizer){&run->backend, options->seed, options->reporter, .memory = QT_USUAL_MEMORY};
    run->backend.fixed_point = true;
    if (tuning && qt_has_budget(options))
        QT_TRY(qt_spread_over_rounds(&run->plan, &run->in, tuning->rounds, err));
    if (!options->dry_run)
        QT_TRY(adapt_to_values(run, err));
    // The data may bring vocabularies, and those count towards the budget.
    if (tuning && !options->dry_run)
        QT_TRY(qt_tuning_open(&run->tuning, tuning, &run->in, &run->plan, &run->quantizer, &run->tuner, err));
    run->sources = (qt_sample_sources){&options->calibration, &run->quantizer, run->collected.layers > 0,
                                       .fine_tunes = tuning != NULL};
    QT_TRY(qt_store_data_vocabularies(&run->sources, &run->in, err));
    if (!run->collected.layers && !(tuning && options->calibration.when == QT_CALIBRATE_NEVER))
        QT_TRY(qt_expects_samples(&run->sources, &run->in, &run->keeps_costs, err));
    return qt_has_budget(options) ? open_budget(run, err) : QT_OK;
}
