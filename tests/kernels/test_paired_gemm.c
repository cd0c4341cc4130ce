// The bf16 product in generic code, which differs from AVX-512's in one instruction.
#include "base/half.h"
#include "kernels/check/check.h"
#include "tests/support/test.h"

#define LANES 16
#define TILE_ROWS 8
#define PAIRED_PRODUCTS
#include "kernels/simd/gemm.h"

static const qt_kernels paired_table = {
    .name = "paired", QT_HOST_MEMORY_ENTRIES, .cast = simd_cast, .gemm = simd_gemm};

static void it_agrees_on_operands_that_bf16_holds(void **state) {
    (void)state;
    size_t kernel = 0;
    while (strcmp(qt_checked_kernel_name(kernel), "half_gemm") != 0)
        kernel++;
    qt_kernel_check check;
    assert_ok(qt_check_kernel(&(qt_backend){.kernels = &paired_table}, kernel, 1, &check, &test_error));
    assert_string_equal(check.fault, "");
}

static void it_rounds_the_others_to_the_nearest(void **state) {
    (void)state;
    const float a[] = {1.00390625F, 1.01171875F, -3.14159274F, 1e30F, 1e-30F};
    const float one = 1;
    float c[QT_COUNT(a)];
    QT_AUTO(qt_backend) backend = {.kernels = &paired_table, .threads = 1};
    QT_RUN(&backend, gemm,
           &(qt_gemm){QT_COUNT(a), 1, 1, qt_rows(a, 1), qt_rows(&one, 1), .c = c, .c_stride = 1});
    for (size_t i = 0; i < QT_COUNT(a); i++)
        assert_true(c[i] == qt_bf16_to_f32(qt_f32_to_bf16(a[i])) && c[i] != a[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(it_agrees_on_operands_that_bf16_holds),
        TEST(it_rounds_the_others_to_the_nearest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
