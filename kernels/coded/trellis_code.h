// The constants of the trellis encoding, which docs/format.md defines. Files depend on them.
//
// It is a bitshift trellis with a computed code, as in QTIP (Tseng et al., 2024). A tile is one column of 32
// rows. Its value i comes from the 12-bit window that starts at bit floor(i rate / 4), so neighbours share
// bits:
//   hash = window multiplier[rate] mod 4096                  even over its range
//   v = curve(hash)                                          a companding curve, which makes it near Gaussian
//   tile = row scales * signs * Hadamard(v) / sqrt(32) * column scale * gain[rate] + column mean
// The curve gives bytes, which cost a processor two table lookups, or for high rates it is a polynomial.
// The tiles of a column in one band follow each other in a ring of bits, whose last windows wrap round to its
// start (a tail-biting trellis).
#pragma once

#include "base/shared.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    QT_TRELLIS_WINDOW_BITS = 12,
    QT_TRELLIS_WINDOWS = 1 << QT_TRELLIS_WINDOW_BITS,
    QT_TRELLIS_GROUP_ROWS = 32,
    QT_TRELLIS_BAND_ROWS = 256,     // share a stream in each column
    QT_TRELLIS_SECTION_ROWS = 2048, // share the columns' scales, rates and means
    // A tile is one column of a group. Its rate is in quarters of a bit, and so is also its size in bytes.
    QT_TRELLIS_LEAST_RATE = 2,
    QT_TRELLIS_MOST_RATE = 32,
    QT_TRELLIS_RATE_BITS = 5, // of a row's or a column's share of the rate
    QT_TRELLIS_RATE_SHARES = 1 << QT_TRELLIS_RATE_BITS,
    QT_TRELLIS_RATE_BIAS = 24,
    QT_TRELLIS_LEVELS = 128, // of the byte curve, which takes a hash's top bits
    QT_TRELLIS_TAIL_LEVELS = 16,
};

// These give each curve a mean square near 1.
#define QT_TRELLIS_BYTE_GAIN (1 / 44.5)
#define QT_TRELLIS_SMOOTH_GAIN 1.1543

// How the windows of a tile of some rate become values.
typedef struct qt_trellis_rate {
    float gain;
    uint16_t multiplier;
    bool bytes; // which curve
} qt_trellis_rate;

// Below one bit a weight, a window may start where the one before did. It then takes the multiplier twice.
QT_SHARED uint32_t qt_trellis_multiplier(qt_trellis_rate rate, bool repeats) {
    return repeats ? (uint32_t)rate.multiplier * rate.multiplier % QT_TRELLIS_WINDOWS : rate.multiplier;
}

// From -128 to 127: a straight line, but for a steeper tail at each end.
QT_SHARED int qt_trellis_byte(int level) {
    const uint8_t tail[QT_TRELLIS_TAIL_LEVELS] = {0, 2, 3, 5, 6, 8, 11, 13, 16, 19, 23, 27, 33, 40, 50, 64};
    const int last_straight = QT_TRELLIS_LEVELS - QT_TRELLIS_TAIL_LEVELS;
    return level - QT_TRELLIS_LEVELS / 2 -
           (level < QT_TRELLIS_TAIL_LEVELS ? tail[QT_TRELLIS_TAIL_LEVELS - 1 - level] : 0) +
           (level > last_straight ? tail[level - last_straight] : 0);
}

// Without the rate's gain.
QT_SHARED double qt_trellis_curve(bool bytes, uint32_t hash) {
    if (bytes)
        return QT_TRELLIS_BYTE_GAIN * qt_trellis_byte((int)hash / (QT_TRELLIS_WINDOWS / QT_TRELLIS_LEVELS));
    double u = (2.0 * hash + 1) / QT_TRELLIS_WINDOWS - 1;
    double u8 = ((u * u) * (u * u)) * ((u * u) * (u * u));
    return QT_TRELLIS_SMOOTH_GAIN * u * (1 + u * u / 2 + u8 * u8);
}

QT_SHARED int qt_trellis_tile_rate(int row_share, int column_share) {
    int rate = row_share + column_share - QT_TRELLIS_RATE_BIAS;
    if (rate < QT_TRELLIS_LEAST_RATE)
        return 0;
    return rate < QT_TRELLIS_MOST_RATE ? rate : QT_TRELLIS_MOST_RATE;
}

// The bit of its tile at which the window of a weight starts.
QT_SHARED int qt_trellis_window_start(int rate, int weight) {
    return weight * rate / 4;
}

// The rotation's sign for a row of a group. These signs (Rudin and Shapiro's) spread a column's mean evenly,
// which would else land on one weight.
QT_SHARED float qt_trellis_sign(int row) {
    int pairs = row & row >> 1; // a bit for each two neighbouring ones in the row's five
    int parity = (pairs ^ pairs >> 1 ^ pairs >> 2 ^ pairs >> 3) & 1;
    return parity ? -1.0F : 1.0F;
}
