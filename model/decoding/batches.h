// Runs a search's batches. Private to this folder.
#pragma once

#include "model/decoding/beam.h"

typedef struct qt_search_batch {
    const qt_search_job *jobs;
    int32_t count;
} qt_search_batch;

// The most inputs in a batch, unless the user says. It does not depend on the threads.
int qt_default_search_batch(const qt_searcher *searcher);

// Fills each job's output, and reports progress. `arena` owns their ids.
qt_status qt_search_batches(const qt_searcher *searcher, const qt_search_batch *batches, int64_t count,
                            qt_arena *arena, qt_error *err);
