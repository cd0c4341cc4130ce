// Error feedback, as in GPTQ (Frantar et al., 2022), in the form that QuIP (Chee et al., 2023) calls LDLQ.
// The columns of W [rows, columns] are coded one at a time, and each one's residual is spread over the
// columns still to come, so as to minimise the objective of objective.h. With hessian_factor.h's K, U and D,
//
//     target[j] = W[j] + sum over the steps i of earlier panels of (decoded[i] - W[i]) * K[i, j]
//                      + sum over the earlier steps i of its own panel of residual[i] * U[i, j]
//     residual[j] = target[j] - decoded[j]        decoded[j] = decoded(codes(target[j]))
//
// and the loss is the sum of row_weights[r] * D[j] * residual[r, j]^2. An encoding supplies only codes().
#pragma once

#include "quantize/objective.h"

typedef struct qt_feedback qt_feedback;

// Codes the column of `step`, and subtracts the values that it chose from that column's targets. It may read
// later targets too. Where the step is a multiple of 2^k times the joint columns within its panel, so many
// have had all feedback so far. Others may lack some.
typedef void qt_column_coder(const qt_feedback *feedback, int64_t step);

struct qt_feedback {
    const qt_quantizer *quantizer;
    const qt_hessian_factor *hessian;
    int64_t rows;
    const float *row_weights;
    float *targets; // [columns, rows] by step: W, which is spoilt
    qt_column_coder *code;
    void *user;
};

// So many rows are enough to keep its products fast, where rows can be coded apart.
enum { QT_FEEDBACK_ROWS = 1024 };

// Adds to `loss`.
qt_status qt_feedback_run(const qt_feedback *feedback, double *loss, qt_error *err);

// The same over all of an objective's matrix. `feedback` needs only its `code` and `user`.
qt_status qt_feed_back_matrix(const qt_quantizer *quantizer, const qt_objective *objective,
                              qt_feedback feedback, double *loss, qt_error *err);
