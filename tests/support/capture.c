#include "tests/support/capture.h"

#include "tests/support/test.h"

static void keep_message(void *user, qt_level level, const char *text) {
    static const char *const level_names[] = {"detail", "info", "notice", "warning"};
    captured_reports *captured = user;
    captured->counts[level]++;
    qt_buffer_format(&captured->text, "%s: %s\n", level_names[level], text);
}

static void keep_progress(void *user, const char *task, int64_t done, int64_t total, const char *unit) {
    (void)task, (void)unit;
    captured_reports *captured = user;
    captured->progress_calls++;
    captured->done = done;
    captured->total = total;
}

static bool poll_stop(void *user) {
    captured_reports *captured = user;
    captured->stop_polls++;
    return captured->stop_at_poll > 0 && captured->stop_polls >= captured->stop_at_poll;
}

static void release_text(void *text) {
    qt_buffer_release(text);
}

captured_reports *capture_reports(void) {
    captured_reports *captured = test_alloc(1, sizeof *captured);
    captured->reporter = (qt_reporter){captured, keep_message, keep_progress, poll_stop};
    assert_ok(qt_arena_adopt(&test_arena, release_text, &captured->text, &test_error));
    return captured;
}

const char *captured_text(const captured_reports *captured) {
    return qt_buffer_text(&captured->text);
}
