// Calibration and the check for a model that only transformers runs.
#include "jobs/quantize/run.h"

#include "base/path.h"
#include "jobs/pytorch/worker.h"

#include <inttypes.h>
#include <string.h>

static qt_pytorch_request request_of(const qt_quantize_run *run) {
    const qt_quantize_options *options = run->options;
    return (qt_pytorch_request){run->result->input,
                                run->pytorch.data,
                                run->pytorch.judge,
                                .tokens = options->calibration.tokens,
                                .task = &options->calibration.task,
                                .threads = options->compute.threads,
                                .seed = options->seed,
                                .reporter = options->reporter};
}

// Leaves QT_ERR_UNSUPPORTED in `reason` if qtool does not run it.
static qt_status try_to_run(const qt_quantize_run *run, qt_error *reason, qt_error *err) {
    QT_AUTO(qt_backend) backend = {0};
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_backend_open(&backend, 1, err));
    reason->status = qt_model_bind(&model, &run->in, &backend, reason);
    return reason->status == QT_ERR_MEMORY ? QT_FAIL_MEMORY(err) : QT_OK;
}

// Planning needs the statistics, so a dry run finds beforehand what it would refuse.
static qt_status try_plan(const qt_quantize_run *run, qt_error *err) {
    qt_quantize_options dry = *run->options;
    dry.dry_run = true;
    dry.report = dry.recipe_output = dry.calibration.measurements = NULL;
    dry.reporter = NULL;
    dry.comm = NULL;
    QT_AUTO(qt_quantize_result) result = {0};
    return qt_quantize(&dry, &result, err);
}

// Beside the output, since statistics can be larger than the model.
static qt_status make_folder(qt_quantize_run *run, qt_error *err) {
    const char *beside = qt_path_folder(&run->result->arena, run->result->output);
    return beside ? qt_temporary_make(&run->pytorch.folder, QT_TEMPORARY_FOLDER, beside, run->output, err)
                  : QT_FAIL_MEMORY(err);
}

static qt_status take_statistics(qt_quantize_run *run, const char *path, const json_t *answer,
                                 qt_error *err) {
    qt_quantize_result *result = run->result;
    QT_TRY(qt_collected_open(&run->collected, path, &run->in, NULL, err));
    run->collected.file.path = run->pytorch.data; // for messages
    run->pytorch.tokens = json_integer_value(json_object_get(answer, "tokens"));
    qt_report(run->options->reporter, QT_LEVEL_INFO,
              "%s: PyTorch has measured %zu layers on %" PRId64 " samples of %s", result->input,
              run->collected.layers, (int64_t)json_integer_value(json_object_get(answer, "samples")),
              run->pytorch.data);
    return QT_OK;
}

qt_status qt_quantize_start_in_pytorch(qt_quantize_run *run, qt_error *err) {
    const qt_quantize_options *options = run->options;
    const qt_calibration_options *given = &options->calibration;
    bool has_statistics = run->collected.layers > 0;
    const char *data = has_statistics || given->when != QT_CALIBRATE_AS_NEEDED ? NULL : given->data;
    const char *judge = given->judge ? given->judge : data;
    if (has_statistics && judge && strcmp(judge, given->data) == 0)
        judge = NULL;
    if (!judge || given->when == QT_CALIBRATE_ALWAYS || options->dry_run || options->tuning ||
        options->sweep.count || qt_comm_rank(run->comm) > 0 || !qt_is_for_transformers(&run->in))
        return QT_OK;
    qt_error reason = {0};
    QT_TRY(try_to_run(run, &reason, err));
    if (reason.status != QT_ERR_UNSUPPORTED)
        return QT_OK;
    if (options->max_memory)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: --max-memory cannot hold PyTorch to a limit; leave it out",
                       run->result->input);
    QT_TRY(try_plan(run, err));
    qt_report(options->reporter, QT_LEVEL_INFO, "%s: qtool does not run this model, so PyTorch will",
              run->result->input);
    qt_report(options->reporter, QT_LEVEL_DETAIL, "%s", reason.message);
    QT_TRY(make_folder(run, err));
    run->pytorch.data = data;
    run->pytorch.judge = judge;
    qt_pytorch_request request = request_of(run);
    request.statistics =
        data ? qt_path_join(&run->result->arena, run->pytorch.folder.path, "statistics.bin") : NULL;
    if (data && !request.statistics)
        return QT_FAIL_MEMORY(err);
    json_auto_t *answer = NULL;
    bool is_absent = false;
    qt_status status = qt_run_in_pytorch(&request, &answer, &is_absent, err);
    if (is_absent && !data) {
        qt_report(options->reporter, QT_LEVEL_NOTICE, "%s: PyTorch cannot check the result, since %s",
                  run->result->input, err->message);
        run->pytorch.judge = NULL;
        return QT_OK;
    }
    if (is_absent)
        qt_error_locate(err, "%.1200s. To calibrate it in PyTorch", reason.message);
    QT_TRY(status);
    return data ? take_statistics(run, request.statistics, answer, err) : QT_OK;
}

// A figure that is not finite comes as null.
static double figure(const json_t *answer, const char *name) {
    const json_t *value = qt_json_get(answer, name);
    return value ? json_number_value(value) : NAN;
}

qt_status qt_quantize_check_in_pytorch(qt_quantize_run *run, qt_error *err) {
    qt_quantize_result *result = run->result;
    qt_pytorch_request request = request_of(run);
    request.quantized = qt_path_join(&result->arena, run->pytorch.folder.path, "quantized.bin");
    QT_AUTO(qt_buffer) name = {0};
    qt_buffer_format(&name, "%s, in PyTorch", run->pytorch.judge);
    QT_TRY(qt_buffer_check(&name, err));
    result->check = qt_arena_string(&result->arena, name.data);
    result->calibration = run->pytorch.data ? qt_arena_string(&result->arena, run->pytorch.data) : NULL;
    result->calibration_tokens = run->pytorch.tokens;
    if (!request.quantized || !result->check || (run->pytorch.data && !result->calibration))
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_checkpoint_write(&run->out, request.quantized, &(qt_write_options){0}, err));
    json_auto_t *answer = NULL;
    QT_TRY(qt_run_in_pytorch(&request, &answer, &(bool){false}, err));
    result->quality =
        (qt_quality){.predictions = json_integer_value(json_object_get(answer, "predictions")),
                     .held_out = json_is_true(json_object_get(answer, "held_out")),
                     .divergence = figure(answer, "kl"),
                     .label_variance = 1,
                     .losses = {figure(answer, "dense_loss"), figure(answer, "loss")},
                     .loss_rise = figure(answer, "kl"),
                     .agreement = NAN,
                     .predicts_tokens = json_is_true(json_object_get(answer, "predicts_tokens"))};
    return QT_OK;
}
