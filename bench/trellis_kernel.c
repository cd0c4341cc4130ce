// Times a vector's product with a matrix of trellis codes, decoded in AVX2 registers, beside the same product
// in f32. It shows what the layout allows; models do not use this kernel.
#include "base/numbers.h"
#include "base/random.h"
#include "ckpt/bit_packing.h"
#include "ckpt/trellis.h"
#include "quantize/tensor.h"

#include <immintrin.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GROUP = QT_TRELLIS_GROUP_ROWS,
    BAND = QT_TRELLIS_BAND_ROWS,
    ROWS = 1536,
    COLUMNS = 576,
    COPIES = 100, // so that no cache holds the f32 weights, as in a real model
    MULTIPLIER = 1591,
    MULTIPLIER_ON_REPEAT = 4049,
    ZERO_BYTE = 0x80,
};

// How half a tile becomes 16 windows, each from a low byte and two high ones.
typedef struct half_tile {
    uint8_t low[32], high[32];
    uint16_t low_shift[16], low_factor[16], high_factor[16];
    int starts[2];
} half_tile;

static half_tile halves[QT_TRELLIS_MOST_RATE + 1][2];
static float gains[QT_TRELLIS_MOST_RATE + 1];

static void describe_weight(int rate, int weight) {
    half_tile *half = &halves[rate][weight / 16];
    ptrdiff_t lane = weight % 16;
    int start = qt_trellis_window_start(rate, weight);
    int base = half->starts[lane / 8] = qt_trellis_window_start(rate, weight / 8 * 8) / 8;
    bool repeats = weight && start == qt_trellis_window_start(rate, weight - 1);
    unsigned multiplier = repeats ? MULTIPLIER_ON_REPEAT : MULTIPLIER;
    half->low[2 * lane] = ZERO_BYTE;
    half->low[2 * lane + 1] = (uint8_t)(start / 8 - base);
    half->high[2 * lane] = (uint8_t)(start / 8 - base + 1);
    half->high[2 * lane + 1] = (uint8_t)(start / 8 - base + 2);
    half->low_shift[lane] = (uint16_t)(1U << (8 - start % 8));
    half->low_factor[lane] = (uint16_t)(multiplier << 4);
    half->high_factor[lane] = (uint16_t)(multiplier << (12 - start % 8));
}

static inline __m256i load(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

// The u of docs/format.md, in 15 fractional bits.
static inline __m256i scramble(const half_tile *half, const uint8_t *tile) {
    __m256i bytes =
        _mm256_loadu2_m128i((const void *)(tile + half->starts[1]), (const void *)(tile + half->starts[0]));
    __m256i low = _mm256_mulhi_epu16(_mm256_shuffle_epi8(bytes, load(half->low)), load(half->low_shift));
    __m256i high = _mm256_shuffle_epi8(bytes, load(half->high));
    return _mm256_add_epi16(_mm256_mullo_epi16(low, load(half->low_factor)),
                            _mm256_mullo_epi16(high, load(half->high_factor))) ^
           _mm256_set1_epi16((short)0x8008);
}

// A quarter of u (1 + u^2 / 2 + u^16).
static inline __m256i bend(__m256i u) {
    __m256i square = _mm256_mulhrs_epi16(u, u);
    __m256i power = square;
    for (int i = 0; i < 3; i++)
        power = _mm256_mulhrs_epi16(power, power);
    __m256i curve = _mm256_add_epi16(_mm256_srli_epi16(square, 3), _mm256_set1_epi16(1 << 13));
    return _mm256_mulhrs_epi16(u, _mm256_add_epi16(curve, _mm256_srli_epi16(power, 2)));
}

// What a loader prepares once. It puts the columns of one share side by side, so that their tiles have one
// rate and one stride, and follows each ring with its first two bytes.
typedef struct coded_matrix {
    int64_t rows[ROWS], columns[COLUMNS];
    int group_shares[ROWS / GROUP], columns_with_share[QT_TRELLIS_RATE_SHARES];
    float row_scales[ROWS], column_scales[COLUMNS];
} coded_matrix;

static int ring_bytes(const int *group_shares, int column_share) {
    int bytes = 0;
    for (int group = 0; group < BAND / GROUP; group++)
        bytes += qt_trellis_tile_rate(group_shares[group], column_share);
    return bytes;
}

// Three short loops, since one long chain of multiplications would stall the processor. `sums` has the even
// weights and then the odd ones.
static void add_halves(const half_tile *half, const uint8_t *tiles, ptrdiff_t stride, const float *inputs,
                       int count, float gain, __m256 *sums) {
    __m256i values[COLUMNS + 1];
    const half_tile own = *half;
    for (int j = 0; j < count; j++)
        values[j] = scramble(&own, tiles + j * stride);
    for (int j = 0; j < count; j++)
        values[j] = bend(values[j]);
    values[count] = _mm256_setzero_si256();
    __m256 parts[2][2] = {0};
    for (int j = 0; j < count; j += 2)
        for (int i = 0; i < 2; i++) {
            parts[i][0] += _mm256_cvtepi32_ps(_mm256_slli_epi32(values[j + i], 16)) * inputs[j + i];
            parts[i][1] += _mm256_cvtepi32_ps(values[j + i]) * inputs[j + i];
        }
    for (int i = 0; i < 2; i++)
        sums[i] += (parts[0][i] + parts[1][i]) * gain;
}

static void multiply_codes(const coded_matrix *matrix, const uint8_t *streams, const float *x, float *y) {
    float inputs[COLUMNS + 1] = {0};
    for (int j = 0; j < COLUMNS; j++)
        inputs[j] = x[matrix->columns[j]] * matrix->column_scales[j];
    for (int top = 0; top < ROWS; top += BAND) {
        __m256 sums[BAND / GROUP][4] = {0};
        const int *shares = matrix->group_shares + top / GROUP;
        for (int share = QT_TRELLIS_RATE_SHARES - 1, first = 0; first < COLUMNS; share--) {
            int count = matrix->columns_with_share[share];
            int stride = ring_bytes(shares, share) + 2;
            for (int group = 0, offset = 0; count && offset < stride - 2; group++) {
                int rate = qt_trellis_tile_rate(shares[group], share);
                for (ptrdiff_t i = 0; i < 2; i++)
                    add_halves(&halves[rate][i], streams + offset, stride, inputs + first, count, gains[rate],
                               sums[group] + 2 * i);
                offset += rate;
            }
            streams += (ptrdiff_t)count * stride;
            first += count;
        }
        float rows[GROUP][BAND / GROUP];
        for (int row = 0; row < BAND; row++)
            rows[row % GROUP][row / GROUP] = sums[row / GROUP][row % GROUP / 16 * 2 + row % 2][row % 16 / 2];
        qt_trellis_unrotate(rows[0], BAND / GROUP, BAND / GROUP);
        for (int row = 0; row < BAND; row++)
            y[matrix->rows[top + row]] = rows[row % GROUP][row / GROUP] * matrix->row_scales[top + row];
    }
}

static void multiply_floats(const float *matrix, const float *x, float *y) {
    for (int row = 0; row < ROWS; row++, matrix += COLUMNS) {
        __m256 sums[4] = {0};
        for (ptrdiff_t j = 0; j < COLUMNS; j += 32)
            for (ptrdiff_t i = 0; i < 4; i++)
                sums[i] += _mm256_loadu_ps(matrix + j + 8 * i) * _mm256_loadu_ps(x + j + 8 * i);
        __m256 sum = sums[0] + sums[1] + sums[2] + sums[3];
        y[row] = sum[0] + sum[1] + sum[2] + sum[3] + sum[4] + sum[5] + sum[6] + sum[7];
    }
}

static int share_at(const uint8_t *packed, int64_t index) {
    return (int)qt_packed_get(packed, (size_t)index, QT_TRELLIS_RATE_BITS);
}

static void prepare(const uint8_t *bytes, qt_trellis_map map, coded_matrix *matrix, uint8_t *streams) {
    float gain = 0;
    qt_dtype_to_f32(QT_F32, bytes + map.gain, 0, 1, &gain);
    qt_trellis_sort_rows(bytes + map.row_shares, ROWS, matrix->rows);
    for (int row = ROWS - 1; row >= 0; row--) {
        matrix->row_scales[row] = gain * qt_trellis_scale(bytes[map.row_scales + matrix->rows[row]]);
        matrix->group_shares[row / GROUP] = share_at(bytes + map.row_shares, matrix->rows[row]);
    }
    const uint8_t *shares = bytes + map.first_section + map.column_shares;
    qt_trellis_sort_rows(shares, COLUMNS, matrix->columns);
    memset(matrix->columns_with_share, 0, sizeof matrix->columns_with_share);
    for (int j = 0; j < COLUMNS; j++) {
        matrix->column_scales[j] =
            qt_trellis_scale(bytes[map.first_section + map.column_scales + matrix->columns[j]]);
        matrix->columns_with_share[share_at(shares, j)]++;
    }
    const uint8_t *rings[COLUMNS + 1] = {[COLUMNS] = bytes + map.streams};
    for (int top = 0; top < ROWS; top += BAND) {
        rings[0] = rings[COLUMNS];
        for (int j = 0; j < COLUMNS; j++)
            rings[j + 1] = rings[j] + ring_bytes(matrix->group_shares + top / GROUP, share_at(shares, j));
        for (int j = 0; j < COLUMNS; j++) {
            const uint8_t *const *ring = rings + matrix->columns[j];
            streams = mempcpy(mempcpy(streams, ring[0], (size_t)(ring[1] - ring[0])), ring[0], 2);
        }
    }
}

static qt_status compare(const qt_quantizer *quantizer, int bits, qt_error *err) {
    QT_AUTO(qt_state_dict) dict = {0};
    const size_t count = (size_t)ROWS * COLUMNS;
    qt_encoding encoding = {QT_ENCODING_TRELLIS, .trellis.rate = bits * QT_TRELLIS_STEPS_PER_BIT};
    qt_trellis_map map = qt_trellis_map_of(&encoding, (qt_matrix_size){ROWS, COLUMNS});
    size_t size = (size_t)(map.stream_bytes + 2 * ROWS / BAND * COLUMNS);
    float *floats = NULL;
    uint8_t *codes = NULL;
    QT_TRY(QT_NEW(&dict.arena, floats, COPIES * count, err));
    QT_TRY(QT_NEW(&dict.arena, codes, COPIES * size + sizeof(__m128i), err));
    // Uneven rows and columns get uneven rates.
    qt_random stream = {0};
    for (size_t i = 0; i < count; i++)
        floats[i] =
            (float)(qt_random_normal(&stream) * (1 + (double)(i % ROWS % 7) / 6) * (1 + (double)i / count));
    qt_tensor_loss loss;
    QT_TRY(qt_state_dict_add_f32(&dict, "w", QT_SHAPE(ROWS, COLUMNS), floats, err));
    QT_TRY(qt_quantize_tensor(quantizer, &dict, dict.tensors.items[0], &encoding, NULL, &loss, err));
    coded_matrix matrix;
    for (size_t copy = 0; copy < COPIES; copy++) {
        QT_TRY(qt_tensor_read_f32(dict.tensors.items[0], floats + copy * count, err));
        prepare(dict.tensors.items[0]->parts[0].data, map, &matrix, codes + copy * size);
    }
    float exact[ROWS];
    float found[ROWS];
    double start = qt_seconds();
    for (size_t copy = 0; copy < COPIES; copy++)
        multiply_floats(floats + copy * count, floats, exact);
    double middle = qt_seconds();
    for (size_t copy = 0; copy < COPIES; copy++)
        multiply_codes(&matrix, codes + copy * size, floats, found);
    double end = qt_seconds();
    double error = 0;
    double norm = 0;
    for (int row = 0; row < ROWS; row++) {
        error += pow(found[row] - exact[row], 2);
        norm += pow(exact[row], 2);
    }
    printf("%d bits: %.1f billion weights a second, %.2f times as fast as f32; relative error %.1e\n", bits,
           COPIES * (double)count / (end - middle) / 1e9, (middle - start) / (end - middle),
           sqrt(error / norm));
    return error < 1e-6 * norm ? QT_OK : QT_FAIL(err, QT_ERR_NUMERIC, "the products differ");
}

int main(void) {
    // The table's first entry is the curve at u = -4095 / 4096, which gives away its gain.
    double u = -4095.0 / 4096;
    double curve_gain = qt_trellis_window_values()->tables[0][0] / (u * (1 + u * u / 2 + pow(u, 16)));
    for (int rate = QT_TRELLIS_LEAST_RATE; rate <= QT_TRELLIS_MOST_RATE; rate++) {
        gains[rate] = (float)(qt_trellis_rate_gain(rate) * curve_gain * 0x1p-29);
        for (int weight = 0; weight < GROUP; weight++)
            describe_weight(rate, weight);
    }
    qt_error error;
    QT_AUTO(qt_backend) backend = {0};
    qt_status status = qt_backend_open(&backend, 1, &error);
    for (int bits = 1; status == QT_OK && bits <= 4; bits++)
        status = compare(&(qt_quantizer){.backend = &backend}, bits, &error);
    if (status != QT_OK)
        fprintf(stderr, "%s\n", error.message);
    return status != QT_OK;
}
