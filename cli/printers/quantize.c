// What quantizing did, or would do, as a table and a summary.
#include "jobs/quantize.h"
#include "cli/output/print.h"
#include "cli/output/table.h"
#include "cli/printers/dry_run.h"
#include "cli/printers/printers.h"
#include "jobs/output/units.h"

enum { SHOWN_COSTS = 10 };

static void add_row(cli_table *table, const qt_quantized_tensor *tensor) {
    CLI_TABLE_ROW(table, tensor->name, qt_shape_format(&tensor->shape).text);
    if (tensor->rule)
        cli_table_cell(table, "line %d", tensor->rule->line);
    else
        CLI_TABLE_ROW(table, tensor->budgeted ? "budget" : "rest");
    cli_table_cell(table, tensor->stage ? "%d" : "-", tensor->stage);
    if (tensor->tied_to)
        cli_table_cell(table, "tied to %s", tensor->tied_to);
    else if (qt_is_dense(&tensor->encoding))
        cli_table_cell(table, "dense %s", qt_dtype_name(tensor->dtype));
    else
        cli_table_cell(table, "%s", qt_encoding_format(&tensor->encoding).text);
    CLI_TABLE_ROW(table, qt_show_size(tensor->bytes).text);
    cli_table_cell(table, "%.3g", tensor->error);
    cli_table_cell(table, isnan(tensor->expected_kl) ? "-" : "%.3g", tensor->expected_kl);
}

static qt_status print_table(const qt_quantize_result *result, qt_error *err) {
    QT_AUTO(cli_table) table = {.alignment = "lllrlrrr"};
    CLI_TABLE_ROW(&table, "tensor", "shape", "rule", "stage", "encoding", "size", "error", "cost");
    for (size_t i = 0; i < result->tensor_count; i++)
        add_row(&table, &result->tensors[i]);
    QT_TRY(cli_table_print(&table, err));
    cli_print_blank_line();
    return QT_OK;
}

static void print_quality(const qt_quality *quality) {
    if (isnan(quality->losses[0]))
        cli_print_line("KL divergence %.3g bits", quality->divergence);
    else
        cli_print_line("loss %.4g, from %.4g; KL divergence %.3g bits", quality->losses[1],
                       quality->losses[0], quality->divergence);
    if (quality->embeds)
        cli_print_line("mean cosine %.4f to the original's embeddings", quality->agreement);
    else if (!isnan(quality->agreement))
        cli_print_line("%.2f%% of the answers are the original's", 100 * quality->agreement);
}

static void print_judges(const qt_quantize_result *result) {
    cli_print_line("on %s data (%s)", result->quality.held_out ? "held-out" : "the calibration",
                   result->check);
}

static void add_cost(cli_table *table, const qt_quantize_result *result, double cost, uint64_t bytes) {
    if (!result->costs.are_relative)
        CLI_TABLE_ROW(table, qt_show_beside(cost, qt_costliest(result, 0)->expected_kl).text);
    cli_table_cell(table, "%.1f%%", 100 * cost / result->costs.total);
    CLI_TABLE_ROW(table, qt_show_size(bytes).text);
}

// Names come last, so that a long one cannot push the figures off the screen.
static qt_status print_costliest(const qt_quantize_result *result, qt_error *err) {
    const qt_costs *costs = &result->costs;
    size_t shown = costs->count <= SHOWN_COSTS + 1 ? costs->count : SHOWN_COSTS;
    QT_AUTO(cli_table) table = {.alignment = costs->are_relative ? "rrrl" : "rrrrl"};
    if (!costs->are_relative)
        CLI_TABLE_ROW(&table, "cost");
    CLI_TABLE_ROW(&table, "share", "size", "bits", "tensor");
    double cost_left = costs->total;
    uint64_t bytes_left = costs->bytes;
    for (size_t i = 0; i < shown; i++) {
        const qt_quantized_tensor *tensor = qt_costliest(result, i);
        add_cost(&table, result, tensor->expected_kl, tensor->bytes);
        cli_table_cell(&table, "%.2f", qt_bits_of_tensor(tensor));
        CLI_TABLE_ROW(&table, tensor->name);
        cost_left -= tensor->expected_kl;
        bytes_left -= tensor->bytes;
    }
    if (shown < costs->count) {
        add_cost(&table, result, fmax(cost_left, 0), bytes_left);
        CLI_TABLE_ROW(&table, "");
        cli_table_cell(&table, "the other %zu (-v lists all)", costs->count - shown);
    }
    cli_print_blank_line();
    if (costs->are_relative)
        cli_print_line("what costs most, by the collected statistics, which give shares and no bits:");
    else
        cli_print_line("what costs most, in bits of expected KL divergence%s:",
                       result->is_tuned ? " before fine-tuning" : "");
    return cli_table_print(&table, err);
}

static qt_status print_costs(const qt_quantize_result *result, qt_error *err) {
    const qt_costs *costs = &result->costs;
    if (costs->count)
        QT_TRY(print_costliest(result, err));
    if (costs->unmeasured && result->unchecked && !costs->count)
        cli_print_line("so what each tensor costs is unknown; -v lists their sizes and errors");
    else if (costs->unmeasured)
        cli_print_line("no cost for %zu of the tensors, since %s", costs->unmeasured, costs->why_unmeasured);
    return QT_OK;
}

static void print_summary(const qt_quantize_result *result, const char *output, bool dry_run) {
    QT_AUTO(qt_buffer) size = {0};
    qt_buffer_format(&size, "%s, from %s", qt_show_size(result->file_bytes).text,
                     qt_show_size(result->original_bytes).text);
    if (result->parameters)
        qt_buffer_format(&size, "; %.2f bits per weight", qt_result_bits_per_weight(result));
    if (dry_run)
        cli_print_line("would write %s", qt_buffer_text(&size));
    else
        cli_print_line("wrote %s in %s: %s", output, qt_show_duration(result->seconds).text,
                       qt_buffer_text(&size));
    if (result->original_bytes != result->input_bytes)
        cli_print_line("the input's other %s, such as an optimizer's state, are not counted",
                       qt_show_size(result->input_bytes - result->original_bytes).text);
    const qt_quality *quality = &result->quality;
    if (result->check) {
        print_quality(quality);
        print_judges(result);
    }
    if (result->unchecked)
        cli_print_line("not compared with the original, since %s", result->unchecked);
}

qt_status cli_print_quantized(const qt_request *request, const void *answer, qt_error *err) {
    const qt_quantize_result *result = answer;
    bool dry_run = result->is_dry_run;
    if (dry_run)
        QT_TRY(cli_print_dry_run(result, !request->common.verbose, err));
    else if (request->common.verbose)
        QT_TRY(print_table(result, err));
    print_summary(result, qt_output_name(request, result->output), dry_run);
    return request->common.quiet ? QT_OK : print_costs(result, err);
}

static void add_point(cli_table *table, const qt_quantize_result *result, uint64_t bytes, const char *kl,
                      double loss, const char *remark) {
    cli_table_cell(table, "%.2f", qt_bits_per_weight_of(result, bytes));
    CLI_TABLE_ROW(table, qt_show_size(bytes).text, kl,
                  isnan(loss) ? "-" : qt_show_beside(loss, qt_shown_loss(&result->quality, 0) / 10).text,
                  remark);
}

qt_status cli_print_sweep(const qt_request *request, const void *answer, qt_error *err) {
    const qt_quantize_result *result = answer;
    (void)request;
    QT_AUTO(cli_table) table = {.alignment = "rrrrl"};
    CLI_TABLE_ROW(&table, "bits", "size", "KL divergence",
                  result->quality.predicts_tokens ? "perplexity" : "loss", "");
    // Two digits for the least, which is as much as a forecast holds.
    double unit = INFINITY;
    for (size_t i = 0; i < result->point_count; i++)
        unit = fmin(unit, 10 * fmax(result->points[i].quality.divergence, 1e-6));
    for (size_t i = 0; i < result->point_count; i++) {
        const qt_sweep_point *point = &result->points[i];
        add_point(&table, result, point->file_bytes, qt_show_beside(point->quality.divergence, unit).text,
                  qt_shown_loss(&point->quality, 1), qt_point_remark(point));
    }
    add_point(&table, result, result->original_bytes, "", qt_shown_loss(&result->quality, 0), "the original");
    QT_TRY(cli_table_print(&table, err));
    cli_print_blank_line();
    print_judges(result);
    cli_print_line("took %s and wrote no model; choose with --bits or --target-size, and -o",
                   qt_show_duration(result->seconds).text);
    return QT_OK;
}
