#include "cli/verb.h"

typedef struct eval_arguments {
    const char *split;
} eval_arguments;

static const cli_option options[] = {
    {"split", CLI_FIELD(eval_arguments, split), "NAME", "the split to score"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const eval_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "eval is not part of this build");
}

const cli_verb cli_verb_eval = {
    .name = "eval",
    .summary = "measure a model on data",
    .operands = "CKPT DATA",
    .min_operands = 2,
    .max_operands = 2,
    .examples = {{"Score the test split", "qtool eval model.bin data --split test"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(eval_arguments),
    .run = run,
};
