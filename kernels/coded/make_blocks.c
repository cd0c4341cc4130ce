// Lays out product-quantized weights. The codes of a group's rows are interleaved, and the codebook
// [centroids, span] is rounded to integers under one scale. Those are bytes if that adds little to the error
// that the codes have anyway, and else int16s.
#include "base/bit_packing.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/coded/make.h"

#include <math.h>

enum { GROUP = QT_CODED_GROUP_ROWS, SAMPLED_BLOCKS = 4096 };

static const double MOST_ADDED_ERROR = 0.02;

// NaN if a value is not finite, so that products show it.
static float largest_magnitude(const float *values, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return NAN;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest;
}

// Rounding adds step^2 / 12. No code of b bits a weight leaves less than 2^(-2 b) of a Gaussian's power.
static bool bytes_suffice(const qt_coded *matrix, const qt_block_source *source, float largest) {
    int64_t blocks = matrix->rows * qt_coded_spans(matrix);
    double magnitudes = 0;
    int64_t count = 0;
    for (int64_t block = 0; block < blocks; block += blocks / SAMPLED_BLOCKS | 1) {
        const float *values =
            source->codebook + qt_packed_get(source->codes, (size_t)block, source->bits) * source->span;
        for (int64_t i = 0; i < source->span; i++, count++)
            magnitudes += fabsf(values[i]);
    }
    // From the mean magnitude, which outliers sway less than the mean square.
    double power = pow(magnitudes / (double)qt_max(count, 1), 2) * M_PI_2;
    double step = (double)largest / INT8_MAX;
    return step * step / 12 <= MOST_ADDED_ERROR * power * exp2(-2.0 * source->bits / (double)source->span);
}

static void store_codebook(const qt_coded *matrix, const qt_block_source *source, float largest) {
    float peak = matrix->shorts ? QT_CODED_PEAK : INT8_MAX;
    for (int64_t i = 0; i < source->centroids * source->span; i++) {
        long value = largest > 0 ? lrintf(source->codebook[i] / largest * peak) : 0;
        if (matrix->shorts)
            QT_CODED_ARRAY(int16_t, matrix, codebook)[i] = (int16_t)value;
        else
            QT_CODED_ARRAY(uint8_t, matrix, codebook)[i] = (uint8_t)(value + QT_CODED_BYTE_ZERO);
    }
    for (int64_t row = 0; row < matrix->rows; row++)
        QT_CODED_ARRAY(float, matrix, row_scales)[row] = largest / peak;
}

typedef struct block_coding {
    const qt_coded *matrix;
    const uint8_t *codes;
} block_coding;

static void store_group(void *context, int64_t group, int thread) {
    (void)thread;
    const block_coding *c = context;
    const int bits = c->matrix->bits;
    const int64_t spans = qt_coded_spans(c->matrix);
    uint8_t *to = QT_CODED_ARRAY(uint8_t, c->matrix, codes) + group * c->matrix->stride;
    for (int64_t row = 0; row < qt_min(GROUP, c->matrix->rows - group * GROUP); row++)
        for (int64_t block = 0, at = (group * GROUP + row) * spans; block < spans; block++, at++)
            if (bits == 8)
                to[block * GROUP + row] = c->codes[at];
            else
                qt_packed_put(to, (size_t)(block * GROUP + row), bits,
                              qt_packed_get(c->codes, (size_t)at, bits));
}

qt_status qt_code_blocks(qt_coded *matrix, const qt_block_source *source, int threads, qt_error *err) {
    matrix->kind = QT_CODED_BLOCKS;
    matrix->bits = source->bits;
    matrix->span = source->span;
    int64_t values = source->centroids * source->span;
    float largest = largest_magnitude(source->codebook, values);
    matrix->shorts = matrix->shorts || !bytes_suffice(matrix, source, largest);
    matrix->stride = qt_packed_bytes(qt_coded_spans(matrix) * GROUP, source->bits);
    matrix->codes = qt_coded_reserve(matrix, qt_coded_groups(matrix), (size_t)matrix->stride);
    matrix->codebook = qt_coded_reserve(matrix, values, matrix->shorts ? sizeof(int16_t) : 1);
    QT_TRY(qt_coded_allocate_with_segments(matrix, QT_CODED_PIECE_LANES, err));
    store_codebook(matrix, source, largest);
    qt_parallel(threads, qt_coded_groups(matrix), store_group, &(block_coding){matrix, source->codes});
    return QT_OK;
}
