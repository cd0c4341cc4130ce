// `qtool generate`: its options, and its answers as JSON.
#include "jobs/generate.h"

#include "jobs/groups/groups.h"
#include "jobs/results.h"
#include "jobs/verbs/steps.h"

#include <string.h>

#define FIELD(member) QT_FIELD(qt_generate_options, member)

static const qt_option own[] = {
    {"input", FIELD(input), "FILE", "the lines to answer; default: standard input", .short_name = 'i'},
    {"prompt", FIELD(prompt), "TEXT", "one input, instead of lines"},
    {"chat", FIELD(chat), NULL, "put each input in the model's chat template, and print the reply"},
    {"system", FIELD(system), "TEXT", "chat with this system message before each input"},
    {"messages", FIELD(messages), NULL, "chat, with each input a whole conversation in JSON, and any tools"},
    {"chat-template", FIELD(chat_template), "NAME", "chat in another of the model's named templates"},
    {"chat-template-kwargs", FIELD(chat_keywords), "JSON",
     "chat with these variables in the template, such as {\"enable_thinking\": false}"},
    {"batch-size", FIELD(search.batch_size), "N", "the most lines to search together; default 32 or 64",
     .aliases = "max-sentences", QT_RANGE(1, INT32_MAX)},
};
static const qt_option_group group = QT_GROUP("Options", own);

json_t *qt_generated_json(const qt_request *request, const void *answer) {
    const qt_generated *generated = answer;
    (void)request;
    json_t *record =
        json_pack("{s:I, s:o, s:i, s:o, s:b}", "line", (json_int_t)generated->line, "text",
                  json_stringn(generated->text.data, generated->text.size), "tokens", generated->tokens,
                  "score", qt_json_number(generated->score), "too_long", generated->too_long);
    static const qt_error too_long = {.status = QT_ERR_INPUT, .message = "too long for the model; split it"};
    return generated->too_long ? qt_json_with_failure(record, &too_long) : record;
}

static qt_status pass_on(void *user, const qt_generated *answers, size_t count, qt_error *err) {
    qt_request *request = user;
    for (size_t i = 0; i < count; i++)
        QT_TRY(qt_answer(request, qt_generated_json, &answers[i], err));
    return request->front->flush ? request->front->flush(err) : QT_OK;
}

static void prepare(void *arguments, void *parts[QT_PARTS]) {
    qt_generate_options *job = arguments;
    job->search = QT_SEARCH_DEFAULTS;
    parts[QT_PART_TASK] = &job->task;
    parts[QT_PART_SEARCH] = &job->search;
    parts[QT_PART_DETOKENIZER] = &job->detokenizer;
}

qt_status qt_settle_generate(qt_request *request, qt_error *err) {
    qt_generate_options *job = request->arguments;
    if (job->input && job->prompt)
        return QT_FAIL_OPTIONS(&request->options, err, "--input and --prompt each give the input; keep one");
    QT_TRY(qt_settle_search(request, &job->search, err));
    if (job->input && strcmp(job->input, "-") == 0)
        job->input = NULL;
    job->chat |= job->system || job->messages || job->chat_template || job->chat_keywords;
    job->given = qt_given_search_flags(&request->options);
    job->given.sampling = qt_was_given(&request->options, "sampling");
    job->given.topk = qt_was_given(&request->options, "sampling-topk");
    job->given.topp = qt_was_given(&request->options, "sampling-topp");
    job->reporter = request->reporter;
    job->answer = pass_on;
    job->user = request;
    job->told = &request->failure;
    return QT_OK;
}

static qt_status run(qt_request *request, qt_error *err) {
    qt_generate_options *job = request->arguments;
    QT_TRY(qt_settle_generate(request, err));
    job->checkpoint = request->operands.items[0];
    job->compute = qt_request_compute(request);
    return qt_generate(job, err);
}

const qt_job qt_job_generate = {
    .name = "generate",
    .summary = "translate lines, or continue them with a language model",
    .operands = "CKPT",
    .description =
        "Prints one line for each line of input, in order, and answers whenever the input pauses. A line "
        "break within an output is written as \\n, except with --prompt. The input is raw text, unless the "
        "model is fairseq's and has no pipeline. A Hugging Face model has transformers' defaults, not those "
        "below: greedy and 20 tokens, or what its generation_config.json says.",
    .min_operands = 1,
    .max_operands = 1,
    .examples = {{"Translate a file", "qtool generate model.bin --input test.de > test.out"},
                 {"Print plain text", "qtool generate model.bin --remove-bpe --detokenize moses < test.de"},
                 {"Continue a text",
                  "qtool generate ./gpt2 --prompt 'The capital of France' --max-new-tokens 40"},
                 {"Ask a chat model",
                  "qtool generate ./SmolLM2-135M-Instruct --system 'Be brief.' --prompt 'What is a tensor?'"},
                 {"Sample from a language model",
                  "qtool generate lm.bin --prompt 'a man' --sampling-topp 0.9 --max-new-tokens 30"}},
    .groups = {&group, &qt_search_group, &qt_sampling_group, &qt_detokenizer_group, QT_LANGUAGE_GROUPS},
    .arguments_size = sizeof(qt_generate_options),
    .prepare = prepare,
    .runs_codes = true,
    .run = run,
};
