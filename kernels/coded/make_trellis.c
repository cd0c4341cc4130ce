// Lays out the trellis codes of trellis_code.h for vectors. In the file, each column of a band of 256 rows
// has a ring of bits, and neighbouring columns have different rates. Here each section sorts its columns by
// their share of the rate into bundles of 16, and a bundle's rings are interleaved as [16-bit word][lane].
// All 16 windows of a row then start at the same bit, so one load and one shift read them.
#include "base/arena.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/coded/make.h"
#include "kernels/coded/read.h"

#include <math.h>
#include <string.h>

enum {
    STREAMS = QT_CODED_STREAMS,
    SHARES = QT_TRELLIS_RATE_SHARES,
    SECTION_BANDS = QT_TRELLIS_SECTION_ROWS / QT_TRELLIS_BAND_ROWS,
};

typedef struct band_layout {
    int ring_bytes[SHARES];
    int64_t source, target; // where its rings start
} band_layout;

typedef struct share_counts {
    int64_t columns[SHARES];
} share_counts;

static share_counts count_shares(const qt_coded *matrix, const qt_trellis_source *source, int64_t section) {
    share_counts found = {0};
    for (int64_t column = 0; column < matrix->columns; column++)
        found.columns[source->column_shares[section * matrix->columns + column]]++;
    return found;
}

// A ring is followed by its own first two bytes, so that no window wraps.
static int64_t bundle_bytes(int ring_bytes) {
    return ring_bytes ? qt_round_up(ring_bytes + 2, 2) * STREAMS : 0;
}

// Fills bands[0, count], of which the last only marks the end.
static void measure(qt_coded *matrix, const qt_trellis_source *source, band_layout *bands, int64_t count) {
    share_counts shares = {0};
    for (int64_t b = 0; b < count; b++) {
        if (b % SECTION_BANDS == 0)
            shares = count_shares(matrix, source, b / SECTION_BANDS);
        bands[b + 1] = (band_layout){.source = bands[b].source, .target = bands[b].target};
        int64_t end = qt_min((b + 1) * QT_CODED_BAND_GROUPS, qt_coded_groups(matrix));
        int64_t bundles = 0;
        for (int share = 0; share < SHARES; share++) {
            int *bytes = &bands[b].ring_bytes[share];
            for (int64_t group = b * QT_CODED_BAND_GROUPS; group < end; group++)
                *bytes += qt_trellis_tile_rate(source->group_shares[group], share);
            bundles += qt_ceil_div(shares.columns[share], STREAMS);
            bands[b + 1].source += shares.columns[share] * *bytes;
            bands[b + 1].target += qt_ceil_div(shares.columns[share], STREAMS) * bundle_bytes(*bytes);
        }
        matrix->trellis.most_bundles = qt_max(matrix->trellis.most_bundles, bundles);
    }
}

static void reserve(qt_coded *matrix, int64_t bands, int64_t code_bytes) {
    qt_coded_trellis *arrays = &matrix->trellis;
    int64_t sections = qt_ceil_div(bands, SECTION_BANDS);
    int64_t bundles = sections * arrays->most_bundles;
    matrix->codes = qt_coded_reserve(matrix, code_bytes, 1);
    matrix->row_scales =
        qt_coded_reserve(matrix, qt_coded_groups(matrix) * QT_CODED_GROUP_ROWS, sizeof(float));
    arrays->rate_gains = qt_coded_reserve(matrix, QT_TRELLIS_MOST_RATE + 1, sizeof(float));
    arrays->row_places = qt_coded_reserve(matrix, matrix->rows, sizeof(int32_t));
    arrays->group_shares = qt_coded_reserve(matrix, qt_coded_groups(matrix), 1);
    arrays->ring_starts = qt_coded_reserve(matrix, bands * arrays->most_bundles, sizeof(int64_t));
    arrays->bundle_counts = qt_coded_reserve(matrix, sections, sizeof(int32_t));
    arrays->bundle_shares = qt_coded_reserve(matrix, bundles, 1);
    arrays->lane_columns = qt_coded_reserve(matrix, bundles * STREAMS, sizeof(int32_t));
    arrays->lane_scales = qt_coded_reserve(matrix, bundles * STREAMS, sizeof(float));
    arrays->column_lanes = qt_coded_reserve(matrix, sections * matrix->columns, sizeof(int32_t));
    arrays->means = qt_coded_reserve(matrix, sections * matrix->columns, sizeof(float));
}

// The rotation's signs and norm go into the rows' scales, and the curve's gain into the rates'.
static void store_rows(const qt_coded *matrix, const qt_trellis_source *source) {
    for (int64_t place = 0; place < matrix->rows; place++) {
        QT_CODED_ARRAY(int32_t, matrix, trellis.row_places)[source->order[place]] = (int32_t)place;
        float factor = qt_trellis_sign((int)(place % QT_CODED_GROUP_ROWS)) / sqrtf(QT_CODED_GROUP_ROWS);
        QT_CODED_ARRAY(float, matrix, row_scales)[place] = source->row_scales[place] * factor;
    }
    memcpy(QT_CODED_ARRAY(uint8_t, matrix, trellis.group_shares), source->group_shares,
           (size_t)qt_coded_groups(matrix));
    float *gains = QT_CODED_ARRAY(float, matrix, trellis.rate_gains);
    for (int rate = 0; rate <= QT_TRELLIS_MOST_RATE; rate++)
        gains[rate] = source->rate_gains[rate] * (float)QT_TRELLIS_CURVE_GAIN;
}

static void bundle_columns(const qt_coded *matrix, const qt_trellis_source *source, int64_t section) {
    share_counts shares = count_shares(matrix, source, section);
    int64_t first = section * matrix->trellis.most_bundles;
    int64_t next_lane[SHARES];
    int32_t bundles = 0;
    for (int share = SHARES - 1; share >= 0; share--) {
        next_lane[share] = (int64_t)bundles * STREAMS;
        for (int64_t left = shares.columns[share]; left > 0; left -= STREAMS)
            QT_CODED_ARRAY(uint8_t, matrix, trellis.bundle_shares)[first + bundles++] = (uint8_t)share;
    }
    QT_CODED_ARRAY(int32_t, matrix, trellis.bundle_counts)[section] = bundles;
    int32_t *lane_columns = QT_CODED_ARRAY(int32_t, matrix, trellis.lane_columns) + first * STREAMS;
    float *lane_scales = QT_CODED_ARRAY(float, matrix, trellis.lane_scales) + first * STREAMS;
    for (int64_t column = 0, at = section * matrix->columns; column < matrix->columns; column++, at++) {
        int64_t lane = next_lane[source->column_shares[at]]++;
        QT_CODED_ARRAY(int32_t, matrix, trellis.column_lanes)[at] = (int32_t)lane;
        QT_CODED_ARRAY(float, matrix, trellis.means)[at] = source->means[at];
        lane_columns[lane] = (int32_t)column;
        lane_scales[lane] = source->column_scales[at];
    }
}

static void store_rings(const qt_coded *matrix, const qt_trellis_source *source, const band_layout *own,
                        int64_t index) {
    int64_t section = index / SECTION_BANDS;
    int64_t most = matrix->trellis.most_bundles;
    const uint8_t *shares = QT_CODED_ARRAY(uint8_t, matrix, trellis.bundle_shares) + section * most;
    int64_t *starts = QT_CODED_ARRAY(int64_t, matrix, trellis.ring_starts) + index * most;
    int64_t bundles = QT_CODED_ARRAY(int32_t, matrix, trellis.bundle_counts)[section];
    for (int64_t bundle = 0, start = own->target; bundle < bundles; bundle++) {
        starts[bundle] = start;
        start += bundle_bytes(own->ring_bytes[shares[bundle]]);
    }
    const uint8_t *ring = source->streams + own->source;
    for (int64_t column = 0; column < matrix->columns; column++) {
        int64_t lane =
            QT_CODED_ARRAY(int32_t, matrix, trellis.column_lanes)[section * matrix->columns + column];
        int size = own->ring_bytes[shares[lane / STREAMS]];
        uint8_t *to = QT_CODED_ARRAY(uint8_t, matrix, codes) + starts[lane / STREAMS] + 2 * (lane % STREAMS);
        int64_t byte = 0;
        for (; byte + 2 <= size; byte += 2)
            memcpy(to + byte * STREAMS, ring + byte, 2);
        // An odd last byte, and then the ring's first two again.
        for (; size && byte < size + 2; byte++)
            to[byte / 2 * 2 * STREAMS + byte % 2] = ring[byte < size ? byte : byte - size];
        ring += size;
    }
}

typedef struct trellis_coding {
    const qt_coded *matrix;
    const qt_trellis_source *source;
    const band_layout *bands;
} trellis_coding;

static void store_band(void *context, int64_t b, int thread) {
    (void)thread;
    const trellis_coding *c = context;
    store_rings(c->matrix, c->source, &c->bands[b], b);
}

qt_status qt_code_trellis(qt_coded *matrix, const qt_trellis_source *source, int threads, qt_error *err) {
    matrix->kind = QT_CODED_TRELLIS;
    int64_t count = qt_ceil_div(matrix->rows, QT_TRELLIS_BAND_ROWS);
    QT_AUTO(qt_arena) scratch = {0};
    band_layout *bands = NULL;
    QT_TRY(QT_NEW(&scratch, bands, count + 1, err));
    measure(matrix, source, bands, count);
    if (bands[count].source > source->stream_bytes)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "its rates ask for more codes than it has; quantize the original again");
    reserve(matrix, count, bands[count].target);
    QT_TRY(qt_coded_allocate(matrix, err));
    store_rows(matrix, source);
    for (int64_t section = 0; section < qt_ceil_div(count, SECTION_BANDS); section++)
        bundle_columns(matrix, source, section);
    qt_parallel(threads, count, store_band, &(trellis_coding){matrix, source, bands});
    return QT_OK;
}
