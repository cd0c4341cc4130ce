#include "cli/verb.h"

typedef struct selftest_arguments {
    const char *match;
} selftest_arguments;

static const cli_option options[] = {
    {"match", CLI_FIELD(selftest_arguments, match), "TEXT", "check only kernels whose name holds this"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const selftest_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "selftest is not part of this build");
}

const cli_verb cli_verb_selftest = {
    .name = "selftest",
    .summary = "check the kernels on this machine",
    .operands = "",
    .min_operands = 0,
    .max_operands = 0,
    .examples = {{"Check every kernel", "qtool selftest"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(selftest_arguments),
    .run = run,
};
