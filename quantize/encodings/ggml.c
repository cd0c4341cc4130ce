// The search for llama.cpp's block types, value = scale * code + offset; ckpt/encodings/ggml.h has the
// layouts. Without statistics, every column counts the same and each value takes its nearest level. With
// them, a block's scales are chosen when error feedback reaches it, and a group's factors again when it
// reaches that. The Hessian's D then weighs the columns. An importance matrix does that too, without
// feedback.
#include "base/half.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "quantize/encodings/methods.h"
#include "quantize/row_chunks.h"

#include <math.h>

enum { ROWS_PER_TASK = 16 };

static const float LEAST_F16_STEP = 0x1p-24F;

typedef struct rounding {
    const qt_ggml_type *type;
    const float *values, *importance, *ones;
    int64_t per_row;
    uint8_t *blocks;
} rounding;

static void round_rows(const void *context, int64_t top, int64_t end, int thread) {
    (void)thread;
    const rounding *r = context;
    const qt_ggml_type *type = r->type;
    for (int64_t i = top * r->per_row; i < end * r->per_row; i++) {
        qt_ggml_block block = {0};
        qt_choose_block_scales(type, r->values + i * type->block_values,
                               r->importance ? r->importance + i % r->per_row * type->block_values : r->ones,
                               &block);
        qt_ggml_round(type, r->values + i * type->block_values, 0, type->block_values, &block);
        qt_ggml_pack(type, &block, r->blocks + i * type->block_bytes);
    }
}

// `importance` is of each column; NULL if all count the same.
static qt_status round_matrix(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                              const qt_encoding *encoding, const float *values, const float *importance,
                              qt_error *err) {
    const qt_ggml_type *type = encoding->ggml;
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    int64_t per_row = size.columns / type->block_values;
    size_t bytes = qt_encoding_bytes(encoding, &tensor->shape, tensor->dtype);
    uint8_t *blocks = NULL;
    QT_TRY(QT_NEW(&dict->arena, blocks, bytes, err));
    float ones[QT_GGML_MAX_BLOCK_VALUES];
    for (int i = 0; i < QT_GGML_MAX_BLOCK_VALUES; i++)
        ones[i] = 1;

    qt_parallel_ranges(quantizer->backend->threads, size.rows, ROWS_PER_TASK, round_rows,
                       &(rounding){type, values, importance, ones, per_row, blocks});
    qt_source part = qt_source_borrowed(blocks, bytes);
    return qt_tensor_set_parts(tensor, encoding, &part, err);
}

static qt_status search_plainly(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                const qt_encoding *encoding, const float *values, qt_error *err) {
    return round_matrix(quantizer, dict, tensor, encoding, values, NULL, err);
}

typedef struct coder {
    const qt_ggml_type *type;
    const float *original;
    qt_ggml_block *open; // one for each row
    uint8_t *blocks;
} coder;

static void code_weight(const qt_feedback *feedback, const coder *c, int64_t row, int64_t step) {
    const qt_ggml_type *type = c->type;
    qt_ggml_block *block = &c->open[row];
    int place = (int)(step % type->block_values);
    float *target = &feedback->targets[step * feedback->rows + row];
    float values[QT_GGML_MAX_BLOCK_VALUES];
    const float *original = c->original + row * feedback->hessian->size + step - place;
    int group = place / type->grid->group_values;
    bool opens_group = place % type->grid->group_values == 0;
    int end = place == 0 ? type->block_values : place + (opens_group ? type->grid->group_values : 1);
    for (int64_t i = place; i < end; i++) {
        float value = original[i] != 0 ? target[(i - place) * feedback->rows] : 0;
        value = value > -QT_F16_MAX ? value : -QT_F16_MAX;
        values[i] = value < QT_F16_MAX ? value : QT_F16_MAX;
    }
    if (place == 0)
        qt_choose_block_scales(type, values, feedback->hessian->diagonal + step, block);
    else if (opens_group)
        qt_choose_group_factors(type, values, feedback->hessian->diagonal + step - place, group, block);
    qt_ggml_round(type, values, place, place + 1, block);
    *target -= block->scale_unit * (float)block->scales[group] * (float)block->codes[place] +
               block->offset_unit * (float)block->offsets[group];
    if (place == type->block_values - 1)
        qt_ggml_pack(type, block,
                     c->blocks +
                         (row * feedback->hessian->size + step) / type->block_values * type->block_bytes);
}

typedef struct column {
    const qt_feedback *feedback;
    int64_t step;
} column;

static void code_rows(const void *context, int64_t top, int64_t end, int thread) {
    (void)thread;
    const column *c = context;
    for (int64_t row = top; row < end; row++)
        code_weight(c->feedback, c->feedback->user, row, c->step);
}

static void code_column(const qt_feedback *feedback, int64_t step) {
    qt_parallel_ranges(feedback->quantizer->backend->threads, feedback->rows, ROWS_PER_TASK, code_rows,
                       &(column){feedback, step});
}

static qt_status search_with_feedback(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                      const qt_encoding *encoding, const qt_objective *objective,
                                      double *loss, qt_error *err) {
    if (!objective->measured)
        return round_matrix(quantizer, dict, tensor, encoding, objective->matrix, objective->hessian.diagonal,
                            err);
    QT_AUTO(qt_arena) scratch = {0};
    coder c = {encoding->ggml, .original = objective->original->values};
    size_t bytes = qt_encoding_bytes(encoding, &tensor->shape, tensor->dtype);
    QT_TRY(QT_NEW(&dict->arena, c.blocks, bytes, err));
    QT_TRY(QT_NEW(&scratch, c.open, objective->size.rows, err));
    qt_feedback feedback = {.code = code_column, .user = &c};
    QT_TRY(qt_feed_back_matrix(quantizer, objective, feedback, loss, err));
    qt_source part = qt_source_borrowed(c.blocks, bytes);
    return qt_tensor_set_parts(tensor, encoding, &part, err);
}

static int64_t split_rows(qt_encoding *encoding, int64_t rows, bool has_statistics) {
    (void)encoding, (void)rows;
    return has_statistics ? QT_FEEDBACK_ROWS : QT_SMALL_CHUNKS;
}

static double bits_of(const qt_ggml_type *type) {
    return 8.0 * type->block_bytes / type->block_values;
}

const qt_ggml_type *qt_blocks_with_a_zero(int64_t columns, double bits) {
    const qt_ggml_type *best = NULL;
    double fewest = INFINITY;
    for (const qt_ggml_type *type = qt_ggml_types; type < qt_ggml_types + qt_ggml_type_count; type++) {
        double own = bits_of(type);
        if (type->grid && qt_ggml_has_a_zero(type->grid) && columns % type->block_values == 0 &&
            own >= bits && own < fewest) {
            best = type;
            fewest = own;
        }
    }
    return best;
}

// An offset, or levels that are not even, leave no level at zero. Either is worth about half a bit.
static bool keep_zeros(const qt_adaptation *a) {
    qt_encoding *encoding = &a->entry->encoding;
    if (!qt_ggml_has_a_zero(encoding->ggml->grid))
        encoding->ggml = qt_blocks_with_a_zero(a->summary.size.columns, bits_of(encoding->ggml) + 0.5);
    return true;
}

// A block's scales are f16, whose least step must be a small part of each row. A token's row is this small
// only if the token was never trained.
void qt_adapt_to_blocks(const qt_adaptation *a, const qt_ggml_type *type) {
    const qt_ggml_grid *grid = type->grid;
    float least_peak = LEAST_F16_STEP * (float)(grid->highest_code - grid->lowest_code);
    if (a->summary.least_peak < least_peak && !qt_has_rows_of_tokens(a->tensor))
        *a->entry = (qt_plan_entry){a->entry->rule, .dtype = a->tensor->dtype == QT_F16 ? QT_F16 : QT_BF16};
}

static void adapt(const qt_adaptation *a) {
    qt_adapt_to_blocks(a, a->entry->encoding.ggml);
}

const qt_method qt_ggml_method = {
    .operations_per_weight = 10000,
    .with_feedback = search_with_feedback,
    .plain = search_plainly,
    .split_rows = split_rows,
    .keep_zeros = keep_zeros,
    .adapt = adapt,
};
