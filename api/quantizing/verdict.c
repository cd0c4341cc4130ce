#include "api/quantizing/verdict.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <math.h>

// In bits. The first doubles a perplexity; the second is a quarter of what a choice between two can hold.
static const double COLLAPSE_OF_TOKENS = 1, COLLAPSE_OF_LABELS = 0.25;
static const double LEAST_SHARE_OF_BUDGET = 0.98;

static void offer(qt_verdict *verdict, const qt_quantized_tensor *tensor) {
    int place = verdict->blamed_count < QT_BLAMED_TENSORS ? verdict->blamed_count++ : QT_BLAMED_TENSORS;
    for (; place > 0 && verdict->blamed[place - 1]->damage < tensor->damage; place--)
        if (place < QT_BLAMED_TENSORS)
            verdict->blamed[place] = verdict->blamed[place - 1];
    if (place < QT_BLAMED_TENSORS)
        verdict->blamed[place] = tensor;
}

qt_verdict qt_verdict_of(const qt_quantize_result *result) {
    const qt_quality *quality = &result->quality;
    double limit = quality->predicts_tokens ? COLLAPSE_OF_TOKENS : COLLAPSE_OF_LABELS;
    // Fine-tuning may take a model far from the dense one and leave it no worse.
    bool strayed = !(quality->divergence < limit) && !(quality->losses[1] - quality->losses[0] < limit / 2);
    qt_verdict verdict = {.collapsed = quality->predictions && strayed};
    for (size_t i = 0; i < result->tensor_count; i++)
        if (result->tensors[i].damage > 0) {
            verdict.total_damage += result->tensors[i].damage;
            offer(&verdict, &result->tensors[i]);
        }
    return verdict;
}

static void warn_of_collapse(const qt_quantize_result *result, const qt_verdict *verdict,
                             const qt_reporter *reporter) {
    QT_AUTO(qt_buffer) blame = {0};
    for (int i = 0; i < verdict->blamed_count; i++)
        qt_buffer_format(&blame, "%s%.200s (%.0f%%)",
                         i ? ", " : "; most to blame: ", verdict->blamed[i]->name,
                         100 * verdict->blamed[i]->damage / verdict->total_damage);
    qt_report(reporter, QT_LEVEL_WARNING,
              "%s: quality has collapsed, with a loss of %.3g where the dense model has %.3g%s. %s, or add "
              "--finetune-updates",
              result->output, result->quality.losses[1], result->quality.losses[0], qt_buffer_text(&blame),
              result->budget_bytes ? "Raise the budget" : "Give those more bits, let --bits divide them");
}

void qt_judge_result(const qt_quantize_result *result, const qt_reporter *reporter) {
    qt_verdict verdict = qt_verdict_of(result);
    if (verdict.collapsed)
        warn_of_collapse(result, &verdict, reporter);
    if ((double)result->file_bytes < LEAST_SHARE_OF_BUDGET * (double)result->budget_bytes)
        qt_report(reporter, QT_LEVEL_NOTICE,
                  "%s: takes %" PRIu64 " of the %" PRIu64
                  " bytes allowed; no tensor has a larger encoding that fits",
                  result->output, result->file_bytes, result->budget_bytes);
}
