#include "base/error.h"

#include "tests/support/capture.h"
#include "tests/support/test.h"

#include <string.h>

static qt_status read_tensor(qt_error *err) {
    QT_TRY_AT(QT_FAIL(err, QT_ERR_INPUT, "%d bytes are missing", 4), err, "tensor %s", "fc1");
    return QT_OK;
}

static void places_gather_on_the_way_up(void **state) {
    (void)state;
    assert_int_equal(read_tensor(&test_error), QT_ERR_INPUT);
    qt_error_locate(&test_error, "a.bin");
    assert_int_equal(test_error.status, QT_ERR_INPUT);
    assert_string_equal(test_error.message, "a.bin: tensor fc1: 4 bytes are missing");
}

static void a_huge_name_leaves_room_for_the_cause(void **state) {
    (void)state;
    const char *name = test_format("%0*d", 10000, 7);
    qt_error_set(&test_error, QT_ERR_INPUT, "tensor %s: is damaged; fetch it again", name);
    assert_contains(test_error.message, "tensor 000", "0...0", "7: is damaged; fetch it again");
    qt_error_locate(&test_error, "%s", name);
    qt_error_locate(&test_error, "a.bin");
    assert_contains(test_error.message, "a.bin: 000", "7: is damaged; fetch it again");
    assert_int_equal(strlen(test_error.message), QT_MESSAGE_BYTES - 1);
}

static void a_reporter_hears_and_stops_and_may_be_absent(void **state) {
    (void)state;
    qt_report(NULL, QT_LEVEL_WARNING, "unheard");
    qt_report_progress(&(qt_reporter){0}, "unseen", 1, 2, "steps");
    assert_ok(qt_check_stop(NULL, &test_error));

    captured_reports *captured = capture_reports();
    captured->stop_at_poll = 2;
    qt_report(&captured->reporter, QT_LEVEL_NOTICE, "%d left out", 3);
    assert_string_equal(captured_text(captured), "notice: 3 left out\n");
    assert_ok(qt_check_stop(&captured->reporter, &test_error));
    assert_fails(qt_check_stop(&captured->reporter, &test_error), QT_ERR_INTERRUPTED, "interrupted");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(places_gather_on_the_way_up),
        TEST(a_huge_name_leaves_room_for_the_cause),
        TEST(a_reporter_hears_and_stops_and_may_be_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
