// A strided view of a storage, made contiguous and little-endian when it is read.
#pragma once

#include "ckpt/dtype.h"
#include "ckpt/source.h"

// A stride of 0 repeats values, so a view may outgrow its storage, but not beyond this.
enum { QT_MAX_EXPANDED_VIEW_BYTES = 1 << 30 };

// The storage that was inflated last, so that a flat buffer is not inflated anew for each view of it.
typedef struct qt_view_cache {
    const qt_source *storage;
    qt_bytes bytes;
} qt_view_cache;

qt_status qt_view_cache_make(qt_arena *arena, qt_view_cache **cache, qt_error *err);

typedef struct qt_view {
    qt_source *storage; // shared among its views, so that its checksum is verified once
    qt_dtype dtype;     // of whole bytes
    qt_shape shape;
    int64_t offset, strides[QT_MAX_RANK]; // in elements
    bool big_endian;
    bool negated, conjugated; // for floats; the second negates every other number
    qt_view_cache *cache;     // or NULL
} qt_view;

// Sets the strides of a checked shape whose values lie end to end, by rows or else as in Fortran.
void qt_view_set_dense_strides(qt_view *view, bool fortran_order);

// Checks that the view stays within its storage. `arena` and the storage must outlive the source.
qt_status qt_view_source(qt_arena *arena, const qt_view *view, qt_source *source, qt_error *err);
