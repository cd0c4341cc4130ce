#include "cli/verb.h"

typedef struct inspect_arguments {
    bool verify;
} inspect_arguments;

static const cli_option options[] = {
    {"verify", CLI_FIELD(inspect_arguments, verify), NULL, "check every checksum"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const inspect_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "inspect is not part of this build");
}

const cli_verb cli_verb_inspect = {
    .name = "inspect",
    .summary = "list the tensors of checkpoints",
    .operands = "CKPT...",
    .min_operands = 1,
    .max_operands = CLI_ANY_NUMBER,
    .examples = {{"List the tensors", "qtool inspect model.bin"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(inspect_arguments),
    .run = run,
};
