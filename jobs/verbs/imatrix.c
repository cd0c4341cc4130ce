// `qtool imatrix`: measures an importance matrix for llama.cpp.
#include "jobs/imatrix.h"

#include "base/inputs.h"
#include "base/numbers.h"
#include "base/path.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/imatrix.h"
#include "jobs/groups/groups.h"
#include "jobs/results.h"
#include "quantize/calibration/imatrix.h"

enum { USUAL_TOKENS = 32768 };

typedef struct imatrix_job {
    const char *output;
    int64_t tokens;
    qt_task_options task;
} imatrix_job;

static const qt_option own[] = {
    {"output", QT_FIELD(imatrix_job, output), "OUT", "the GGUF file to write", .short_name = 'o'},
    {"tokens", QT_FIELD(imatrix_job, tokens), "N", "how much of the text to draw", QT_RANGE(1, 1 << 24)},
    {"context", QT_FIELD(imatrix_job, task.tokens_per_sample), "N", "tokens that the model reads at a time",
     QT_RANGE(2, 1 << 20)},
};
static const qt_option_group group = QT_GROUP("Options", own);

json_t *qt_imatrix_json(const qt_request *request, const void *answer) {
    const qt_imatrix_result *result = answer;
    return json_pack("{s:o, s:I, s:I}", "output", qt_json_shown(qt_output_name(request, result->output)),
                     "matrices", (json_int_t)result->matrices, "tokens", (json_int_t)result->tokens);
}

static qt_status draw_samples(const qt_request *request, const qt_state_dict *dict, qt_backend *backend,
                              qt_samples *samples, qt_error *err) {
    const imatrix_job *job = request->arguments;
    QT_AUTO(qt_model) model = {0};
    QT_TRY(qt_model_bind(&model, dict, backend, err));
    qt_sample_order order = {job->tokens, 0, &job->task, request->common.seed, request->reporter};
    return qt_samples_load(samples, request->operands.items[1], &model, &order, err);
}

static qt_status measure(qt_request *request, qt_state_dict *imatrix, qt_imatrix_result *result,
                         qt_error *err) {
    const imatrix_job *job = request->arguments;
    QT_AUTO(qt_state_dict) dict = {0};
    qt_open_options opening = qt_task_opening(&job->task, request->reporter);
    QT_TRY(qt_open_to_run(&dict, request->operands.items[0], &opening, err));
    qt_llama_cpp_model theirs = {0};
    QT_TRY_AT(qt_gguf_llama_cpp_model(&dict, &dict.arena, &theirs, err), err, "%s", dict.path);
    QT_AUTO(qt_backend) backend = {0};
    qt_compute compute = qt_request_compute(request);
    QT_TRY(qt_backend_open_on_host(&backend, &compute, err));
    QT_AUTO(qt_samples) samples = {0};
    QT_TRY(draw_samples(request, &dict, &backend, &samples, err));
    if (qt_inputs_include(job->output))
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: is one of the inputs, which are never written over; give -o another name",
                       job->output);
    const qt_batches *batches = &samples.batches;
    qt_quantizer quantizer = {&backend, request->common.seed, request->reporter, .memory = QT_USUAL_MEMORY};
    QT_TRY(qt_imatrix_measure(&dict, &theirs, batches, &quantizer, imatrix, err));
    *result = (qt_imatrix_result){job->output, (int64_t)imatrix->tensors.count / 2, batches->tokens};
    int64_t chunks = 0;
    for (size_t i = 0; i < batches->count; i++)
        chunks += batches->items[i].target.count;
    return qt_imatrix_describe(imatrix, qt_path_name(request->operands.items[1]), chunks,
                               batches->tokens / qt_max(chunks, 1), err);
}

static void prepare(void *arguments, void *parts[QT_PARTS]) {
    imatrix_job *job = arguments;
    job->tokens = USUAL_TOKENS;
    parts[QT_PART_TASK] = &job->task;
}

static qt_status run(qt_request *request, qt_error *err) {
    const imatrix_job *job = request->arguments;
    if (!job->output)
        return QT_FAIL_OPTIONS(&request->options, err, "nowhere to write; give -o imatrix.gguf");
    if (!request->output_is_piped && !qt_ends_with(job->output, ".gguf"))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: an importance matrix is a GGUF file; end the name in .gguf",
                       job->output);
    QT_TRY(qt_check_writable(job->output, request->common.force, err));
    QT_AUTO(qt_state_dict) imatrix = {0};
    qt_imatrix_result result = {0};
    QT_TRY(measure(request, &imatrix, &result, err));
    qt_write_options writing = {.overwrite = request->common.force, .reporter = request->reporter};
    QT_TRY(qt_gguf_write(&imatrix, job->output, &writing, err));
    return qt_answer(request, qt_imatrix_json, &result, err);
}

const qt_job qt_job_imatrix = {
    .name = "imatrix",
    .summary = "measure an importance matrix for llama.cpp",
    .operands = "CKPT TEXT",
    .description = "It holds the mean square of each input of each matrix, for llama-quantize --imatrix. "
                   "qtool quantize takes one as --calibration, but does better with the text itself.",
    .min_operands = 2,
    .max_operands = 2,
    .examples = {{"Measure a language model on some text",
                  "qtool imatrix ./SmolLM2-135M text.txt -o imatrix.gguf"}},
    .groups = {&group},
    .arguments_size = sizeof(imatrix_job),
    .prepare = prepare,
    .run = run,
};
