// The page of `quantize --report`.
#include "base/nearest_name.h"
#include "base/path.h"
#include "jobs/output/html.h"
#include "jobs/output/quantize_files.h"
#include "jobs/output/sweep_plot.h"
#include "jobs/quantize.h"

#include <math.h>
#include <string.h>

enum { MOST_KINDS = 24, MOST_COSTS = 12 };

static void add_card(qt_buffer *page, const char *title, const char *figure, const char *preface,
                     const char *before) {
    qt_buffer_format(page, "<div>%s<b>%s</b>%s%s</div>\n", title, figure, preface, before);
}

static void add_figures(qt_buffer *page, const qt_quantize_result *result) {
    const qt_quality *quality = &result->quality;
    double bits = 8 / fmax((double)result->parameters, 1);
    qt_buffer_append_text(page, "\n<div class=cards>");
    add_card(page, "Size", qt_show_size(result->file_bytes).text, "from ",
             qt_show_size(result->original_bytes).text);
    add_card(page, "Bits per weight", qt_html_number("%.2f", bits * (double)result->file_bytes).text, "from ",
             qt_html_number("%.2f", bits * (double)result->original_bytes).text);
    if (quality->predictions && !isnan(quality->agreement))
        add_card(page, quality->embeds ? "Cosine" : "Same answers",
                 qt_html_number("%.4f", quality->agreement).text, "beside the dense model", "");
    if (quality->predictions && !isnan(quality->losses[0]))
        add_card(page, quality->predicts_tokens ? "Perplexity" : "Loss",
                 qt_html_number("%.4g", qt_shown_loss(quality, 1)).text, "from ",
                 qt_html_number("%.4g", qt_shown_loss(quality, 0)).text);
    if (quality->predictions)
        add_card(page, "KL divergence", qt_html_number("%.3g bits", quality->divergence).text,
                 "from the dense model", "");
    qt_buffer_append_text(page, "</div>\n");
}

// The page is for passing on, so it keeps to itself where the user's files lie. Words may follow the path.
static const char *without_folders(const char *path) {
    const char *name = path;
    for (const char *c = path; *c; c++)
        if (*c == '/' && !strchr("/,", c[1]))
            name = c + 1;
    return name;
}

static void add_method(qt_buffer *page, const qt_quantize_result *result) {
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_format(&text, "Made from %s in %s.", without_folders(result->input),
                     qt_show_duration(result->seconds).text);
    if (result->calibration)
        qt_buffer_format(&text, " Calibrated on %s tokens of %s.",
                         qt_show_count(result->calibration_tokens).text,
                         without_folders(result->calibration));
    if (result->check)
        qt_buffer_format(&text, " Quality is that of %s predictions on %s, which calibration %s.",
                         qt_show_count(result->quality.predictions).text, without_folders(result->check),
                         result->quality.held_out ? "did not see" : "saw too");
    else if (result->unchecked)
        qt_buffer_format(&text, " Quality was not measured, since %s.", result->unchecked);
    qt_html_element(page, "p", qt_buffer_text(&text));
    if (result->point_count || !qt_has_collapsed(&result->quality, result->is_tuned))
        return;
    qt_buffer_append_text(page, "<p class=alarm><b>Quality has collapsed.</b>");
    for (size_t i = 0; i < qt_blamed_count(result); i++) {
        qt_buffer_append_text(page, i ? ", " : " Most to blame: ");
        qt_html_element(page, "code", qt_costliest(result, i)->name);
    }
    qt_buffer_append_text(page, "</p>\n");
}

static void add_costs(qt_buffer *page, const qt_quantize_result *result) {
    const qt_costs *costs = &result->costs;
    if (!costs->count && !costs->unmeasured)
        return;
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_append_text(page, "<h2>Where the quality went");
    if (result->point_count)
        qt_buffer_format(page, " at %s", qt_show_size(result->file_bytes).text);
    qt_buffer_append_text(page, "</h2>");
    if (costs->are_relative && costs->count)
        qt_buffer_append_text(&text,
                              "The collected statistics give each tensor's share of the loss, but no bits. ");
    else if (costs->count)
        qt_buffer_format(&text,
                         "Cost is the KL divergence in bits that a tensor's codes are expected to add%s. "
                         "The costs of all %zu add up to %.3g. ",
                         result->is_tuned ? ", before fine-tuning" : "", costs->count, costs->total);
    if (costs->unmeasured)
        qt_buffer_format(&text, "No cost was measured for %zu of the tensors, since %s.", costs->unmeasured,
                         costs->why_unmeasured);
    page->failed |= text.failed;
    qt_html_element(page, "p", qt_buffer_text(&text));
    if (!costs->count)
        return;
    double most = qt_costliest(result, 0)->expected_kl;
    qt_buffer_append_text(page, "<div class=wide><table>\n<tr><th>Tensor<th>Size<th>Bits per weight<th>Cost"
                                "<th style=\"width:35%\">Share of the cost\n");
    for (size_t i = 0; i < costs->count && i < MOST_COSTS; i++) {
        const qt_quantized_tensor *tensor = qt_costliest(result, i);
        qt_buffer_append_text(page, "<tr>");
        qt_html_element(page, "td", tensor->name);
        qt_html_element(page, "td", qt_show_size(tensor->bytes).text);
        qt_html_element(page, "td", qt_html_number("%.2f", qt_bits_of_tensor(tensor)).text);
        qt_html_element(page, "td",
                        costs->are_relative ? "-" : qt_show_beside(tensor->expected_kl, most).text);
        qt_html_bar(page, "cost", tensor->expected_kl, most,
                    qt_html_number("%.1f%%", 100 * tensor->expected_kl / costs->total).text);
        qt_buffer_append_text(page, "\n");
    }
    qt_buffer_append_text(page, "</table></div>\n");
}

static void add_sweep(qt_buffer *page, const qt_quantize_result *result) {
    qt_buffer_append_text(page,
                          "<h2>Size against quality</h2><p>The model was quantized to the size of the filled "
                          "point. The others are forecasts, made by scaling its errors.</p>\n");
    qt_plot_sweep(page, result);
    bool of_tokens = result->quality.predicts_tokens;
    qt_buffer_format(
        page, "<div class=wide><table>\n<tr><th>Size<th>Bits per weight<th>KL divergence, bits<th>%s<th>\n",
        of_tokens ? "Perplexity" : "Loss");
    for (size_t i = 0; i < result->point_count; i++) {
        const qt_sweep_point *point = &result->points[i];
        qt_buffer_format(page, "<tr><td>%s<td>%.2f<td>%.3g<td>%.4g<td>%s\n",
                         qt_show_size(point->file_bytes).text,
                         qt_bits_per_weight_of(result, point->file_bytes), point->quality.divergence,
                         qt_shown_loss(&point->quality, 1), qt_point_remark(point));
    }
    qt_buffer_format(page, "<tr><td>%s<td>%.2f<td>0<td>%.4g<td>the original\n</table></div>\n",
                     qt_show_size(result->original_bytes).text,
                     qt_bits_per_weight_of(result, result->original_bytes),
                     qt_shown_loss(&result->quality, 0));
}

// Tensors whose names differ only in their indices.
typedef struct kind {
    char name[160];
    double bytes, weights;
} kind;

static void name_kind(const qt_quantized_tensor *tensor, kind *found) {
    const char *name = tensor->shape.rank < 2 ? "biases, norms and other vectors" : tensor->name;
    size_t size = 0;
    for (const char *c = name; *c && size + 1 < sizeof found->name; c++) {
        size_t digits = c > name && c[-1] == '.' ? strspn(c, "0123456789") : 0;
        found->name[size++] = digits ? '*' : *c;
        c += digits ? digits - 1 : 0;
    }
}

static void add_bytes(qt_buffer *page, const qt_quantize_result *result) {
    kind kinds[MOST_KINDS + 2] = {[MOST_KINDS] = {.name = "other tensors"},
                                  {"vocabulary, tokenizer and header", .bytes = (double)result->file_bytes}};
    for (size_t i = 0; i < result->tensor_count; i++) {
        kind own = {0};
        name_kind(&result->tensors[i], &own);
        kind *row = kinds;
        while (row < kinds + MOST_KINDS && row->name[0] && strcmp(row->name, own.name) != 0)
            row++;
        if (!row->name[0])
            *row = own;
        row->bytes += (double)result->tensors[i].bytes;
        row->weights += result->tensors[i].tied_to ? 0 : (double)qt_shape_elements(&result->tensors[i].shape);
        kinds[MOST_KINDS + 1].bytes -= (double)result->tensors[i].bytes;
    }
    double most = 0;
    for (size_t i = 0; i < QT_COUNT(kinds); i++)
        most = fmax(most, kinds[i].bytes);
    qt_buffer_append_text(page, "<h2>Where the bytes go</h2><div class=wide><table>\n"
                                "<tr><th>Tensors<th>Share<th>Bits per weight<th style=\"width:45%\">Size\n");
    for (const kind *row = kinds; row < kinds + QT_COUNT(kinds); row++) {
        if (row->bytes <= 0)
            continue;
        qt_buffer_append_text(page, "<tr>");
        qt_html_element(page, "td", row->name);
        qt_html_element(page, "td",
                        qt_html_number("%.1f%%", 100 * row->bytes / (double)result->file_bytes).text);
        qt_html_element(page, "td",
                        row->weights > 0 ? qt_html_number("%.2f", 8 * row->bytes / row->weights).text : "");
        qt_html_bar(page, "size", row->bytes, most, qt_show_size((uint64_t)row->bytes).text);
        qt_buffer_append_text(page, "\n");
    }
    qt_buffer_append_text(page, "</table></div>\n");
}

enum { BITS, ERROR, SENSITIVITY, COST, MEASURES };

static void measure(const qt_quantized_tensor *tensor, double *values) {
    values[BITS] = qt_bits_of_tensor(tensor);
    values[ERROR] = tensor->error;
    values[SENSITIVITY] = tensor->error > 0 ? tensor->expected_kl / tensor->error : NAN;
    values[COST] = 1000 * tensor->expected_kl;
}

static void add_layers(qt_buffer *page, const qt_quantize_result *result) {
    static const char *const kinds[MEASURES] = {"size", "error", "sensitivity", "cost"};
    double most[MEASURES] = {0};
    double values[MEASURES];
    QT_AUTO(qt_arena) scratch = {0};
    qt_quantized_tensor *first =
        (void *)qt_arena_copy(&scratch, result->tensors, result->tensor_count * sizeof *first);
    page->failed |= !first;
    if (!first)
        return;
    qt_order_names_by_number(first, result->tensor_count, sizeof *first);
    const qt_quantized_tensor *end = first + result->tensor_count;
    for (const qt_quantized_tensor *tensor = first; tensor < end; tensor++) {
        measure(tensor, values);
        for (int i = 0; i < MEASURES && tensor->stage && !tensor->tied_to; i++)
            most[i] = fmax(most[i], values[i]);
    }
    qt_buffer_format(
        page,
        "<h2>Layers</h2><p>Error is squared error over squared norm. Cost is in thousandths of %s, "
        "and sensitivity is cost per unit of error.</p>\n<div class=wide><table>\n"
        "<tr><th>Tensor<th>Encoding<th>Bits per weight<th>Error<th>Sensitivity<th>Cost\n",
        result->costs.are_relative ? "the statistics' own unit" : "a bit");
    for (const qt_quantized_tensor *tensor = first; tensor < end; tensor++) {
        if (!tensor->stage || tensor->tied_to)
            continue;
        qt_buffer_append_text(page, "<tr>");
        qt_html_element(page, "td", tensor->name);
        qt_html_element(page, "td", qt_encoding_format(&tensor->encoding).text);
        measure(tensor, values);
        for (int i = 0; i < MEASURES; i++)
            qt_html_bar(page, kinds[i], values[i], most[i], qt_html_number("%.3g", values[i]).text);
        qt_buffer_append_text(page, "\n");
    }
    qt_buffer_append_text(page, "</table></div>\n");
}

static void add_examples(qt_buffer *page, const qt_example_list *examples) {
    if (!examples->count)
        return;
    qt_buffer_append_text(
        page, "<h2>Sample outputs</h2><table class=texts>\n<tr><th>Input<th>Dense<th>Quantized\n");
    for (const qt_answer_pair *example = examples->items; example < examples->items + examples->count;
         example++) {
        qt_buffer_append_text(page, "<tr>");
        qt_html_element(page, "td", example->input);
        qt_html_element(page, "td", example->answers[0]);
        qt_html_element(page, "td", example->answers[1]);
        qt_buffer_append_text(page, "\n");
    }
    qt_buffer_append_text(page, "</table>\n");
}

qt_status qt_write_report(const char *path, const qt_quantize_result *result, bool overwrite, qt_error *err) {
    QT_AUTO(qt_buffer) page = {0};
    if (result->point_count) {
        qt_html_start(&page, without_folders(result->input));
        add_method(&page, result);
        add_sweep(&page, result);
        add_costs(&page, result);
    } else {
        qt_html_start(&page, qt_path_name(result->output));
        add_figures(&page, result);
        add_method(&page, result);
        add_costs(&page, result);
        add_examples(&page, &result->examples);
        add_bytes(&page, result);
        add_layers(&page, result);
    }
    qt_buffer_append_text(&page, "\n</body></html>\n");
    QT_TRY(qt_buffer_check(&page, err));
    return qt_write_file(path, page.data, page.size, overwrite, err);
}
