// Reads a tensor as a matrix of floats, a chunk of rows at a time, so that a large one is never held whole.
#pragma once

#include "ckpt/matrix_view.h"
#include "ckpt/state_dict.h"

typedef struct qt_row_chunks {
    qt_matrix_view view;
    int64_t first, rows; // of the current chunk
    const float *values; // [rows, view.size.columns]; NULL if they are read singly
    // Private.
    qt_dtype dtype;
    int64_t most_rows;
    bool singly;
    size_t evicted, resident;
    qt_bytes stored, gathered, floats;
} qt_row_chunks;

// In place of a number of rows. Small chunks have some megabytes, and a multiple of 8 rows, so that their
// packed codes fill whole bytes. Cached chunks are for one quick pass, and stay in a core's cache.
enum { QT_CACHED_CHUNKS = -2, QT_ONE_CHUNK = -1, QT_SMALL_CHUNKS = 0 };

// The tensor's dtype is a wide float.
qt_status qt_row_chunks_open(qt_row_chunks *chunks, const qt_tensor *tensor, qt_axes input_axes,
                             int64_t chunk_rows, qt_error *err);
// The same for a caller that needs only qt_chunk_row(). Where it can, it leaves the rows as they are stored.
qt_status qt_row_chunks_open_singly(qt_row_chunks *chunks, const qt_tensor *tensor, qt_axes input_axes,
                                    int64_t chunk_rows, qt_error *err);
// A row of the current chunk, until the next call.
const float *qt_chunk_row(qt_row_chunks *chunks, int64_t row);
// False after the last chunk.
bool qt_row_chunks_next(qt_row_chunks *chunks);
void qt_row_chunks_release(qt_row_chunks *chunks);
