// Sums, and the norms that are made of them. A warp takes a row of a norm.
#pragma once

#include "kernels/cuda/device/common.h"
#include "kernels/shared/batch_norm.h"

KERNEL(sum_columns, qt_column_sums) {
    IN_GRID (i, pieces_of(a.rows, a.run_rows) * a.width) {
        int64_t first = i / a.width * a.run_rows;
        int64_t at = first * a.width + i % a.width;
        float sum = 0;
        for (int64_t row = first; row < least_of(first + a.run_rows, a.rows); row++, at += a.width)
            sum += a.normalised ? a.x[at] * (a.normalised[at] - a.moments[2 * row]) * a.moments[2 * row + 1]
                                : a.x[at];
        a.sums[i] = a.accumulate ? a.sums[i] + sum : sum;
    }
}

KERNEL(total, qt_totalling) {
    float sum = 0;
    IN_GRID (i, a.count)
        sum += a.squares ? a.x[i] * a.x[i] : a.x[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        a.sums[blockIdx.x] = sum;
}

DEVICE float gain_at(const qt_norm *norm, int64_t column) {
    return norm->gain_offset + norm->gain[column];
}

KERNEL(norm, qt_norm) {
    int64_t row = WARP;
    if (row >= a.rows)
        return;
    qt_dropout_mask dropout = qt_mask_of(a.dropout);
    int64_t at = row * a.width;
    float mean = 0;
    IN_WARP (j, a.width) {
        a.sum[at + j] = a.x[at + j] * keep(dropout, at + j) + (a.residual ? a.residual[at + j] : 0);
        mean += a.sum[at + j];
    }
    if (!a.gain)
        return;
    mean = a.rms ? 0 : warp_sum(mean) / (float)a.width;
    float squares = 0;
    IN_WARP (j, a.width)
        squares += (a.sum[at + j] - mean) * (a.sum[at + j] - mean);
    float inverse = 1 / sqrtf(warp_sum(squares) / (float)a.width + a.epsilon);
    IN_WARP (j, a.width)
        a.y[at + j] = gain_at(&a, j) * (a.sum[at + j] - mean) * inverse + (a.bias ? a.bias[j] : 0);
    if (LANE < 2)
        a.moments[2 * row + LANE] = LANE ? inverse : mean;
}

// With z the normalised row and g = gain * dy:  d sum = (g - mean(g) - z mean(g z)) / deviation
DEVICE void normalise_row_backward(const qt_norm *norm, int64_t row, float *dy) {
    const float *sum = norm->sum + row * norm->width;
    float mean = norm->moments[2 * row];
    float inverse = norm->moments[2 * row + 1];
    float along_ones = 0;
    float along_z = 0;
    IN_WARP (j, norm->width) {
        along_ones += gain_at(norm, j) * dy[j];
        along_z += gain_at(norm, j) * dy[j] * (sum[j] - mean) * inverse;
    }
    along_ones = norm->rms ? 0 : warp_sum(along_ones) / (float)norm->width;
    along_z = warp_sum(along_z) / (float)norm->width;
    IN_WARP (j, norm->width)
        dy[j] = (gain_at(norm, j) * dy[j] - along_ones - (sum[j] - mean) * inverse * along_z) * inverse;
}

KERNEL(norm_backward, qt_norm_backward) {
    if (WARP >= a.norm.rows)
        return;
    int64_t at = WARP * a.norm.width;
    if (a.norm.gain)
        normalise_row_backward(&a.norm, WARP, a.gradients.y + at);
    qt_dropout_mask dropout = qt_mask_of(a.norm.dropout);
    if (!a.gradients.x)
        return;
    IN_WARP (j, a.norm.width)
        a.gradients.x[at + j] = a.gradients.y[at + j] * keep(dropout, at + j);
}

KERNEL(batch_norm, qt_batch_norm) {
    IN_GRID (column, a.width)
        qt_batch_norm_column(&a, column);
}

KERNEL(batch_norm_backward, qt_batch_norm) {
    IN_GRID (column, a.width)
        qt_batch_norm_column_backward(&a, column);
}
