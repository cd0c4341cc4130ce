// Builds a Hessian, mean(x x^T), from batches of inputs x [rows, width] in host memory.
#pragma once

#include "kernels/kernels.h"

// sums[width, width] += x^T x, on and below the diagonal; the rest is spoilt
void qt_add_outer_products(qt_backend *backend, const float *x, int64_t rows, int64_t width, float *sums);
// Scales such sums, and fills in the rest.
void qt_finish_hessian(float *sums, int64_t width, double factor);
