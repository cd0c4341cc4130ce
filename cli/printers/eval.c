// What `qtool eval` shows to people.
#include "jobs/eval.h"
#include "cli/output/print.h"
#include "cli/output/table.h"
#include "cli/printers/printers.h"
#include "convert/keys/fold.h"
#include "jobs/output/units.h"

#include <math.h>

enum { MOST_NAMES = 6 };

static bool is_in_bits(const qt_eval_result *result) {
    return result->task->head != QT_HEAD_NUMBER;
}

static void print_scores(const qt_eval_result *result, const qt_eval_options *job) {
    const double *scores = result->figures.scores.of;
    bool in_bits = is_in_bits(result);
    if (result->label_smoothing > 0) {
        cli_print_line("loss        %.4f bits, with label smoothing %g", scores[QT_METRIC_LOSS],
                       result->label_smoothing);
        cli_print_line("nll_loss    %.4f bits", scores[QT_METRIC_NLL_LOSS]);
    } else if (in_bits && !isnan(scores[QT_METRIC_LOSS])) {
        cli_print_line("loss        %.4f bits", scores[QT_METRIC_LOSS]);
    }
    for (qt_metric metric = QT_METRIC_PERPLEXITY; metric < QT_METRICS; metric++)
        if (metric == QT_METRIC_F1 && *result->positive_class)
            cli_print_line("f1          %.2f, with '%s' as the positive class", scores[metric],
                           result->positive_class);
        else if (!isnan(scores[metric]))
            cli_print_line("%-11s %.*f", qt_metric_name(metric), qt_metric_decimals(metric), scores[metric]);
    if (job->against)
        cli_print_line("kl          %.4g bits, against %s", result->figures.kl, job->against);
    if (!isnan(qt_eval_cosine(result)))
        cli_print_line("cosine      %.4f, to its embeddings", qt_eval_cosine(result));
}

static qt_status print_taken(const qt_eval_result *result, const qt_eval_options *job, bool verbose,
                             qt_error *err) {
    const qt_taken_tensors *taken = &result->taken;
    QT_AUTO(qt_name_folding) folding = {0};
    for (size_t i = 0; i < taken->count; i++)
        QT_TRY(qt_name_folding_add(&folding, taken->items[i].name, "", err));
    if (!verbose)
        QT_TRY(qt_fold(&folding, err));
    cli_print_line("taken       %zu tensor%s from %s", taken->count, taken->count == 1 ? "" : "s",
                   job->take_from);
    size_t unnamed = taken->count;
    for (size_t i = 0; i < folding.lines.count && (verbose || i < MOST_NAMES); i++) {
        cli_print_line("            %s", folding.lines.items[i].name);
        unnamed -= folding.lines.items[i].count;
    }
    if (unnamed)
        cli_print_line("            and %zu more; -v lists all", unnamed);
    return QT_OK;
}

static void add_change(cli_table *table, const char *name, int decimals, double before, double after) {
    if (isnan(before) || isnan(after))
        return;
    cli_table_cell(table, "%-10s", name);
    cli_table_cell(table, "%.*f", decimals, before);
    cli_table_cell(table, "%.*f", decimals, after);
    cli_table_cell(table, "%+.*f", decimals, after - before);
}

// Enough for four digits of a small divergence.
static int decimals_for(double kl) {
    return kl > 0 ? (int)fmin(fmax(3 - floor(log10(kl)), 4), 10) : 4;
}

static qt_status print_changes(const qt_eval_result *result, qt_error *err) {
    const qt_eval_figures *before = &result->before;
    const qt_eval_figures *after = &result->figures;
    QT_AUTO(cli_table) table = {.alignment = "lrrr"};
    cli_print_blank_line();
    CLI_TABLE_ROW(&table, "          ", "before", "after", "change");
    for (qt_metric metric = 0; metric < QT_METRICS; metric++) {
        bool is_loss = metric < QT_METRIC_PERPLEXITY;
        if (!is_loss || (is_in_bits(result) && (metric == QT_METRIC_LOSS || result->label_smoothing > 0)))
            add_change(&table, qt_metric_name(metric), qt_metric_decimals(metric), before->scores.of[metric],
                       after->scores.of[metric]);
    }
    add_change(&table, "kl", decimals_for(fmax(before->kl, after->kl)), before->kl, after->kl);
    CLI_TABLE_ROW(&table, "size", qt_show_size(before->tensor_bytes).text,
                  qt_show_size(after->tensor_bytes).text);
    bool grows = after->tensor_bytes >= before->tensor_bytes;
    uint64_t gap =
        grows ? after->tensor_bytes - before->tensor_bytes : before->tensor_bytes - after->tensor_bytes;
    cli_table_cell(&table, "%c%s", grows ? '+' : '-', qt_show_size(gap).text);
    return cli_table_print(&table, err);
}

qt_status cli_print_scores(const qt_request *request, const void *answer, qt_error *err) {
    const qt_eval_result *result = answer;
    const qt_eval_options *job = request->arguments;
    cli_print_line("tokens      %s in %s samples", qt_show_count(result->figures.scores.tokens).text,
                   qt_show_count(result->samples).text);
    if (!result->taken.count || job->skip_before)
        print_scores(result, job);
    if (result->taken.count) {
        QT_TRY(print_taken(result, job, request->common.verbose, err));
        QT_TRY(print_changes(result, err));
    }
    return cli_flush_stdout(err);
}
