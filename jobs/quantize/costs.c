// Where the quality went: completes each tensor's expected KL divergence, stores it, and ranks by it.
#include "jobs/quantize/run.h"

#include "base/random.h"
#include "quantize/calibration/costs.h"
#include "quantize/ranking.h"

void qt_quantize_reserve_costs(const qt_quantize_run *run, qt_state_dict *preview) {
    for (size_t i = 0; run->keeps_costs && i < preview->tensors.count; i++) {
        qt_tensor *tensor = preview->tensors.items[i];
        // From 10^-6 to 10^-2 bits, and so at least as hard to deflate as the real ones.
        if (run->plan.entries[i].stage && !tensor->tied_to)
            tensor->expected_kl = pow(10, -2 - (double)(qt_random_key(0, i) % 4096) / 1024);
    }
}

qt_status qt_quantize_complete_costs(qt_quantize_run *run, qt_error *err) {
    const qt_batches *judges = qt_judges_of(&run->sources.samples);
    // Fine-tuning moves the weights, so their distance from the original's is no error.
    if (run->keeps_costs && run->result->check && !run->options->tuning)
        QT_TRY(qt_measure_missing_costs(&run->in, &run->out, judges, &run->quantizer, run->losses, err));
    double nats_per_bit = M_LN2 * (run->result->check ? run->result->quality.label_variance : 1);
    for (size_t i = 0; i < run->plan.count; i++) {
        qt_tensor *tensor = run->out.tensors.items[i];
        double bits = run->losses[i].expected_kl / nats_per_bit;
        if (tensor->tied_to || !(bits > 0) || !isfinite(bits))
            continue;
        run->result->tensors[i].expected_kl = bits;
        if (run->keeps_costs)
            tensor->expected_kl = bits;
    }
    return QT_OK;
}

static const char *why_unmeasured(const qt_quantize_run *run) {
    const qt_quantize_result *result = run->result;
    if (run->collected.is_imatrix)
        return "an importance matrix does not say how much a layer matters";
    if (run->collected.layers)
        return "the statistics do not cover them";
    if (result->unchecked)
        return result->unchecked;
    if (result->is_tuned)
        return "they were not calibrated, and fine-tuning has moved them";
    return "they have no effect on the samples";
}

qt_status qt_quantize_rank_costs(const qt_quantize_run *run, qt_error *err) {
    qt_quantize_result *result = run->result;
    qt_costs *costs = &result->costs;
    QT_AUTO(qt_arena) scratch = {0};
    double *values = NULL;
    QT_TRY(QT_NEW(&scratch, values, result->tensor_count, err));
    QT_TRY(QT_NEW(&result->arena, costs->ranking, result->tensor_count, err));
    for (size_t i = 0; i < result->tensor_count; i++) {
        const qt_quantized_tensor *tensor = &result->tensors[i];
        values[i] = tensor->expected_kl;
        if (tensor->expected_kl > 0) {
            costs->count++;
            costs->total += tensor->expected_kl;
            costs->bytes += tensor->bytes;
        } else if (tensor->stage && !tensor->tied_to && tensor->error > 0) {
            costs->unmeasured++;
        }
    }
    costs->are_relative = run->collected.layers > 0;
    costs->why_unmeasured = costs->unmeasured ? why_unmeasured(run) : NULL;
    return qt_rank_falling(values, (int64_t)result->tensor_count, costs->ranking, err);
}
