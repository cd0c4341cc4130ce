#pragma once

#include "base/numbers.h"

// to[columns, rows] = the transpose of from[rows, columns]
static inline void qt_transpose(const float *from, int64_t rows, int64_t columns, float *to) {
    enum { TILE = 16 };
    for (int64_t top = 0; top < rows; top += TILE)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = top; row < qt_min(top + TILE, rows); row++)
                to[column * rows + row] = from[row * columns + column];
}
