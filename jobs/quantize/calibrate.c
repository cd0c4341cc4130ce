// The step that finds samples, opens the spool, measures sensitivities and divides a budget by them.
#include "ckpt/encodings/ggml.h"
#include "jobs/pytorch/worker.h"
#include "jobs/quantize/run.h"
#include "quantize/encodings/methods.h"

#include "convert/formats.h"
#include "quantize/adapt_plan.h"
#include "quantize/calibration/input_peaks.h"
#include "quantize/fingerprint.h"

enum { LEAST_UNCHECKED_BITS = 5 };

static bool counts_on_calibration(const qt_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        const qt_plan_entry *entry = &plan->entries[i];
        if (entry->budgeted || (entry->stage && qt_method_of(&entry->encoding)->needs_calibration))
            return true;
    }
    return false;
}

// Few bits may ruin a model, so where nothing can check the result, qtool does not choose them unasked. This
// fails for a preset or a budget that has neither a check nor statistics of most of its weights.
static qt_status refuse_unchecked_run(const qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    const qt_sample_sources *sources = &run->sources;
    const qt_collected *collected = &run->collected;
    if (sources->obstacle && options->sweep.count)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: --sweep has no quality to show, since %s; %s",
                       run->result->input, sources->obstacle,
                       sources->can_run ? "give --data" : "quantize to each size, and score it elsewhere");
    if (!sources->obstacle || run->pytorch.judge || options->calibration.when == QT_CALIBRATE_NEVER)
        return QT_OK;
    bool is_own_budget =
        options->recipe_path && !options->target_bytes && options->bits_per_weight == options->recipe->bits;
    double budget_bits = options->target_bytes
                             ? 8 * (double)options->target_bytes / (double)run->result->parameters
                             : options->bits_per_weight;
    bool is_from_gguf = run->in.format && qt_format_of(&run->in)->holds_ggml_blocks;
    int64_t coarse = 0;
    int64_t measured = 0;
    for (size_t i = 0; i < run->plan.count; i++) {
        const qt_tensor *tensor = run->in.tensors.items[i];
        const qt_plan_entry *entry = &run->plan.entries[i];
        bool is_coarse = entry->budgeted ? !is_own_budget && budget_bits < LEAST_UNCHECKED_BITS
                                         : !options->recipe_path && entry->stage &&
                                               !qt_encodings_equal(&tensor->encoding, &entry->encoding) &&
                                               qt_planned_bits(tensor, entry) < LEAST_UNCHECKED_BITS;
        if (!is_coarse || tensor->tied_to || (is_from_gguf && qt_as_ggml(&entry->encoding)))
            continue;
        coarse += qt_tensor_elements(tensor);
        measured += collected->layers && collected->names[i] ? qt_tensor_elements(tensor) : 0;
    }
    if (2 * measured >= coarse) {
        if (!collected->layers && counts_on_calibration(&run->plan))
            qt_report(options->reporter, QT_LEVEL_NOTICE, "%s: %s", run->result->input,
                      sources->can_run || qt_is_for_transformers(&run->in)
                          ? "without --data, codes are chosen by the weights alone"
                      : is_from_gguf
                          ? "codes are chosen by the weights alone; --calibration takes an importance "
                            "matrix from llama-imatrix"
                          : "qtool cannot run this model, so codes are chosen by the weights alone; "
                            "qtool.torch.collect writes statistics for --calibration");
        return QT_OK;
    }
    if (collected->layers)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: has statistics for only %.0f%% of the weights that get under %d bits, and nothing "
            "can check the result; collect them for the whole model, or take %d bits or more",
            collected->file.path, 100 * (double)measured / (double)coarse, LEAST_UNCHECKED_BITS,
            LEAST_UNCHECKED_BITS);
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: under %d bits a model may be ruined, and nothing can check the result, since %s; give "
        "%s, take more bits (--preset faithful or int8), or accept the risk with --no-calibration",
        run->result->input, LEAST_UNCHECKED_BITS, sources->obstacle,
        sources->can_run                   ? "--data"
        : qt_is_for_transformers(&run->in) ? "--data, for PyTorch to run it on"
                                           : "statistics from qtool.torch.collect with --calibration");
}

static qt_status refuse_unmeasured_inputs(const qt_quantize_run *run, qt_error *err) {
    const qt_sample_sources *sources = &run->sources;
    int64_t first = qt_first_with_static_inputs(&run->plan, &run->in);
    if (first < 0 || sources->samples.batches.count || sources->to_generate.calibration)
        return QT_OK;
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: %s needs a static scale of its inputs, which qtool finds by running the model on samples; "
        "%stake a scheme without one, such as --preset nvfp4a16 or fp8",
        run->recipe.name, run->in.tensors.items[first]->name,
        sources->can_run ? "calibrate with --data, or " : "it cannot run this one, so ");
}

static qt_status open_spool(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    const qt_sample_sources *sources = &run->sources;
    const char *measurements = options->calibration.measurements;
    if (measurements && !sources->samples.batches.count && !sources->to_generate.calibration &&
        !run->collected.layers)
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "--measurements has nothing to keep without calibration; give --data, or leave it out");
    uint64_t of_input = 0;
    QT_TRY(qt_input_fingerprint(&run->in, &sources->samples, options->seed, &of_input, err));
    if (run->collected.layers)
        QT_TRY(qt_input_fingerprint(&run->collected.file, &sources->samples, of_input, &of_input, err));
    if (sources->to_generate.calibration)
        of_input = qt_self_calibration_fingerprint(of_input, &run->in, &sources->to_generate);
    qt_run_choices choices = {options->bits_per_weight, options->target_bytes,
                              options->calibration.task.tokens_per_sample, options->tuning};
    qt_spool_options spooling = {qt_run_fingerprint(of_input, &run->in, &run->plan, &choices),
                                 options->keep_after, run->comm, options->reporter};
    QT_TRY(qt_spool_open(&run->spool, run->result->output, &spooling, err));
    run->tuning.spool = &run->spool;
    if (measurements)
        QT_TRY(qt_measurements_open(&run->measurements, measurements, of_input, &run->spool,
                                    options->reporter, err));
    // All ranks also read them before the first may write.
    uint64_t own[2] = {spooling.fingerprint, run->spool.notes.attachments.count};
    uint64_t first[2] = {own[0], own[1]};
    qt_comm_broadcast(run->comm, first, sizeof first);
    if (qt_comm_any(run->comm, first[0] != own[0] || first[1] != own[1]))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s: the ranks see different models, data or earlier work; give them folders that they share",
            run->spool.path);
    return QT_OK;
}

qt_status qt_quantize_calibrate(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    const qt_samples *samples = &run->sources.samples;
    if (run->format->measure)
        QT_TRY(qt_quantize_measure(run, &run->result->file_bytes, err));
    QT_TRY(qt_find_samples(&run->sources, &run->in, &run->plan, err));
    QT_TRY(qt_check_outputs_apart(options, run->result, err));
    QT_TRY(refuse_unmeasured_inputs(run, err));
    QT_TRY(refuse_unchecked_run(run, err));
    QT_TRY(qt_check_values(&run->in, &run->plan, options->reporter, err));
    QT_TRY(open_spool(run, err));
    QT_TRY(qt_quantize_estimate(run, err));
    // The long work starts here.
    QT_TRY(qt_complete_samples(&run->sources, &run->in, &run->spool, err));
    run->calibration.collected = run->collected.layers ? &run->collected : NULL;
    if (samples->batches.count)
        QT_TRY(qt_calibration_open(&run->calibration, &run->in, samples, &run->quantizer, &run->spool, err));
    if (qt_first_with_static_inputs(&run->plan, &run->in) >= 0)
        QT_TRY(qt_measure_input_peaks(&run->calibration, &run->plan, &run->spool, err));
    if (qt_has_budget(options)) {
        QT_TRY(qt_budget_forecast(&run->budget, &run->calibration, &run->spool, err));
        QT_TRY(qt_budget_spend(&run->budget, err));
    }
    return qt_comm_rank(run->comm) ? QT_OK : qt_measurements_save(&run->measurements, &run->spool, err);
}
