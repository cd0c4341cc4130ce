// `qtool predict`: its options, and where its answers go.
#include "jobs/predict.h"

#include "base/file.h"
#include "base/inputs.h"
#include "jobs/groups/groups.h"
#include "jobs/results.h"
#include "jobs/verbs/steps.h"

#include <string.h>

static const qt_option own[] = {
    {"output", QT_BY_NAME(STRING), "FILE", "where to write; default: standard output", .short_name = 'o'},
    {"split", QT_FIELD(qt_predict_options, split), "NAME", "the split of a folder"},
};
static const qt_option_group group = QT_GROUP("Options", own);

typedef struct output_file {
    bool as_json;
    qt_atomic_file file;
} output_file;

static void output_file_release(output_file *output) {
    qt_atomic_file_release(&output->file);
}

static qt_status append_line(void *file, qt_buffer *line, qt_error *err) {
    qt_buffer_append_text(line, "\n");
    QT_TRY(qt_buffer_check(line, err));
    return qt_atomic_file_append(file, line->data, line->size, err);
}

static qt_status write_to_file(void *user, const qt_prediction *prediction, qt_error *err) {
    output_file *output = user;
    return qt_write_prediction(prediction, output->as_json, append_line, &output->file, err);
}

static qt_status pass_on(void *request, const qt_prediction *prediction, qt_error *err) {
    return qt_answer(request, qt_prediction_json, prediction, err);
}

static void prepare(void *arguments, void *parts[QT_PARTS]) {
    qt_predict_options *job = arguments;
    job->split = "test";
    parts[QT_PART_TASK] = &job->task;
}

static qt_status check_is_no_input(const char *output, qt_error *err) {
    if (qt_inputs_include(output))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: the output is an input; give another name with -o", output);
    return QT_OK;
}

qt_predict_options *qt_settle_predict(qt_request *request, const char *checkpoint, const char *data) {
    qt_predict_options *job = request->arguments;
    job->checkpoint = checkpoint;
    job->data = data;
    job->compute = qt_request_compute(request);
    job->reporter = request->reporter;
    job->answer = pass_on;
    job->user = request;
    return job;
}

static qt_status run(qt_request *request, qt_error *err) {
    qt_predict_options *job =
        qt_settle_predict(request, request->operands.items[0], request->operands.items[1]);
    const char *path = qt_value_of(&request->options, "output").text;
    if (!path || strcmp(path, "-") == 0)
        return qt_predict(job, err);
    QT_TRY(qt_inputs_add_path(job->data, err));
    QT_TRY(qt_inputs_add_path(job->checkpoint, err));
    QT_TRY(check_is_no_input(path, err));
    QT_AUTO(output_file) output = {.as_json = request->common.json};
    QT_TRY(qt_atomic_file_open(&output.file, path, request->common.force, err));
    job->answer = write_to_file;
    job->user = &output;
    QT_TRY(qt_predict(job, err));
    QT_TRY(check_is_no_input(path, err)); // now the files within folders are known too
    return qt_atomic_file_commit(&output.file, err);
}

const qt_job qt_job_predict = {
    .name = "predict",
    .summary = "write a model's classes, numbers, tags or embeddings",
    .operands = "CKPT DATA",
    .description =
        "DATA is a table or an .npz file, with or without labels. The result is CSV with a line for each row "
        "or sequence, in the order of the file: the prediction, and each class's probability. A token "
        "classifier has a line for each word, and an embedder gives each text's vector, or the similarity of "
        "a pair. Those two also take a text a line. With --json it is an object for each row.",
    .min_operands = 2,
    .max_operands = 2,
    .examples = {{"Classify texts", "qtool predict ./classifier reviews.csv -o verdicts.csv"},
                 {"Embed texts", "qtool predict ./all-MiniLM-L6-v2 texts.txt --json"},
                 {"Classify series", "qtool predict run/checkpoint_last.bin sensors.csv"},
                 {"Use one of several heads", "qtool predict glue.bin pairs.tsv --head mrpc --json"}},
    .groups = {&group, &qt_task_group, &qt_series_group, QT_LANGUAGE_GROUPS, &qt_batch_group},
    .arguments_size = sizeof(qt_predict_options),
    .prepare = prepare,
    .runs_codes = true,
    .run = run,
};
