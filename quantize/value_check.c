// Finds NaN, infinity and values that would overflow.
#include "quantize/adapt_plan.h"

#include "base/numbers.h"
#include "ckpt/encodings/traits.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { RUN = 1024, EVICTED_RUN = 1 << 21 };

// The least magnitude that rounds to infinity. Quantizing works in f32.
static double overflow_limit(const qt_plan_entry *entry) {
    if (entry->dtype == QT_F16 || (entry->stage && qt_traits_of(&entry->encoding)->has_f16_range))
        return 65520; // half a step above the largest f16
    if (entry->dtype == QT_BF16)
        return 0x1.ffp127;
    return entry->stage ? 0x1.ffffffp127 : INFINITY;
}

static qt_status fail_value(const qt_plan_entry *entry, double value, int64_t index, qt_error *err) {
    if (isnan(value))
        return QT_FAIL(err, QT_ERR_NUMERIC,
                       "element %" PRId64
                       " is NaN; use an earlier checkpoint (qtool inspect --stats counts them)",
                       index);
    if (isinf(value))
        return QT_FAIL(err, QT_ERR_NUMERIC,
                       "element %" PRId64
                       " is infinity; use an earlier checkpoint or, if it is a mask, give it "
                       "a rule with 'encoding: keep'",
                       index);
    return QT_FAIL(
        err, QT_ERR_NUMERIC, "element %" PRId64 " is %g, which would overflow to infinity; %s", index, value,
        entry->dtype == QT_F16 ? "use bf16 instead of f16" : "give it a rule with 'encoding: keep'");
}

// A quick look at a run of values that f32 holds exactly.
static bool is_surely_below(qt_dtype dtype, const qt_bytes *bytes, int64_t first, int64_t size,
                            double limit) {
    if (dtype == QT_F64)
        return false;
    float values[RUN];
    qt_dtype_to_f32(dtype, bytes->data, (size_t)first, (size_t)size, values);
    float bound = (float)fmin(limit, FLT_MAX);
    int beyond = 0;
#pragma omp simd reduction(| : beyond)
    for (int64_t i = 0; i < size; i++)
        beyond |= fabsf(values[i]) < bound ? 0 : -1;
    return !beyond;
}

static qt_status check_run(const qt_tensor *tensor, const qt_bytes *bytes, const qt_plan_entry *entry,
                           int64_t first, qt_error *err) {
    double limit = overflow_limit(entry);
    int64_t size = qt_min(RUN, qt_tensor_elements(tensor) - first);
    if (is_surely_below(tensor->dtype, bytes, first, size, limit))
        return QT_OK;
    double values[RUN];
    qt_dtype_to_f64(tensor->dtype, bytes->data, (size_t)first, (size_t)size, values);
    for (int64_t i = 0; i < size; i++)
        if (!(fabs(values[i]) < limit))
            return fail_value(entry, values[i], first + i, err);
    return QT_OK;
}

static qt_status check_bytes(const qt_tensor *tensor, const qt_bytes *bytes, const qt_plan_entry *entry,
                             qt_error *err) {
    int64_t count = qt_tensor_elements(tensor);
    for (int64_t first = 0; first < count; first += RUN) {
        QT_TRY(check_run(tensor, bytes, entry, first, err));
        if (bytes->file && first && first % EVICTED_RUN == 0)
            qt_mapped_file_evict(bytes->file,
                                 bytes->data + (first - EVICTED_RUN) * qt_dtype_bits(tensor->dtype) / 8,
                                 (size_t)EVICTED_RUN / 8 * qt_dtype_bits(tensor->dtype));
    }
    return QT_OK;
}

static bool is_exempt(const qt_tensor *tensor, const qt_plan_entry *entry) {
    bool kept_by_rule = entry->rule && !entry->stage && entry->rule->precision == QT_PRECISION_KEEP;
    bool exact_buffer = tensor->role.kind == QT_ROLE_BUFFER && !entry->rule;
    return kept_by_rule || exact_buffer || tensor->tied_to || !qt_dtype_is_float(tensor->dtype) ||
           qt_tensor_is_placeholder(tensor);
}

qt_status qt_check_values(const qt_state_dict *dict, const qt_plan *plan, const qt_reporter *reporter,
                          qt_error *err) {
    for (size_t i = 0; i < dict->tensors.count; i++) {
        const qt_tensor *tensor = dict->tensors.items[i];
        if (is_exempt(tensor, &plan->entries[i]))
            continue;
        QT_TRY(qt_check_stop(reporter, err));
        QT_AUTO(qt_bytes) bytes = {0};
        QT_TRY(qt_tensor_open_values(tensor, &bytes, err));
        QT_TRY_AT(check_bytes(tensor, &bytes, &plan->entries[i], err), err, "%s%s%s",
                  tensor->origin ? tensor->origin : "", tensor->origin ? ": " : "", tensor->name);
    }
    return QT_OK;
}
