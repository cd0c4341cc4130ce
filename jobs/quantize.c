// `quantize` as its steps: open, plan, calibrate, code, check, write. The longer ones have a file in
// jobs/quantize/, and the methods are in quantize/.
#include "jobs/quantize.h"

#include "base/path.h"
#include "ckpt/foreign_codes.h"
#include "convert/experts.h"
#include "convert/export.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/import/import.h"
#include "convert/standardisation.h"
#include "convert/torch/torch.h"
#include "families/recurrent/settings.h"
#include "jobs/history.h"
#include "jobs/quantize/run.h"
#include "regexes/families.h"
#include "text/pipeline/attached_pipeline.h"

static void qt_quantize_run_release(qt_quantize_run *run) {
    qt_state_dict_release(&run->out);
    qt_calibration_release(&run->calibration);
    qt_tuning_release(&run->tuning);
    qt_measurements_release(&run->measurements);
    qt_spool_release(&run->spool);
    qt_temporary_release(&run->scratch);
    qt_samples_release(&run->sources.samples);
    qt_budget_release(&run->budget);
    qt_backend_release(&run->backend);
    qt_plan_release(&run->plan);
    qt_collected_release(&run->collected);
    qt_temporary_release(&run->pytorch.folder);
    qt_state_dict_release(&run->in);
}

// The file's size, unless over a tenth of it is an optimizer's state or further weights.
static uint64_t bytes_of_model(const qt_state_dict *dict) {
    if (qt_format_of(dict)->take_graph) // all of a graph is the model
        return dict->file_bytes;
    uint64_t bytes = 0;
    for (size_t i = 0; i < dict->tensors.count; i++)
        bytes += qt_tensor_stored_bytes(dict->tensors.items[i]);
    for (size_t i = 0; i < dict->attachments.count; i++) {
        const qt_attachment *attachment = dict->attachments.items[i];
        bool is_left_out = qt_starts_with(attachment->name, QT_TRAINING_PREFIX) ||
                           qt_starts_with(attachment->name, QT_FOREIGN_PREFIX);
        bytes += is_left_out ? 0 : attachment->source.size;
    }
    // In a small file, the header can be that much.
    uint64_t header = 4096 + 512 * dict->tensors.count;
    return bytes + header < dict->file_bytes / 10 * 9 ? bytes : dict->file_bytes;
}

// A GGUF file keeps its names, unless it goes to a folder. One that qtool cannot run is quantized without
// data.
static qt_status describe_gguf(qt_quantize_run *run, qt_error *err) {
    if (run->format->has_shards)
        return qt_gguf_restore(&run->in, NULL, err);
    if (run->format->write == qt_gguf_write)
        QT_TRY(qt_gguf_keep_language_model(&run->in, run->output, run->options->reporter, err));
    qt_status status = qt_gguf_recognise(&run->in, err);
    if ((status != QT_ERR_UNSUPPORTED && status != QT_ERR_INPUT) || run->options->tuning)
        return status;
    qt_report(run->options->reporter, QT_LEVEL_NOTICE, "%s", err->message);
    return QT_OK;
}

static qt_status open_input(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    qt_quantize_result *result = run->result;
    QT_TRY(qt_quantize_choose_paths(run, err));
    if (qt_has_budget(options)) {
        const qt_target *target = run->format->target;
        if (!run->format->holds_ggml_blocks && !run->format->is_native && !(target && target->usual_widths))
            return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                           "%s: the %s format cannot hold what a budget chooses; name the output model.bin "
                           "or model.gguf",
                           run->output, run->format->name);
        run->recipe.budget = run->format->is_native ? QT_BUDGET_OF_TRELLIS : QT_BUDGET_OF_LIST;
    }
    qt_open_options opening = qt_task_opening(&options->calibration.task, options->reporter);
    opening.for_output = true;
    QT_TRY(qt_open_checkpoint(&run->in, result->input, &opening, err));
    QT_TRY(describe_gguf(run, err));
    QT_TRY(qt_split_experts(&run->in, options->reporter, err));
    QT_TRY(qt_torch_check_no_other_weights(&run->in, err));
    QT_TRY(qt_refuse_foreign_codes(&run->in, "quantized again", err));
    if (qt_rounds_values(&run->in))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: a quant_lstm rounds its own weights, and training stores them as integers; train it with "
            "other --weight-bits, or quantize its float twin",
            result->input);
    QT_TRY(qt_history_adopt(&run->in, err));
    if (!options->dry_run)
        QT_TRY(qt_model_fingerprint(&run->in, options->reporter, &run->source, err));
    QT_TRY(qt_unfold_standardisation(&run->in, err));
    QT_TRY(qt_choose_head(&run->in, options->calibration.task.head, err));
    QT_TRY(qt_export_take_graph(&run->in, run->format, options->graph, options->reporter, err));
    result->input_bytes = run->in.file_bytes;
    result->original_bytes = bytes_of_model(&run->in);
    for (size_t i = 0; i < run->in.tensors.count; i++) {
        const qt_tensor *tensor = run->in.tensors.items[i];
        result->parameters += tensor->tied_to || qt_tensor_is_mask(tensor) ? 0 : qt_tensor_elements(tensor);
    }
    if (!options->tuning)
        QT_TRY(qt_pipeline_store(&options->calibration.task.vocabulary.pipeline, &run->in,
                                 qt_is_fairseq_model(&run->in), options->reporter, err));
    return qt_collected_open(&run->collected, options->calibration.data, &run->in, options->reporter, err);
}

// All that a dry run does once it has its plan.
static qt_status preview(qt_quantize_run *run, qt_error *err) {
    if (qt_has_budget(run->options)) {
        qt_report(
            run->options->reporter, QT_LEVEL_NOTICE,
            "a dry run reads no weight, so it spreads the budget evenly; a real run goes by sensitivity");
        QT_TRY(qt_budget_spend(&run->budget, err));
    }
    QT_TRY(qt_quantize_preview(run, &run->out, &run->result->file_bytes, err));
    return qt_quantize_describe(run, err);
}

static qt_status choose_codes(qt_quantize_run *run, qt_error *err) {
    qt_plan_tools tools = {&run->quantizer, &run->calibration, run->tuner, &run->spool};
    QT_TRY(QT_NEW(&run->plan.arena, run->losses, run->plan.count, err));
    QT_TRY(qt_apply_plan(&run->in, &run->plan, &tools, &run->out, run->losses, err));
    qt_calibration_release(&run->calibration); // the check needs its room
    return QT_OK;
}

static qt_status write_output(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    qt_quantize_result *result = run->result;
    if (result->check && options->report && !run->pytorch.judge)
        QT_TRY(qt_make_examples(&result->examples, &run->in, &run->out, &run->sources.samples, &run->backend,
                                &result->arena, err));
    QT_TRY(qt_quantize_record_step(run, err));
    qt_gguf_forget(&run->out);
    qt_write_options writing = {.overwrite = options->overwrite, .reporter = options->reporter};
    QT_TRY(qt_save_checkpoint(&run->out, result->output, options->to, &writing, err));
    result->file_bytes = qt_written_bytes(&run->out, run->format, result->output);
    result->is_written = true;
    qt_spool_remove(&run->spool);
    qt_quantize_warn(result, options->reporter);
    return QT_OK;
}

static qt_status take_steps(qt_quantize_run *run, qt_error *err) {
    QT_TRY(open_input(run, err));
    QT_TRY(qt_quantize_start_in_pytorch(run, err));
    if (qt_comm_any(run->comm, run->pytorch.judge != NULL)) { // only the first rank has what PyTorch found
        if (qt_comm_rank(run->comm))
            return QT_OK;
        run->comm = NULL;
    }
    QT_TRY(qt_quantize_plan(run, err));
    if (run->options->dry_run)
        return preview(run, err);
    QT_TRY(qt_quantize_calibrate(run, err));
    QT_TRY(choose_codes(run, err));
    QT_TRY(qt_quantize_check(run, err));
    if (qt_comm_rank(run->comm))
        return QT_OK;
    return run->options->sweep.count ? qt_sweep_forecast(run, err) : write_output(run, err);
}

qt_status qt_quantize(const qt_quantize_options *options, qt_quantize_result *result, qt_error *err) {
    double start = qt_seconds();
    QT_AUTO(qt_quantize_run) run = {options, result, options->comm, .recipe = *options->recipe};
    qt_status status = take_steps(&run, err);
    result->seconds = qt_seconds() - start;
    return status;
}

void qt_quantize_result_release(qt_quantize_result *result) {
    qt_arena_release(&result->arena);
    *result = (qt_quantize_result){0};
}
