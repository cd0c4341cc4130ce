// What codes are chosen for. With E = W - decoded(W) [rows, columns], they are to minimise
//
//     sum over rows r of row_weights[r] * E[r] H E[r]^T
//
// H = mean(x x^T) [columns, columns] is the Hessian of the layer's inputs, as in GPTQ (Frantar et al., 2022),
// and the row weights say how much each output matters; calibration/ measures both. Without statistics H is
// diagonal, and the weights follow from the sizes of W's own rows and columns.
#pragma once

#include "quantize/hessian_factor.h"
#include "quantize/row_chunks.h"

typedef struct qt_objective {
    qt_matrix_size size;
    bool measured;           // it has statistics, and more than an importance matrix
    qt_row_chunks *original; // where this is zero, a method keeps the zero if its encoding can
    const float *matrix;     // corrected for drift; NULL if it is the original, and that is read singly
    const float *row_weights;
    qt_hessian_factor hessian; // its arena is empty if the statistics keep it
    qt_arena arena;
} qt_objective;

// Until the next call.
static inline const float *qt_objective_row(const qt_objective *objective, int64_t row) {
    return objective->matrix ? objective->matrix + row * objective->size.columns
                             : qt_chunk_row(objective->original, row);
}

// Whether the encoding's columns are the tensor's outputs.
static inline bool qt_is_coded_across(const qt_tensor *tensor, const qt_encoding *encoding) {
    int rank = tensor->shape.rank;
    return (tensor->role.input_axes ^ qt_encoding_input_axes(encoding, rank)) == qt_axes_from(0, rank);
}

// Fills a zeroed objective for the current chunk, which it borrows. Without `statistics`, each output's error
// counts against its own size. A chunk that is coded `across` is not read singly.
qt_status qt_objective_make(qt_objective *objective, const qt_quantizer *quantizer, qt_factor_needs needs,
                            qt_row_chunks *chunk, bool across, const qt_layer_statistics *statistics,
                            qt_error *err);
void qt_objective_release(qt_objective *objective);
