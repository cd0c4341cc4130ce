// Spreads a tensor's bytes over its tiles by reverse water-filling: a tile gets half a bit more for each
// doubling of its importance, which leaves all with the same loss.
#pragma once

#include "quantize/trellis/importance.h"

// A share for each row, such that `bytes` suit columns' shares in the middle of their range.
void qt_choose_row_shares(const qt_importance *importance, int64_t bytes, uint8_t *shares);

typedef struct qt_rate_problem {
    const qt_input_metric *inputs;
    int64_t bytes, groups, sections;
    const uint8_t *group_shares;
    const double *group_importances;
    const double *powers; // [sections, columns] by step: the mean square of the scaled weights
} qt_rate_problem;

// `shares` is [sections, columns], by step. The tiles take as many of the bytes as they can.
qt_status qt_choose_column_shares(const qt_rate_problem *problem, uint8_t *shares, qt_error *err);
