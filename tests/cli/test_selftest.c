#include "base/json.h"
#include "tests/support/run.h"

#include <string.h>

static run_options capped(const char *const *environment) {
    return (run_options){.environment = environment};
}

static void prints_a_row_per_table_and_kernel(void **state) {
    (void)state;
    run_result result =
        RUN_QTOOL_WITH(capped(RUN_ARGUMENTS("QTOOL_CPU=portable")), "selftest", "--match=add_", "--seed=7");
    assert_exit(result, 0);
    assert_contains(result.out, "portable", "add_scaled", "add_rows", "2 of 2 agree", "--seed 7");
    assert_lacks(result.out, "avx");
}

static void prints_json(void **state) {
    (void)state;
    run_result result =
        RUN_QTOOL_WITH(capped(RUN_ARGUMENTS("QTOOL_CPU=ref")), "selftest", "--match=nearest", "--json");
    assert_exit(result, 0);
    json_auto_t *root = NULL;
    assert_ok(qt_json_parse(result.out, strlen(result.out), &root, &test_error));
    assert_true(json_is_true(json_object_get(root, "ok")));
    const json_t *row = json_array_get(json_object_get(root, "kernels"), 0);
    assert_string_equal(qt_json_get_string(row, "table"), "ref");
    assert_true(json_number_value(json_object_get(row, "gflops")) > 0);
    assert_true(json_is_null(json_object_get(row, "fault")));
}

static void refuses_a_match_for_nothing(void **state) {
    (void)state;
    run_result result = RUN_QTOOL("selftest", "--match", "convolution");
    assert_exit(result, 2);
    assert_contains(result.err, "convolution");
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(prints_a_row_per_table_and_kernel), TEST(prints_json),
                                       TEST(refuses_a_match_for_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
