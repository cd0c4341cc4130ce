// What the kernels read from a tensor's codes is what the tensor decodes to.
#include "ckpt/coded.h"
#include "ckpt/encodings/ggml.h"
#include "kernels/coded/read.h"
#include "quantize/tensor.h"
#include "tests/support/weights.h"

#include <string.h>

static qt_encoding integers(int bits, qt_int_scope scope, int group_size, bool zero_point) {
    return (qt_encoding){QT_ENCODING_INT, .integer = {bits, scope, group_size, .zero_point = zero_point}};
}

static qt_tensor *quantized(qt_state_dict *dict, qt_shape shape, qt_encoding encoding) {
    QT_AUTO(qt_backend) backend = {0};
    qt_tensor_loss loss;
    assert_ok(qt_backend_open(&backend, 1, &test_error));
    assert_ok(
        qt_state_dict_add_f32(dict, "w", shape, normal_weights(qt_shape_elements(&shape), 1), &test_error));
    if (encoding.kind != QT_ENCODING_DENSE)
        assert_ok(qt_quantize_tensor(&(qt_quantizer){.backend = &backend}, dict, dict->tensors.items[0],
                                     &encoding, NULL, &loss, &test_error));
    return dict->tensors.items[0];
}

static void assert_same_weights(const qt_tensor *tensor, bool transposed, qt_coded_kind kind,
                                double tolerance) {
    QT_AUTO(qt_coded) matrix = {0};
    float *decoded = test_alloc((size_t)qt_tensor_elements(tensor), sizeof(float));
    assert_ok(qt_tensor_read_f32(tensor, decoded, &test_error));
    assert_ok(qt_tensor_read_coded(tensor, &(qt_coding){transposed, false, 2}, &matrix, &test_error));
    assert_int_equal(matrix.kind, kind);
    for (int64_t row = 0; kind && row < matrix.rows; row++)
        for (int64_t column = 0; column < matrix.columns; column++)
            assert_close(qt_coded_at(&matrix, row, column),
                         decoded[transposed ? column * matrix.rows + row : row * matrix.columns + column],
                         tolerance);
}

static void check(qt_encoding encoding, int64_t rows, int64_t columns, qt_coded_kind kind, double tolerance) {
    for (int transposed = 0; transposed < 2 - (encoding.kind == QT_ENCODING_GGML); transposed++) {
        QT_AUTO(qt_state_dict) dict = {0};
        encoding.transposed = transposed;
        const qt_tensor *tensor =
            quantized(&dict, transposed ? QT_SHAPE(columns, rows) : QT_SHAPE(rows, columns), encoding);
        assert_same_weights(tensor, transposed, kind, tolerance);
        assert_same_weights(tensor, !transposed, QT_CODED_NONE, 0);
    }
}

static void integers_of_every_width_and_scope(void **state) {
    (void)state;
    for (int i = 0; i < 7 * 3 * 2; i++) {
        int bits = 2 + i % 7;
        check(integers(bits, (qt_int_scope)(i / 7 % 3), 32, i / 21), 35, 101, QT_CODED_INTEGERS, 3e-4);
    }
    check(integers(4, QT_INT_PER_GROUP, 16, false), 35, 101, QT_CODED_INTEGERS, 3e-4);
    check(integers(4, QT_INT_PER_GROUP, 24, false), 35, 101, QT_CODED_NONE, 0);
}

static void block_types(void **state) {
    (void)state;
    check((qt_encoding){QT_ENCODING_GGML, .ggml = qt_ggml_type_named("Q4_0")}, 17, 96, QT_CODED_INTEGERS,
          3e-4);
    check((qt_encoding){QT_ENCODING_GGML, .ggml = qt_ggml_type_named("Q8_0")}, 17, 96, QT_CODED_INTEGERS,
          3e-4);
    check((qt_encoding){QT_ENCODING_GGML, .ggml = qt_ggml_type_named("Q5_0")}, 17, 96, QT_CODED_INTEGERS,
          3e-4);
    check((qt_encoding){QT_ENCODING_GGML, .ggml = qt_ggml_type_named("Q6_K")}, 17, 512, QT_CODED_INTEGERS,
          3e-4);
    check((qt_encoding){QT_ENCODING_GGML, .ggml = qt_ggml_type_named("Q5_1")}, 17, 96, QT_CODED_NONE, 0);
}

static void codebooks(void **state) {
    (void)state;
    check((qt_encoding){QT_ENCODING_PQ, .pq = {4, 256, false}}, 70, 64, QT_CODED_BLOCKS, 1e-3);
    check((qt_encoding){QT_ENCODING_PQ, .pq = {3, 21, false}}, 33, 50, QT_CODED_BLOCKS, 1e-3);
}

static void trellises(void **state) {
    (void)state;
    check((qt_encoding){QT_ENCODING_TRELLIS, .trellis = {3 * QT_TRELLIS_STEPS_PER_BIT, false}}, 290, 37,
          QT_CODED_TRELLIS, 1e-5);
    check((qt_encoding){QT_ENCODING_TRELLIS, .trellis = {QT_TRELLIS_STEPS_PER_BIT / 2, true}}, 2100, 9,
          QT_CODED_TRELLIS, 1e-5);
}

static void floats_of_each_width(void **state) {
    (void)state;
    static const qt_dtype dtypes[] = {QT_F32, QT_F16, QT_BF16, QT_F64};
    for (size_t i = 0; i < 2 * QT_COUNT(dtypes); i++) {
        QT_AUTO(qt_state_dict) dict = {0};
        qt_tensor *tensor = quantized(&dict, QT_SHAPE(19, 45), (qt_encoding){0});
        assert_ok(qt_tensor_cast(&dict, tensor, dtypes[i / 2], &test_error));
        assert_same_weights(tensor, i % 2, dtypes[i / 2] == QT_F64 ? QT_CODED_NONE : QT_CODED_FLOATS, 0);
    }
}

static void codes_that_point_nowhere_are_refused(void **state) {
    (void)state;
    const qt_encoding encodings[] = {{QT_ENCODING_PQ, .pq = {2, 5, false}},
                                     {QT_ENCODING_TRELLIS, .trellis.rate = QT_TRELLIS_STEPS_PER_BIT}};
    for (size_t i = 0; i < QT_COUNT(encodings); i++) {
        QT_AUTO(qt_state_dict) dict = {0};
        QT_AUTO(qt_coded) matrix = {0};
        qt_tensor *tensor = quantized(&dict, QT_SHAPE(64, 64), encodings[i]);
        memset((void *)tensor->parts[0].data, 0xff, tensor->parts[0].size);
        assert_fails(qt_tensor_read_coded(tensor, &(qt_coding){.threads = 1}, &matrix, &test_error),
                     QT_ERR_INPUT, "tensor w", "quantize the original again");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(integers_of_every_width_and_scope),
        TEST(block_types),
        TEST(codebooks),
        TEST(trellises),
        TEST(floats_of_each_width),
        TEST(codes_that_point_nowhere_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
