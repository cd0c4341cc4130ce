// The safetensors container, which holds both qtool's checkpoints and plain safetensors files:
// a 64-bit length, that many bytes of JSON, then the arrays with no gaps.
#pragma once

#include "base/buffer.h"
#include "base/name_map.h"
#include "ckpt/dtype.h"
#include "ckpt/source.h"

#include <jansson.h>

enum { QT_CONTAINER_LENGTH_BYTES = 8, QT_CONTAINER_MAX_HEADER_BYTES = 100000000 };

typedef struct qt_stored_array {
    const char *name;
    qt_dtype dtype;
    qt_shape shape;
    uint64_t offset; // from the end of the header
} qt_stored_array;

typedef struct qt_container {
    const qt_mapped_file *file;
    size_t data_start;
    json_t *header;
    json_t *metadata;        // part of `header`; or NULL
    qt_stored_array *arrays; // in the header's order
    size_t count;
    qt_name_map indices;
    qt_arena arena;
} qt_container;

bool qt_container_detect(const qt_mapped_file *file);
// Two steps, so that a caller can judge the metadata before the arrays.
qt_status qt_container_read_header(qt_container *container, const qt_mapped_file *file, qt_error *err);
qt_status qt_container_read_arrays(qt_container *container, qt_error *err);
const qt_stored_array *qt_container_find(const qt_container *container, const char *name); // or NULL
qt_source qt_container_source(const qt_container *container, const qt_stored_array *array);
void qt_container_release(qt_container *container);

// Fills `order` with the arrays' indices, widest dtype first, so that each is naturally aligned.
void qt_container_order(const qt_stored_array *arrays, size_t count, size_t *order);
// Lays the arrays end to end in that order and returns their bytes.
uint64_t qt_container_place(qt_stored_array *arrays, size_t count, const size_t *order);
// The length and the JSON, padded with spaces to a multiple of 8 that is at least `least_bytes`.
qt_status qt_container_format_header(const qt_stored_array *arrays, size_t count, json_t *metadata,
                                     size_t least_bytes, qt_buffer *header, qt_error *err);

json_t *qt_shape_to_json(const qt_shape *shape);
// The checked "dtype" and "shape" of an object.
qt_status qt_read_dtype_and_shape(const json_t *object, qt_dtype *dtype, qt_shape *shape, qt_error *err);
