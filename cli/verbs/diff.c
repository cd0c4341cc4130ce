#include "cli/verb.h"

typedef struct diff_arguments {
    double tolerance;
} diff_arguments;

static const cli_option options[] = {
    {"tolerance", CLI_FIELD(diff_arguments, tolerance), "X", "the largest difference to overlook",
     CLI_AT_LEAST(0)},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const diff_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "diff is not part of this build");
}

const cli_verb cli_verb_diff = {
    .name = "diff",
    .summary = "compare two checkpoints",
    .operands = "CKPT CKPT",
    .min_operands = 2,
    .max_operands = 2,
    .examples = {{"Compare names, shapes and values", "qtool diff a.bin b.pt"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(diff_arguments),
    .run = run,
};
