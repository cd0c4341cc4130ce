#include "api/convert.h"
#include "cli/output/print.h"
#include "cli/output/units.h"
#include "cli/verb.h"

static const cli_option options[] = {
    {"output", CLI_FIELD(qt_convert_options, output), "OUT", "the file to write", .short_name = 'o'},
    {"to", CLI_FIELD(qt_convert_options, to), "FORMAT",
     "qtool, torch or safetensors, whatever OUT is called"},
    {"dtype", CLI_FIELD(qt_convert_options, dtype), "TYPE",
     "cast floating-point tensors; an overflow is an error", CLI_CHOICES("f32", "f16", "bf16")},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    qt_convert_options *job = parsed;
    if (!job->output)
        return QT_FAIL(err, QT_ERR_USAGE, "no output was named; add -o OUT");
    job->input = context->operands.items[0];
    job->overwrite = context->common.force;
    job->reporter = context->reporter;
    qt_convert_result result;
    QT_TRY(qt_convert(job, &result, err));
    if (context->common.json)
        return cli_print_json(json_pack("{so ss so ss sI sI}", "input", cli_json_string(job->input),
                                        "input_format", result.input_format, "output",
                                        cli_json_string(job->output), "format", result.output_format,
                                        "file_bytes", (json_int_t)result.output_bytes, "tensors",
                                        (json_int_t)result.tensors),
                              err);
    if (!context->common.quiet)
        cli_print_line("%s (%s, %s) -> %s (%s, %s)", job->input, result.input_format,
                       cli_size(result.input_bytes).text, job->output, result.output_format,
                       cli_size(result.output_bytes).text);
    return QT_OK;
}

const cli_verb cli_verb_convert = {
    .name = "convert",
    .summary = "write a checkpoint in another format",
    .operands = "CKPT",
    .description =
        "CKPT is recognised by its content. OUT's name gives its format: .pt, .pth and pytorch_model.bin "
        "are torch, .safetensors is plain safetensors, and any other is qtool's own.",
    .min_operands = 1,
    .max_operands = 1,
    .examples = {{"Write a file for PyTorch", "qtool convert model.bin -o model.pt"},
                 {"Halve a model's size", "qtool convert model.pt -o half.safetensors --dtype bf16"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(qt_convert_options),
    .run = run,
};
