// `qtool collect`: has PyTorch measure a model's layers, for `quantize --calibration`.
#include "jobs/collect.h"

#include "base/inputs.h"
#include "base/path.h"
#include "base/temporary.h"
#include "convert/formats.h"
#include "jobs/pytorch/worker.h"
#include "jobs/results.h"

typedef struct collect_job {
    const char *data, *output;
    int64_t tokens;
    qt_task_options task;
} collect_job;

#define FIELD(member) QT_FIELD(collect_job, member)

static const qt_option own[] = {
    {"data", FIELD(data), "DATA", "a text, a table, or a folder of images or recordings"},
    {"output", FIELD(output), "OUT", "the file to write", .short_name = 'o'},
    {"tokens", FIELD(tokens), "N",
     "how much to run, where an image or a recording counts as 256; default: 32768", QT_RANGE(1, 1 << 24)},
    {"context", FIELD(task.tokens_per_sample), "N", "the most tokens in one text; default: 512",
     QT_RANGE(2, 1 << 20)},
    {"text", FIELD(task.text_columns[0]), "COLUMN", "a table's texts; default: found by name"},
    {"text-pair", FIELD(task.text_columns[1]), "COLUMN", "the second text of each pair"},
};
static const qt_option_group group = QT_GROUP("Options", own);

json_t *qt_collected_json(const qt_request *request, const void *answer) {
    const qt_collect_result *result = answer;
    return json_pack("{s:o, s:I, s:I, s:I, s:I}", "output",
                     qt_json_shown(qt_output_name(request, result->output)), "layers",
                     (json_int_t)result->layers, "unmeasured", (json_int_t)result->unmeasured, "samples",
                     (json_int_t)result->samples, "tokens", (json_int_t)result->tokens);
}

static qt_status check_model(const qt_request *request, qt_error *err) {
    const collect_job *job = request->arguments;
    const char *model = request->operands.items[0];
    QT_AUTO(qt_state_dict) dict = {0};
    QT_TRY(qt_open_checkpoint(&dict, model, NULL, err));
    if (!qt_is_for_transformers(&dict))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: has no config.json, so transformers cannot build it; give the model's folder, or "
                       "call qtool.torch.collect on your own module",
                       model);
    if (qt_inputs_include(job->output) || qt_paths_are_one_file(job->output, job->data))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: is one of the inputs, which are never written over; give -o another name",
                       job->output);
    return QT_OK;
}

// The worker writes into a temporary folder, so that the output gets its permissions as any other does.
static qt_status collect(qt_request *request, qt_collect_result *result, qt_error *err) {
    const collect_job *job = request->arguments;
    const char *beside = qt_path_folder(&request->arena, job->output);
    QT_AUTO(qt_temporary) folder = {0};
    QT_TRY(beside ? qt_temporary_make(&folder, QT_TEMPORARY_FOLDER, beside, job->output, err)
                  : QT_FAIL_MEMORY(err));
    qt_pytorch_request asked = {request->operands.items[0],
                                job->data,
                                .statistics = qt_path_join(&request->arena, folder.path, "statistics.bin"),
                                .tokens = job->tokens,
                                .task = &job->task,
                                .threads = request->common.threads,
                                .seed = request->common.seed,
                                .reporter = request->reporter};
    json_auto_t *answer = NULL;
    QT_TRY(asked.statistics ? qt_run_in_pytorch(&asked, &answer, &(bool){false}, err) : QT_FAIL_MEMORY(err));
    *result = (qt_collect_result){job->output, json_integer_value(json_object_get(answer, "layers")),
                                  json_integer_value(json_object_get(answer, "unmeasured")),
                                  json_integer_value(json_object_get(answer, "samples")),
                                  json_integer_value(json_object_get(answer, "tokens"))};
    QT_AUTO(qt_state_dict) statistics = {0};
    QT_TRY(qt_open_checkpoint(&statistics, asked.statistics, NULL, err));
    qt_write_options writing = {.overwrite = request->common.force, .reporter = request->reporter};
    return qt_checkpoint_write(&statistics, job->output, &writing, err);
}

static qt_status run(qt_request *request, qt_error *err) {
    const collect_job *job = request->arguments;
    if (!job->data)
        return QT_FAIL_OPTIONS(&request->options, err, "nothing to run the model on; give --data");
    if (!job->output)
        return QT_FAIL_OPTIONS(&request->options, err, "nowhere to write; give -o statistics.bin");
    QT_TRY(check_model(request, err));
    QT_TRY(qt_check_writable(job->output, request->common.force, err));
    qt_collect_result result = {0};
    QT_TRY(collect(request, &result, err));
    return qt_answer(request, qt_collected_json, &result, err);
}

const qt_job qt_job_collect = {
    .name = "collect",
    .summary = "measure any transformers model in PyTorch, for quantize",
    .operands = "MODEL",
    .description =
        "It needs qtool's Python module with torch and transformers, in python3 or in the Python that "
        "QTOOL_PYTHON names. No code from the model's folder is run. qtool quantize does this by "
        "itself for a model that it cannot run, so collect only to try several sizes.",
    .min_operands = 1,
    .max_operands = 1,
    .examples = {{"Measure a speech model, for quantize --calibration",
                  "qtool collect ./whisper-tiny --data recordings -o statistics.bin"}},
    .groups = {&group},
    .arguments_size = sizeof(collect_job),
    .run = run,
};
