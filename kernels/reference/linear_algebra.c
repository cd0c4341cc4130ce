// Products, lookups, sums and the nearest centroid, in their plain forms.
#include "kernels/reference/reference.h"

#include <math.h>

static float element(qt_matrix matrix, int64_t row, int64_t column) {
    const void *at = qt_corner(matrix, row, column).data;
    if (matrix.type == QT_FLOAT32)
        return *(const float *)at;
    if (matrix.type == QT_BFLOAT16)
        return qt_bf16_to_f32(*(const uint16_t *)at);
    return ldexpf(qt_f16_to_f32(*(const uint16_t *)at), matrix.peak ? -qt_scaling_exponent(*matrix.peak) : 0);
}

void qt_reference_cast(qt_backend *backend, const qt_cast *cast) {
    (void)backend;
    int exponent = 0;
    if (cast->type == QT_FLOAT16) {
        *cast->peak = 0;
        for (int64_t i = 0; i < cast->rows * cast->width; i++)
            if (isfinite(cast->from[i]))
                *cast->peak = fmaxf(*cast->peak, fabsf(cast->from[i]));
        exponent = qt_scaling_exponent(*cast->peak);
    }
    int64_t stride = qt_cast_stride(cast->width);
    for (int64_t i = 0; i < cast->rows; i++)
        for (int64_t j = 0; j < stride; j++) {
            float value = j < cast->width ? cast->from[i * cast->width + j] : 0;
            cast->to[i * stride + j] =
                cast->type == QT_FLOAT16 ? qt_f32_to_f16(ldexpf(value, exponent)) : qt_f32_to_bf16(value);
        }
}

void qt_reference_gemm(qt_backend *backend, const qt_gemm *gemm) {
    qt_matrix b = gemm->packed_b ? qt_rows(gemm->packed_b, gemm->n) : gemm->b;
    for (int64_t i = 0; i < gemm->m; i++)
        for (int64_t j = 0; j < gemm->n; j++) {
            float *c = gemm->c + i * gemm->c_stride + j;
            double sum = (double)(gemm->accumulate ? *c : 0) + (gemm->bias ? gemm->bias[j] : 0);
            for (int64_t p = 0; p < gemm->k; p++)
                sum += (double)element(gemm->a, i, p) * element(b, p, j);
            *c = gemm->relu && sum < 0 ? 0 : (float)sum;
        }
    if (gemm->epilogue)
        qt_reference_activation(backend, gemm->epilogue);
}

void qt_linear_backward_in_steps(qt_backend *backend, const qt_linear_gradients *g) {
    const qt_gemm dw = qt_gemm_for_dw(g);
    const qt_gemm dx = qt_gemm_for_dx(g);
    if (g->d_bias)
        QT_RUN(backend, add_rows, g->rows, g->outputs, g->exact_dy, g->d_bias);
    if (g->dw)
        QT_RUN(backend, gemm, &dw);
    if (g->dx)
        QT_RUN(backend, gemm, &dx);
}

void qt_reference_batched_gemm(qt_backend *backend, const qt_batched_gemm *batch) {
    for (int64_t i = 0; i < batch->count; i++) {
        qt_gemm one = qt_gemm_in_batch(batch, i);
        qt_reference_gemm(backend, &one);
    }
}

size_t qt_reference_packed_bytes(int64_t k, int64_t n) {
    return (size_t)(k * n) * sizeof(float);
}

void qt_reference_pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    (void)backend;
    for (int64_t p = 0; p < k; p++)
        for (int64_t j = 0; j < n; j++)
            ((float *)packed)[p * n + j] = element(b, p, j);
}

void qt_reference_gather(qt_backend *backend, const qt_lookup *lookup) {
    (void)backend;
    for (int64_t r = 0; r < lookup->count; r++)
        for (int64_t j = 0; j < lookup->width; j++) {
            float *out = lookup->rows + r * lookup->width + j;
            *out = (lookup->accumulate ? *out : 0) +
                   lookup->scale * lookup->table[lookup->ids[r] * lookup->width + j];
        }
}

void qt_reference_scatter(qt_backend *backend, const qt_lookup *lookup) {
    (void)backend;
    for (int64_t r = 0; r < lookup->count; r++)
        for (int64_t j = 0; j < lookup->width; j++)
            lookup->table[lookup->ids[r] * lookup->width + j] +=
                lookup->scale * lookup->rows[r * lookup->width + j];
}

void qt_reference_add_scaled(qt_backend *backend, int64_t count, float scale, const float *x, float *y) {
    (void)backend;
    for (int64_t i = 0; i < count; i++)
        y[i] += scale * x[i];
}

void qt_reference_add_rows(qt_backend *backend, int64_t rows, int64_t width, const float *x, float *sums) {
    (void)backend;
    for (int64_t j = 0; j < width; j++) {
        double sum = sums[j];
        for (int64_t r = 0; r < rows; r++)
            sum += x[r * width + j];
        sums[j] = (float)sum;
    }
}

void qt_reference_sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum) {
    (void)backend;
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += (double)x[i] * x[i];
    *sum = (float)total;
}

void qt_reference_nearest(qt_backend *backend, const qt_nearest *search) {
    (void)backend;
    int64_t dimensions = search->dimensions;
    for (int64_t i = 0; i < search->count; i++) {
        double least = INFINITY;
        search->codes[i] = 0;
        for (int64_t c = 0; c < search->centroid_count; c++) {
            double distance = 0;
            for (int64_t j = 0; j < dimensions; j++) {
                double gap =
                    (double)search->points[i * dimensions + j] - search->centroids[c * dimensions + j];
                distance += gap * gap;
            }
            if (distance < least) {
                least = distance;
                search->codes[i] = (uint32_t)c;
            }
        }
        if (search->distances)
            search->distances[i] = (float)least;
    }
}
