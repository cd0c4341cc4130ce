// Rate allocation within a tensor, by reverse water-filling (Cover and Thomas, Elements of Information
// Theory). A tile gets half a bit more for each doubling of its importance, which leaves all with the same
// loss. In quarter bits,
//
//     rate[group, column] = 2 log2(importance[group] * importance[column]) + level
//
// within what a tile can hold. That is a sum of one share for the group and one for the column, which is how
// the file stores it. Bisection finds the level at which the tiles fill the bytes. Error feedback widens
// later columns, so their shares are found again a few times, with the errors that the last round's would
// feed back.
#include "quantize/encodings/trellis/search.h"

#include "base/numbers.h"
#include "base/random.h"
#include "kernels/coded/coded.h"

#include <math.h>
#include <stdlib.h>

enum {
    SHARES = QT_TRELLIS_RATE_SHARES,
    SECTION_GROUPS = QT_TRELLIS_SECTION_ROWS / QT_TRELLIS_GROUP_ROWS,
    BISECTIONS = 56,
    ROUGH_BISECTIONS = 16,
    FEEDBACK_ROUNDS = 2,
    PROBES = 32,  // rows of random residuals, for each section
    HEADROOM = 8, // by which rows' shares exceed their rates, so that columns can go well above the usual
};

static const double WIDEST_LEVEL = 1000; // beyond twice the logarithm of any float

// In quarter bits, up to a constant.
static double ideal_rate(double importance) {
    return 2 * log2(fmax(importance, 1e-100));
}

static uint8_t nearest_share(double share) {
    share = share > 0 ? share : 0;
    return (uint8_t)((share < SHARES - 1 ? share : SHARES - 1) + 0.5);
}

// The level at which typical columns would take the bytes.
static double row_level(const qt_importance *importance, double bytes_per_column) {
    double low = -WIDEST_LEVEL;
    double high = WIDEST_LEVEL;
    for (int i = 0; i < BISECTIONS; i++) {
        double level = (low + high) / 2;
        double bytes = 0;
        for (int64_t group = 0; group < importance->group_count; group++)
            bytes += fmin(fmax(ideal_rate(importance->groups[group]) + level, 0), QT_TRELLIS_MOST_RATE);
        if (bytes < bytes_per_column)
            low = level;
        else
            high = level;
    }
    return high;
}

void qt_choose_row_shares(const qt_importance *importance, int64_t bytes, uint8_t *shares) {
    qt_matrix_size size = importance->objective->size;
    double level = row_level(importance, (double)bytes / (double)size.columns);
    level += fmin(fmax(floor(SHARES - 1 - ideal_rate(importance->groups[0]) - level), 0), HEADROOM);
    for (int64_t i = 0; i < size.rows; i++)
        shares[importance->ranking[i]] =
            nearest_share(ideal_rate(importance->groups[i / QT_TRELLIS_GROUP_ROWS]) + level);
}

// A column of one section, for each share that it might get.
typedef struct section {
    int64_t bytes[SHARES];
    double distortion[SHARES]; // the mean over the groups
    double offset;             // the rate that the groups deserve, less their shares
} section;

static section describe_section(const qt_rate_problem *problem, int64_t index) {
    section found = {0};
    int64_t first = index * SECTION_GROUPS;
    int64_t count = qt_min(SECTION_GROUPS, problem->groups - first);
    double unclamped = 0;
    double all = 0;
    int64_t unclamped_count = 0;
    for (int64_t group = first; group < first + count; group++) {
        int own = problem->group_shares[group];
        double excess = ideal_rate(problem->group_importances[group]) - own;
        bool is_free = own > 0 && own < SHARES - 1;
        all += excess;
        unclamped += is_free ? excess : 0;
        unclamped_count += is_free;
        for (int share = 0; share < SHARES; share++) {
            found.bytes[share] += qt_trellis_tile_rate(own, share);
            found.distortion[share] +=
                qt_trellis_distortion(qt_trellis_tile_rate(own, share)) / (double)count;
        }
    }
    found.offset = unclamped_count ? unclamped / (double)unclamped_count : all / (double)count;
    return found;
}

typedef struct solver {
    const qt_rate_problem *problem;
    section *sections;
    double *powers, *ideals; // [sections, columns]
    double **ranking;        // [columns] of one section's ideals
    uint8_t *shares;
} solver;

static int64_t set_level(const solver *s, double level) {
    int64_t columns = s->problem->hessian->size;
    int64_t bytes = 0;
    for (int64_t index = 0; index < s->problem->sections; index++)
        for (int64_t i = index * columns; i < (index + 1) * columns; i++) {
            uint8_t share = nearest_share(s->ideals[i] + level);
            s->shares[i] = share;
            bytes += s->sections[index].bytes[share];
        }
    return bytes;
}

static int by_falling_ideal(const void *a, const void *b) {
    const double *first = *(double *const *)a;
    const double *second = *(double *const *)b;
    return *first != *second ? (*first < *second) - (*first > *second) : (first > second) - (first < second);
}

// The kernels pad the columns of each share to whole steps. So each step's worth of columns that are nearly
// alike gets one ideal, with just enough between them that the last bytes can be given out singly.
static void even_out_steps(const solver *s, double *ideals) {
    enum { STEP = QT_CODED_STEP_LANES };
    int64_t columns = s->problem->hessian->size;
    for (int64_t i = 0; i < columns; i++)
        s->ranking[i] = ideals + i;
    qsort((void *)s->ranking, (size_t)columns, sizeof *s->ranking, by_falling_ideal);
    for (int64_t first = 0; first + STEP <= columns;) {
        double **step = s->ranking + first;
        bool alike = *step[0] - *step[STEP - 1] <= 1;
        double mean = 0;
        for (int i = 0; i < STEP; i++)
            mean += *step[i] / STEP;
        for (int i = 0; alike && i < STEP; i++)
            *step[i] = mean + 1e-3 * (*step[i] - mean);
        first += alike ? STEP : 1;
    }
}

// False if even the least shares take too much.
static bool fill(const solver *s, bool is_last) {
    int64_t columns = s->problem->hessian->size;
    int64_t count = s->problem->sections * columns;
    // The last term parts columns that are exactly alike.
    for (int64_t i = 0; i < count; i++)
        s->ideals[i] = ideal_rate(s->powers[i] * s->problem->hessian->diagonal[i % columns]) +
                       s->sections[i / columns].offset + 1e-3 * (double)i / (double)count;
    for (int64_t first = 0; is_last && first < count; first += columns)
        even_out_steps(s, s->ideals + first);
    double low = -WIDEST_LEVEL;
    double high = WIDEST_LEVEL;
    for (int i = 0; i < (is_last ? BISECTIONS : ROUGH_BISECTIONS); i++) {
        double level = (low + high) / 2;
        if (set_level(s, level) <= s->problem->bytes)
            low = level;
        else
            high = level;
    }
    return set_level(s, low) <= s->problem->bytes;
}

// A column's targets are its weights plus the errors that are fed back into it. Residuals r feed back
// r - r M^-1, whose power some rows of random signs tell well enough.
static qt_status add_fed_back_errors(const solver *s, int64_t index, float *probes, qt_error *err) {
    const qt_rate_problem *problem = s->problem;
    int64_t columns = problem->hessian->size;
    double *powers = s->powers + index * columns;
    float *residuals = probes + PROBES * columns;
    for (int64_t step = 0; step < columns; step++) {
        double distortion = s->sections[index].distortion[s->shares[index * columns + step]];
        float size = (float)sqrt(powers[step] * distortion);
        uint32_t signs = qt_random_bits(0, (uint32_t)step);
        for (int64_t i = 0; i < PROBES; i++)
            residuals[i * columns + step] = probes[i * columns + step] =
                size * (float)((int)(signs >> i & 1) * 2 - 1);
        powers[step] = problem->powers[index * columns + step];
    }
    QT_TRY(qt_divide_by_factor(problem->hessian, problem->backend, probes, PROBES, err));
    for (int64_t i = 0; i < PROBES * columns; i += columns)
#pragma omp simd
        for (int64_t step = 0; step < columns; step++) {
            double fed = residuals[i + step] - probes[i + step];
            powers[step] += fed * fed / PROBES;
        }
    return QT_OK;
}

qt_status qt_choose_column_shares(const qt_rate_problem *problem, uint8_t *shares, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    int64_t count = problem->sections * problem->hessian->size;
    solver s = {problem, .shares = shares};
    QT_TRY(QT_NEW(&scratch, s.sections, problem->sections, err));
    QT_TRY(QT_NEW(&scratch, s.powers, count, err));
    QT_TRY(QT_NEW(&scratch, s.ideals, count, err));
    QT_TRY(QT_NEW(&scratch, s.ranking, problem->hessian->size, err));
    for (int64_t index = 0; index < problem->sections; index++)
        s.sections[index] = describe_section(problem, index);
    for (int64_t i = 0; i < count; i++)
        s.powers[i] = problem->powers[i];
    float *probes = NULL;
    QT_TRY(QT_NEW(&scratch, probes, 2L * PROBES * problem->hessian->size, err));
    for (int round = 0; problem->hessian->within && round < FEEDBACK_ROUNDS; round++) {
        fill(&s, false);
        for (int64_t index = 0; index < problem->sections; index++)
            QT_TRY(add_fed_back_errors(&s, index, probes, err));
    }
    bool fits = fill(&s, true);
    return fits ? QT_OK : QT_FAIL(err, QT_ERR_NUMERIC, "its rates do not fit its bits; give it more");
}
