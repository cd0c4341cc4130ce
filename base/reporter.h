// How library code speaks while it works. A NULL reporter, or a NULL callback, is silent.
#pragma once

#include "base/error.h"

typedef enum qt_level {
    QT_LEVEL_DETAIL,  // shown with -v
    QT_LEVEL_INFO,    // what is going on; hidden by -q
    QT_LEVEL_NOTICE,  // something was done differently than asked, or left out
    QT_LEVEL_WARNING, // the result is probably not what the user wants
} qt_level;

typedef struct qt_reporter {
    void *user;
    void (*message)(void *user, qt_level level, const char *text);
    // `unit` is a plural noun. A task ends with done == total; a total of 0 means unknown.
    void (*progress)(void *user, const char *task, int64_t done, int64_t total, const char *unit);
    bool (*stop_requested)(void *user);
} qt_reporter;

void qt_report(const qt_reporter *reporter, qt_level level, const char *format, ...) QT_PRINTF(3);
void qt_report_progress(const qt_reporter *reporter, const char *task, int64_t done, int64_t total,
                        const char *unit);
bool qt_stop_requested(const qt_reporter *reporter);

// QT_ERR_INTERRUPTED once the user has asked to stop. Long loops poll it, and unwind like any failure.
qt_status qt_check_stop(const qt_reporter *reporter, qt_error *err);

// Seconds on a monotonic clock.
double qt_seconds(void);
