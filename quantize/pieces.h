// Long work that comes in independent pieces, such as batches. Each piece's result is a note in the spool. So
// ranks can take the pieces in turn, a run that resumes makes only those that are missing, and neither
// changes the outcome.
#pragma once

#include "base/buffer.h"
#include "quantize/spool.h"

typedef struct qt_pieces {
    const char *name;
    int64_t count;
    qt_status (*make)(void *user, int64_t index, qt_buffer *result, qt_error *err);
    qt_status (*use)(void *user, int64_t index, const qt_bytes *result,
                     qt_error *err); // on every rank, in order
    void *user;
    const qt_reporter *reporter;
    const char *task; // for progress, in batches
} qt_pieces;

// Without a spool, it makes them all.
qt_status qt_work_through(const qt_pieces *pieces, qt_spool *spool, qt_error *err);
// For `use`, where a result has one right size.
qt_status qt_check_piece(const qt_bytes *result, size_t size, qt_error *err);
