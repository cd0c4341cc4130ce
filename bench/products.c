// Prints, as JSON, the median time of COUNT products of [M,K] by [K,N] in one call of the kernels.
// Usage: bench_products THREADS batched|interleaved COUNT M N K f32|f16|bf16
//   batched      bik,bkj->bij
//   interleaved  ibk,jbk->bij, which is how torch lays out the result of ibnd,jbnd->ijbn
#include "base/numbers.h"
#include "base/reporter.h"
#include "kernels/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 20000 };

static const double seconds_to_spend = 0.2;

static qt_batched_gemm describe(bool interleaved, int64_t count, int64_t m, int64_t n, int64_t k,
                                float *memory) {
    float *a = memory, *b = a + count * m * k, *c = b + count * k * n;
    return (qt_batched_gemm){.first = {.m = m,
                                       .n = n,
                                       .k = k,
                                       .a = qt_rows(a, interleaved ? count * k : k),
                                       .b = interleaved ? qt_transposed(b, count * k) : qt_rows(b, n),
                                       .c = c,
                                       .c_stride = n},
                             .count = count,
                             .a_step = interleaved ? k : m * k,
                             .b_step = interleaved ? k : k * n,
                             .c_step = m * n};
}

// The operands are laid out as before, without padding, which is how the peer has them.
static void store_in_halves(qt_batched_gemm *batch, qt_product_type type, int64_t count, uint16_t *halves) {
    qt_gemm *p = &batch->first;
    const float *floats = p->a.data;
    for (int64_t i = 0; i < count; i++)
        halves[i] = type == QT_BFLOAT16 ? qt_f32_to_bf16(floats[i]) : qt_f32_to_f16(floats[i]);
    p->b.data = halves + ((const float *)p->b.data - floats);
    p->a.data = halves;
    p->a.type = p->b.type = type;
}

// The inputs are small integers, so every sum is exact.
static bool last_product_is_right(const qt_batched_gemm *batch) {
    const qt_gemm *p = &batch->first;
    int64_t last = batch->count - 1;
    const qt_gemm one = qt_gemm_in_batch(batch, last);
    const float *a = one.a.data, *b = one.b.data;
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j++) {
            float sum = 0;
            for (int64_t at = 0; at < p->k; at++)
                sum += a[i * p->a.row_stride + at] * b[at * p->b.row_stride + j * p->b.column_stride];
            if (sum != p->c[last * batch->c_step + i * p->c_stride + j])
                return false;
        }
    }
    return true;
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void multiply(qt_backend *backend, const qt_batched_gemm *batch) {
    if (batch->count == 1)
        QT_RUN(backend, gemm, &batch->first);
    else
        QT_RUN(backend, batched_gemm, batch);
}

static double median_seconds(qt_backend *backend, const qt_batched_gemm *batch) {
    static double times[MOST_CALLS];
    size_t calls = 0;
    multiply(backend, batch);
    double end = qt_seconds() + seconds_to_spend;
    do {
        double start = qt_seconds();
        multiply(backend, batch);
        times[calls++] = qt_seconds() - start;
    } while (calls < MOST_CALLS && qt_seconds() < end);
    qsort(times, calls, sizeof *times, compare_times);
    return times[calls / 2];
}

static qt_status run(int count_of_words, char **words, qt_error *err) {
    if (count_of_words != 8)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "usage: bench_products THREADS batched|interleaved COUNT M N K f32|f16|bf16");
    int64_t count = strtol(words[3], NULL, 10), m = strtol(words[4], NULL, 10);
    int64_t n = strtol(words[5], NULL, 10), k = strtol(words[6], NULL, 10);
    if (count < 1 || m < 1 || n < 1 || k < 1)
        return QT_FAIL(err, QT_ERR_USAGE, "every size must be at least 1");
    QT_AUTO(qt_backend) backend = {0};
    QT_TRY(qt_backend_open(&backend, (int)strtol(words[1], NULL, 10), err));
    backend.precision = strcmp(words[7], "bf16") == 0  ? QT_BFLOAT16
                        : strcmp(words[7], "f16") == 0 ? QT_FLOAT16
                                                       : QT_FLOAT32;

    int64_t operands = count * (m * k + k * n);
    size_t floats = (size_t)qt_round_up(operands + count * m * n, 16);
    float *memory = QT_RUN(&backend, allocate, floats * sizeof *memory + (size_t)operands * sizeof(uint16_t));
    if (!memory)
        return QT_FAIL_MEMORY(err);
    for (size_t i = 0; i < floats; i++)
        memory[i] = (float)(i * i % 13) - 6;
    qt_batched_gemm batch = describe(strcmp(words[2], "interleaved") == 0, count, m, n, k, memory);
    qt_batched_gemm timed = batch;
    if (backend.precision != QT_FLOAT32)
        store_in_halves(&timed, backend.precision, operands, (uint16_t *)(memory + floats));
    double seconds = median_seconds(&backend, &timed);
    bool right = last_product_is_right(&batch);
    QT_RUN(&backend, deallocate, memory);
    QT_TRY(qt_backend_check(&backend, err));
    if (!right)
        return QT_FAIL(err, QT_ERR_NUMERIC, "the product is wrong");
    printf("{\"seconds\": %.4g}\n", seconds);
    return QT_OK;
}

int main(int argc, char **argv) {
    qt_error err;
    if (run(argc, argv, &err) == QT_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
