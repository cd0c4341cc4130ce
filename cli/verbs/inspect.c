#include "api/inspect.h"
#include "base/json.h"
#include "ckpt/container.h"
#include "cli/output/print.h"
#include "cli/output/reporter.h"
#include "cli/output/table.h"
#include "cli/output/units.h"
#include "cli/verb.h"

#include <string.h>

static const cli_option options[] = {
    {"verify", CLI_FIELD(qt_inspect_options, verify), NULL, "read everything and check each checksum"},
    {"match", CLI_FIELD(qt_inspect_options, match), "REGEX", "list only the names in which this is found"},
    {"stats", CLI_FIELD(qt_inspect_options, stats), NULL,
     "show range, mean, deviation, and counts of NaN and infinity"},
};
static const cli_option_group group = CLI_GROUP("Options", options);

static json_t *stats_to_json(const qt_value_stats *stats) {
    return json_pack("{so so so so sI sI}", "min", cli_json_number(stats->min), "max",
                     cli_json_number(stats->max), "mean", cli_json_number(stats->mean), "std",
                     cli_json_number(stats->deviation), "nan", (json_int_t)stats->nans, "inf",
                     (json_int_t)stats->infinities);
}

static json_t *tensor_to_json(const qt_listed_tensor *listed, bool with_stats) {
    const qt_tensor *tensor = listed->tensor;
    return json_pack("{ss so ss sI so ss? so*}", "name", tensor->name, "shape",
                     qt_shape_to_json(&tensor->shape), "dtype", qt_dtype_name(tensor->dtype), "bytes",
                     (json_int_t)qt_tensor_stored_bytes(tensor), "encoding",
                     qt_encoding_to_json(&qt_tensor_owner(tensor)->encoding), "tied_to",
                     tensor->tied_to ? tensor->tied_to->name : NULL, "stats",
                     with_stats ? stats_to_json(&listed->stats) : NULL);
}

static qt_status print_json(const qt_inspection *inspection, const qt_inspect_options *settings,
                            qt_error *err) {
    const qt_state_dict *dict = &inspection->dict;
    json_auto_t *root = json_pack(
        "{so ss sI sI so sO? sO? sO? s[] s[]}", "path", cli_json_string(dict->path), "format", dict->format,
        "file_bytes", (json_int_t)dict->file_bytes, "parameters", (json_int_t)inspection->parameters,
        "bits_per_weight", cli_json_number(inspection->bits_per_weight), "architecture", dict->architecture,
        "provenance", dict->provenance, "metadata", dict->metadata, "tensors", "attachments");
    for (size_t i = 0; i < inspection->listed.count; i++)
        QT_TRY(qt_json_append(json_object_get(root, "tensors"),
                              tensor_to_json(&inspection->listed.items[i], settings->stats), err));
    for (size_t i = 0; i < dict->attachments.count; i++) {
        const qt_attachment *attachment = dict->attachments.items[i];
        QT_TRY(qt_json_append(
            json_object_get(root, "attachments"),
            json_pack("{ss sI}", "name", attachment->name, "bytes", (json_int_t)attachment->source.size),
            err));
    }
    if (settings->verify)
        QT_TRY(qt_json_set(root, "verified", json_boolean(inspection->has_checksums), err));
    return cli_print_json(json_incref(root), err);
}

static void add_row(cli_table *table, const qt_listed_tensor *listed, bool with_stats) {
    const qt_tensor *tensor = listed->tensor;
    CLI_TABLE_ROW(table, tensor->name, qt_shape_format(&tensor->shape).text, qt_dtype_name(tensor->dtype),
                  tensor->tied_to ? "" : cli_size(qt_tensor_stored_bytes(tensor)).text);
    if (with_stats) {
        const qt_value_stats *stats = &listed->stats;
        const double measures[] = {stats->min, stats->max, stats->mean, stats->deviation};
        for (size_t i = 0; i < QT_COUNT(measures); i++)
            cli_table_cell(table, "%.4g", measures[i]);
        CLI_TABLE_ROW(table, cli_count(stats->nans).text, cli_count(stats->infinities).text);
    }
    if (tensor->tied_to)
        cli_table_cell(table, "tied to %s", tensor->tied_to->name);
    else
        cli_table_cell(table, "%s", qt_encoding_format(&tensor->encoding).text);
}

static void print_attachments(const qt_state_dict *dict) {
    uint64_t training_bytes = 0;
    for (size_t i = 0; i < dict->attachments.count; i++) {
        const qt_attachment *attachment = dict->attachments.items[i];
        if (strncmp(attachment->name, QT_TRAINING_PREFIX, strlen(QT_TRAINING_PREFIX)) == 0)
            training_bytes += attachment->source.size;
        else
            cli_print_line("attached: %s (%s unpacked)", attachment->name,
                           cli_size(attachment->source.size).text);
    }
    if (training_bytes)
        cli_print_line("attached: state for resuming training (%s)", cli_size(training_bytes).text);
}

static qt_status print_text(const qt_inspection *inspection, const qt_inspect_options *settings,
                            qt_error *err) {
    const qt_state_dict *dict = &inspection->dict;
    QT_AUTO(cli_table) table = {.alignment = settings->stats ? "lllrrrrrrrl" : "lllrl"};
    CLI_TABLE_ROW(&table, "tensor", "shape", "dtype", "size");
    if (settings->stats)
        CLI_TABLE_ROW(&table, "min", "max", "mean", "std", "NaN", "inf");
    CLI_TABLE_ROW(&table, "encoding");
    for (size_t i = 0; i < inspection->listed.count; i++)
        add_row(&table, &inspection->listed.items[i], settings->stats);
    QT_TRY(cli_table_print(&table, err));
    cli_print_blank_line();
    QT_AUTO(qt_buffer) rate = {0};
    if (inspection->parameters)
        qt_buffer_format(&rate, ", %.2f bits per weight", inspection->bits_per_weight);
    cli_print_line("%s: %s, %s, %s tensors, %s parameters%s", dict->path, dict->format,
                   cli_size(dict->file_bytes).text, cli_count((int64_t)dict->tensors.count).text,
                   cli_count(inspection->parameters).text, qt_buffer_text(&rate));
    if (dict->architecture) {
        QT_AUTO(qt_buffer) architecture = {0};
        QT_TRY(qt_json_format(dict->architecture, &architecture, err));
        cli_print_line("architecture: %s", architecture.data);
    }
    print_attachments(dict);
    if (settings->verify)
        cli_print_line("%s", inspection->has_checksums
                                 ? "verified: every checksum matches"
                                 : "the layout is sound, but the file has no checksums for its values");
    return QT_OK;
}

static qt_status run(cli_context *context, void *parsed, qt_error *err) {
    qt_inspect_options *settings = parsed;
    settings->reporter = context->reporter;
    for (size_t i = 0; i < context->operands.count; i++) {
        QT_AUTO(qt_inspection) inspection = {0};
        qt_status status = qt_inspect(context->operands.items[i], settings, &inspection, err);
        if (status == QT_ERR_USAGE || status == QT_ERR_INTERRUPTED)
            return status;
        if (status != QT_OK) {
            cli_print_error(err);
            bool said_no =
                settings->verify && status == QT_ERR_INPUT && context->exit_status != CLI_EXIT_FAILED;
            context->exit_status = said_no ? CLI_EXIT_CHECK_SAID_NO : CLI_EXIT_FAILED;
            continue;
        }
        if (i && !context->common.json)
            cli_print_blank_line();
        QT_TRY((context->common.json ? print_json : print_text)(&inspection, settings, err));
    }
    return QT_OK;
}

const cli_verb cli_verb_inspect = {
    .name = "inspect",
    .summary = "list the tensors of checkpoints",
    .operands = "CKPT...",
    .min_operands = 1,
    .max_operands = CLI_ANY_NUMBER,
    .examples = {{"List the tensors", "qtool inspect model.bin"},
                 {"Check a download; the exit status is 3 if it is damaged",
                  "qtool inspect model.bin --verify"},
                 {"Look for NaN in the feed-forward layers",
                  "qtool inspect model.pt --match 'fc[12]' --stats"}},
    .groups = {{&group, 0}},
    .arguments_size = sizeof(qt_inspect_options),
    .run = run,
};
