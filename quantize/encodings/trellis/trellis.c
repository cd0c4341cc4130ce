// The search for trellis codes, after QTIP (Tseng et al., 2024); ckpt/encodings/trellis.h says what they
// decode to. For W [rows, columns] and its objective:
//
// 1. Rows are ranked by importance (importance.c), and sorted by their shares of the rate (rates.c).
// 2. Each row is scaled, so that the equal errors that the rotation gives a group's rows cost least.
// 3. Columns get their shares, section by section (rates.c).
// 4. Groups of 32 rows are rotated, and each section is coded by columns, with error feedback (column.c).
//
// QTIP has one rate, rotates both sides of W and runs its trellis through blocks of 16 by 16. Here rates
// follow importance, only outputs are rotated, and the trellis runs down single columns, so plain LDLQ
// serves.
#include "base/bit_packing.h"
#include "base/numbers.h"
#include "quantize/encodings/methods.h"
#include "quantize/encodings/trellis/search.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { GROUP = QT_TRELLIS_GROUP_ROWS, SECTION = QT_TRELLIS_SECTION_ROWS, BAND = QT_TRELLIS_BAND_ROWS };

// The widest column starts this far below the largest scale, since errors that are fed back widen it.
static const double COLUMN_HEADROOM = 16;
static const double LEAST_GAIN_BESIDE_MEANS = 0x1p-10; // so that they fit f16
// Ratios of mean squares. The usual scales span 2^16 in size, and those of columns start some way below the
// top.
static const double ROW_SCALE_RANGE = 0x1p-30, COLUMN_SCALE_RANGE = 0x1p-20;

typedef struct encoder {
    const qt_quantizer *quantizer;
    const qt_objective *objective;
    qt_importance importance;
    qt_trellis_map map;
    bool wide_scales;
    uint8_t *bytes;
    int64_t *order; // the sorted rows
    int64_t *steps; // of each column
    // In the units of `importance`.
    double gain;
    float *means;   // [sections, columns]
    double *scales; // by sorted row
    double *powers; // [sections, columns] by step
    double *group_importances;
    uint8_t *group_shares, *column_shares;
    int64_t written;  // of the streams
    qt_bytes targets; // of a section
    qt_arena arena;
} encoder;

static void encoder_release(encoder *e) {
    qt_importance_release(&e->importance);
    qt_bytes_release(&e->targets);
    qt_arena_release(&e->arena);
}

static uint8_t *section_start(const encoder *e, int64_t section) {
    return e->bytes + e->map.first_section + section * e->map.section_bytes;
}

static const float *means_at(const encoder *e, int64_t sorted_row) {
    return e->means + sorted_row / SECTION * e->objective->size.columns;
}

static qt_status sort_rows(encoder *e, bool centred, qt_error *err) {
    qt_matrix_size size = e->objective->size;
    uint8_t *shares = NULL;
    QT_TRY(QT_NEW(&e->arena, shares, size.rows, err));
    qt_choose_row_shares(&e->importance, e->map.stream_bytes, shares);
    for (int64_t row = 0; row < size.rows; row++)
        qt_packed_put(e->bytes + e->map.row_shares, (size_t)row, QT_TRELLIS_RATE_BITS, shares[row]);
    qt_trellis_sort_rows(e->bytes + e->map.row_shares, size.rows, e->order);
    for (int64_t first = 0; first < size.rows; first += GROUP)
        e->group_shares[first / GROUP] = shares[e->order[first]];
    for (int64_t first = 0; centred && first < size.rows; first += SECTION) {
        float *means = e->means + first / SECTION * size.columns;
        qt_mean_of_rows(&e->importance, e->order + first, qt_min(SECTION, size.rows - first), means);
        qt_dtype_round(QT_F16, means, (size_t)size.columns);
    }
    return QT_OK;
}

// The rotation gives a group's rows equal errors. By Cauchy and Schwarz they cost least when a scaled row's
// power goes with the root of its importance.
static void scale_group(encoder *e, int64_t first, bool centred) {
    int64_t count = qt_min(GROUP, e->objective->size.rows - first);
    double energies[GROUP];
    double roots[GROUP];
    double mean_root = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = e->order[first + i];
        energies[i] = centred ? qt_row_energy(&e->importance, row, means_at(e, first))
                              : e->importance.row_energies[row];
        roots[i] = sqrt(energies[i] * e->objective->row_weights[row]);
        mean_root += roots[i] / GROUP;
    }
    for (int64_t i = 0; i < count; i++)
        e->scales[first + i] = roots[i] > 0 ? sqrt(energies[i] * mean_root / roots[i]) : 0;
    e->group_importances[first / GROUP] = qt_group_importance(e->objective, roots, count);
}

static void scale_row(const encoder *e, int64_t sorted_row, float *out) {
    const float *values = qt_objective_row(e->objective, e->order[sorted_row]);
    const float *means = means_at(e, sorted_row);
    float unit = e->importance.unit;
    double inverse = e->scales[sorted_row] > 0 ? 1 / e->scales[sorted_row] : 0;
#pragma omp simd
    for (int64_t j = 0; j < e->objective->size.columns; j++)
        out[j] = (float)((values[j] * unit - means[j]) * inverse);
}

static qt_status measure_powers(encoder *e, double *widest, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_matrix_size size = e->objective->size;
    float *scaled = NULL;
    double *sums = NULL;
    QT_TRY(QT_NEW(&scratch, scaled, size.columns, err));
    QT_TRY(QT_NEW(&scratch, sums, size.columns, err));
    for (int64_t first = 0; first < size.rows; first += SECTION) {
        int64_t count = qt_min(SECTION, size.rows - first);
        for (int64_t row = first; row < first + count; row++) {
            scale_row(e, row, scaled);
#pragma omp simd
            for (int64_t j = 0; j < size.columns; j++)
                sums[j] += (double)scaled[j] * scaled[j];
        }
        for (int64_t j = 0; j < size.columns; j++) {
            double power = sums[j] / (double)qt_round_up(count, GROUP);
            e->powers[first / SECTION * size.columns + e->steps[j]] = power;
            *widest = fmax(*widest, sqrt(power));
            sums[j] = 0;
        }
    }
    return QT_OK;
}

// Leaves `scales` as the file will give them, gain included.
static qt_status choose_scales(encoder *e, bool centred, qt_error *err) {
    qt_matrix_size size = e->objective->size;
    double largest = DBL_MIN;
    for (int64_t first = 0; first < size.rows; first += GROUP)
        scale_group(e, first, centred);
    for (int64_t row = 0; row < size.rows; row++)
        largest = fmax(largest, e->scales[row]);
    double widest = 0;
    QT_TRY(measure_powers(e, &widest, err));
    double needed = largest * COLUMN_HEADROOM * widest;
    e->gain = exp2(ceil(log2(fmax(needed, centred ? LEAST_GAIN_BESIDE_MEANS : FLT_MIN))));
    for (int64_t row = 0; row < size.rows; row++) {
        uint8_t code = qt_trellis_scale_code((float)(e->scales[row] / largest), e->wide_scales);
        e->bytes[e->map.row_scales + e->order[row]] = code;
        e->scales[row] = e->gain * qt_trellis_scale(code, e->wide_scales);
    }
    float stored = (float)(e->gain / e->importance.unit);
    if (!isfinite(stored))
        return QT_FAIL(err, QT_ERR_NUMERIC, "its values are too large for trellis; keep it dense");
    qt_dtype_from_f32(QT_F32, &stored, 1, e->bytes + e->map.gain);
    for (int64_t i = 0; centred && i < e->map.sections * size.columns; i++) {
        float mean = (float)(e->means[i] / e->gain);
        qt_dtype_from_f32(QT_F16, &mean, 1,
                          section_start(e, i / size.columns) + e->map.means + i % size.columns * 2);
    }
    return QT_OK;
}

// An odd number of cache lines, so that a group's rows fall on different sets.
static int64_t block_stride(const encoder *e) {
    return qt_round_up(e->objective->size.columns, 16) | 16;
}

// `block` has room for a group.
static void load_section(const encoder *e, int64_t first, const qt_feedback *feedback, float *block,
                         float *weights) {
    qt_matrix_size size = e->objective->size;
    int64_t stride = block_stride(e);
    for (int64_t top = 0; top < feedback->rows; top += GROUP) {
        double weight = 0;
        for (int64_t i = 0, row = first + top; i < GROUP; i++, row++) {
            if (row >= size.rows) {
                memset(block + i * stride, 0, (size_t)size.columns * sizeof *block);
                continue;
            }
            scale_row(e, row, block + i * stride);
            weight += e->objective->row_weights[e->order[row]] * pow(e->scales[row] / e->importance.unit, 2);
        }
        qt_trellis_rotate(block, stride, size.columns);
        for (int64_t column = 0; column < size.columns; column++) {
            float *targets = feedback->targets + e->steps[column] * feedback->rows + top;
            for (int64_t i = 0; i < GROUP; i++)
                targets[i] = block[i * stride + column];
        }
        for (int64_t i = 0; i < GROUP; i++)
            weights[top + i] = (float)(weight / GROUP);
    }
}

static void place_streams(encoder *e, int64_t section, int64_t rows, int64_t *starts) {
    int64_t columns = e->objective->size.columns;
    uint8_t *packed = section_start(e, section) + e->map.column_shares;
    for (int64_t step = 0; step < columns; step++)
        qt_packed_put(packed, (size_t)e->objective->hessian.order[step], QT_TRELLIS_RATE_BITS,
                      e->column_shares[section * columns + step]);
    for (int64_t top = 0; top < rows; top += BAND)
        for (int64_t column = 0; column < columns; column++) {
            *starts++ = e->written;
            int share = (int)qt_packed_get(packed, (size_t)column, QT_TRELLIS_RATE_BITS);
            for (int64_t row = top; row < qt_min(top + BAND, rows); row += GROUP)
                e->written += qt_trellis_tile_rate(e->group_shares[(section * SECTION + row) / GROUP], share);
        }
}

static qt_status code_section(encoder *e, int64_t section, double *loss, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_matrix_size size = e->objective->size;
    int64_t first = section * SECTION;
    qt_feedback feedback = {e->quantizer, &e->objective->hessian,
                            qt_min(SECTION, qt_round_up(size.rows, GROUP) - first),
                            .code = qt_code_trellis_column};
    qt_section_coder *coder = NULL;
    int64_t *starts = NULL;
    float *block = NULL;
    float *weights = NULL;
    QT_TRY(QT_NEW(&scratch, coder, 1, err));
    QT_TRY(QT_NEW(&scratch, starts, QT_SECTION_BANDS * size.columns, err));
    QT_TRY(QT_NEW(&scratch, block, GROUP * block_stride(e), err));
    QT_TRY(QT_NEW(&scratch, weights, feedback.rows, err));
    feedback.targets = e->targets.owned;
    load_section(e, first, &feedback, block, weights);
    place_streams(e, section, feedback.rows, starts);
    coder->group_shares = e->group_shares + first / GROUP;
    coder->column_shares = e->column_shares + section * size.columns;
    coder->column_scales = section_start(e, section) + e->map.column_scales;
    coder->streams = e->bytes + e->map.streams;
    coder->stream_starts = starts;
    coder->powers = e->powers + section * size.columns;
    coder->wide_scales = e->wide_scales;
    feedback.row_weights = weights;
    feedback.user = coder;
    return qt_feedback_run(&feedback, loss, err);
}

static qt_status allocate(encoder *e, qt_error *err) {
    qt_matrix_size size = e->objective->size;
    QT_TRY(QT_NEW(&e->arena, e->order, size.rows, err));
    QT_TRY(QT_NEW(&e->arena, e->steps, size.columns, err));
    for (int64_t step = 0; step < size.columns; step++)
        e->steps[e->objective->hessian.order[step]] = step;
    int64_t section_rows = qt_min(SECTION, qt_round_up(size.rows, GROUP));
    QT_TRY(qt_bytes_allocate(&e->targets, (size_t)(section_rows * size.columns) * sizeof(float), err));
    QT_TRY(QT_NEW(&e->arena, e->scales, size.rows, err));
    QT_TRY(QT_NEW(&e->arena, e->group_shares, e->importance.group_count, err));
    QT_TRY(QT_NEW(&e->arena, e->group_importances, e->importance.group_count, err));
    QT_TRY(QT_NEW(&e->arena, e->means, e->map.sections * size.columns, err));
    QT_TRY(QT_NEW(&e->arena, e->powers, e->map.sections * size.columns, err));
    return QT_NEW(&e->arena, e->column_shares, e->map.sections * size.columns, err);
}

static qt_status search(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                        const qt_encoding *encoding, const qt_objective *objective, double *loss,
                        qt_error *err) {
    QT_AUTO(encoder) e = {quantizer, objective, .map = qt_trellis_map_of(encoding, objective->size),
                          .wide_scales = encoding->trellis.wide_scales};
    size_t size = (size_t)(e.map.streams + e.map.stream_bytes);
    QT_TRY(QT_NEW(&dict->arena, e.bytes, size, err));
    QT_TRY(qt_importance_measure(&e.importance, objective, encoding->trellis.centred, err));
    QT_TRY(allocate(&e, err));
    QT_TRY(sort_rows(&e, encoding->trellis.centred, err));
    QT_TRY_AT(choose_scales(&e, encoding->trellis.centred, err), err, "tensor %s", tensor->name);
    qt_rate_problem problem = {
        quantizer->backend, &objective->hessian, e.map.stream_bytes,  e.importance.group_count,
        e.map.sections,     e.group_shares,      e.group_importances, e.powers};
    QT_TRY_AT(qt_choose_column_shares(&problem, e.column_shares, err), err, "tensor %s", tensor->name);
    for (int64_t section = 0; section < e.map.sections; section++)
        QT_TRY(code_section(&e, section, loss, err));
    qt_source part = qt_source_borrowed(e.bytes, size);
    return qt_tensor_set_parts(tensor, encoding, &part, err);
}

// A stack is coded a matrix at a time.
static int64_t split_rows(qt_encoding *encoding, int64_t rows, bool has_statistics) {
    (void)has_statistics;
    int64_t matrices = qt_max(encoding->trellis.matrices, 1);
    encoding->trellis.matrices = 0;
    return rows / matrices;
}

// Only whole rows and columns of zeros stay, and only without means.
static bool keep_zeros(const qt_adaptation *a) {
    return !qt_has_scattered_zeros(&a->summary) && !a->entry->encoding.trellis.centred;
}

static void adapt(const qt_adaptation *a) {
    const qt_value_summary *summary = &a->summary;
    qt_trellis_parameters *trellis = &a->entry->encoding.trellis;
    trellis->wide_scales = summary->least_energy < ROW_SCALE_RANGE * summary->largest_energy ||
                           summary->least_column_power < COLUMN_SCALE_RANGE * summary->largest_column_power;
    // A centred row's error goes with its distance from the mean row, which may be far more than its size.
    bool asked = a->entry->rule && qt_as_trellis(&a->entry->rule->encoding);
    if (!asked && summary->least_energy < QT_SMALL_ROW_SHARE * summary->energy_of_mean)
        trellis->centred = false;
    // Smooth codes are not searched for, but those that the tensor has already stay if they are just what is
    // asked for.
    qt_encoding kept = a->entry->encoding;
    kept.trellis.smooth = true;
    trellis->smooth = !a->entry->budgeted && qt_encodings_equal(&a->tensor->encoding, &kept);
}

const qt_method qt_trellis_method = {
    .operations_per_weight = 12000,
    .with_feedback = search,
    .split_rows = split_rows,
    .decode_rows = qt_trellis_decode_rows,
    .keep_zeros = keep_zeros,
    .adapt = adapt,
    .sorts_columns = true,
    .needs_calibration = true,
};
