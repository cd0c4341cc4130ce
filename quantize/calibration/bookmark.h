// Where a long walk through the model has got to: its streams as they enter a step, in a file beside the
// spool. A run that resumes takes them from there, and need not run the finished layers again. They are what
// it would compute, so a bookmark that is missing, damaged or another run's only costs time.
#pragma once

#include "quantize/calibration/stream.h"

typedef struct qt_bookmark {
    const qt_spool *spool; // with NULL, none is kept
    const char *task;      // tells the walks of one run apart
    qt_stream *streams[2]; // the second may be empty
    const qt_encoding *const *wanted;
    size_t tensors;
    double due; // private
} qt_bookmark;

// Gives the step that the streams are at. That is 0 unless the bookmark fits, and passed no wanted tensor.
qt_status qt_bookmark_open(qt_bookmark *bookmark, int64_t *step, qt_error *err);
// Replaces it, if the work since the last one is worth that.
qt_status qt_bookmark_move(qt_bookmark *bookmark, int64_t step, qt_error *err);
void qt_bookmark_remove(const qt_bookmark *bookmark);
