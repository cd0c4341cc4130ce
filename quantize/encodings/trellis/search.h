// The steps of the search for trellis codes, which trellis.c describes and takes in turn. A budget's forecast
// uses the first.
#pragma once

#include "ckpt/encodings/trellis.h"
#include "quantize/error_feedback.h"

// ---- importance.c

// A matrix times `unit`, which brings its values below 1, less its means.
typedef struct qt_importance {
    const qt_objective *objective;
    float unit;
    float *means;          // [columns]; zeros unless it is centred
    double *column_powers; // mean squares
    double *inverse_powers;
    double *row_energies; // mean squares, once each column is divided by its root mean square
    int64_t *ranking;     // rows by falling weight * energy
    int64_t group_count;
    double *groups; // weight * energy of each 32 rows of `ranking`, as their rotation evens it out
    qt_arena arena;
} qt_importance;

qt_status qt_importance_measure(qt_importance *found, const qt_objective *objective, bool centred,
                                qt_error *err);
void qt_importance_release(qt_importance *found);

// The mean of some rows, or of all if `rows` is NULL.
void qt_mean_of_rows(const qt_importance *found, const int64_t *rows, int64_t count, float *means);
double qt_row_energy(const qt_importance *found, int64_t row, const float *means);

// Of a group, from the root of weight * energy for each of its rows.
double qt_group_importance(const qt_objective *objective, const double *roots, int64_t count);

// The squared error of a tile at `rate`, over its power.
double qt_trellis_distortion(double rate);

// ---- rates.c

// A share for each row, such that `bytes` suit columns' shares in the middle of their range.
void qt_choose_row_shares(const qt_importance *importance, int64_t bytes, uint8_t *shares);

typedef struct qt_rate_problem {
    qt_backend *backend;
    const qt_hessian_factor *hessian;
    int64_t bytes, groups, sections;
    const uint8_t *group_shares;
    const double *group_importances;
    const double *powers; // [sections, columns] by step: the mean square of the scaled weights
} qt_rate_problem;

// `shares` is [sections, columns], by step. The tiles take as many of the bytes as they can.
qt_status qt_choose_column_shares(const qt_rate_problem *problem, uint8_t *shares, qt_error *err);

// ---- posing.c

// Smooth codes are never searched for.
static inline const qt_trellis_rate *qt_searched_rates(void) {
    return qt_trellis_rates(&(qt_trellis_parameters){0});
}

// A search with the codes of the rates up to that one, and as yet no rings.
qt_viterbi qt_trellis_search_up_to(int rate);
// After that call. `scale` includes the rate's gain, and `before` is the rate of the tile before in the ring.
void qt_pose_tile(const float *targets, float scale, int rate, int before, qt_viterbi_weight *weights);

// ---- column.c

enum { QT_SECTION_BANDS = QT_TRELLIS_SECTION_ROWS / QT_TRELLIS_BAND_ROWS };

typedef struct qt_section_coder {
    const uint8_t *group_shares;  // of the section's groups
    const uint8_t *column_shares; // by step
    uint8_t *column_scales;       // written, by column
    uint8_t *streams;             // zeroed, and written
    const int64_t *stream_starts; // [bands, columns] by column
    const double *powers;         // by step
    bool wide_scales;
    // Work space.
    int32_t offsets[QT_SECTION_BANDS + 1];
    qt_viterbi_weight weights[QT_TRELLIS_SECTION_ROWS];
    int32_t windows[QT_TRELLIS_SECTION_ROWS];
} qt_section_coder;

// The feedback's `user` is a qt_section_coder, and its rows are whole groups, scaled and rotated.
qt_column_coder qt_code_trellis_column;
