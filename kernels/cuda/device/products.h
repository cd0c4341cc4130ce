// The kernels around a cuBLAS product: converting its operands, decoding coded weights, and its
// epilogue.
//
// bf16 has float32's range, and f16 does not. So each f16 operand is scaled by a power of two, which is
// exact, and the epilogue takes both scales out again. That does the work of loss scaling, for each product
// by itself:
//   e(x) = 14 - floor(log2 max |x|);  sums = f16(2^e(a) a) f16(2^e(b) b)
//   c = relu?(c? + 2^-(e(a) + e(b)) sums + bias?)
// Matrices are [count, rows, width], and a thread takes four neighbours of one row.
#pragma once

#include "kernels/coded/read.h"
#include "kernels/cuda/device/common.h"

// A thread takes four neighbours in a row, so that they share its divisions and one 16-byte access.
typedef struct __attribute__((aligned(16))) float_quad {
    float at[QT_QUAD];
} float_quad;

typedef struct quad_place {
    int64_t matrix, row, column;
    int64_t left; // values from there to the end of the row
} quad_place;

DEVICE quad_place place_of(const qt_matrices *m, int64_t row_quads, int64_t index) {
    int64_t row = index / row_quads;
    int64_t matrix = m->count > 1 ? row / m->rows : 0;
    int64_t column = (index - row * row_quads) * QT_QUAD;
    quad_place place = {matrix, row - matrix * m->rows, column, m->width - column};
    return place;
}

DEVICE int64_t offset_of(const qt_matrices *m, quad_place place) {
    return place.matrix * m->step + place.row * m->stride + place.column;
}

DEVICE bool is_whole_quad(const float *at, int64_t left) {
    return left >= QT_QUAD && (uintptr_t)at % sizeof(float_quad) == 0;
}

// Zeros follow the end of the row.
DEVICE float_quad load_quad(const float *from, int64_t left) {
    if (is_whole_quad(from, left))
        return *(const float_quad *)from;
    float_quad values;
    for (int j = 0; j < QT_QUAD; j++)
        values.at[j] = j < left ? from[j] : 0;
    return values;
}

DEVICE void store_quad(float *to, int64_t left, float_quad values) {
    if (is_whole_quad(to, left)) {
        *(float_quad *)to = values;
        return;
    }
    for (int j = 0; j < QT_QUAD; j++)
        if (j < left)
            to[j] = values.at[j];
}

DEVICE int exponent_of(const float *peak) {
    return peak ? qt_scaling_exponent(*peak) : 0;
}

DEVICE float_quad values_at(const qt_matrices *m, quad_place place) {
    if (m->type == QT_FLOAT32)
        return load_quad((const float *)m->data + offset_of(m, place), place.left);
    const uint16_t *halves = (const uint16_t *)m->data + offset_of(m, place);
    float_quad values;
    for (int j = 0; j < QT_QUAD; j++) {
        uint16_t bits = j < place.left ? halves[j] : 0;
        values.at[j] = m->type == QT_BFLOAT16 ? qt_bf16_to_f32(bits)
                                              : ldexpf(qt_f16_to_f32(bits), -exponent_of(m->peak));
    }
    return values;
}

KERNEL(find_peak, qt_converting) {
    int64_t row_quads = pieces_of(a.from.width, QT_QUAD);
    float peak = 0;
    IN_GRID (i, a.from.count * a.from.rows * row_quads) {
        float_quad values = values_at(&a.from, place_of(&a.from, row_quads, i));
        for (int j = 0; j < QT_QUAD; j++)
            peak = fabsf(values.at[j]) < INFINITY ? fmaxf(peak, fabsf(values.at[j])) : peak;
    }
    peak = block_max(peak);
    if (threadIdx.x == 0)
        raise_to((uint32_t *)a.peak, peak);
}

KERNEL(convert, qt_converting) {
    int64_t row_quads = qt_cast_stride(a.from.width) / QT_QUAD;
    int exponent = exponent_of(a.peak);
    IN_GRID (i, a.from.count * a.from.rows * row_quads) {
        float_quad values = values_at(&a.from, place_of(&a.from, row_quads, i));
        if (a.type == QT_FLOAT32) {
            ((float_quad *)a.to)[i] = values;
            continue;
        }
        uint64_t halves = 0;
        for (int j = 0; j < QT_QUAD; j++)
            halves |= (uint64_t)(a.type == QT_FLOAT16 ? TO_F16(ldexpf(values.at[j], exponent))
                                                      : TO_BF16(values.at[j]))
                      << (16 * j);
        ((uint64_t *)a.to)[i] = halves;
    }
}

DEVICE float_quad sums_at(const qt_finishing *finishing, quad_place place) {
    const float *own = (const float *)finishing->sums.data + offset_of(&finishing->sums, place);
    if (!finishing->columns)
        return load_quad(own, place.left);
    float_quad sums;
    for (int j = 0; j < QT_QUAD; j++)
        sums.at[j] = j < place.left ? own[finishing->columns[place.column + j] - place.column] : 0;
    return sums;
}

KERNEL(finish, qt_finishing) {
    int64_t row_quads = pieces_of(a.sums.width, QT_QUAD);
    int exponent = exponent_of(a.peaks[0]) + exponent_of(a.peaks[1]);
    const float_quad zeros = {{0, 0, 0, 0}};
    IN_GRID (i, a.sums.count * a.sums.rows * row_quads) {
        quad_place place = place_of(&a.sums, row_quads, i);
        float *c = a.c + place.matrix * a.c_step + place.row * a.c_stride + place.column;
        float_quad sums = sums_at(&a, place);
        float_quad earlier = a.accumulate ? load_quad(c, place.left) : zeros;
        float_quad bias = a.bias ? load_quad(a.bias + place.column, place.left) : zeros;
        for (int j = 0; j < QT_QUAD; j++) {
            float sum = (exponent ? ldexpf(sums.at[j], -exponent) : sums.at[j]) + earlier.at[j] + bias.at[j];
            sums.at[j] = a.relu && sum < 0 ? 0 : sum;
        }
        store_quad(c, place.left, sums);
    }
}

KERNEL(transpose, qt_transposing) {
    IN_GRID (i, a.rows * a.columns)
        a.to[i] =
            ((const float *)a.from.data)[i % a.rows * a.from.row_stride + i / a.rows * a.from.column_stride];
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
