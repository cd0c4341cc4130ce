// The search for the codes of `int`. Each block gets a grid from int_grid.h. Without statistics each weight
// is then rounded to nearest (RTN). With them this is GPTQ (Frantar et al., 2022): the weightiest columns go
// first. That order is stored only with act order, whose groups are runs of it, and whose grids are chosen
// again when error feedback reaches them.
#include "ckpt/encodings/int.h"

#include "base/half.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "quantize/encodings/int_grid.h"
#include "quantize/encodings/methods.h"
#include "quantize/ranking.h"
#include "quantize/row_chunks.h"

#include <assert.h>

enum { ROWS_PER_TASK = 8 };

// Its columns lie by place: in the order that makes each group a run, which without act order is their own.
typedef struct coder {
    qt_arena arena;
    int threads;
    qt_encoding encoding; // as it will be stored
    qt_int_levels levels;
    qt_int_blocks blocks;
    const int64_t *columns; // at each place; NULL without act order
    const float *matrix;    // by place
    float *importance;      // by place; or NULL
    qt_int_grid *grids;
    uint8_t *codes; // by column

    // For error feedback.
    const qt_objective *objective;
    int64_t *steps; // of each place
    // [steps, rows], as the targets lie. Until a weight is coded, it says whether that must stay zero.
    uint8_t *step_codes;
    bool *is_final; // of each group; NULL if all grids are chosen beforehand
} coder;

static void coder_release(coder *c) {
    qt_arena_release(&c->arena);
}

static int64_t column_at(const coder *c, int64_t place) {
    return c->columns ? c->columns[place] : place;
}

static float peak_of(const float *values, int64_t count) {
    float peak = 0;
    for (int64_t i = 0; i < count; i++)
        peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
    return peak;
}

// `order` is that of act order's groups.
static qt_status coder_open(coder *c, const qt_quantizer *quantizer, const qt_encoding *encoding,
                            qt_matrix_size size, const float *matrix, const int64_t *order, qt_error *err) {
    const qt_int_parameters *integer = &c->encoding.integer;
    int64_t count = size.rows * size.columns;
    *c = (coder){c->arena, quantizer->backend->threads, *encoding, .matrix = matrix};
    assert(!(qt_int_features(integer) &
             (QT_INT_HAS_TABLE | QT_INT_HAS_FLAT_GROUPS | QT_INT_HAS_CODED_SCALES | QT_INT_HAS_MATRICES)));
    c->levels = qt_int_levels_of(integer, integer->global ? peak_of(matrix, count) : 0);
    c->blocks = qt_int_blocks_of(integer, size);
    QT_TRY(QT_NEW(&c->arena, c->grids, c->blocks.count, err));
    QT_TRY(QT_NEW(&c->arena, c->codes, count, err));
    if (!integer->act_order)
        return QT_OK;
    float *placed = NULL;
    QT_TRY(QT_NEW(&c->arena, placed, count, err));
    for (int64_t start = 0; start < count; start += size.columns)
        for (int64_t place = 0; place < size.columns; place++)
            placed[start + place] = matrix[start + order[place]];
    c->columns = order;
    c->matrix = placed;
    return QT_OK;
}

static void search_some_grids(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const coder *c = context;
    const qt_int_blocks *blocks = &c->blocks;
    qt_matrix_size size = blocks->size;
    for (int64_t i = first; i < end; i++) {
        int64_t top = i / blocks->across * blocks->height;
        int64_t left = i % blocks->across * blocks->width;
        qt_int_block block = {c->matrix + top * size.columns + left, qt_min(blocks->height, size.rows - top),
                              qt_min(blocks->width, size.columns - left), size.columns,
                              c->importance ? c->importance + left : NULL};
        c->grids[i] = qt_search_int_grid(&c->levels, &block);
    }
}

static void search_grids(const coder *c) {
    const qt_int_blocks *blocks = &c->blocks;
    int64_t per_task = blocks->height > 1 ? 1 : ROWS_PER_TASK * blocks->across;
    qt_parallel_ranges(c->threads, blocks->count, per_task, search_some_grids, c);
}

// Chooses the scales' dtype, and rounds the grids to it.
static qt_status settle_grids(coder *c, const qt_tensor *tensor, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_int_parameters *integer = &c->encoding.integer;
    float *sizes = NULL;
    QT_TRY(QT_NEW(&scratch, sizes, c->blocks.count, err));
    for (int64_t i = 0; i < c->blocks.count; i++)
        sizes[i] = fabsf(c->grids[i].offset) > QT_F16_MAX ? fabsf(c->grids[i].offset) : c->grids[i].scale;
    qt_int_widen_scales(integer, c->blocks.size, sizes);
    if (integer->scales == QT_SCALES_F16 && peak_of(sizes, c->blocks.count) > QT_F16_MAX)
        return QT_FAIL(
            err, QT_ERR_NUMERIC,
            "tensor %s: its values are too large for f16 scales; keep it dense with a rule, or use "
            "'scale_dtype: bf16' in a format that has those",
            tensor->name);
    for (int64_t i = 0; i < c->blocks.count; i++)
        c->grids[i] = qt_settle_int_grid(&c->levels, c->grids[i]);
    return QT_OK;
}

static qt_status store(coder *c, qt_state_dict *dict, qt_tensor *tensor, qt_error *err) {
    const qt_int_blocks *blocks = &c->blocks;
    float *scales = NULL;
    float *offsets = NULL;
    uint8_t *zeros = NULL;
    int32_t *groups = NULL;
    QT_TRY(QT_NEW(&c->arena, scales, blocks->count, err));
    QT_TRY(QT_NEW(&c->arena, offsets, blocks->count, err));
    QT_TRY(QT_NEW(&c->arena, zeros, blocks->count, err));
    QT_TRY(QT_NEW(&c->arena, groups, blocks->size.columns, err));
    for (int64_t i = 0; i < blocks->count; i++) {
        scales[i] = c->grids[i].scale;
        offsets[i] = c->grids[i].offset;
        zeros[i] = (uint8_t)c->grids[i].zero;
    }
    for (int64_t place = 0; place < blocks->size.columns; place++)
        groups[column_at(c, place)] = (int32_t)(place / blocks->width);
    qt_int_arrays arrays = {c->codes, zeros, scales, offsets, &c->levels.global, groups};
    return qt_tensor_set_int_arrays(dict, tensor, &c->encoding, &arrays, err);
}

// ---- Without statistics

// Columns of like size then share their scales.
static qt_status rank_by_size(qt_arena *arena, qt_matrix_size size, const float *values, int64_t **order,
                              qt_error *err) {
    double *energies = NULL;
    QT_TRY(QT_NEW(arena, energies, size.columns, err));
    QT_TRY(QT_NEW(arena, *order, size.columns, err));
    for (int64_t start = 0; start < size.rows * size.columns; start += size.columns)
        for (int64_t j = 0; j < size.columns; j++)
            energies[j] += (double)values[start + j] * values[start + j];
    return qt_rank_falling(energies, size.columns, *order, err);
}

static void round_row(const coder *c, int64_t row) {
    int64_t columns = c->blocks.size.columns;
    const qt_int_grid *grid = c->grids + qt_int_first_block(&c->blocks, row);
    for (int64_t left = 0; left < columns; left += c->blocks.width, grid++)
        for (int64_t place = left; place < qt_min(left + c->blocks.width, columns); place++)
            qt_nearest_on_grid(&c->levels, grid, c->matrix[row * columns + place],
                               &c->codes[row * columns + column_at(c, place)]);
}

static void round_rows(const void *context, int64_t top, int64_t end, int thread) {
    (void)thread;

    for (int64_t row = top; row < end; row++)
        round_row(context, row);
}

static qt_status search_plainly(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                const qt_encoding *encoding, const float *values, qt_error *err) {
    QT_AUTO(coder) c = {0};
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    int64_t *order = NULL;
    if (encoding->integer.act_order)
        QT_TRY(rank_by_size(&c.arena, size, values, &order, err));
    QT_TRY(coder_open(&c, quantizer, encoding, size, values, order, err));
    search_grids(&c);
    QT_TRY(settle_grids(&c, tensor, err));
    qt_parallel_ranges(c.threads, size.rows, ROWS_PER_TASK, round_rows, &c);
    return store(&c, dict, tensor, err);
}

// ---- With error feedback

// A pruned weight stays zero.
static float target_at(const qt_feedback *feedback, int64_t row, int64_t place) {
    const coder *c = feedback->user;
    int64_t at = c->steps[place] * feedback->rows + row;
    return c->step_codes[at] ? 0 : feedback->targets[at];
}

// Between `codes` and `step_codes`, in tiles.
static void turn_codes(const coder *c, bool to_steps) {
    enum { TILE = 8 };
    qt_matrix_size size = c->blocks.size;
    for (int64_t top = 0; top < size.rows; top += TILE)
        for (int64_t step = 0; step < size.columns; step++) {
            uint8_t *by_row = c->codes + c->objective->hessian.order[step];
            uint8_t *by_step = c->step_codes + step * size.rows;
            for (int64_t row = top; row < qt_min(top + TILE, size.rows); row++)
                if (to_steps)
                    by_step[row] = by_row[row * size.columns];
                else
                    by_row[row * size.columns] = by_step[row];
        }
}

static qt_status mark_zeros(coder *c, qt_error *err) {
    int64_t count = c->blocks.size.rows * c->blocks.size.columns;
    QT_TRY(QT_NEW(&c->arena, c->step_codes, count, err));
    if (c->encoding.integer.offsets)
        return QT_OK;
    const float *original = c->objective->original->values;
    uint8_t *marks = c->codes;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        marks[i] = original[i] == 0;
    turn_codes(c, true);
    return QT_OK;
}

typedef struct open_group {
    const qt_feedback *feedback;
    int64_t group;
} open_group;

static void search_group_in_rows(const void *context, int64_t top, int64_t end, int thread) {
    (void)thread;
    const open_group *open = context;
    const qt_feedback *feedback = open->feedback;
    const coder *c = feedback->user;
    int64_t left = open->group * c->blocks.width;
    int64_t count = qt_min(c->blocks.width, c->blocks.size.columns - left);
    for (int64_t row = top; row < end; row++) {
        float targets[QT_PANEL_STEPS];
        for (int64_t i = 0; i < count; i++)
            targets[i] = target_at(feedback, row, left + i);
        qt_int_block block = {targets, 1, count, count, c->importance ? c->importance + left : NULL};
        c->grids[row * c->blocks.across + open->group] =
            qt_settle_int_grid(&c->levels, qt_search_int_grid(&c->levels, &block));
    }
}

static void code_column(const qt_feedback *feedback, int64_t step) {
    const coder *c = feedback->user;
    int64_t column = feedback->hessian->order[step];
    int64_t place = c->columns ? step : column;
    int64_t group = place / c->blocks.width;
    if (c->is_final && !c->is_final[group]) {
        qt_parallel_ranges(c->threads, feedback->rows, ROWS_PER_TASK, search_group_in_rows,
                           &(open_group){feedback, group});
        c->is_final[group] = true;
    }
    float *targets = feedback->targets + step * feedback->rows;
    uint8_t *codes = c->step_codes + step * feedback->rows;
    const qt_int_grid *grid = c->grids + group;
    for (int64_t top = 0; top < feedback->rows; top += c->blocks.height, grid += c->blocks.across)
        for (int64_t row = top; row < qt_min(top + c->blocks.height, feedback->rows); row++)
            targets[row] -= qt_nearest_on_grid(&c->levels, grid, codes[row] ? 0 : targets[row], &codes[row]);
}

// The residual of a step counts by its entry of D. Only their ratios matter, which are kept within f32's
// sums.
static qt_status weigh_places(coder *c, qt_error *err) {
    const qt_hessian_factor *hessian = &c->objective->hessian;
    QT_TRY(QT_NEW(&c->arena, c->steps, hessian->size, err));
    QT_TRY(QT_NEW(&c->arena, c->importance, hessian->size, err));
    float largest = peak_of(hessian->diagonal, hessian->size);
    for (int64_t step = 0; step < hessian->size; step++) {
        int64_t place = c->columns ? step : hessian->order[step];
        c->steps[place] = step;
        c->importance[place] = fmaxf(hessian->diagonal[step] / largest, 0x1p-40F);
    }
    return QT_OK;
}

static qt_status search_with_feedback(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                      const qt_encoding *encoding, const qt_objective *objective,
                                      double *loss, qt_error *err) {
    QT_AUTO(coder) c = {0};
    QT_TRY(coder_open(&c, quantizer, encoding, objective->size, objective->matrix, objective->hessian.order,
                      err));
    c.objective = objective;
    QT_TRY(weigh_places(&c, err));
    QT_TRY(mark_zeros(&c, err));
    search_grids(&c);
    QT_TRY(settle_grids(&c, tensor, err));
    if (encoding->integer.act_order && objective->hessian.within && c.blocks.height == 1 &&
        c.blocks.width <= QT_PANEL_STEPS)
        QT_TRY(QT_NEW(&c.arena, c.is_final, c.blocks.across, err));
    qt_feedback feedback = {.code = code_column, .user = &c};
    QT_TRY(qt_feed_back_matrix(quantizer, objective, feedback, loss, err));
    turn_codes(&c, false);
    return store(&c, dict, tensor, err);
}

// ---- The row

// Rows can be coded apart where they share nothing.
static int64_t split_rows(qt_encoding *encoding, int64_t rows, bool has_statistics) {
    const unsigned shared = QT_INT_HAS_BLOCK_ROWS | QT_INT_HAS_ACT_ORDER | QT_INT_HAS_GLOBAL;
    bool are_apart =
        encoding->integer.scope != QT_INT_PER_TENSOR && !(qt_int_features(&encoding->integer) & shared);
    return !are_apart ? rows : has_statistics ? QT_FEEDBACK_ROWS : QT_SMALL_CHUNKS;
}

// Only a grid with an offset has no level at zero.
static bool keep_zeros(const qt_adaptation *a) {
    a->entry->encoding.integer.offsets = false;
    return true;
}

// The search may choose half the scale that spans a row.
bool qt_int_needs_f32_scales(const qt_value_summary *summary, int bits) {
    return ldexpf(summary->least_peak, -bits) < QT_INT_LEAST_F16_SCALE;
}

// About log2 of twice the largest level.
static int reach_in_bits(const qt_int_parameters *integer) {
    qt_int_levels levels = qt_int_levels_of(integer, 0);
    return levels.are_floats ? ilogbf(levels.floats.largest) + 2 : integer->bits;
}

static void adapt(const qt_adaptation *a) {
    qt_encoding *encoding = &a->entry->encoding;
    int bits = encoding->integer.bits;
    if (encoding->integer.scope == QT_INT_PER_TENSOR || encoding->integer.scales != QT_SCALES_F16 ||
        encoding->integer.keeps_scale_type ||
        !qt_int_needs_f32_scales(&a->summary, reach_in_bits(&encoding->integer)))
        return;
    const qt_ggml_type *type = a->for_gguf ? qt_blocks_with_a_zero(a->summary.size.columns, bits) : NULL;
    if (type)
        *encoding = qt_blocks_along(type, encoding);
    else
        encoding->integer.scales = QT_SCALES_F32;
}

const qt_method qt_int_method = {
    .operations_per_weight = 3500,
    .with_feedback = search_with_feedback,
    .plain = search_plainly,
    .split_rows = split_rows,
    .keep_zeros = keep_zeros,
    .adapt = adapt,
    .sorts_columns = true,
};
