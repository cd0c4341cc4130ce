// y[tokens, rows] = x W^T for f32, f16 or bf16 weights, which lie as [panel of 16 rows][column][row] and are
// widened to float32 as they are read. For one token the lanes are a panel's rows, and y[panel] += x[c]
// W[panel][c] streams through the weights once. For more, a block of panels is widened into the packed form
// of gemm.h.
#pragma once

#include "kernels/simd/coded_sums.h"
#include "kernels/simd/gemm.h"

enum { PANEL_VECTORS = QT_CODED_PANEL_ROWS / LANES };

// The rows [first, end) of the weights, which are whole groups or the last, for `count` tokens.
typedef struct float_task {
    const qt_coded *weights;
    int64_t first, end, count;
    const float *x;
    float *y;
} float_task;

typedef enum float_format { PLAIN_F32, PLAIN_F16, PLAIN_BF16 } float_format;

INLINE vec load_floats(const uint8_t *values, int64_t at, const float_format format) {
    const uint16_t *halves = (const uint16_t *)values + at;
    __builtin_prefetch(values + at * (format == PLAIN_F32 ? 4 : 2) + FETCH_DISTANCE);
    return format == PLAIN_F32   ? load((const float *)values + at)
           : format == PLAIN_F16 ? load_f16(halves)
                                 : load_bf16(halves);
}

// Both panels of a group at once, since memory serves several streams faster than one.
INLINE void multiply_one_token(const float_task *p, int64_t row, const float_format format) {
    const qt_coded *w = p->weights;
    const uint8_t *panels = w->data + w->codes + row / QT_CODED_PANEL_ROWS * w->stride;
    vec sums[2][GROUP_VECTORS] = {0};
    for (int64_t column = 0; column < w->columns; column += 2) {
        QT_UNROLL(2)
        for (int i = 0; i < 2; i++) {
            QT_UNROLL(8)
            for (int64_t v = 0; v < GROUP_VECTORS; v++)
                if (column + i < w->columns)
                    sums[i][v] +=
                        p->x[column + i] *
                        load_floats(panels + v / PANEL_VECTORS * w->stride,
                                    (column + i) * QT_CODED_PANEL_ROWS + v % PANEL_VECTORS * LANES, format);
        }
    }
    QT_UNROLL(8)
    for (int64_t v = 0; v < GROUP_VECTORS; v++)
        if (row + v * LANES < p->end)
            store_some(p->y + row + v * LANES, sums[0][v] + sums[1][v], p->end - row - v * LANES);
}

INLINE void multiply_floats_of(const float_task *p, const float_format format, float *panels) {
    const qt_coded *w = p->weights;
    const int64_t first = p->first;
    const int64_t count = p->end - first;
    for (int64_t row = first; p->count == 1 && row < first + count; row += GROUP_ROWS)
        multiply_one_token(p, row, format);
    // With more tokens than one:
    for (int64_t left = 0; p->count > 1 && left < w->columns; left += BLOCK_DEPTH) {
        int64_t depth = qt_min(BLOCK_DEPTH, w->columns - left);
        for (int64_t j = 0; j < qt_round_up(count, TILE_COLUMNS); j += LANES) {
            const uint8_t *from = w->data + w->codes + (first + j) / QT_CODED_PANEL_ROWS * w->stride;
            float *to = panels + j / TILE_COLUMNS * panel_floats(depth) + j % TILE_COLUMNS;
            for (int64_t i = 0; i < depth; i++)
                store(to + i * TILE_COLUMNS,
                      load_floats(from, (left + i) * QT_CODED_PANEL_ROWS + j % QT_CODED_PANEL_ROWS, format));
        }
        multiply(&(qt_gemm){p->count, count, depth, qt_rows(p->x + left, w->columns), .packed_b = panels,
                            .c = p->y + first, .c_stride = w->rows, .accumulate = left > 0},
                 NULL);
    }
}

// `panels` has PACKED_BLOCK_FLOATS, so the task has at most BLOCK_COLUMNS rows.
static void multiply_floats(const float_task *task, float *panels) {
    if (task->weights->bits == 32)
        multiply_floats_of(task, PLAIN_F32, panels);
    else if (task->weights->bf16)
        multiply_floats_of(task, PLAIN_BF16, panels);
    else
        multiply_floats_of(task, PLAIN_F16, panels);
}
