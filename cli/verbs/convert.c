#include "cli/verb.h"

typedef struct convert_arguments {
    const char *output;
} convert_arguments;

static const cli_option options[] = {
    {"output", CLI_FIELD(convert_arguments, output), "OUT", "the file to write", .short_name = 'o'},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const convert_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "convert is not part of this build");
}

const cli_verb cli_verb_convert = {
    .name = "convert",
    .summary = "write checkpoints in another format",
    .operands = "CKPT...",
    .min_operands = 1,
    .max_operands = CLI_ANY_NUMBER,
    .examples = {{"Write a file for PyTorch", "qtool convert model.bin -o model.pt"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(convert_arguments),
    .run = run,
};
