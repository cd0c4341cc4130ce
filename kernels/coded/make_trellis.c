// Lays out the trellis codes of trellis_code.h. In the file, each column of a band of 256 rows has a ring of
// tiles, and neighbouring columns have different rates. Here each section sorts its columns by their share of
// the rate into segments, and each group's tiles lie together. So a segment's tiles are all read in the same
// way, and a product goes through memory in order.
#include "base/arena.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/coded/make.h"
#include "kernels/coded/read.h"

#include <math.h>
#include <string.h>

enum {
    SHARES = QT_TRELLIS_RATE_SHARES,
    PIECE = QT_CODED_PIECE_LANES,
    BAND_GROUPS = QT_CODED_BAND_GROUPS,
    SECTION_GROUPS = QT_CODED_SECTION_GROUPS,
    // The tiles that a kernel decodes beyond a segment's last, for lanes of padding.
    SPARE_BYTES = QT_CODED_STEP_LANES * QT_TRELLIS_MOST_RATE,
};

typedef struct share_counts {
    int64_t columns[SHARES];
} share_counts;

static share_counts count_shares(const qt_coded *matrix, const qt_trellis_source *source, int64_t section) {
    share_counts found = {0};
    for (int64_t column = 0; column < matrix->columns; column++)
        found.columns[source->column_shares[section * matrix->columns + column]]++;
    return found;
}

static int64_t section_end(const qt_coded *matrix, int64_t section) {
    return qt_min((section + 1) * SECTION_GROUPS, qt_coded_groups(matrix));
}

// Yields the bytes of all tiles.
static int64_t measure(qt_coded *matrix, const qt_trellis_source *source, int64_t sections) {
    int64_t bytes = 0;
    for (int64_t section = 0; section < sections; section++) {
        share_counts shares = count_shares(matrix, source, section);
        int64_t segments = 0;
        int64_t lanes = 0;
        for (int share = 0; share < SHARES; share++) {
            segments += qt_ceil_div(shares.columns[share], PIECE);
            lanes += qt_round_up(shares.columns[share], QT_CODED_STEP_LANES);
            for (int64_t group = section * SECTION_GROUPS; group < section_end(matrix, section); group++)
                bytes += shares.columns[share] * qt_trellis_tile_rate(source->group_shares[group], share);
        }
        matrix->most_segments = qt_max(matrix->most_segments, segments);
        matrix->most_lanes = qt_max(matrix->most_lanes, lanes);
    }
    return bytes;
}

static void reserve(qt_coded *matrix, int64_t sections, int64_t code_bytes) {
    qt_coded_trellis *arrays = &matrix->trellis;
    int64_t groups = qt_coded_groups(matrix);
    // In the order of their use, which helps the processor to fetch them early.
    matrix->sections = qt_coded_reserve(matrix, sections, sizeof(qt_coded_section));
    matrix->segments = qt_coded_reserve(matrix, sections * matrix->most_segments, sizeof(qt_coded_segment));
    arrays->lane_means = qt_coded_reserve(matrix, sections * matrix->most_lanes, sizeof(float));
    arrays->lane_columns = qt_coded_reserve(matrix, sections * matrix->most_lanes, sizeof(int32_t));
    arrays->lane_scales = qt_coded_reserve(matrix, sections * matrix->most_lanes, sizeof(float));
    arrays->rates = qt_coded_reserve(matrix, QT_TRELLIS_MOST_RATE + 1, sizeof(qt_trellis_rate));
    arrays->group_shares = qt_coded_reserve(matrix, groups, 1);
    arrays->tile_starts = qt_coded_reserve(matrix, (groups + 1) * matrix->most_segments, sizeof(int64_t));
    matrix->row_scales = qt_coded_reserve(matrix, groups * QT_CODED_GROUP_ROWS, sizeof(float));
    arrays->row_places = qt_coded_reserve(matrix, matrix->rows, sizeof(int32_t));
    matrix->codes = qt_coded_reserve(matrix, code_bytes + SPARE_BYTES, 1);
    arrays->column_slots = qt_coded_reserve(matrix, sections * matrix->columns, sizeof(int32_t));
}

// The rotation's signs and norm go into the rows' scales.
static void store_rows(const qt_coded *matrix, const qt_trellis_source *source) {
    for (int64_t place = 0; place < matrix->rows; place++) {
        QT_CODED_ARRAY(int32_t, matrix, trellis.row_places)[source->order[place]] = (int32_t)place;
        float factor = qt_trellis_sign((int)(place % QT_CODED_GROUP_ROWS)) / sqrtf(QT_CODED_GROUP_ROWS);
        QT_CODED_ARRAY(float, matrix, row_scales)[place] = source->row_scales[place] * factor;
    }
    memcpy(QT_CODED_ARRAY(uint8_t, matrix, trellis.group_shares), source->group_shares,
           (size_t)qt_coded_groups(matrix));
    memcpy(QT_CODED_ARRAY(qt_trellis_rate, matrix, trellis.rates), source->rates,
           (QT_TRELLIS_MOST_RATE + 1) * sizeof *source->rates);
}

static void sort_columns(const qt_coded *matrix, const qt_trellis_source *source, int64_t section) {
    share_counts shares = count_shares(matrix, source, section);
    qt_coded_section *own = QT_CODED_ARRAY(qt_coded_section, matrix, sections) + section;
    qt_coded_segment *segments =
        QT_CODED_ARRAY(qt_coded_segment, matrix, segments) + section * matrix->most_segments;
    int32_t next_slot[SHARES];
    for (int share = SHARES - 1; share >= 0; share--) {
        next_slot[share] = own->segments * PIECE;
        for (int64_t left = shares.columns[share]; left > 0; left -= PIECE) {
            segments[own->segments++] = (qt_coded_segment){own->lanes, (int32_t)qt_min(left, PIECE), share};
            own->lanes += (int32_t)qt_round_up(qt_min(left, PIECE), QT_CODED_STEP_LANES);
        }
    }
    for (int64_t column = 0, at = section * matrix->columns; column < matrix->columns; column++, at++) {
        int32_t slot = next_slot[source->column_shares[at]]++;
        int64_t lane = section * matrix->most_lanes + segments[slot / PIECE].lane + slot % PIECE;
        QT_CODED_ARRAY(int32_t, matrix, trellis.column_slots)[at] = slot;
        QT_CODED_ARRAY(float, matrix, trellis.lane_means)[lane] = source->means[at];
        QT_CODED_ARRAY(int32_t, matrix, trellis.lane_columns)[lane] = (int32_t)column;
        QT_CODED_ARRAY(float, matrix, trellis.lane_scales)[lane] = source->column_scales[at];
    }
}

// From byte `start` on. Yields their end.
static int64_t place_tiles(const qt_coded *matrix, const qt_trellis_source *source, int64_t section,
                           int64_t start) {
    qt_coded_section *own = QT_CODED_ARRAY(qt_coded_section, matrix, sections) + section;
    const qt_coded_segment *segments = qt_coded_segments(matrix, section);
    own->first_bytes = own->segments;
    for (int64_t group = section * SECTION_GROUPS; group < section_end(matrix, section); group++)
        for (int32_t i = 0; i < own->segments; i++) {
            int rate = qt_trellis_tile_rate(source->group_shares[group], segments[i].key);
            QT_CODED_ARRAY(int64_t, matrix, trellis.tile_starts)[group * matrix->most_segments + i] = start;
            start += (int64_t)segments[i].columns * rate;
            if (rate && source->rates[rate].bytes && !matrix->shorts)
                own->first_bytes = (int32_t)qt_min(own->first_bytes, i);
            else if (rate)
                own->short_end = (int32_t)qt_max(own->short_end, i + 1);
        }
    return start;
}

typedef struct trellis_coding {
    const qt_coded *matrix;
    const qt_trellis_source *source;
} trellis_coding;

// A band takes the same bytes here as in the file.
static void store_band(const void *context, int64_t first, int64_t end, int thread) {
    (void)thread;
    const qt_coded *matrix = ((const trellis_coding *)context)->matrix;
    const qt_trellis_source *source = ((const trellis_coding *)context)->source;
    int64_t at = first / SECTION_GROUPS * matrix->columns;
    const int64_t *starts = QT_CODED_ARRAY(int64_t, matrix, trellis.tile_starts);
    const uint8_t *from = source->streams + starts[first * matrix->most_segments];
    for (int64_t column = 0; column < matrix->columns; column++, at++) {
        int64_t slot = QT_CODED_ARRAY(int32_t, matrix, trellis.column_slots)[at];
        for (int64_t group = first; group < end; group++) {
            int rate = qt_trellis_tile_rate(source->group_shares[group], source->column_shares[at]);
            int64_t to = starts[group * matrix->most_segments + slot / PIECE] + slot % PIECE * rate;
            memcpy(QT_CODED_ARRAY(uint8_t, matrix, codes) + to, from, (size_t)rate);
            from += rate;
        }
    }
}

qt_status qt_code_trellis(qt_coded *matrix, const qt_trellis_source *source, int threads, qt_error *err) {
    matrix->kind = QT_CODED_TRELLIS;
    int64_t sections = qt_ceil_div(matrix->rows, QT_TRELLIS_SECTION_ROWS);
    int64_t bytes = measure(matrix, source, sections);
    if (bytes > source->stream_bytes)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "its rates ask for more codes than it has; quantize the original again");
    reserve(matrix, sections, bytes);
    QT_TRY(qt_coded_allocate(matrix, err));
    store_rows(matrix, source);
    for (int64_t section = 0, start = 0; section < sections; section++) {
        sort_columns(matrix, source, section);
        start = place_tiles(matrix, source, section, start);
    }
    QT_CODED_ARRAY(int64_t, matrix, trellis.tile_starts)
    [qt_coded_groups(matrix) * matrix->most_segments] = bytes;
    qt_parallel_ranges(threads, qt_coded_groups(matrix), BAND_GROUPS, store_band,
                       &(trellis_coding){matrix, source});
    return QT_OK;
}
