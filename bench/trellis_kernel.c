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

// How half a tile becomes 16 windows. The second of each pair of shuffles is for the end of a ring.
typedef struct half_tile {
    uint8_t low[32], high[2][32], wrapped[32];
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
    half->low[2 * lane] = (uint8_t)(start / 8 - base);
    half->low[2 * lane + 1] = ZERO_BYTE;
    for (int i = 0; i < 2; i++) {
        int byte = start / 8 + 1 + i;
        half->high[0][2 * lane + i] = (uint8_t)(byte - base);
        half->high[1][2 * lane + i] = (uint8_t)(byte < rate ? byte - base : ZERO_BYTE);
        half->wrapped[2 * lane + i] = (uint8_t)(byte < rate ? ZERO_BYTE : byte - rate);
    }
    half->low_shift[lane] = (uint16_t)(1U << (15 - start % 8));
    half->low_factor[lane] = (uint16_t)(multiplier << 4);
    half->high_factor[lane] = (uint16_t)(multiplier << (12 - start % 8));
}

static inline __m256i load(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

// A quarter of u (1 + u^2 / 2 + u^16), in 15 fractional bits. `ring` is NULL but for a stream's last tile.
static inline __m256i decode(const half_tile *half, const uint8_t *tile, const uint8_t *ring) {
    __m256i bytes =
        _mm256_loadu2_m128i((const void *)(tile + half->starts[1]), (const void *)(tile + half->starts[0]));
    __m256i low = _mm256_shuffle_epi8(bytes, load(half->low));
    __m256i high = _mm256_shuffle_epi8(bytes, load(half->high[ring != NULL]));
    if (ring)
        high |= _mm256_shuffle_epi8(_mm256_set1_epi16((short)(ring[0] | ring[1] << 8)), load(half->wrapped));
    low = _mm256_mulhi_epu16(_mm256_add_epi16(low, low), load(half->low_shift));
    __m256i u = _mm256_add_epi16(_mm256_mullo_epi16(low, load(half->low_factor)),
                                 _mm256_mullo_epi16(high, load(half->high_factor))) ^
                _mm256_set1_epi16((short)0x8008);
    __m256i square = _mm256_mulhrs_epi16(u, u);
    __m256i power = square;
    for (int i = 0; i < 3; i++)
        power = _mm256_mulhrs_epi16(power, power);
    __m256i curve = _mm256_add_epi16(_mm256_srli_epi16(square, 3), _mm256_srli_epi16(power, 2));
    return _mm256_mulhrs_epi16(u, _mm256_add_epi16(curve, _mm256_set1_epi16(1 << 13)));
}

// `sums` has each half tile's even weights and then its odd ones.
static inline void add_tile(const uint8_t *tile, const uint8_t *ring, int rate, float input, __m256 *sums) {
    __m256 factor = _mm256_set1_ps(input * gains[rate]);
    for (ptrdiff_t i = 0; i < 2; i++) {
        __m256i values = decode(&halves[rate][i], tile, ring);
        sums[2 * i] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(_mm256_slli_epi32(values, 16)), factor, sums[2 * i]);
        sums[2 * i + 1] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(values), factor, sums[2 * i + 1]);
    }
}

// What a loader would unpack once.
typedef struct coded_matrix {
    int64_t order[ROWS];
    int group_shares[ROWS / GROUP], column_shares[COLUMNS];
    float row_scales[ROWS], column_scales[COLUMNS];
} coded_matrix;

static void multiply_codes(const coded_matrix *matrix, const uint8_t *stream, const float *x, float *y) {
    for (int top = 0; top < ROWS; top += BAND) {
        __m256 sums[BAND / 8] = {0};
        const int *shares = matrix->group_shares + top / GROUP;
        for (int column = 0; column < COLUMNS; column++) {
            const uint8_t *ring = stream;
            float input = x[column] * matrix->column_scales[column];
            int share = matrix->column_shares[column];
            for (ptrdiff_t group = 0, rate = qt_trellis_tile_rate(shares[0], share), next; rate; rate = next) {
                next = ++group < BAND / GROUP ? qt_trellis_tile_rate(shares[group], share) : 0;
                if (next)
                    add_tile(stream, NULL, (int)rate, input, sums + (group - 1) * 4);
                else
                    add_tile(stream, ring, (int)rate, input, sums + (group - 1) * 4);
                stream += rate;
            }
        }
        float rows[BAND];
        for (int row = 0; row < BAND; row++)
            rows[row] = sums[row / 16 * 2 + row % 2][row % 16 / 2];
        for (int row = 0; row < BAND; row += GROUP)
            qt_trellis_unrotate(rows + row, 1, 1);
        for (int row = 0; row < BAND; row++)
            y[matrix->order[top + row]] = rows[row] * matrix->row_scales[top + row];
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

static void unpack(const uint8_t *bytes, qt_trellis_map map, coded_matrix *matrix) {
    float gain = 0;
    qt_dtype_to_f32(QT_F32, bytes + map.gain, 0, 1, &gain);
    qt_trellis_sort_rows(bytes + map.row_shares, ROWS, matrix->order);
    for (int row = ROWS - 1; row >= 0; row--) {
        size_t source = (size_t)matrix->order[row];
        matrix->row_scales[row] = gain * qt_trellis_scale(bytes[map.row_scales + source]);
        matrix->group_shares[row / GROUP] = (int)qt_packed_get(bytes + map.row_shares, source, QT_TRELLIS_RATE_BITS);
    }
    const uint8_t *section = bytes + map.first_section;
    for (size_t j = 0; j < COLUMNS; j++) {
        matrix->column_scales[j] = qt_trellis_scale(section[map.column_scales + j]);
        matrix->column_shares[j] = (int)qt_packed_get(section + map.column_shares, j, QT_TRELLIS_RATE_BITS);
    }
}

static qt_status compare(const qt_quantizer *quantizer, int bits, qt_error *err) {
    QT_AUTO(qt_state_dict) dict = {0};
    const size_t count = (size_t)ROWS * COLUMNS;
    qt_encoding encoding = {QT_ENCODING_TRELLIS, .trellis.rate = bits * QT_TRELLIS_STEPS_PER_BIT};
    qt_trellis_map map = qt_trellis_map_of(&encoding, (qt_matrix_size){ROWS, COLUMNS});
    size_t size = (size_t)(map.streams + map.stream_bytes);
    float *floats = NULL;
    uint8_t *codes = NULL;
    QT_TRY(QT_NEW(&dict.arena, floats, COPIES * count, err));
    QT_TRY(QT_NEW(&dict.arena, codes, COPIES * size + sizeof(__m128i), err));
    // Uneven rows and columns get uneven rates.
    qt_random stream = {0};
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)(qt_random_normal(&stream) * (1 + (double)(i % ROWS % 7) / 6) * (1 + (double)i / count));
    qt_tensor_loss loss;
    QT_TRY(qt_state_dict_add_f32(&dict, "w", QT_SHAPE(ROWS, COLUMNS), floats, err));
    QT_TRY(qt_quantize_tensor(quantizer, &dict, dict.tensors.items[0], &encoding, NULL, &loss, err));
    for (size_t copy = 0; copy < COPIES; copy++) {
        QT_TRY(qt_tensor_read_f32(dict.tensors.items[0], floats + copy * count, err));
        QT_TRY(qt_source_read(&dict.tensors.items[0]->parts[0], codes + copy * size, err));
    }
    coded_matrix matrix;
    unpack(codes, map, &matrix);
    float exact[ROWS];
    float found[ROWS];
    double start = qt_seconds();
    for (size_t copy = 0; copy < COPIES; copy++)
        multiply_floats(floats + copy * count, floats, exact);
    double middle = qt_seconds();
    for (size_t copy = 0; copy < COPIES; copy++)
        multiply_codes(&matrix, codes + copy * size + map.streams, floats, found);
    double end = qt_seconds();
    double error = 0;
    double norm = 0;
    for (int row = 0; row < ROWS; row++) {
        error += pow(found[row] - exact[row], 2);
        norm += pow(exact[row], 2);
    }
    printf("%d bits: %.1f billion weights a second, %.2f times as fast as f32; relative error %.1e\n", bits,
           COPIES * (double)count / (end - middle) / 1e9, (middle - start) / (end - middle), sqrt(error / norm));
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
