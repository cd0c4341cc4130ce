// The arithmetic is that of compressed-tensors. With `top` the largest level, or half of the integers' span:
//
//     a token, or the whole batch     scale = max |x| / top, or the stored one
//     with a zero point               scale = (max - min) / (2 top), where the range includes 0
//     groups under a stored factor    scale = e4m3(factor * max |x| / top) / factor            (NVFP4)
//     groups of an MX layer           scale = the power of two that brings max |x| near top    (MXFP4)
#include "model/engine/rounded_inputs.h"

#include "base/numbers.h"
#include "base/threads.h"
#include "ckpt/encodings/int.h"
#include "ckpt/minifloat.h"

enum { LEAST_SHARED_VALUES = 1 << 16 };

typedef struct rounding {
    const qt_int_parameters *integer;
    qt_minifloat levels, scales;
    float top;
    float stored_scale;
    int8_t stored_zero;
} rounding;

static float power_of_two_scale(const rounding *r, float peak) {
    // From 1.75 on the exponent rounds up, or for six bits from where the peak would pass the last level.
    int mantissa_bits = r->integer->inputs.bits == 6 ? r->levels.mantissa_bits : 1;
    uint32_t power = (qt_bits_of(peak) + (1U << (22 - mantissa_bits))) & 0x7f800000U;
    return ldexpf(qt_float_of(power), -ilogbf(r->top));
}

static float symmetric_scale(const rounding *r, float peak) {
    const qt_input_rounding *inputs = &r->integer->inputs;
    if (inputs->scope == QT_INT_PER_GROUP && r->integer->scales == QT_SCALES_E8M0)
        return power_of_two_scale(r, peak);
    if (!inputs->is_static)
        return peak / r->top;
    float factor = r->integer->global == QT_GLOBAL_MULTIPLIES ? 1 / r->stored_scale : r->stored_scale;
    return qt_minifloat_round(&r->scales, factor * (peak / r->top)) / factor;
}

// The values that share a scale.
static void round_run(const rounding *r, float *values, int64_t count) {
    const qt_input_rounding *inputs = &r->integer->inputs;
    float low = 0;
    float high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int64_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    float lowest = -r->top - 0.5F;
    float highest = r->top - 0.5F;
    float scale = r->stored_scale;
    float zero = r->stored_zero;
    if (!inputs->is_static || inputs->scope == QT_INT_PER_GROUP) {
        scale = inputs->zero_point ? (high - low) / (2 * r->top) : symmetric_scale(r, fmaxf(-low, high));
        zero = inputs->zero_point ? rintf(lowest - low / scale) : 0;
    }
    if (scale == 0) {
        memset(values, 0, (size_t)count * sizeof *values);
    } else if (inputs->levels == QT_LEVELS_INTEGERS) {
        for (int64_t i = 0; i < count; i++)
            values[i] = scale * (rintf(fminf(fmaxf(values[i] / scale + zero, lowest), highest)) - zero);
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i] = scale * qt_minifloat_round(&r->levels, values[i] / scale);
    }
}

typedef struct rounded_rows {
    const rounding *rounding;
    float *values;
    int64_t width, run;
} rounded_rows;

static void round_row(void *context, int64_t row, int thread) {
    (void)thread;
    const rounded_rows *rows = context;
    for (int64_t first = 0; first < rows->width; first += rows->run)
        round_run(rows->rounding, rows->values + row * rows->width + first,
                  qt_min(rows->run, rows->width - first));
}

static void round_rows(const rounding *r, float *values, int64_t rows, int64_t width, int threads) {
    const qt_input_rounding *inputs = &r->integer->inputs;
    if (inputs->scope == QT_INT_PER_TENSOR) {
        round_run(r, values, rows * width);
        return;
    }
    int64_t run = inputs->scope == QT_INT_PER_GROUP ? inputs->group_size : width;
    qt_parallel(rows * width < LEAST_SHARED_VALUES ? 1 : threads, rows, round_row,
                &(rounded_rows){r, values, width, run});
}

float qt_input_top(const qt_input_rounding *inputs) {
    return inputs->levels == QT_LEVELS_INTEGERS ? (float)(1 << (inputs->bits - 1)) - 0.5F
                                                : qt_minifloat_of(qt_levels_dtype(inputs->levels)).largest;
}

static qt_status open_rounding(rounding *r, const qt_tensor *tensor, qt_error *err) {
    const qt_input_rounding *inputs = &tensor->encoding.integer.inputs;
    *r = (rounding){&tensor->encoding.integer, .scales = qt_minifloat_of(QT_F8_E4M3),
                    .top = qt_input_top(inputs)};
    if (inputs->levels != QT_LEVELS_INTEGERS)
        r->levels = qt_minifloat_of(qt_levels_dtype(inputs->levels));
    qt_source parts[QT_INT_PART_COUNT];
    qt_tensor_int_parts(tensor, parts);
    if (parts[QT_INT_INPUT_SCALE].size == sizeof r->stored_scale)
        QT_TRY(qt_source_read(&parts[QT_INT_INPUT_SCALE], &r->stored_scale, err));
    if (parts[QT_INT_INPUT_ZERO_POINT].size == sizeof r->stored_zero)
        QT_TRY(qt_source_read(&parts[QT_INT_INPUT_ZERO_POINT], &r->stored_zero, err));
    return QT_OK;
}

bool qt_rounds_inputs(const qt_weight *weight) {
    const qt_int_parameters *integer = weight->tensor ? qt_as_int(&weight->tensor->encoding) : NULL;
    return integer && integer->inputs.bits;
}

const float *qt_rounded_inputs(qt_tape *tape, const qt_weight *weight, const qt_value *x) {
    if (!qt_rounds_inputs(weight))
        return x->data;
    qt_backend *backend = tape->backend;
    size_t bytes = (size_t)(x->rows * x->width) * sizeof(float);
    float *rounded = qt_tape_floats(tape, x->rows * x->width);
    // A GPU's values come to the host for this.
    QT_AUTO(qt_bytes) staged = {0};
    rounding r;
    qt_error ignored;
    tape->failed = tape->failed || open_rounding(&r, weight->tensor, &ignored) != QT_OK ||
                   (!backend->kernels->host_memory && qt_bytes_allocate(&staged, bytes, &ignored) != QT_OK);
    if (tape->failed)
        return x->data;
    float *values = staged.owned ? staged.owned : rounded;
    QT_RUN(backend, download, values, x->data, bytes);
    round_rows(&r, values, x->rows, x->width, backend->threads);
    if (staged.owned)
        QT_RUN(backend, upload, rounded, values, bytes);
    return rounded;
}
