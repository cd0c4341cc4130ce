// Products with coded matrices, and lookups in them.
#include "base/bit_packing.h"
#include "base/half.h"
#include "base/numbers.h"
#include "base/random.h"
#include "kernels/check/cases.h"
#include "kernels/coded/make.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Every matrix has values of about `spread`, drawn from `stream`.
typedef struct maker {
    qt_trial *trial;
    qt_coded *matrix;
    qt_random stream;
    float spread;
    qt_error error;
} maker;

static float between(qt_random *stream, float low, float high) {
    return low + (high - low) * (float)qt_random_below(stream, 1 << 20) / (1 << 20);
}

static qt_status random_bytes(maker *m, int64_t count, int least, int bound, uint8_t **bytes) {
    QT_TRY(QT_NEW(&m->trial->arena, *bytes, count, &m->error));
    for (int64_t i = 0; i < count; i++)
        (*bytes)[i] =
            (uint8_t)(least + qt_random_bits(m->stream.key + (uint64_t)count, (uint32_t)i) % (bound - least));
    return QT_OK;
}

static qt_status random_floats(maker *m, int64_t count, float low, float high, float **values) {
    QT_TRY(QT_NEW(&m->trial->arena, *values, count, &m->error));
    for (int64_t i = 0; i < count; i++)
        (*values)[i] = between(&m->stream, low, high);
    return QT_OK;
}

static qt_status make_floats(maker *m) {
    int format = qt_trial_option(m->trial, "format", 3); // bf16, f16, f32
    int64_t count = m->matrix->rows * m->matrix->columns;
    float *values = NULL;
    QT_TRY(random_floats(m, count, -m->spread, m->spread, &values));
    for (int64_t i = 0; format < 2 && i < count; i++)
        memcpy((uint16_t *)values + i,
               &(uint16_t){format ? qt_f32_to_f16(values[i]) : qt_f32_to_bf16(values[i])}, 2);
    qt_float_source source = {(const uint8_t *)values, format < 2 ? 16 : 32, format == 0,
                              flag(m->trial, "transposed")};
    return qt_code_floats(m->matrix, &source, 1, &m->error);
}

typedef struct integer_rows {
    const maker *maker;
    const qt_integer_source *source;
} integer_rows;

static void read_row(const void *user, int64_t row, const qt_integer_row *out) {
    const integer_rows *rows = user;
    int64_t columns = rows->maker->matrix->columns;
    int levels = 1 << rows->source->bits;
    qt_random stream = {.key = qt_random_key(rows->maker->stream.key, (uint64_t)row)};
    for (int64_t i = 0; i < qt_packed_bytes(columns, rows->source->bits); i++)
        out->codes[i] = (uint8_t)qt_random_bits(stream.key, (uint32_t)i);
    for (int64_t i = 0; i < qt_ceil_div(columns, rows->source->span); i++) {
        out->scales[i] =
            qt_f16_to_f32(qt_f32_to_f16(between(&stream, -2, 2) * rows->maker->spread / (float)levels));
        out->zero_points[i] =
            (uint8_t)(rows->source->symmetric ? levels / 2 : (int)qt_random_below(&stream, levels));
    }
}

static qt_status make_integers(maker *m) {
    const int64_t spans[] = {32, m->matrix->columns, 96, 16, 512};
    qt_integer_source source = {2 + (2 + qt_trial_option(m->trial, "width", 7)) % 7,
                                spans[qt_trial_option(m->trial, "span", QT_COUNT(spans))],
                                !flag(m->trial, "zero_points"), read_row, .user = NULL};
    source.user = &(integer_rows){m, &source};
    return qt_code_integers(m->matrix, &source, 1, &m->error);
}

static qt_status make_blocks(maker *m) {
    static const int spans[] = {4, 1, 2, 3, 8, 16, 300};
    static const int widths[] = {8, 1, 5, 7, 11};
    qt_block_source source = {.bits = widths[qt_trial_option(m->trial, "width", QT_COUNT(widths))],
                              .span = spans[qt_trial_option(m->trial, "span", QT_COUNT(spans))]};
    source.centroids = 1 << source.bits;
    uint8_t *codes = NULL;
    float *codebook = NULL;
    int64_t blocks = m->matrix->rows * qt_ceil_div(m->matrix->columns, source.span);
    QT_TRY(random_bytes(m, qt_packed_bytes(blocks, source.bits), 0, 256, &codes));
    QT_TRY(random_floats(m, source.centroids * source.span, -m->spread, m->spread, &codebook));
    source.codes = codes;
    source.codebook = codebook;
    return qt_code_blocks(m->matrix, &source, 1, &m->error);
}

static int falling(const void *a, const void *b) {
    return *(const uint8_t *)b - *(const uint8_t *)a;
}

static qt_status make_trellis(maker *m) {
    int64_t rows = m->matrix->rows;
    int64_t groups = qt_coded_groups(m->matrix);
    int64_t columns = qt_ceil_div(rows, QT_TRELLIS_SECTION_ROWS) * m->matrix->columns;
    bool every_rate = flag(m->trial, "every_rate");
    uint8_t *bytes[3];
    float *floats[3];
    int64_t *order = NULL;
    QT_TRY(QT_NEW(&m->trial->arena, order, rows, &m->error));
    for (int64_t place = 0; place < rows; place++)
        order[place] = (place * 8191 + 3) % rows;
    int64_t stream_bytes = groups * m->matrix->columns * QT_TRELLIS_MOST_RATE;
    QT_TRY(random_bytes(m, groups, every_rate ? 0 : 16, every_rate ? QT_TRELLIS_RATE_SHARES : 20, &bytes[0]));
    QT_TRY(
        random_bytes(m, columns, every_rate ? 0 : 16, every_rate ? QT_TRELLIS_RATE_SHARES : 22, &bytes[1]));
    QT_TRY(random_bytes(m, stream_bytes, 0, 256, &bytes[2]));
    QT_TRY(random_floats(m, rows, 0, m->spread, &floats[0]));
    QT_TRY(random_floats(m, columns, 0.25F, 1, &floats[1]));
    QT_TRY(random_floats(m, columns, -m->spread / 4, m->spread / 4, &floats[2]));
    qsort(bytes[0], (size_t)groups, 1, falling);
    static const int most_byte_rates[] = {20, 0, QT_TRELLIS_MOST_RATE};
    int most_byte_rate = most_byte_rates[qt_trial_option(m->trial, "curve", QT_COUNT(most_byte_rates))];
    qt_trellis_rate rates[QT_TRELLIS_MOST_RATE + 1] = {0};
    for (int rate = QT_TRELLIS_LEAST_RATE; rate <= QT_TRELLIS_MOST_RATE; rate++)
        rates[rate] = (qt_trellis_rate){between(&m->stream, 0.7F, 1.45F),
                                        (uint16_t)(qt_random_below(&m->stream, QT_TRELLIS_WINDOWS) | 1),
                                        rate <= most_byte_rate};
    qt_trellis_source source = {order,     floats[0], bytes[0], bytes[1],    floats[1],
                                floats[2], rates,     bytes[2], stream_bytes};
    return qt_code_trellis(m->matrix, &source, 1, &m->error);
}

typedef qt_status make_kind(maker *m);

static make_kind *const KINDS[] = {make_trellis, make_floats, make_integers, make_blocks};

// A trellis sometimes has a second section.
static qt_coded drawn_size(qt_trial *t, make_kind *make) {
    qt_coded size = {.rows = qt_trial_size(t, "rows", BLOCKS, 1536)};
    bool tall = make == make_trellis && qt_trial_option(t, "sections", 8) == 1;
    size.rows += tall ? QT_TRELLIS_SECTION_ROWS : 0;
    size.columns = qt_trial_size(t, "columns", tall ? 97 : BLOCKS, 576);
    size.shorts = qt_trial_option(t, "shorts", 3) == 1;
    return size;
}

// In the back end's memory.
static qt_coded coded_matrix(qt_trial *t, make_kind *make, qt_coded size, int number) {
    QT_AUTO(qt_coded) host = size;
    maker m = {t,
               &host,
               {.key = qt_random_key(t->seed + (uint64_t)number, (uint64_t)t->number)},
               3 / sqrtf((float)host.columns),
               {0}};
    t->out_of_memory |= make(&m) != QT_OK;
    qt_coded matrix = host;
    matrix.data = t->out_of_memory ? NULL : qt_trial_bytes(t, "codes", host.data, host.bytes);
    return matrix;
}

static const float *activations(qt_trial *t, int64_t count) {
    static const float not_a_number = NAN;
    return qt_trial_input(t, "x", count,
                          (qt_trial_values){.spread = 1,
                                            .rare = &not_a_number,
                                            .rare_count = qt_trial_option(t, "nan", 5) == 1});
}

static qt_coded_product product_of(qt_trial *t, int64_t columns) {
    qt_coded_product p = {
        .count = qt_trial_option(t, "one_token", 4) == 1 ? 1 : qt_trial_size(t, "count", 193, 128)};
    p.x = activations(t, p.count * columns);
    p.activation = (qt_activation_kind[]){QT_IDENTITY, QT_RELU, QT_SILU}[qt_trial_option(t, "activation", 3)];
    return p;
}

static void add_output(qt_trial *t, qt_coded_product *p, make_kind *make, qt_coded size) {
    int number = p->output_count++;
    qt_coded_output *out = &p->outputs[number];
    out->weights = coded_matrix(t, make, size, number);
    out->bias =
        qt_trial_option(t, "bias", 4) >> number & 1 ? qt_trial_input(t, "bias", size.rows, unit) : NULL;
    t->flops += 2 * (double)(p->count * size.rows * size.columns);
    if (p->gated && number)
        return;
    out->accumulate = qt_trial_option(t, "accumulate", 4) >> number & 1;
    out->y = out->accumulate ? qt_trial_updated(t, "y", p->count * size.rows, unit)
                             : output(t, "y", p->count * size.rows);
}

static void try_product(qt_trial *t, make_kind *make) {
    qt_coded size = drawn_size(t, make);
    qt_coded_product p = product_of(t, size.columns);
    add_output(t, &p, make, size);
    QT_TRIAL_RUN(t, coded_product, &p);
}

void qt_try_float_product(qt_trial *t) {
    try_product(t, make_floats);
}

void qt_try_integer_product(qt_trial *t) {
    try_product(t, make_integers);
}

void qt_try_block_product(qt_trial *t) {
    try_product(t, make_blocks);
}

void qt_try_trellis_product(qt_trial *t) {
    try_product(t, make_trellis);
}

void qt_try_fused_product(qt_trial *t) {
    qt_coded size = drawn_size(t, NULL);
    qt_coded_product p = product_of(t, size.columns);
    p.gated = flag(t, "gated");
    size_t kind = (size_t)qt_trial_option(t, "kind", QT_COUNT(KINDS));
    size_t mixed = qt_trial_option(t, "mixed", 3) == 1;
    for (int i = 0; i < (p.gated ? 2 : QT_CODED_MOST_OUTPUTS); i++, kind += mixed) {
        add_output(t, &p, KINDS[kind % QT_COUNT(KINDS)], size);
        size.rows = p.gated ? size.rows : size.rows / 3 + 1;
    }
    QT_TRIAL_RUN(t, coded_product, &p);
}

void qt_try_coded_gather(qt_trial *t) {
    make_kind *make = KINDS[qt_trial_option(t, "kind", QT_COUNT(KINDS))];
    qt_coded_lookup l = {.table = coded_matrix(t, make, drawn_size(t, make), 0), .scale = 1.5F};
    l.count = qt_trial_size(t, "count", 33, 128);
    l.ids = qt_trial_indices(t, "ids", l.count, l.table.rows);
    l.accumulate = flag(t, "accumulate");
    int64_t count = l.count * l.table.columns;
    l.rows = l.accumulate ? qt_trial_updated(t, "rows", count, unit) : output(t, "rows", count);
    QT_TRIAL_RUN(t, coded_gather, &l);
}
