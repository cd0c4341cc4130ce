#include "jobs/job.h"

#include "base/inputs.h"
#include "base/threads.h"
#include "kernels/cuda/cuda.h"
#include "tasks/task.h"

#include <assert.h>

const qt_job *const qt_jobs[] = {
    &qt_job_train,    &qt_job_quantize, &qt_job_inspect, &qt_job_convert, &qt_job_diff,     &qt_job_eval,
    &qt_job_generate, &qt_job_predict,  &qt_job_collect, &qt_job_imatrix, &qt_job_selftest, NULL,
};

#define FIELD(member) QT_FIELD_IN(QT_PART_COMMON, qt_common_options, member)

static const qt_option common_options[] = {
    {"json", FIELD(json), NULL, "print results as JSON, one object a line", .command_only = true},
    {"threads", FIELD(threads), "N", "threads to compute on (default: every core)",
     QT_RANGE(0, QT_MAX_THREADS)},
    {"device", FIELD(device), "NAME", "where to compute", QT_CHOICES("auto", "cpu", "cuda")},
    {"seed", FIELD(seed), "N", "the seed of all random numbers", .resuming = QT_DEFINING},
    {"force", FIELD(force), NULL, "overwrite existing files"},
    {"quiet", FIELD(quiet), NULL, "show no progress, only notices, warnings and errors", .short_name = 'q',
     .command_only = true},
    {"verbose", FIELD(verbose), NULL, "show details", .short_name = 'v', .command_only = true},
    {"help", FIELD(help), NULL, "show this help", .short_name = 'h', .command_only = true},
};
static const qt_option_group common_group = QT_GROUP_AS(QT_ONCE, "Options of every verb", common_options);

static const qt_option code_options[] = {
    {"activation-bits", FIELD(activation_bits), "N",
     "multiply quantized weights by activations of at least N bits; 32 decodes the weights first",
     QT_CHOICES("8", "16", "32")},
};
static const qt_option_group code_group = QT_GROUP("Quantized models", code_options);

qt_status qt_request_open(qt_request *request, const qt_job *job, qt_error *err) {
    request->job = job;
    request->common = (qt_common_options){.seed = 1};
    request->options = (qt_options){.arena = &request->arena, .reporter = request->reporter};
    request->arguments = qt_arena_alloc(&request->arena, 1, job->arguments_size);
    if (!request->arguments)
        return QT_FAIL_MEMORY(err);
    void **parts = request->parts;
    parts[QT_PART_OWN] = request->arguments;
    parts[QT_PART_COMMON] = &request->common;
    parts[QT_PART_BATCH] = &request->batch;
    if (job->prepare)
        job->prepare(request->arguments, parts);
    qt_task_options *task = parts[QT_PART_TASK];
    if (task && !parts[QT_PART_PIPELINE])
        parts[QT_PART_PIPELINE] = &task->vocabulary.pipeline;
    for (const qt_option_group *const *group = job->groups; *group; group++)
        QT_TRY(qt_bind_group(&request->options, *group, parts, err));
    QT_EACH_OPTION (option, &request->options) {
        assert(option->row->part == QT_PART_NONE || parts[option->row->part]);
    }
    if (job->runs_codes)
        QT_TRY(qt_bind_group(&request->options, &code_group, parts, err));
    return qt_bind_group(&request->options, &common_group, parts, err);
}

void qt_request_release(qt_request *request) {
    qt_arena_release(&request->arena);
    *request = (qt_request){0};
}

qt_status qt_request_take_operands(const qt_request *request, qt_error *err) {
    const qt_job *job = request->job;
    const qt_names *operands = &request->operands;
    if (operands->count < job->min_operands)
        return QT_FAIL(err, QT_ERR_USAGE, "%s needs %s; qtool %s --help shows examples", job->name,
                       job->operands, job->name);
    if (operands->count > job->max_operands)
        return QT_FAIL(err, QT_ERR_USAGE, "unexpected argument '%s'; %s takes %s",
                       operands->items[job->max_operands], job->name,
                       job->max_operands ? job->operands : "only options");
    // Files are entered as they are read. A private folder may hold files that are not private by themselves.
    for (size_t i = 0; i < operands->count; i++)
        if (qt_path_is_folder(operands->items[i]))
            QT_TRY(qt_inputs_add_path(operands->items[i], err));
    return QT_OK;
}

// The CUDA path has not yet passed on a GPU, so only a user who names it gets it.
qt_status qt_request_choose_device(qt_request *request, qt_error *err) {
    qt_common_options *common = &request->common;
    if (common->device == QT_DEVICE_CUDA && qt_is_asked_for(&request->options, "cpu"))
        return QT_FAIL(err, QT_ERR_USAGE, "--cpu and --device cuda contradict each other; give one of them");
    if (common->device == QT_DEVICE_AUTO)
        common->device = QT_DEVICE_CPU;
    int gpus = 0;
    qt_error obstacle;
    if (common->device != QT_DEVICE_CUDA || qt_cuda_count(&gpus, &obstacle) == QT_OK)
        return QT_OK;
    const char *dashes = request->options.from_json ? "" : "--";
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "%sdevice cuda: %s; use %sdevice cpu", dashes, obstacle.message,
                   dashes);
}

qt_compute qt_request_compute(const qt_request *request) {
    const qt_common_options *common = &request->common;
    static const int bits[] = {[QT_ACTIVATIONS_8] = 8, [QT_ACTIVATIONS_16] = 16, [QT_ACTIVATIONS_32] = 32};
    return (qt_compute){.threads = common->threads,
                        .activation_bits = request->job->runs_codes ? bits[common->activation_bits] : 0,
                        .cuda = common->device == QT_DEVICE_CUDA,
                        .gpu = request->ranks.local_rank};
}
