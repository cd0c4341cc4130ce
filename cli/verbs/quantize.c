#include "api/quantize.h"

#include "cli/output/print.h"
#include "cli/output/table.h"
#include "cli/output/units.h"
#include "cli/verb.h"

#include <math.h>

typedef struct quantize_arguments {
    const char *config, *preset, *output, *to;
    bool dry_run;
} quantize_arguments;

static const cli_option options[] = {
    {"config", CLI_FIELD(quantize_arguments, config), "RECIPE", "a YAML recipe, in qtool's form or fairseq's",
     .aliases = "quantization-config-path"},
    {"preset", CLI_FIELD(quantize_arguments, preset), "NAME", "a built-in recipe, such as pq, int8 or int4"},
    {"output", CLI_FIELD(quantize_arguments, output), "OUT", "where to write, instead of the recipe's output",
     .short_name = 'o'},
    {"to", CLI_FIELD(quantize_arguments, to), "FORMAT", "the output's format, if its name does not say"},
    {"dry-run", CLI_FIELD(quantize_arguments, dry_run), NULL,
     "show each tensor's rule, encoding and size, and write nothing"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static double bits_per_weight(const qt_quantize_result *result) {
    return result->parameters ? 8.0 * (double)result->file_bytes / (double)result->parameters : NAN;
}

static json_t *tensor_json(const qt_quantized_tensor *tensor) {
    json_t *rule = tensor->rule ? json_pack("{s:i, s:o}", "line", tensor->rule->line, "match",
                                            cli_json_string(tensor->rule->match))
                                : json_null();
    return json_pack("{s:o, s:s, s:o, s:I, s:o, s:o, s:o, s:o}", "name", cli_json_string(tensor->name),
                     "dtype", qt_dtype_name(tensor->dtype), "encoding",
                     qt_encoding_to_json(&tensor->encoding), "bytes", (json_int_t)tensor->bytes, "error",
                     cli_json_number(tensor->error), "rule", rule, "stage",
                     tensor->stage ? json_integer(tensor->stage) : json_null(), "tied_to",
                     cli_json_string(tensor->tied_to));
}

static qt_status print_json(const qt_quantize_result *result, bool dry_run, qt_error *err) {
    json_t *tensors = json_array();
    for (size_t i = 0; i < result->tensor_count; i++) {
        if (json_array_append_new(tensors, tensor_json(&result->tensors[i])) != 0) {
            json_decref(tensors);
            return QT_FAIL_MEMORY(err);
        }
    }
    return cli_print_json(
        json_pack("{s:o, s:b, s:I, s:I, s:o, s:o, s:o}", "output", cli_json_string(result->output), "dry_run",
                  dry_run, "file_bytes", (json_int_t)result->file_bytes, "parameters",
                  (json_int_t)result->parameters, "bits_per_weight", cli_json_number(bits_per_weight(result)),
                  "seconds", cli_json_number(result->seconds), "tensors", tensors),
        err);
}

static void add_row(cli_table *table, const qt_quantized_tensor *tensor, bool dry_run) {
    CLI_TABLE_ROW(table, tensor->name, qt_shape_format(&tensor->shape).text);
    cli_table_cell(table, tensor->rule ? "line %d" : "rest", tensor->rule ? tensor->rule->line : 0);
    cli_table_cell(table, tensor->stage ? "%d" : "-", tensor->stage);
    if (tensor->tied_to)
        cli_table_cell(table, "tied to %s", tensor->tied_to);
    else if (tensor->encoding.kind == QT_ENCODING_DENSE)
        cli_table_cell(table, "dense %s", qt_dtype_name(tensor->dtype));
    else
        cli_table_cell(table, "%s", qt_encoding_format(&tensor->encoding).text);
    CLI_TABLE_ROW(table, cli_size(tensor->bytes).text);
    if (!dry_run)
        cli_table_cell(table, "%.3g", tensor->error);
}

// A dry run and -v list every tensor; otherwise only the quantized ones are of interest.
static qt_status print_table(const qt_quantize_result *result, bool dry_run, bool verbose, qt_error *err) {
    if (!dry_run && !verbose && !result->stage_count)
        return QT_OK;
    QT_AUTO(cli_table) table = {.alignment = dry_run ? "lllrlr" : "lllrlrr"};
    CLI_TABLE_ROW(&table, "tensor", "shape", "rule", "stage", "encoding", "size");
    if (!dry_run)
        CLI_TABLE_ROW(&table, "error");
    for (size_t i = 0; i < result->tensor_count; i++)
        if (dry_run || verbose || result->tensors[i].stage)
            add_row(&table, &result->tensors[i], dry_run);
    QT_TRY(cli_table_print(&table, err));
    cli_print_blank_line();
    return QT_OK;
}

static void print_summary(const qt_quantize_result *result, bool dry_run) {
    QT_AUTO(qt_buffer) size = {0};
    qt_buffer_format(&size, "%s, from %s", cli_size(result->file_bytes).text,
                     cli_size(result->input_bytes).text);
    if (result->parameters)
        qt_buffer_format(&size, "; %.2f bits per weight", bits_per_weight(result));
    if (dry_run)
        cli_print_line("would write %s", qt_buffer_text(&size));
    else
        cli_print_line("wrote %s in %s: %s", result->output, cli_duration(result->seconds).text,
                       qt_buffer_text(&size));
}

static qt_status load_recipe(const cli_context *context, const quantize_arguments *arguments,
                             qt_recipe *recipe, qt_error *err) {
    if (arguments->config && arguments->preset)
        return QT_FAIL(err, QT_ERR_USAGE, "--config and --preset each give a recipe; keep one");
    if (arguments->config)
        return qt_recipe_read(recipe, arguments->config, context->reporter, err);
    if (arguments->preset)
        return qt_recipe_preset(recipe, arguments->preset, context->reporter, err);
    return QT_FAIL(err, QT_ERR_USAGE, "no recipe; give --config RECIPE, or --preset int8 for any model");
}

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    const quantize_arguments *arguments = parsed;
    QT_AUTO(qt_recipe) recipe = {0};
    QT_TRY(load_recipe(context, arguments, &recipe, err));
    qt_quantize_options job = {
        .recipe = &recipe,
        .input = context->operands.count ? context->operands.items[0] : NULL,
        .output = arguments->output,
        .to = arguments->to,
        .overwrite = context->common.force,
        .dry_run = arguments->dry_run,
        .threads = context->common.threads,
        .seed = context->common.seed,
        .reporter = context->reporter,
    };
    QT_AUTO(qt_quantize_result) result = {0};
    QT_TRY(qt_quantize(&job, &result, err));
    if (context->common.json)
        return print_json(&result, job.dry_run, err);
    if (job.dry_run || !context->common.quiet)
        QT_TRY(print_table(&result, job.dry_run, context->common.verbose, err));
    print_summary(&result, job.dry_run);
    return QT_OK;
}

const cli_verb cli_verb_quantize = {
    .name = "quantize",
    .summary = "make a checkpoint smaller, following a recipe",
    .operands = "[CKPT]",
    .description = "Every tensor keeps its name, and the result runs without the recipe. Optimizer state is "
                   "left out. The error shown is squared error over squared norm.",
    .min_operands = 0,
    .max_operands = 1,
    .examples = {{"Follow a recipe that names its input and output", "qtool quantize --config pq.yaml"},
                 {"Store any model in 8-bit integers", "qtool quantize model.pt --preset int8 -o model.bin"},
                 {"See what a recipe would do", "qtool quantize model.pt --config pq.yaml --dry-run"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(quantize_arguments),
    .run = run,
};
