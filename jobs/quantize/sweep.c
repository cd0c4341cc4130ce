// `--sweep`: quantizes to one of the sizes, and forecasts the others from that result's errors
// (quantize/budget/scaled_errors.h).
#include "jobs/quantize/run.h"

#include "quantize/budget/scaled_errors.h"

#include <stdlib.h>

// Above this, a budget leaves more and more tensors dense, and those have no errors to scale.
enum { MOST_MEASURED_BITS = 6 };

static int compare_budgets(const void *left, const void *right) {
    uint64_t a = ((const qt_sweep_point *)left)->budget_bytes;
    uint64_t b = ((const qt_sweep_point *)right)->budget_bytes;
    return (a > b) - (a < b);
}

qt_status qt_sweep_open(const qt_quantize_run *run, qt_error *err) {
    const qt_sweep_sizes *sizes = &run->options->sweep;
    qt_quantize_result *result = run->result;
    bool has_choices = false;
    for (size_t i = 0; i < run->plan.count; i++)
        has_choices |= run->plan.entries[i].budgeted;
    if (!has_choices)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "%s: no tensor is left for a budget to decide on, so every size of --sweep would give "
                       "the same file; leave some matrices out of the recipe",
                       result->input);
    qt_sweep_point *points = NULL;
    QT_TRY(QT_NEW(&result->arena, points, sizes->count, err));
    for (int i = 0; i < sizes->count; i++)
        points[i].budget_bytes = qt_budget_bytes(sizes->items[i], result->parameters);
    qsort(points, (size_t)sizes->count, sizeof *points, compare_budgets);
    result->points = points;
    for (int i = 0; i < sizes->count; i++)
        if (!i || points[i].budget_bytes != points[i - 1].budget_bytes)
            points[result->point_count++] = points[i];
    // The middle one, since a forecast is the better the less it scales.
    size_t measured = (result->point_count - 1) / 2;
    while (measured && 8 * points[measured].budget_bytes > MOST_MEASURED_BITS * (uint64_t)result->parameters)
        measured--;
    points[measured].is_measured = true;
    result->budget_bytes = points[measured].budget_bytes;
    return QT_OK;
}

static qt_status forecast(qt_quantize_run *run, const double *distortions, qt_sweep_point *point,
                          qt_error *err) {
    QT_AUTO(qt_scaled_model) model = {0};
    run->budget.bytes = point->budget_bytes;
    QT_TRY(qt_budget_spend(&run->budget, err));
    QT_TRY(qt_quantize_measure(run, &point->file_bytes, err));
    QT_TRY(qt_scale_errors(&model, &run->budget, &run->out, distortions, err));
    QT_TRY(qt_quality_measure(&point->quality, &run->in, &model.dict, &run->sources.samples, &run->quantizer,
                              NULL, err));
    point->quality.divergence += model.missing_kl / M_LN2 / point->quality.label_variance;
    return QT_OK;
}

qt_status qt_sweep_forecast(qt_quantize_run *run, qt_error *err) {
    qt_quantize_result *result = run->result;
    double *distortions = NULL;
    QT_TRY(QT_NEW(&run->plan.arena, distortions, run->plan.count, err));
    for (size_t i = 0; i < run->plan.count; i++)
        distortions[i] = qt_budget_distortion(&run->budget, i);
    QT_TRY(qt_quantize_measure(run, &result->file_bytes, err));
    for (qt_sweep_point *point = result->points; point < result->points + result->point_count; point++) {
        point->file_bytes = result->file_bytes;
        point->quality = result->quality;
        if (!point->is_measured)
            QT_TRY(forecast(run, distortions, point, err));
    }
    return QT_OK;
}

const char *qt_point_remark(const qt_sweep_point *point) {
    if (qt_has_collapsed(&point->quality, false))
        return point->is_measured ? "measured, collapses" : "forecast, collapses";
    return point->is_measured ? "measured" : "forecast";
}
