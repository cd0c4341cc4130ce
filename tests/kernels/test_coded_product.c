// What the self-test's loose limit cannot show of products with rounded activations.
#include "ckpt/coded.h"
#include "kernels/coded/read.h"
#include "quantize/tensor.h"
#include "tests/support/weights.h"

#include <math.h>
#include <string.h>

enum { ROWS = 70, COLUMNS = 600, TOKENS = 7 };

static const qt_encoding EIGHT_BITS = {QT_ENCODING_INT, .integer = {8, QT_INT_PER_ROW}};
static const qt_encoding ENCODINGS[] = {
    {QT_ENCODING_INT, .integer = {8, QT_INT_PER_ROW}},
    {QT_ENCODING_INT, .integer = {4, QT_INT_PER_GROUP, 32, .zero_point = true}},
    {QT_ENCODING_INT, .integer = {3, QT_INT_PER_GROUP, 64}},
    {QT_ENCODING_INT, .integer = {5, QT_INT_PER_GROUP, 16, .zero_point = true}},
    {QT_ENCODING_PQ, .pq = {4, 16, false}},
    {QT_ENCODING_TRELLIS, .trellis = {5 * QT_TRELLIS_STEPS_PER_BIT - 1, true}},
};

static qt_coded coded(const qt_encoding *encoding, const float *weights, bool bytes) {
    QT_AUTO(qt_state_dict) dict = {0};
    QT_AUTO(qt_backend) backend = {0};
    qt_tensor_loss loss;
    qt_coded matrix;
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    assert_ok(qt_state_dict_add_f32(&dict, "w", QT_SHAPE(ROWS, COLUMNS), weights, &test_error));
    assert_ok(qt_quantize_tensor(&(qt_quantizer){.backend = &backend}, &dict, dict.tensors.items[0], encoding,
                                 NULL, &loss, &test_error));
    assert_ok(
        qt_tensor_read_coded(dict.tensors.items[0], &(qt_coding){false, bytes, 1}, &matrix, &test_error));
    return matrix;
}

static const float *product(size_t table, const qt_coded *w, const float *x, int64_t tokens) {
    QT_AUTO(qt_backend) backend = {.kernels = qt_kernels_available(table), .threads = 1};
    float *y = test_alloc((size_t)tokens * ROWS, sizeof *y);
    QT_RUN(&backend, coded_product, &(qt_coded_product){tokens, x, 1, .outputs = {{*w, .y = y}}});
    return y;
}

// The worst table's squared error, over what the results' squares would be for activations of mean square 1.
static double relative_error(const qt_coded *w, const float *x) {
    const float *exact = product(0, w, x, TOKENS);
    double power = 0;
    for (int64_t column = 0; column < COLUMNS; column++)
        power += TOKENS * ROWS * pow(qt_coded_at(w, 0, column), 2);
    double worst = 0;
    for (size_t table = 1; qt_kernels_available(table); table++) {
        const float *y = product(table, w, x, TOKENS);
        double error = 0;
        for (int i = 0; i < TOKENS * ROWS; i++)
            error += pow(y[i] - exact[i], 2);
        worst = isnan(error) || error > worst ? error : worst;
    }
    return worst / power;
}

static float *activations(float outlier) {
    float *x = memcpy(test_alloc((size_t)TOKENS * COLUMNS, sizeof *x),
                      normal_weights((int64_t)TOKENS * COLUMNS, 2), sizeof(float[TOKENS][COLUMNS]));
    double squares = 0;
    for (int i = 0; i < TOKENS * COLUMNS; i++)
        squares += x[i] * x[i];
    for (int i = 0; i < TOKENS * COLUMNS; i++)
        x[i] *= (i % COLUMNS % 290 == 5 ? outlier : 1) / sqrtf((float)squares / (TOKENS * COLUMNS));
    return x;
}

static void rounding_adds_little_error(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * QT_COUNT(ENCODINGS); i++) {
        bool bytes = i % 2;
        QT_AUTO(qt_coded) w = coded(&ENCODINGS[i / 2], normal_weights((int64_t)ROWS * COLUMNS, 1), bytes);
        assert_true(relative_error(&w, activations(1)) < (bytes ? 7e-5 : 5e-7));
    }
}

// As GPT-2's output layer has them.
static void outliers_do_not_spoil_fine_codes(void **state) {
    (void)state;
    QT_AUTO(qt_coded) w = coded(&EIGHT_BITS, normal_weights((int64_t)ROWS * COLUMNS, 1), true);
    assert_true(relative_error(&w, activations(500)) < 3e-4);
}

static void the_finest_codes_meet_shorts_by_default(void **state) {
    (void)state;
    const qt_encoding fine[] = {{QT_ENCODING_INT, .integer = {6, QT_INT_PER_GROUP, 32}},
                                {QT_ENCODING_TRELLIS, .trellis.rate = 5 * QT_TRELLIS_STEPS_PER_BIT}};
    for (size_t i = 0; i < QT_COUNT(fine); i++) {
        QT_AUTO(qt_coded) w = coded(&fine[i], normal_weights((int64_t)ROWS * COLUMNS, 1), true);
        assert_true(relative_error(&w, activations(1)) < 5e-7);
    }
}

static void the_largest_sums_do_not_overflow(void **state) {
    (void)state;
    float *ones = test_alloc((size_t)ROWS * COLUMNS, sizeof *ones);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        ones[i] = i / COLUMNS % 2 ? -1 : 1;
    const qt_encoding encodings[] = {{QT_ENCODING_INT, .integer = {8, QT_INT_PER_ROW, .zero_point = true}},
                                     ENCODINGS[0],
                                     ENCODINGS[1],
                                     ENCODINGS[4]};
    for (size_t i = 0; i < 2 * QT_COUNT(encodings); i++) {
        QT_AUTO(qt_coded) w = coded(&encodings[i / 2], ones, i % 2);
        assert_true(relative_error(&w, ones) < 1e-3 * COLUMNS);
    }
}

static void a_token_gets_the_same_bits_alone_as_in_a_batch(void **state) {
    (void)state;
    const float *x = activations(300);
    for (size_t i = 0; i < QT_COUNT(ENCODINGS); i++) {
        QT_AUTO(qt_coded) w = coded(&ENCODINGS[i], normal_weights((int64_t)ROWS * COLUMNS, 1), true);
        for (size_t table = 1; qt_kernels_available(table); table++) {
            const float *together = product(table, &w, x, TOKENS);
            for (int64_t t = 0; t < TOKENS; t++)
                assert_memory_equal(product(table, &w, x + t * COLUMNS, 1), together + t * ROWS,
                                    sizeof(float[ROWS]));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(rounding_adds_little_error),
        TEST(outliers_do_not_spoil_fine_codes),
        TEST(the_finest_codes_meet_shorts_by_default),
        TEST(the_largest_sums_do_not_overflow),
        TEST(a_token_gets_the_same_bits_alone_as_in_a_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
