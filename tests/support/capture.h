// A reporter that remembers what it was told, and can ask for a stop.
#pragma once

#include "base/buffer.h"
#include "base/reporter.h"

typedef struct captured_reports {
    qt_reporter reporter; // pass &captured->reporter
    qt_buffer text;       // a line per message: "notice: ..." (detail, info, notice, warning)
    int counts[QT_LEVEL_WARNING + 1];
    int64_t progress_calls, done, total; // `done` and `total` of the last call
    int64_t stop_polls;
    int64_t stop_at_poll; // if positive, that poll and all later ones ask for a stop
} captured_reports;

// Owned by test_arena.
captured_reports *capture_reports(void);
const char *captured_text(const captured_reports *captured);
