// The step that describes a result, compares it with the original, and finds a collapse.
#include "jobs/quantize/run.h"

#include "base/json.h"
#include "jobs/results.h"

#include <inttypes.h>
#include <math.h>

// In bits. The first doubles a perplexity; the second is a quarter of what a choice between two can hold.
static const double COLLAPSE_OF_TOKENS = 1, COLLAPSE_OF_LABELS = 0.25;
// Random words are harder to translate than sentences, and draw two models further apart.
static const double COLLAPSE_OF_RANDOM_SOURCES = 1.25;
// Some embedders, such as e5, give unrelated texts a cosine over 0.7. Texts that hardly differ count as this.
static const double LEAST_SPREAD = 0.1;
static const double LEAST_SHARE_OF_BUDGET = 0.98;

enum { MOST_BLAMED = 3 };

static bool is_on_random_sources(const qt_quality *quality) {
    return quality->on_own_text && quality->translates;
}

double qt_collapse_limit(const qt_quality *quality) {
    if (is_on_random_sources(quality))
        return COLLAPSE_OF_RANDOM_SOURCES;
    if (quality->embeds)
        return COLLAPSE_OF_LABELS * fmin(fmax(quality->spread, LEAST_SPREAD), 1);
    return quality->predicts_tokens ? COLLAPSE_OF_TOKENS : COLLAPSE_OF_LABELS;
}

bool qt_has_collapsed(const qt_quality *quality, bool is_tuned) {
    double limit = qt_collapse_limit(quality);
    if (is_on_random_sources(quality))
        return !(quality->divergence < limit);
    if (!quality->predictions || quality->divergence < limit)
        return false;
    // An embedder's vectors must stay near those that are stored already, whatever its loss.
    if (quality->embeds)
        return !is_tuned || !(quality->loss_rise < COLLAPSE_OF_LABELS / 2);
    // Fine-tuning may take a model far from the dense one and leave it no worse. Without it, a small rise at
    // twice the limit only shows that the labels are as strange to the one as to the other.
    return !(quality->loss_rise < limit / 2) || (!is_tuned && quality->divergence >= 2 * limit);
}

static bool has_collapsed(const qt_quantize_result *result) {
    return qt_has_collapsed(&result->quality, result->is_tuned);
}

size_t qt_blamed_count(const qt_quantize_result *result) {
    size_t count = 0;
    while (count < MOST_BLAMED && count < result->costs.count &&
           qt_costliest(result, count)->expected_kl > result->costs.total / 100)
        count++;
    return count;
}

static void describe_collapse(const qt_quantize_result *result, qt_buffer *text) {
    const qt_quality *quality = &result->quality;
    qt_buffer_format(text, "quality has collapsed, with a KL divergence of %.3g bits", quality->divergence);
    if (!isnan(quality->losses[0]))
        qt_buffer_format(text, " and a loss of %.3g where the original has %.3g", quality->losses[1],
                         quality->losses[0]);
    if (quality->embeds)
        qt_buffer_format(text,
                         " (a mean cosine of %.3f to its embeddings, where two different texts have %.3f)",
                         quality->agreement, 1 - quality->spread);
    for (size_t i = 0; i < qt_blamed_count(result); i++)
        qt_buffer_format(text, "%s%.200s (%.0f%%)",
                         i ? ", " : "; most to blame: ", qt_costliest(result, i)->name,
                         100 * qt_costliest(result, i)->expected_kl / result->costs.total);
}

// `is_kept` says that the spool is.
static qt_status fail_for_collapse(const qt_quantize_result *result, bool is_kept, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    describe_collapse(result, &text);
    return QT_FAIL(err, QT_ERR_COLLAPSED,
                   "%s: not written: %s. %s%s, or %s. --allow-collapse keeps this result%s", result->output,
                   qt_buffer_text(&text),
                   result->budget_bytes ? "Raise the budget" : "Give it more bits, let --bits divide them",
                   result->calibration ? "" : ", calibrate",
                   result->is_tuned ? "fine-tune for longer" : "fine-tune with --data and --finetune-updates",
                   is_kept ? " without doing the work again" : "");
}

json_t *qt_check_to_json(const qt_quantize_result *result) {
    const qt_quality *quality = &result->quality;
    if (!result->check)
        return json_null();
    json_t *check =
        json_pack("{s:o, s:b, s:I, s:o, s:o, s:o, s:b}", "data", qt_json_text(result->check), "held_out",
                  quality->held_out, "predictions", (json_int_t)quality->predictions, "kl",
                  qt_json_number(quality->divergence), "dense_loss", qt_json_number(quality->losses[0]),
                  "loss", qt_json_number(quality->losses[1]), "collapsed", has_collapsed(result));
    if (isnan(quality->agreement))
        return check;
    return qt_json_with(check, quality->embeds ? "cosine" : "agreement",
                        json_real(quality->embeds ? quality->agreement : 100 * quality->agreement));
}

void qt_quantize_warn(const qt_quantize_result *result, const qt_reporter *reporter) {
    if (has_collapsed(result)) {
        QT_AUTO(qt_buffer) text = {0};
        describe_collapse(result, &text);
        qt_report(reporter, QT_LEVEL_WARNING, "%s: kept as asked, though its %s", result->output,
                  qt_buffer_text(&text));
    }
    if ((double)result->file_bytes < LEAST_SHARE_OF_BUDGET * (double)result->budget_bytes)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: takes %" PRIu64 " of the %" PRIu64
                  " bytes allowed; no tensor has a larger encoding that fits",
                  result->output, result->file_bytes, result->budget_bytes);
}

qt_status qt_quantize_describe(const qt_quantize_run *run, qt_error *err) {
    const qt_state_dict *dict = &run->out;
    const qt_tensor_loss *losses = run->losses;
    const qt_plan *plan = &run->plan;
    qt_quantize_result *result = run->result;
    QT_TRY(QT_NEW(&result->arena, result->tensors, plan->count, err));
    for (size_t i = 0; i < plan->count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        const qt_tensor *owner = qt_tensor_owner(tensor);
        result->tensors[i] = (qt_quantized_tensor){
            .name = qt_arena_string(&result->arena, tensor->name),
            .tied_to = tensor->tied_to ? result->tensors[qt_state_dict_index(dict, owner->name)].name : NULL,
            .shape = tensor->shape,
            .dtype = owner->dtype,
            .encoding = owner->encoding,
            .role = run->in.tensors.items[i]->role.kind,
            .role_axes = run->in.tensors.items[i]->role.input_axes,
            .matched_as = &result->tensors[plan->entries[i].rule ? plan->entries[i].matched_as : i],
            .match = plan->entries[i].match,
            .rule = plan->entries[i].rule,
            .stage = plan->entries[i].stage,
            .bytes = qt_tensor_stored_bytes(tensor),
            .budgeted = plan->entries[i].budgeted,
            .expected_kl = NAN,
            .error = losses ? losses[i].error : NAN,
        };
        if (!result->tensors[i].name)
            return QT_FAIL_MEMORY(err);
    }
    result->recipe = run->options->recipe;
    result->tensor_count = plan->count;
    result->stage_count = plan->stage_count;
    return QT_OK;
}

static qt_status compare(qt_quantize_run *run, qt_error *err) {
    const qt_samples *samples = &run->sources.samples;
    qt_quantize_result *result = run->result;
    const char *calibration = samples->batches.origin;
    const char *check = qt_judges_of(samples)->origin;
    result->calibration = calibration ? qt_arena_string(&result->arena, calibration) : NULL;
    result->calibration_tokens = samples->batches.tokens;
    result->unchecked = run->sources.obstacle;
    result->is_tuned = run->options->tuning != NULL;
    if (calibration && !result->calibration)
        return QT_FAIL_MEMORY(err);
    if (!check || result->unchecked)
        return QT_OK;
    result->check = qt_arena_string(&result->arena, check);
    if (!result->check)
        return QT_FAIL_MEMORY(err);
    return qt_quality_measure(&result->quality, &run->in, &run->out, samples, &run->quantizer, &run->spool,
                              err);
}

qt_status qt_quantize_check(qt_quantize_run *run, qt_error *err) {
    qt_quantize_result *result = run->result;
    QT_TRY(qt_quantize_describe(run, err));
    QT_TRY(run->pytorch.judge ? qt_quantize_check_in_pytorch(run, err) : compare(run, err));
    if (qt_comm_rank(run->comm))
        return QT_OK;
    QT_TRY(qt_quantize_complete_costs(run, err));
    QT_TRY(qt_quantize_rank_costs(run, err));
    if (!has_collapsed(result) || run->options->allow_collapse || result->point_count)
        return QT_OK;
    QT_TRY(qt_quantize_measure(run, &result->file_bytes, err));
    return fail_for_collapse(result, !run->options->output_is_piped && qt_spool_keep(&run->spool), err);
}
