// The search for product quantization's codes, as in iPQ (Stock et al., 2020; Fan et al., 2020). W [rows,
// columns] is cut into rows * ceil(columns / block_size) blocks, and k-means over them gives the codebook, so
// as to minimise the sum of |block - centroid|^2. Those papers' fine-tuning between stages is in
// quantize/stages.h.
#include "ckpt/encodings/pq.h"

#include "base/half.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/threads.h"
#include "quantize/encodings/kmeans.h"
#include "quantize/encodings/methods.h"

#include <math.h>
#include <stdlib.h>

enum { FRAME_PARTS = 16, SAFE_EXPONENT = 16 };

// k-means sees (value - offset) * gain. The gain is a power of two, so that it rounds nothing.
typedef struct frame {
    double offset, gain;
} frame;

typedef struct moments {
    const float *values;
    int64_t count;
    double sums[FRAME_PARTS], squares[FRAME_PARTS];
} moments;

static void add_moments(void *context, int64_t part, int thread) {
    (void)thread;
    moments *m = context;
    const float *values = m->values;
    int64_t end = m->count * (part + 1) / FRAME_PARTS;
    double sum = 0;
    double squares = 0;
#pragma omp simd reduction(+ : sum, squares)
    for (int64_t i = m->count * part / FRAME_PARTS; i < end; i++) {
        sum += values[i];
        squares += (double)values[i] * values[i];
    }
    m->sums[part] = sum;
    m->squares[part] = squares;
}

// The search expands |x - c|^2 in f32. That overflows for huge values, and cancels far from the origin.
static frame choose_frame(const qt_backend *backend, const float *values, int64_t count) {
    moments m = {values, .count = count};
    qt_parallel(backend->threads, FRAME_PARTS, add_moments, &m);
    double mean = 0;
    double power = 0;
    for (int part = 0; part < FRAME_PARTS; part++) {
        mean += m.sums[part] / (double)count;
        power += m.squares[part] / (double)count;
    }
    int exponent = 0;
    frexp(sqrt(power), &exponent);
    return (frame){.offset = mean * mean > 0.9 * power ? (float)mean : 0,
                   .gain = abs(exponent) > SAFE_EXPONENT ? ldexp(1, -exponent) : 1};
}

// Usually the values will do as they are. A copy pads a ragged last block with zeros.
static qt_status cut_blocks(qt_arena *arena, const float *values, qt_matrix_size size, frame view,
                            qt_points *blocks, qt_error *err) {
    int64_t padded_columns = qt_round_up(size.columns, blocks->dimensions);
    blocks->values = values;
    if (view.offset == 0 && view.gain == 1 && padded_columns == size.columns)
        return QT_OK;
    float *copy = NULL;
    QT_TRY(QT_NEW(arena, copy, size.rows * padded_columns, err));
    for (int64_t r = 0; r < size.rows; r++)
        for (int64_t c = 0; c < size.columns; c++)
            copy[r * padded_columns + c] = (float)((values[r * size.columns + c] - view.offset) * view.gain);
    blocks->values = copy;
    return QT_OK;
}

static qt_status gather_heads(qt_arena *arena, const float *values, int64_t count, int64_t stride,
                              int64_t width, qt_points *heads, qt_error *err) {
    float *gathered = NULL;
    QT_TRY(QT_NEW(arena, gathered, count * width, err));
    for (int64_t i = 0; i < count; i++)
        for (int64_t d = 0; d < width; d++)
            gathered[i * width + d] = values[i * stride + d];
    *heads = (qt_points){gathered, count, width};
    return QT_OK;
}

// Padding is never decoded, so it must not sway the code of a row's last block.
static qt_status assign_ragged(qt_backend *backend, qt_matrix_size size, qt_points blocks,
                               qt_points centroids, uint32_t *codes, qt_error *err) {
    int64_t block_size = blocks.dimensions;
    int64_t width = size.columns % block_size;
    if (!width)
        return QT_OK;
    QT_AUTO(qt_arena) scratch = {0};
    int64_t per_row = blocks.count / size.rows;
    qt_points last_blocks = {0};
    qt_points heads = {0};
    uint32_t *last_codes = NULL;
    QT_TRY(gather_heads(&scratch, blocks.values + (per_row - 1) * block_size, size.rows, per_row * block_size,
                        width, &last_blocks, err));
    QT_TRY(gather_heads(&scratch, centroids.values, centroids.count, block_size, width, &heads, err));
    QT_TRY(QT_NEW(&scratch, last_codes, size.rows, err));
    QT_TRY(qt_kmeans_assign(backend, last_blocks, heads, last_codes, NULL, err));
    for (int64_t r = 0; r < size.rows; r++)
        codes[(r + 1) * per_row - 1] = last_codes[r];
    return QT_OK;
}

static bool is_too_small_for_f16(const float *codebook, int64_t count) {
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(codebook[i]));
    return largest > 0 && largest < QT_F16_MIN_NORMAL;
}

// The codebook as it will be stored, which is what the codes are chosen against.
typedef struct stored_codebook {
    const qt_encoding *asked;
    frame view;
    qt_encoding chosen;
    float *values;
} stored_codebook;

static void round_codebook(void *user, float *centroids) {
    stored_codebook *book = user;
    int64_t count = (int64_t)book->asked->pq.centroids * book->asked->pq.block_size;
    for (int64_t i = 0; i < count; i++)
        book->values[i] = (float)(centroids[i] / book->view.gain + book->view.offset);
    book->chosen = *book->asked;
    book->chosen.pq.f32_codebook |= is_too_small_for_f16(book->values, count);
    qt_pq_round_codebook(&book->chosen, book->values);
    for (int64_t i = 0; i < count; i++)
        centroids[i] = (float)((book->values[i] - book->view.offset) * book->view.gain);
}

qt_status qt_quantize_pq(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                         const qt_encoding *encoding, const float *values, qt_error *err) {
    qt_matrix_size size = qt_encoding_matrix(encoding, &tensor->shape);
    int64_t block_size = encoding->pq.block_size;
    int64_t block_count = qt_pq_block_count(encoding, &tensor->shape);
    QT_AUTO(qt_arena) scratch = {0};
    stored_codebook book = {encoding,
                            .view = choose_frame(quantizer->backend, values, size.rows * size.columns)};
    float *centroids = NULL;
    uint32_t *codes = NULL;
    QT_TRY(QT_NEW(&scratch, centroids, encoding->pq.centroids * block_size, err));
    QT_TRY(QT_NEW(&scratch, book.values, encoding->pq.centroids * block_size, err));
    QT_TRY(QT_NEW(&scratch, codes, block_count, err));
    qt_kmeans kmeans = {.backend = quantizer->backend,
                        .points = {.count = block_count, .dimensions = block_size},
                        .centroid_count = encoding->pq.centroids,
                        .key = qt_random_key_named(quantizer->seed, tensor->name),
                        .reporter = quantizer->reporter,
                        .round = round_codebook,
                        .user = &book};
    QT_TRY(cut_blocks(&scratch, values, size, book.view, &kmeans.points, err));
    QT_TRY(qt_kmeans_fit(&kmeans, centroids, codes, err));
    qt_points stored = {centroids, kmeans.centroid_count, block_size};
    QT_TRY(assign_ragged(quantizer->backend, size, kmeans.points, stored, codes, err));
    return qt_tensor_set_pq(dict, tensor, &book.chosen, codes, book.values, err);
}

// Error feedback sees only so far ahead.
static bool takes_statistics(const qt_encoding *encoding) {
    return encoding->pq.block_size <= QT_PANEL_STEPS;
}

static int64_t joint_columns(const qt_encoding *encoding) {
    return takes_statistics(encoding) ? encoding->pq.block_size : 1;
}

// With `fallback: trellis`, a tensor that has small rows gets a trellis code of as many bits.
static void adapt(const qt_adaptation *a) {
    qt_encoding *encoding = &a->entry->encoding;
    if (!a->entry->rule->falls_back || a->summary.least_energy >= QT_SMALL_ROW_SHARE * a->summary.mean_energy)
        return;
    int64_t rate = QT_TRELLIS_STEPS_PER_BIT * qt_pq_code_bits(&encoding->pq) / encoding->pq.block_size;
    encoding->kind = QT_ENCODING_TRELLIS;
    encoding->trellis =
        (qt_trellis_parameters){(int)qt_min(qt_max(rate, QT_TRELLIS_MIN_STEPS), QT_TRELLIS_MAX_STEPS),
                                .centred = qt_has_rows_of_tokens(a->tensor)};
    qt_encoding_fit_shape(encoding, &a->tensor->shape, a->tensor->role.kind == QT_ROLE_STACK);
}

const qt_method qt_pq_method = {
    .operations_per_weight = 6000,
    .with_feedback = qt_quantize_pq_with_feedback,
    .plain = qt_quantize_pq,
    .takes_statistics = takes_statistics,
    .joint_columns = joint_columns,
    .adapt = adapt,
};
