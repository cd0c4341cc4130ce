// The values that one block of `int` can take, and the search for those that suit its weights best.
#pragma once

#include "ckpt/encodings/int.h"
#include "ckpt/minifloat.h"

// What all blocks of a matrix share.
typedef struct qt_int_levels {
    const qt_int_parameters *integer;
    bool are_floats;
    qt_minifloat floats;
    int top;      // the largest code
    float global; // 1 if there is none
} qt_int_levels;

// `peak` is the matrix's largest |w|, from which the global factor follows.
qt_int_levels qt_int_levels_of(const qt_int_parameters *integer, float peak);

// The weights that share a scale.
typedef struct qt_int_block {
    const float *values;
    int64_t rows, columns, stride;
    const float *importance; // of each column's squared error; or NULL
} qt_int_block;

typedef struct qt_int_grid {
    float scale, step, offset; // as in the formula of int.h
    int zero;
} qt_int_grid;

// For the least squared error under rounding to nearest. A scale of 16 or 32 bits is not yet rounded, so that
// the caller can still choose its dtype.
qt_int_grid qt_search_int_grid(const qt_int_levels *levels, const qt_int_block *block);
// As it will be stored.
qt_int_grid qt_settle_int_grid(const qt_int_levels *levels, qt_int_grid grid);

// The nearest value of a settled grid, and its code.
static inline float qt_nearest_on_grid(const qt_int_levels *levels, const qt_int_grid *grid, float value,
                                       uint8_t *code) {
    float level = grid->step != 0 ? (value - grid->offset) / grid->step : 0;
    if (levels->are_floats) {
        level = qt_minifloat_round(&levels->floats, level);
        *code = qt_minifloat_code(&levels->floats, level);
    } else {
        const float rounder = 0x1.8p23F; // adding it drops the fraction
        level = level > (float)-grid->zero ? level : (float)-grid->zero;
        level = level < (float)(levels->top - grid->zero) ? level : (float)(levels->top - grid->zero);
        level = (level + rounder) - rounder;
        *code = (uint8_t)((int)level + grid->zero);
    }
    return grid->step * level + grid->offset;
}
