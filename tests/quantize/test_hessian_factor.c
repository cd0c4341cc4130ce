// Hessians of several panels, and what is coded with them.
#include "quantize/hessian_factor.h"
#include "tests/support/quantized.h"

#include <math.h>
#include <string.h>

enum { SIZE = 2 * QT_PANEL_STEPS + 50, SOURCES = 12, ROWS = 8 };

static const double SAMPLES = 1e9, DAMPING = 0.005;
static const qt_encoding TRELLIS = {QT_ENCODING_TRELLIS, .trellis.rate = 4 * QT_TRELLIS_STEPS_PER_BIT};

// Of inputs of many sizes that share a few sources. It has NaN above its diagonal.
static float *lower_hessian(int64_t size) {
    const float *mix = normal_weights(size * SOURCES, 7);
    float *hessian = test_alloc((size_t)(size * size), sizeof(float));
    for (int64_t i = 0; i < size; i++)
        for (int64_t j = 0; j < size; j++) {
            float sum = i == j ? 1 : 0;
            for (int k = 0; j <= i && k < SOURCES; k++)
                sum += mix[i * SOURCES + k] * mix[j * SOURCES + k];
            hessian[i * size + j] = j > i ? NAN : sum * (float)((1 + i % 7) * (1 + j % 7));
        }
    return hessian;
}

// x times the damped Hessian, whose columns are in `order`.
static float *times_hessian(const float *x, const float *hessian, const int64_t *order) {
    double typical = qt_typical(hessian, SIZE, SIZE + 1);
    float *product = test_alloc(ROWS * SIZE, sizeof(float));
    for (int64_t at = 0; at < ROWS * SIZE; at++) {
        int64_t j = order[at % SIZE];
        double sum = x[at] * DAMPING * (hessian[j * (SIZE + 1)] + typical);
        for (int64_t step = 0; step < SIZE; step++)
            sum += (double)x[at - at % SIZE + step] *
                   hessian[order[step] > j ? order[step] * SIZE + j : j * SIZE + order[step]];
        product[at] = (float)sum;
    }
    return product;
}

static void the_factor_inverts_the_hessian_in_its_own_room(void **state) {
    (void)state;
    QT_AUTO(qt_backend) backend = {0};
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    const float *intact = lower_hessian(SIZE);
    float *hessian = lower_hessian(SIZE);
    const float *x = normal_weights(ROWS * SIZE, 1);
    QT_AUTO(qt_hessian_factor) factor = {.room = hessian};
    const qt_factor_needs needs[] = {{true, .joint = 1}, {.joint = 1}, {.joint = 100}};
    for (size_t i = 0; i < QT_COUNT(needs); i++) {
        assert_ok(qt_factor_hessian(&factor, &(qt_quantizer){.backend = &backend}, hessian, SIZE, SAMPLES,
                                    needs[i], &test_error));
        assert_int_equal(factor.panel % needs[i].joint, 0);
        assert_int_equal(factor.order[0] != 0, needs[i].sorts_columns);
        float *solved = times_hessian(x, intact, factor.order);
        assert_ok(qt_divide_by_transposed_factor(&factor, &backend, solved, ROWS, &test_error));
        for (int64_t at = 0; at < ROWS * SIZE; at++)
            solved[at] /= factor.diagonal[at % SIZE];
        assert_ok(qt_divide_by_factor(&factor, &backend, solved, ROWS, &test_error));
        double error = 0;
        for (int64_t at = 0; at < ROWS * SIZE; at++)
            error += pow(solved[at] - x[at], 2) / (ROWS * SIZE);
        assert_true(error < 1e-3);
    }
    for (int64_t row = 0; row < SIZE; row++)
        assert_memory_equal(hessian + row * SIZE, intact + row * SIZE, (size_t)(row + 1) * sizeof(float));
}

// The loss is summed from the residuals, so it is the true one only if all feedback arrived.
static void feedback_crosses_panels(void **state) {
    (void)state;
    const float *values = normal_weights(ROWS * SIZE, 1);
    qt_layer_statistics statistics = {lower_hessian(SIZE), .samples = SAMPLES};
    int64_t order[SIZE];
    for (int j = 0; j < SIZE; j++)
        order[j] = j;
    const qt_encoding encodings[] = {{QT_ENCODING_INT, .integer = {4, QT_INT_PER_ROW}},
                                     {QT_ENCODING_PQ, .pq = {3, 64}}};
    for (size_t i = 0; i < QT_COUNT(encodings); i++) {
        quantized_values found = quantize_values(values, QT_SHAPE(ROWS, SIZE), encodings[i], &statistics, 1);
        for (int at = 0; at < ROWS * SIZE; at++)
            found.decoded[at] -= values[at];
        const float *product = times_hessian(found.decoded, statistics.hessian, order);
        double loss = 0;
        for (int at = 0; at < ROWS * SIZE; at++)
            loss += (double)product[at] * found.decoded[at];
        assert_close(2 * found.loss.expected_kl / loss, 1, 0.005);
    }
}

static void codes_depend_on_neither_threads_nor_a_shared_factor(void **state) {
    (void)state;
    enum { TALL = 288 };
    const float *values = normal_weights(TALL * SIZE, 1);
    const float *drift = normal_weights(TALL * SIZE, 2);
    qt_layer_statistics statistics = {lower_hessian(SIZE), SAMPLES, .drift = {drift, drift}};
    const float *alone = quantize_values(values, QT_SHAPE(TALL, SIZE), TRELLIS, &statistics, 1).decoded;
    QT_AUTO(qt_hessian_factor) factor = {.room = (float *)statistics.hessian};
    statistics.factor = &factor;
    quantize_values(drift, QT_SHAPE(ROWS, SIZE), TRELLIS, &statistics, 2);
    assert_memory_equal(alone, quantize_values(values, QT_SHAPE(TALL, SIZE), TRELLIS, &statistics, 3).decoded,
                        TALL * SIZE * sizeof(float));
}

// Inputs that have lost a third of their size call for weights that are half as large again. The rows are
// more than are coded at a time.
static void the_drift_of_inputs_moves_every_band_of_rows(void **state) {
    (void)state;
    enum { TALL = 1100, NARROW = 24 };
    const float *values = normal_weights(TALL * NARROW, 1);
    float hessian[NARROW][NARROW] = {0};
    float of_inputs[NARROW][NARROW] = {0};
    float *of_outputs = test_alloc(TALL * NARROW, sizeof(float));
    for (int j = 0; j < NARROW; j++) {
        hessian[j][j] = (float)(10 + j);
        of_inputs[j][j] = hessian[j][j] / 4;
    }
    for (int at = 0; at < TALL * NARROW; at++)
        of_outputs[at] = values[at] * of_inputs[at % NARROW][at % NARROW];
    for (int i = 0; i < 4; i++) {
        const float *half = i % 2 ? of_inputs[0] : of_outputs;
        qt_layer_statistics statistics = {hessian[0], SAMPLES, .drift = {half, half},
                                          .drift_of_inputs = i % 2};
        qt_encoding encoding = i / 2 ? TRELLIS : (qt_encoding){QT_ENCODING_INT, .integer.bits = 8};
        const float *decoded =
            quantize_values(values, QT_SHAPE(TALL, NARROW), encoding, &statistics, 1).decoded;
        double error = 0;
        for (int at = 0; at < TALL * NARROW; at++)
            error += pow(decoded[at] - 1.5 * values[at], 2) / (TALL * NARROW);
        assert_true(error < (i / 2 ? 0.015 : 0.001));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_factor_inverts_the_hessian_in_its_own_room),
        TEST(feedback_crosses_panels),
        TEST(codes_depend_on_neither_threads_nor_a_shared_factor),
        TEST(the_drift_of_inputs_moves_every_band_of_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
