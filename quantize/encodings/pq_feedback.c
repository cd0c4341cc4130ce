// Product quantization with error feedback, much as in GPTVQ (van Baalen et al., 2024). k-means gives a first
// codebook. Each round then gives every block the centroid that adds least to the objective, and moves each
// centroid to the weighted mean of the targets that chose it. The best round is kept.
#include "base/transpose.h"
#include "ckpt/encodings/pq.h"
#include "quantize/encodings/kmeans.h"
#include "quantize/encodings/methods.h"

#include <math.h>

enum { ROUNDS = 4 };

typedef struct coder {
    int64_t block, centroids, blocks_per_row;
    float *codebook;
    uint32_t *codes;
    float *points, *moved_centroids; // in the block's metric
    uint32_t *block_codes;
    double *sums, *masses; // [centroids, block]
    qt_status status;
    qt_error *err;
} coder;

// Turns each vector into the residuals that it would leave, weighted, so that distance becomes loss.
static void move_to_metric(const qt_hessian_factor *hessian, int64_t first, int64_t width, double unit,
                           float *vectors, int64_t count) {
    float roots[QT_PANEL_STEPS];
    for (int64_t j = 0; j < width; j++)
        roots[j] = (float)(sqrt((double)hessian->diagonal[first + j] / hessian->diagonal[first]) * unit);
    for (float *vector = vectors; vector < vectors + count * width; vector += width) {
        for (int64_t j = 0; hessian->within && j < width; j++)
            for (int64_t k = j + 1; k < width; k++)
                vector[k] += vector[j] * qt_within_panel(hessian, first + j, first)[k];
        for (int64_t j = 0; j < width; j++)
            vector[j] *= roots[j];
    }
}

static void choose_block(const qt_feedback *feedback, coder *c, int64_t first) {
    int64_t width = qt_min(c->block, feedback->hessian->size - first);
    const float *targets = feedback->targets + first * feedback->rows;
    qt_transpose(targets, width, feedback->rows, c->points);
    float largest = 0;
    for (int64_t i = 0; i < c->centroids * width; i++) {
        c->moved_centroids[i] = c->codebook[i / width * c->block + i % width];
        largest = fmaxf(largest, fabsf(c->moved_centroids[i]));
    }
    double unit = largest > 0 ? 1.0 / largest : 1;
    move_to_metric(feedback->hessian, first, width, unit, c->points, feedback->rows);
    move_to_metric(feedback->hessian, first, width, unit, c->moved_centroids, c->centroids);
    if (c->status == QT_OK)
        c->status = qt_kmeans_assign(
            feedback->quantizer->backend, (qt_points){c->points, feedback->rows, width},
            (qt_points){c->moved_centroids, c->centroids, width}, c->block_codes, NULL, c->err);
    for (int64_t row = 0; row < feedback->rows; row++) {
        c->codes[row * c->blocks_per_row + first / c->block] = c->block_codes[row];
        for (int64_t j = 0; j < width; j++) {
            double mass = (double)feedback->row_weights[row] * feedback->hessian->diagonal[first + j];
            c->sums[c->block_codes[row] * c->block + j] += mass * targets[j * feedback->rows + row];
            c->masses[c->block_codes[row] * c->block + j] += mass;
        }
    }
}

static void code_column(const qt_feedback *feedback, int64_t step) {
    coder *c = feedback->user;
    if (step % c->block == 0)
        choose_block(feedback, c, step);
    for (int64_t row = 0; row < feedback->rows; row++)
        feedback->targets[step * feedback->rows + row] -=
            c->codebook[c->block_codes[row] * c->block + step % c->block];
}

static void move_centroids(const coder *c, const qt_encoding *encoding) {
    for (int64_t i = 0; i < c->centroids * c->block; i++) {
        if (c->masses[i] > 0 && isfinite(c->sums[i]))
            c->codebook[i] = (float)(c->sums[i] / c->masses[i]);
        c->sums[i] = c->masses[i] = 0;
    }
    qt_pq_round_codebook(encoding, c->codebook);
}

static qt_status allocate(coder *c, int64_t rows, qt_arena *arena, qt_error *err) {
    QT_TRY(QT_NEW(arena, c->codebook, c->centroids * c->block, err));
    QT_TRY(QT_NEW(arena, c->moved_centroids, c->centroids * c->block, err));
    QT_TRY(QT_NEW(arena, c->sums, c->centroids * c->block, err));
    QT_TRY(QT_NEW(arena, c->masses, c->centroids * c->block, err));
    QT_TRY(QT_NEW(arena, c->codes, rows * c->blocks_per_row, err));
    QT_TRY(QT_NEW(arena, c->block_codes, rows, err));
    return QT_NEW(arena, c->points, rows * c->block, err);
}

qt_status qt_quantize_pq_with_feedback(const qt_quantizer *quantizer, qt_state_dict *dict, qt_tensor *tensor,
                                       const qt_encoding *encoding, const qt_objective *objective,
                                       double *loss, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_matrix_size size = objective->size;
    coder c = {encoding->pq.block_size, encoding->pq.centroids,
               qt_ceil_div(size.columns, encoding->pq.block_size), .err = err};
    qt_feedback feedback = {.code = code_column, .user = &c};
    QT_TRY(allocate(&c, size.rows, &scratch, err));

    // Trials are kept out of `dict`, which would hold each one's bytes for good.
    QT_AUTO(qt_state_dict) trials = {0};
    qt_tensor *best = NULL;
    QT_TRY(qt_state_dict_add_empty(&trials, tensor->name, tensor->shape, tensor->dtype, &best, err));
    QT_TRY(qt_quantize_pq(quantizer, &trials, best, encoding, objective->matrix, err));
    const qt_encoding stored = best->encoding;
    QT_TRY(qt_tensor_read_pq_codebook(best, c.codebook, err));
    double least = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double own = 0;
        QT_TRY(qt_feed_back_matrix(quantizer, objective, feedback, &own, err));
        QT_TRY(c.status);
        if (!(own < least))
            break;
        least = own;
        QT_TRY(qt_tensor_set_pq(&trials, best, &stored, c.codes, c.codebook, err));
        move_centroids(&c, &stored);
    }
    *loss += least;
    QT_TRY(qt_tensor_read_pq_codes(best, c.codes, err));
    QT_TRY(qt_tensor_read_pq_codebook(best, c.codebook, err));
    return qt_tensor_set_pq(dict, tensor, &stored, c.codes, c.codebook, err);
}
