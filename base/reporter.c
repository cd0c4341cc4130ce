#include "base/reporter.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void qt_report(const qt_reporter *reporter, qt_level level, const char *format, ...) {
    if (!reporter || !reporter->message)
        return;
    char text[QT_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    reporter->message(reporter->user, level, text);
}

void qt_report_progress(const qt_reporter *reporter, const char *task, int64_t done, int64_t total,
                        const char *unit) {
    if (reporter && reporter->progress)
        reporter->progress(reporter->user, task, done, total, unit);
}

bool qt_stop_requested(const qt_reporter *reporter) {
    return reporter && reporter->stop_requested && reporter->stop_requested(reporter->user);
}

qt_status qt_check_stop(const qt_reporter *reporter, qt_error *err) {
    return qt_stop_requested(reporter) ? QT_FAIL(err, QT_ERR_INTERRUPTED, "interrupted") : QT_OK;
}

double qt_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
