#include "cli/verb.h"

typedef struct quantize_arguments {
    const char *config;
} quantize_arguments;

static const cli_option options[] = {
    {"config", CLI_FIELD(quantize_arguments, config), "RECIPE", "the recipe"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const quantize_arguments *arguments = parsed;
    (void)context, (void)arguments;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "quantize is not part of this build");
}

const cli_verb cli_verb_quantize = {
    .name = "quantize",
    .summary = "make a checkpoint smaller, following a recipe",
    .operands = "[CKPT]",
    .min_operands = 0,
    .max_operands = 1,
    .examples = {{"Follow a recipe", "qtool quantize --config pq.yaml"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(quantize_arguments),
    .run = run,
};
