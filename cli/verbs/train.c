#include "cli/verb.h"

typedef struct train_arguments {
    const char *save_dir;
} train_arguments;

static const cli_option options[] = {
    {"save-dir", CLI_FIELD(train_arguments, save_dir), "DIR", "where checkpoints go"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const train_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "train is not part of this build");
}

const cli_verb cli_verb_train = {
    .name = "train",
    .summary = "train a model, with or without Quant-Noise",
    .operands = "DATA",
    .min_operands = 1,
    .max_operands = 1,
    .examples = {{"Train a translation model", "qtool train data --save-dir run"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(train_arguments),
    .run = run,
};
