// Chooses the codes of one tensor.
#pragma once

#include "base/reporter.h"
#include "ckpt/state_dict.h"
#include "kernels/kernels.h"

#define QT_USUAL_MEMORY ((size_t)2 << 30)

typedef struct qt_quantizer {
    qt_backend *backend; // on host memory
    uint64_t seed;       // a tensor's codes follow from it, the tensor's name and its values
    const qt_reporter *reporter;
    // Calibration takes up to that much memory where it saves time, and keeps further activations in that
    // folder. Neither changes a result.
    size_t memory;
    const char *folder;
} qt_quantizer;

typedef struct qt_hessian_factor qt_hessian_factor;

// What calibration has learned about one layer, as its encoding sees the matrix. With errors E[r] in its
// rows, the model's predictions move by about half the sum of row_weights[r] * E[r] H E[r]^T, in nats of KL.
typedef struct qt_layer_statistics {
    const float *hessian; // H [columns, columns]: the mean of x x^T over the inputs x, up to the diagonal
    double samples;       // how many evenly weighted inputs that is worth
    const float *row_weights;
    // [rows, columns], or NULL: what each half of the data adds to the mean of d x^T, where d is how far the
    // layer's output would still be from the dense model's if its own weights were exact.
    const float *drift[2];
    // In place of all the above, from an importance matrix: the diagonal of H, [matrices, columns], for each
    // of the matrices of a stack.
    const float *importance;
    int64_t matrices;
    bool drift_of_inputs; // the drifts are [columns, columns], with d as the inputs' own, and lack a factor W
    // Optional: where the Hessian's factor is kept, for the next layer that has it. See hessian_factor.h.
    qt_hessian_factor *factor;
} qt_layer_statistics;

typedef struct qt_tensor_loss {
    double error;       // squared error over squared norm
    double expected_kl; // the KL that the statistics predict, in nats; 0 without statistics
} qt_tensor_loss;

// Both change an untied tensor of `dict` whose values are finite. `statistics` may be NULL.
qt_status qt_quantize_tensor(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                             const qt_encoding *encoding, const qt_layer_statistics *statistics,
                             qt_tensor_loss *loss, qt_error *err);
qt_status qt_cast_tensor(qt_state_dict *dict, qt_tensor *tensor, qt_dtype dtype, double *error,
                         qt_error *err);
