#include "base/buffer.h"

#include "tests/support/test.h"

#include <string.h>

static void grows_and_stays_terminated(void **state) {
    (void)state;
    QT_AUTO(qt_buffer) buffer = {0};
    assert_string_equal(qt_buffer_text(&buffer), "");
    for (int i = 0; i < 1000; i++)
        qt_buffer_format(&buffer, "%04d", i);
    assert_ok(qt_buffer_check(&buffer, &test_error));
    assert_int_equal(strlen(qt_buffer_text(&buffer)), 4000);
    qt_buffer_truncate(&buffer, 8);
    qt_buffer_truncate(&buffer, 100);
    qt_buffer_append_text(&buffer, "!");
    assert_string_equal(qt_buffer_text(&buffer), "00000001!");
}

static void remembers_a_failure_and_keeps_its_text(void **state) {
    (void)state;
    QT_AUTO(qt_buffer) buffer = {0};
    qt_buffer_append_text(&buffer, "kept");
    assert_null(qt_buffer_extend(&buffer, SIZE_MAX));
    qt_buffer_append_text(&buffer, " lost");
    assert_fails(qt_buffer_check(&buffer, &test_error), QT_ERR_MEMORY, "out of memory");
    assert_string_equal(qt_buffer_text(&buffer), "kept");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(grows_and_stays_terminated),
        TEST(remembers_a_failure_and_keeps_its_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
