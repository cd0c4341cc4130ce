// Keeps activations between passes: in back-end memory while there is room, and beyond that in a file without
// a name. Either way they come back exactly, so a result does not depend on the memory that it was given.
#pragma once

#include "model/engine/tape.h"
#include "quantize/tensor.h"

// The place of one matrix. A zeroed one is empty.
typedef struct qt_stored {
    int64_t rows, width;
    float *data;     // NULL if it lies in the file
    uint64_t offset; // there
    size_t capacity;
} qt_stored;

// Start from `QT_AUTO(qt_store) store = {backend, folder, .room = bytes};`.
typedef struct qt_store {
    qt_backend *backend;
    const char *folder; // for the file; with NULL, all stays in memory
    size_t room;
    // Private.
    size_t held;
    int descriptor;
    uint64_t file_bytes; // 0 until the file is open
    QT_VECTOR(qt_stored *) places;
    qt_arena arena;
} qt_store;

// Empty places, which last as long as the store.
qt_status qt_store_add(qt_store *store, size_t count, qt_stored **places, qt_error *err);
void qt_store_release(qt_store *store);

// Copies a value's data, or with `from_host` what lies in host memory.
qt_status qt_store_put(qt_store *store, qt_stored *place, const qt_value *value, bool from_host,
                       qt_error *err);
qt_status qt_store_read(qt_store *store, const qt_stored *place, void *host, qt_error *err);
// For this pass of the tape, and only to be read.
qt_status qt_store_get(qt_store *store, const qt_stored *place, qt_tape *tape, qt_value *value,
                       qt_error *err);

static inline size_t qt_stored_bytes(const qt_stored *place) {
    return (size_t)(place->rows * place->width) * sizeof(float);
}
