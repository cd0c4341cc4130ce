// The search of one batch. Private to this folder.
#pragma once

#include "model/decoding/decoder.h"
#include "model/decoding/search.h"

typedef struct qt_search_job {
    const qt_search_input *input;
    qt_search_output *output;
    int32_t min_length, max_length; // without the end
} qt_search_job;

// Starts the decoder, and fills each job's output. `arena` owns their ids.
qt_status qt_beam_search(const qt_searcher *searcher, qt_incremental_decoder *decoder,
                         const qt_search_job *jobs, int32_t count, qt_arena *arena, qt_error *err);
