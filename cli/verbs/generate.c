#include "cli/verb.h"

typedef struct generate_arguments {
    const char *input;
} generate_arguments;

static const cli_option options[] = {
    {"input", CLI_FIELD(generate_arguments, input), "FILE", "the text to read"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const generate_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "generate is not part of this build");
}

const cli_verb cli_verb_generate = {
    .name = "generate",
    .summary = "translate or continue text",
    .operands = "CKPT",
    .min_operands = 1,
    .max_operands = 1,
    .examples = {{"Translate a file", "qtool generate model.bin --input test.de"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(generate_arguments),
    .run = run,
};
