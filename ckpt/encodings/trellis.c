#include "ckpt/encodings/trellis.h"

#include "base/bit_packing.h"
#include "base/numbers.h"
#include "ckpt/encodings/traits.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum {
    GROUP = QT_TRELLIS_GROUP_ROWS,
    BAND_GROUPS = QT_TRELLIS_BAND_ROWS / GROUP,
    COLUMNS_AT_ONCE = 32, // a band of them stays in the first cache
    RING_BYTES = BAND_GROUPS * QT_TRELLIS_MOST_RATE + 2,
    LEAST_FINE_BITS = 5,
    LEAST_STACKED_ROWS = 64, // with fewer, the columns' scales would take too many of a matrix's bits
};

qt_trellis_map qt_trellis_map_of(const qt_encoding *encoding, qt_matrix_size matrix) {
    qt_trellis_map map = {.row_scales = sizeof(float)};
    map.row_shares = map.row_scales + matrix.rows;
    map.first_section = map.row_shares + qt_packed_bytes(matrix.rows, QT_TRELLIS_RATE_BITS);
    map.sections = qt_ceil_div(matrix.rows, QT_TRELLIS_SECTION_ROWS);
    map.column_shares = map.column_scales + matrix.columns;
    map.means = map.column_shares + qt_packed_bytes(matrix.columns, QT_TRELLIS_RATE_BITS);
    map.section_bytes = map.means + (encoding->trellis.centred ? 2 * matrix.columns : 0);
    map.streams = map.first_section + map.sections * map.section_bytes;
    int64_t tiles = qt_ceil_div(matrix.rows, GROUP) * matrix.columns;
    map.stream_bytes = tiles * encoding->trellis.rate / (QT_TRELLIS_STEPS_PER_BIT / 4);
    return map;
}

static qt_status check(const qt_encoding *encoding, qt_matrix_size matrix, qt_error *err) {
    int rate = encoding->trellis.rate;
    if (rate < QT_TRELLIS_MIN_STEPS || rate > QT_TRELLIS_MAX_STEPS)
        return QT_FAIL(err, QT_ERR_INPUT, "trellis takes 0.125 to 8 bits, not %g",
                       (double)rate / QT_TRELLIS_STEPS_PER_BIT);
    if (matrix.rows * matrix.columns > INT64_MAX / QT_TRELLIS_MAX_STEPS)
        return QT_FAIL(err, QT_ERR_INPUT, "it is too large for trellis");
    int matrices = encoding->trellis.matrices;
    if (matrices && (matrices < 2 || matrix.rows % matrices))
        return QT_FAIL(err, QT_ERR_INPUT, "its %" PRId64 " rows are not those of %d equal matrices",
                       matrix.rows, matrices);
    return QT_OK;
}

static int64_t matrix_count(const qt_encoding *encoding) {
    return qt_max(encoding->trellis.matrices, 1);
}

static qt_matrix_size one_matrix(const qt_encoding *encoding, qt_matrix_size all) {
    return (qt_matrix_size){all.rows / matrix_count(encoding), all.columns};
}

static int64_t bytes_of_one(const qt_encoding *encoding, qt_matrix_size all) {
    qt_trellis_map map = qt_trellis_map_of(encoding, one_matrix(encoding, all));
    return map.streams + map.stream_bytes;
}

static qt_layout layout(const qt_encoding *encoding, qt_matrix_size matrix) {
    return (qt_layout){1,
                       {{"codes", QT_U8, QT_SHAPE(matrix_count(encoding) * bytes_of_one(encoding, matrix))}}};
}

// ---- All but the streams, unpacked. The decoder and the kernels both start from that.

static qt_status unpack_rows(const uint8_t *bytes, qt_trellis_map map, int64_t rows, float gain, bool wide,
                             qt_arena *arena, qt_trellis_source *source, qt_error *err) {
    int64_t *order = NULL;
    float *scales = NULL;
    uint8_t *shares = NULL;
    QT_TRY(QT_NEW(arena, order, rows, err));
    QT_TRY(QT_NEW(arena, scales, rows, err));
    QT_TRY(QT_NEW(arena, shares, qt_ceil_div(rows, GROUP), err));
    qt_trellis_sort_rows(bytes + map.row_shares, rows, order);
    for (int64_t place = 0; place < rows; place++) {
        scales[place] = gain * qt_trellis_scale(bytes[map.row_scales + order[place]], wide);
        if (place % GROUP == 0)
            shares[place / GROUP] =
                (uint8_t)qt_packed_get(bytes + map.row_shares, (size_t)order[place], QT_TRELLIS_RATE_BITS);
    }
    *source = (qt_trellis_source){order, scales, shares, .streams = bytes + map.streams,
                                  .stream_bytes = map.stream_bytes};
    return QT_OK;
}

static qt_status unpack(const qt_encoding *encoding, qt_matrix_size matrix, const uint8_t *bytes,
                        qt_arena *arena, qt_trellis_source *source, qt_error *err) {
    bool wide = encoding->trellis.wide_scales;
    int64_t columns = matrix.columns;
    qt_trellis_map map = qt_trellis_map_of(encoding, matrix);
    float gain = 0;
    qt_dtype_to_f32(QT_F32, bytes + map.gain, 0, 1, &gain);
    uint8_t *shares = NULL;
    float *scales = NULL;
    float *means = NULL;
    QT_TRY(unpack_rows(bytes, map, matrix.rows, gain, wide, arena, source, err));
    QT_TRY(QT_NEW(arena, shares, map.sections * columns, err));
    QT_TRY(QT_NEW(arena, scales, map.sections * columns, err));
    QT_TRY(QT_NEW(arena, means, map.sections * columns, err));
    for (int64_t section = 0, at = 0; section < map.sections; section++) {
        const uint8_t *start = bytes + map.first_section + section * map.section_bytes;
        if (encoding->trellis.centred)
            qt_dtype_to_f32(QT_F16, start + map.means, 0, (size_t)columns, means + at);
        for (int64_t column = 0; column < columns; column++, at++) {
            shares[at] =
                (uint8_t)qt_packed_get(start + map.column_shares, (size_t)column, QT_TRELLIS_RATE_BITS);
            scales[at] = qt_trellis_scale(start[map.column_scales + column], wide);
            means[at] *= gain;
        }
    }
    source->column_shares = shares;
    source->column_scales = scales;
    source->means = means;
    source->rates = qt_trellis_rates(&encoding->trellis);
    return QT_OK;
}

// ---- Decoding

typedef struct decoder {
    qt_trellis_source source;
    qt_matrix_size matrix;
    int64_t position; // of the next stream
    float *block;     // [QT_TRELLIS_BAND_ROWS, COLUMNS_AT_ONCE]
    // With a reader, `values` has room for a band, which it gets. Else it is the whole matrix.
    float *values;
    qt_row_reader *read;
    void *user;
} decoder;

typedef struct band {
    int64_t first, rows, groups; // in sorted order
    int64_t first_column;        // of its section, in the arrays that are [section][column]
} band;

static void decode_tile(const uint8_t *tile, int rate, qt_trellis_rate code, float scale, float *out) {
    const float *curve = qt_trellis_curve_values(code.bytes);
    scale *= code.gain;
    for (int weight = 0, previous = -1; weight < GROUP; weight++, out += COLUMNS_AT_ONCE) {
        int start = qt_trellis_window_start(rate, weight);
        const uint8_t *at = tile + start / 8;
        unsigned bits = at[0] | (unsigned)at[1] << 8 | (unsigned)at[2] << 16;
        *out =
            scale *
            curve[(bits >> start % 8) * qt_trellis_multiplier(code, start == previous) % QT_TRELLIS_WINDOWS];
        previous = start;
    }
}

// False if the stream would pass the end of the part.
static bool decode_stream(decoder *in, const band *rows, int64_t column, float *out) {
    const qt_trellis_source *source = &in->source;
    const uint8_t *shares = source->group_shares + rows->first / GROUP;
    int column_share = source->column_shares[rows->first_column + column];
    float scale = source->column_scales[rows->first_column + column];
    int size = 0;
    for (int64_t group = 0; group < rows->groups; group++)
        size += qt_trellis_tile_rate(shares[group], column_share);
    if (size > source->stream_bytes - in->position)
        return false;
    uint8_t ring[RING_BYTES] = {0};
    memcpy(ring, source->streams + in->position, (size_t)size);
    in->position += size;
    ring[size] = ring[0];
    ring[size + 1] = ring[1];
    const uint8_t *tile = ring;
    for (int64_t group = 0; group < rows->groups; group++) {
        int rate = qt_trellis_tile_rate(shares[group], column_share);
        decode_tile(rate ? tile : ring, rate, source->rates[rate], scale,
                    out + group * GROUP * COLUMNS_AT_ONCE);
        tile += rate;
    }
    return true;
}

static qt_status decode_band(decoder *in, const band *rows, qt_error *err) {
    for (int64_t left = 0; left < in->matrix.columns; left += COLUMNS_AT_ONCE) {
        int64_t width = qt_min(COLUMNS_AT_ONCE, in->matrix.columns - left);
        for (int64_t i = 0; i < width; i++)
            if (!decode_stream(in, rows, left + i, in->block + i))
                return QT_FAIL(err, QT_ERR_INPUT,
                               "its rates ask for more codes than it has; quantize the original again");
        for (int64_t group = 0; group < rows->groups; group++)
            qt_trellis_unrotate(in->block + group * GROUP * COLUMNS_AT_ONCE, COLUMNS_AT_ONCE, width);
        const float *means = in->source.means + rows->first_column + left;
        for (int64_t row = 0; row < rows->rows; row++) {
            float scale = in->source.row_scales[rows->first + row];
            int64_t place = in->read ? row : in->source.order[rows->first + row];
            float *out = in->values + place * in->matrix.columns + left;
#pragma omp simd
            for (int64_t i = 0; i < width; i++)
                out[i] = scale * in->block[row * COLUMNS_AT_ONCE + i] + means[i];
        }
    }
    for (int64_t row = 0; in->read && row < rows->rows; row++)
        in->read(in->user, in->source.order[rows->first + row], in->values + row * in->matrix.columns);
    return QT_OK;
}

static qt_status decode_matrix(const qt_encoding *encoding, const uint8_t *bytes, decoder in, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_matrix_size matrix = in.matrix;
    QT_TRY(unpack(encoding, matrix, bytes, &scratch, &in.source, err));
    QT_TRY(QT_NEW(&scratch, in.block, QT_TRELLIS_BAND_ROWS * COLUMNS_AT_ONCE, err));
    for (int64_t first = 0; first < matrix.rows; first += QT_TRELLIS_BAND_ROWS) {
        int64_t count = qt_min(QT_TRELLIS_BAND_ROWS, matrix.rows - first);
        band rows = {first, count, qt_ceil_div(count, GROUP),
                     first / QT_TRELLIS_SECTION_ROWS * matrix.columns};
        QT_TRY(decode_band(&in, &rows, err));
    }
    return QT_OK;
}

qt_status qt_trellis_decode_rows(const qt_encoding *encoding, qt_matrix_size matrix, const uint8_t *bytes,
                                 qt_row_reader *read, void *user, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    decoder in = {.matrix = matrix, .read = read, .user = user};
    QT_TRY(QT_NEW(&scratch, in.values, qt_min(matrix.rows, QT_TRELLIS_BAND_ROWS) * matrix.columns, err));
    return decode_matrix(encoding, bytes, in, err);
}

static qt_status decode(const qt_encoding *encoding, qt_matrix_size matrix, const qt_bytes *parts,
                        float *values, qt_error *err) {
    qt_matrix_size one = one_matrix(encoding, matrix);
    for (int64_t i = 0; i < matrix_count(encoding); i++)
        QT_TRY(decode_matrix(encoding, parts[0].data + i * bytes_of_one(encoding, matrix),
                             (decoder){.matrix = one, .values = values + i * one.rows * one.columns}, err));
    return QT_OK;
}

// ---- The rest of the row

static qt_status to_coded(const qt_encoding *encoding, const qt_bytes *parts, const qt_coding *coding,
                          qt_coded *matrix, qt_error *err) {
    if (encoding->trellis.matrices)
        return QT_OK;
    // So little is lost at such rates that rounding the activations to bytes would show.
    matrix->shorts |= encoding->trellis.rate >= LEAST_FINE_BITS * QT_TRELLIS_STEPS_PER_BIT;
    QT_AUTO(qt_arena) scratch = {0};
    qt_trellis_source source;
    QT_TRY(unpack(encoding, (qt_matrix_size){matrix->rows, matrix->columns}, parts[0].data, &scratch, &source,
                  err));
    return qt_code_trellis(matrix, &source, coding->threads, err);
}

// Each matrix of a stack is coded by itself where it is large enough to pay for its own columns' scales, and
// for padding its rows to whole groups.
static void fit_shape(qt_encoding *encoding, const qt_shape *shape, bool is_stack) {
    int64_t count = shape->dims[0];
    if (!is_stack || !encoding->input_axes || encoding->input_axes & 1 || count < 2 || count > INT_MAX)
        return;
    int64_t rows = qt_encoding_matrix(encoding, shape).rows / count;
    if (rows >= LEAST_STACKED_ROWS && qt_round_up(rows, GROUP) - rows <= rows / 32)
        encoding->trellis.matrices = (int)count;
}

// A centred tensor's rows share their means, which no row can scale for itself.
static qt_scaled_axes scaled_axes(const qt_encoding *encoding) {
    if (encoding->trellis.matrices)
        return (qt_scaled_axes){0};
    return (qt_scaled_axes){.rows = !encoding->trellis.centred, .columns = true};
}

// Scales cannot exceed 1, so this returns a power of two by which it has divided them all.
static float rescale_codes(uint8_t *codes, int64_t count, int64_t sets, int64_t set_bytes, bool wide,
                           const float *factors) {
    float largest = 0;
    for (int64_t set = 0; set < sets; set++)
        for (int64_t i = 0; i < count; i++)
            largest = fmaxf(largest, qt_trellis_scale(codes[set * set_bytes + i], wide) * factors[i]);
    float excess = largest > 1 ? exp2f(ceilf(log2f(largest))) : 1;
    for (int64_t set = 0; set < sets; set++)
        for (int64_t i = 0; i < count; i++) {
            uint8_t *code = &codes[set * set_bytes + i];
            *code = qt_trellis_scale_code(qt_trellis_scale(*code, wide) * factors[i] / excess, wide);
        }
    return excess;
}

static void rescale(const qt_encoding *encoding, qt_matrix_size size, const float *row_factors,
                    const float *column_factors, uint8_t *bytes) {
    qt_trellis_map map = qt_trellis_map_of(encoding, size);
    uint8_t *sections = bytes + map.first_section;
    bool wide = encoding->trellis.wide_scales;
    float excess = rescale_codes(sections + map.column_scales, size.columns, map.sections, map.section_bytes,
                                 wide, column_factors);
    if (!encoding->trellis.centred)
        excess *= rescale_codes(bytes + map.row_scales, size.rows, 1, 0, wide, row_factors);
    qt_table_multiply(QT_F32, bytes + map.gain, excess);
    for (int64_t section = 0; encoding->trellis.centred && section < map.sections; section++)
        for (int64_t column = 0; column < size.columns; column++)
            qt_table_multiply(QT_F16, sections + section * map.section_bytes + map.means + 2 * column,
                              column_factors[column] / excess);
}

const qt_encoding_traits qt_trellis_traits = {
    .name = "trellis",
    .parameters =
        {
            {QT_PARAMETER("bits", BITS, trellis.rate), " ", "bits", QT_TRELLIS_MIN_STEPS,
             QT_TRELLIS_MAX_STEPS, .usual = 4 * QT_TRELLIS_STEPS_PER_BIT,
             .help = "Bits per weight, in steps of 1/64"},
            {QT_PARAMETER("centred", SWITCH, trellis.centred), " centred", .recipe_name = "centred",
             .help = "Stores the columns' means separately"},
            {QT_PARAMETER("wide_scales", SWITCH, trellis.wide_scales), " wide", .optional = true},
            {QT_PARAMETER("matrices", WHOLE, trellis.matrices), " stack", .least = 2, .optional = true},
            {QT_PARAMETER("byte_curve", LACK, trellis.smooth), .label = " smooth"},
        },
    .check = check,
    .layout = layout,
    .decode = decode,
    .code = to_coded,
    .fit_shape = fit_shape,
    .scaled_axes = scaled_axes,
    .rescale = rescale,
    .has_fine_rates = true,
};
