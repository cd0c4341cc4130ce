// The search for an encoding's codes, as a row of a table. A file of this folder defines each, and
// quantize/tensor.c lists them. How the codes are stored is another row, in ckpt/encodings/.
#pragma once

#include "ckpt/encodings/ggml.h"
#include "ckpt/encodings/trellis.h"
#include "quantize/error_feedback.h"
#include "quantize/value_summary.h"
#include "regexes/plan.h"

// Both give `tensor` its codes, in memory that `dict` owns. It is a plain [rows, columns] matrix, whatever
// the axes of the tensor that it came from. The first has no data to go by, and `values` are finite.
typedef qt_status qt_plain_search(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                  const qt_encoding *encoding, const float *values, qt_error *err);
// This one adds the objective's loss to `loss`.
typedef qt_status qt_feedback_search(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                     const qt_encoding *encoding, const qt_objective *objective, double *loss,
                                     qt_error *err);

// One tensor's entry in a plan, while it is adapted to the tensor's values.
typedef struct qt_adaptation {
    qt_tensor *tensor;
    qt_plan_entry *entry;
    bool for_gguf; // which holds block types, and no integers with f32 scales
    qt_value_summary summary;
} qt_adaptation;

typedef struct qt_method {
    qt_feedback_search *with_feedback;

    // ---- All the rest may be left out.

    qt_plain_search *plain; // faster, where there are no statistics
    // False if the plain search must serve even where there are.
    bool (*takes_statistics)(const qt_encoding *encoding);
    // How many of the matrix's rows to code at a time, as qt_row_chunks_open() takes it; else all. It turns
    // the encoding into that of one chunk.
    int64_t (*split_rows)(qt_encoding *encoding, int64_t rows, bool has_statistics);
    // How many neighbouring columns it codes at once; else 1.
    int64_t (*joint_columns)(const qt_encoding *encoding);
    // Decodes what it has coded, row by row. A method that has this reads its objective only by
    // qt_objective_row(), so that the matrix is never held whole.
    qt_status (*decode_rows)(const qt_encoding *encoding, qt_matrix_size size, const uint8_t *bytes,
                             qt_row_reader *read, void *user, qt_error *err);
    // Whether a pruned tensor's zeros will stay, for which it may change the entry; else they would not.
    bool (*keep_zeros)(const qt_adaptation *a);
    // Changes the entry where small rows or extreme values would come to harm, perhaps to another encoding.
    void (*adapt)(const qt_adaptation *a);
    bool sorts_columns;        // they can be coded in any order, so the weightiest go first
    int operations_per_weight; // of a matrix product that takes as long as its search; see effort.h
    bool needs_calibration;    // it gains so much that a run without is worth a notice
} qt_method;

extern const qt_method qt_pq_method, qt_int_method, qt_ggml_method, qt_trellis_method;

// That of a dense encoding is empty.
const qt_method *qt_method_of(const qt_encoding *encoding);

qt_factor_needs qt_factor_needs_of(const qt_encoding *encoding);

// ---- What the methods take from one another

qt_plain_search qt_quantize_pq;
qt_feedback_search qt_quantize_pq_with_feedback;

// The block type of the fewest bits, and at least `bits`, that fits and has a level at zero; or NULL.
const qt_ggml_type *qt_blocks_with_a_zero(int64_t columns, double bits);
// Leaves the tensor dense if a row is too small for the type's scales.
void qt_adapt_to_blocks(const qt_adaptation *a, const qt_ggml_type *type);
bool qt_int_needs_f32_scales(const qt_value_summary *summary, int bits);

// A row is small if its mean square is below this share of the usual one. One codebook gives a row of a
// quarter of the usual size about ten times the usual error.
#define QT_SMALL_ROW_SHARE (1.0 / 16)

static inline bool qt_has_rows_of_tokens(const qt_tensor *tensor) {
    return tensor->role.kind == QT_ROLE_TOKEN_TABLE || tensor->role.kind == QT_ROLE_OUTPUT_LAYER;
}

// Sets all of `block` but its codes, for the least sum of importance[i] * error[i]^2 under rounding to the
// nearest level. The type must have a `grid`. Values lie within the range of f16; importance is positive.
void qt_choose_block_scales(const qt_ggml_type *type, const float *values, const float *importance,
                            qt_ggml_block *block);
// Chooses one group's factors again, for values that have changed since. The block's units stay.
void qt_choose_group_factors(const qt_ggml_type *type, const float *values, const float *importance,
                             int index, qt_ggml_block *block);
