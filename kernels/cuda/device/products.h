// What comes before and after a cuBLAS product.
#pragma once

#include "kernels/coded/read.h"
#include "kernels/cuda/device/common.h"

DEVICE const float *row_of(const qt_matrices *m, int64_t row) {
    return m->data + row / m->rows * m->step + row % m->rows * m->stride;
}

// The exponent that brings a peak into [2^14, 2^15).
DEVICE int shift_for(uint32_t peak) {
    return peak ? 141 - (int)(peak >> 23) : 0;
}

KERNEL(find_peak, qt_narrowing) {
    float peak = 0;
    IN_GRID (i, a.from.count * a.from.rows * a.from.width) {
        float magnitude = fabsf(row_of(&a.from, i / a.from.width)[i % a.from.width]);
        peak = magnitude > peak && magnitude < INFINITY ? magnitude : peak;
    }
    raise_to(a.peak, peak);
}

// Four values to a thread, and one store.
KERNEL(narrow, qt_narrowing) {
    int64_t quads = a.to_stride / 4;
    int shift = a.peak ? shift_for(*a.peak) : 0;
    IN_GRID (i, a.from.count * a.from.rows * quads) {
        const float *row = row_of(&a.from, i / quads);
        int64_t first = i % quads * 4;
        uint64_t halves = 0;
        for (int j = 0; j < 4; j++) {
            float value = first + j < a.from.width ? row[first + j] : 0;
            halves |= (uint64_t)(a.peak ? TO_F16(ldexpf(value, shift)) : TO_BF16(value)) << (16 * j);
        }
        ((uint64_t *)a.to)[i] = halves;
    }
}

KERNEL(finish, qt_finishing) {
    int shift = a.peaks ? shift_for(a.peaks[0]) + shift_for(a.peaks[1]) : 0;
    IN_GRID (i, a.sums.count * a.sums.rows * a.sums.width) {
        int64_t row = i / a.sums.width;
        int64_t column = i % a.sums.width;
        float *c = a.c + row / a.sums.rows * a.c_step + row % a.sums.rows * a.c_stride + column;
        float sum = row_of(&a.sums, row)[a.columns ? a.columns[column] : column];
        sum = (shift ? ldexpf(sum, -shift) : sum) + (a.accumulate ? *c : 0) + (a.bias ? a.bias[column] : 0);
        *c = a.relu && sum < 0 ? 0 : sum;
    }
}

KERNEL(transpose, qt_transposing) {
    IN_GRID (i, a.rows * a.columns)
        a.to[i] = a.from.data[i % a.rows * a.from.row_stride + i / a.rows * a.from.column_stride];
}

KERNEL(decode, qt_decoding) {
    int64_t places = a.groups * QT_CODED_GROUP_ROWS;
    if (a.weights.kind != QT_CODED_TRELLIS) {
        IN_GRID (i, a.weights.columns * places)
            a.out[i] =
                qt_coded_weight(&a.weights, a.first_group * QT_CODED_GROUP_ROWS + i % places, i / places);
        return;
    }
    IN_GRID (i, a.weights.columns * a.groups) {
        float tile[QT_CODED_GROUP_ROWS];
        qt_coded_tile(&a.weights, a.first_group + i % a.groups, i / a.groups, tile);
        for (int row = 0; row < QT_CODED_GROUP_ROWS; row++)
            a.out[i * QT_CODED_GROUP_ROWS + row] = tile[row];
    }
}

KERNEL(coded_gather, qt_coded_lookup) {
    int64_t width = a.table.columns;
    IN_GRID (i, a.count * width)
        a.rows[i] =
            (a.accumulate ? a.rows[i] : 0) + a.scale * qt_coded_at(&a.table, a.ids[i / width], i % width);
}
