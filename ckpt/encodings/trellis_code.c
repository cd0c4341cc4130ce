// The fixed parts of the trellis encoding: values, scales, the order of rows and their rotation.
#include "base/bit_packing.h"
#include "ckpt/encodings/trellis.h"

#include <math.h>
#include <pthread.h>

enum { RATES = QT_TRELLIS_MOST_RATE + 1, MOST_BYTE_RATE = 20, SMOOTH_MULTIPLIER = 1591 };

// From the least rate up: of all odd multipliers, the one with the least error on Gaussian samples, and then
// its best gain in thousandths.
static const struct {
    uint16_t multiplier, gain;
} BEST[RATES - QT_TRELLIS_LEAST_RATE] = {
    {1773, 697},  {1883, 799},  {1961, 906},  {1875, 973},  {1889, 1006}, {1709, 1012}, {1061, 1012},
    {1063, 1028}, {1061, 1043}, {1143, 1056}, {1529, 1069}, {525, 1081},  {525, 1114},  {535, 1127},
    {265, 1140},  {263, 1154},  {245, 1208},  {495, 1204},  {1407, 1239}, {125, 1256},  {119, 1293},
    {761, 1311},  {269, 1350},  {1385, 1350}, {1335, 1370}, {1335, 1392}, {1355, 1394}, {665, 1416},
    {1245, 1440}, {639, 1444},  {1579, 1470}};

static struct {
    qt_trellis_rate rates[2][RATES]; // by `smooth`
    float curves[2][QT_TRELLIS_WINDOWS];
} tables;

static void fill_tables(void) {
    for (int rate = QT_TRELLIS_LEAST_RATE; rate < RATES; rate++) {
        tables.rates[0][rate] =
            (qt_trellis_rate){(float)(BEST[rate - QT_TRELLIS_LEAST_RATE].gain / 1000.0),
                              BEST[rate - QT_TRELLIS_LEAST_RATE].multiplier, rate <= MOST_BYTE_RATE};
        // An ideal code's values are narrower than the weights by its error; a finite one does better a
        // little wider.
        double gain = sqrt(1 - exp2(-rate / 2.0)) * (1.04 + 0.0004 * rate * rate);
        tables.rates[1][rate] = (qt_trellis_rate){(float)gain, SMOOTH_MULTIPLIER, false};
    }
    for (int bytes = 0; bytes < 2; bytes++)
        for (uint32_t hash = 0; hash < QT_TRELLIS_WINDOWS; hash++)
            tables.curves[bytes][hash] = (float)qt_trellis_curve(bytes, hash);
}

static void prepare_tables(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
}

const qt_trellis_rate *qt_trellis_rates(const qt_trellis_parameters *trellis) {
    prepare_tables();
    return tables.rates[trellis->smooth];
}

const float *qt_trellis_curve_values(bool bytes) {
    prepare_tables();
    return tables.curves[bytes];
}

static double steps_per_octave(bool wide) {
    return wide ? 3 : 16;
}

float qt_trellis_scale(uint8_t code, bool wide) {
    return code ? (float)exp2((code - UINT8_MAX) / steps_per_octave(wide)) : 0;
}

uint8_t qt_trellis_scale_code(float scale, bool wide) {
    if (!(scale > 0))
        return 0;
    return (uint8_t)fmin(fmax(rint(log2((double)scale) * steps_per_octave(wide)) + UINT8_MAX, 1), UINT8_MAX);
}

void qt_trellis_sort_rows(const uint8_t *packed_shares, int64_t rows, int64_t *order) {
    int64_t next[QT_TRELLIS_RATE_SHARES] = {0};
    for (int64_t row = 0; row < rows; row++)
        next[qt_packed_get(packed_shares, (size_t)row, QT_TRELLIS_RATE_BITS)]++;
    int64_t placed = 0;
    for (int share = QT_TRELLIS_RATE_SHARES - 1; share >= 0; share--) {
        int64_t count = next[share];
        next[share] = placed;
        placed += count;
    }
    for (int64_t row = 0; row < rows; row++)
        order[next[qt_packed_get(packed_shares, (size_t)row, QT_TRELLIS_RATE_BITS)]++] = row;
}

static void hadamard(float *rows, int64_t stride, int64_t width) {
    for (int half = 1; half < QT_TRELLIS_GROUP_ROWS; half *= 2)
        for (int row = 0; row < QT_TRELLIS_GROUP_ROWS; row++) {
            if (row & half)
                continue;
            float *upper = rows + row * stride;
            float *lower = upper + half * stride;
#pragma omp simd
            for (int64_t i = 0; i < width; i++) {
                float sum = upper[i] + lower[i];
                lower[i] = upper[i] - lower[i];
                upper[i] = sum;
            }
        }
}

static void sign_and_normalise(float *rows, int64_t stride, int64_t width) {
    for (int row = 0; row < QT_TRELLIS_GROUP_ROWS; row++) {
        float factor = qt_trellis_sign(row) / sqrtf(QT_TRELLIS_GROUP_ROWS);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            rows[row * stride + i] *= factor;
    }
}

void qt_trellis_rotate(float *rows, int64_t stride, int64_t width) {
    sign_and_normalise(rows, stride, width);
    hadamard(rows, stride, width);
}

void qt_trellis_unrotate(float *rows, int64_t stride, int64_t width) {
    hadamard(rows, stride, width);
    sign_and_normalise(rows, stride, width);
}
