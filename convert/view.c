#include "convert/view.h"

#include "base/numbers.h"
#include "ckpt/cursor.h"

#include <string.h>

void qt_view_set_dense_strides(qt_view *view, bool fortran_order) {
    int64_t stride = 1;
    for (int i = 0; i < view->shape.rank; i++) {
        int axis = fortran_order ? i : view->shape.rank - 1 - i;
        view->strides[axis] = stride;
        stride *= view->shape.dims[axis];
    }
}

// The number of trailing axes that lie in one piece, and through `run` their elements.
static int contiguous_axes(const qt_view *view, int64_t *run) {
    int axis = view->shape.rank;
    *run = 1;
    while (axis > 0 && (view->shape.dims[axis - 1] == 1 || view->strides[axis - 1] == *run))
        *run *= view->shape.dims[--axis];
    return view->shape.rank - axis;
}

static void gather(const qt_view *view, const uint8_t *storage, uint8_t *out, size_t size) {
    size_t width = qt_dtype_alignment(view->dtype);
    int64_t run = 0;
    int outer_axes = view->shape.rank - contiguous_axes(view, &run);
    int64_t position[QT_MAX_RANK] = {0};
    int64_t at = view->offset;
    for (size_t done = 0, step = (size_t)run * width; done < size; done += step) {
        memcpy(out + done, storage + (size_t)at * width, step);
        for (int axis = outer_axes - 1; axis >= 0; axis--) {
            if (++position[axis] < view->shape.dims[axis]) {
                at += view->strides[axis];
                break;
            }
            at -= view->strides[axis] * (position[axis] - 1);
            position[axis] = 0;
        }
    }
}

static void swap_bytes(uint8_t *bytes, size_t size, size_t width) {
    for (uint8_t *number = bytes; number < bytes + size; number += width)
        qt_reverse_bytes(number, (int)width);
}

static void flip_signs(const qt_view *view, uint8_t *bytes, size_t size, size_t width) {
    for (size_t i = 0; i < size / width; i++)
        if (view->negated != (view->conjugated && i % 2))
            bytes[(i + 1) * width - 1] ^= 0x80;
}

static void release_cache(void *cache) {
    qt_bytes_release(&((qt_view_cache *)cache)->bytes);
}

qt_status qt_view_cache_make(qt_arena *arena, qt_view_cache **cache, qt_error *err) {
    QT_TRY(QT_NEW(arena, *cache, 1, err));
    return qt_arena_adopt(arena, release_cache, *cache, err);
}

static qt_status open_cached(qt_view_cache *cache, const qt_source *storage, qt_error *err) {
    if (cache->storage == storage)
        return QT_OK;
    cache->storage = NULL;
    QT_TRY(qt_source_open(storage, &cache->bytes, err));
    cache->storage = storage;
    return QT_OK;
}

static qt_status produce(void *user, void *out, size_t size, qt_error *err) {
    const qt_view *view = user;
    QT_AUTO(qt_bytes) storage = {0};
    bool cached = view->cache && view->storage->produce && size < view->storage->size;
    QT_TRY(cached ? open_cached(view->cache, view->storage, err)
                  : qt_source_open(view->storage, &storage, err));
    view->storage->has_crc = false;
    gather(view, cached ? view->cache->bytes.data : storage.data, out, size);
    size_t width = qt_dtype_alignment(view->dtype) / (qt_dtype_is_complex(view->dtype) ? 2 : 1);
    if (view->big_endian)
        swap_bytes(out, size, width);
    if (view->negated || view->conjugated)
        flip_signs(view, out, size, width);
    return QT_OK;
}

static bool is_within_storage(const qt_view *view) {
    size_t last = (size_t)view->offset;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        size_t reach = 0;
        if (!qt_checked_mul((size_t)view->shape.dims[axis] - 1, (size_t)view->strides[axis], &reach) ||
            !qt_checked_add(last, reach, &last))
            return false;
    }
    return last < view->storage->size / qt_dtype_alignment(view->dtype);
}

qt_status qt_view_source(qt_arena *arena, const qt_view *view, qt_source *source, qt_error *err) {
    QT_TRY(qt_shape_check(&view->shape, view->dtype, err));
    size_t size = qt_shape_bytes(&view->shape, view->dtype);
    *source = qt_source_borrowed("", 0);
    if (size == 0)
        return QT_OK;
    if (!is_within_storage(view))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "reaches beyond its storage of %zu bytes; get a fresh copy of the file",
                       view->storage->size);
    if (size > view->storage->size && size > QT_MAX_EXPANDED_VIEW_BYTES)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "repeats %zu stored bytes to fill %zu, over the limit of %d; save it after .contiguous()",
            view->storage->size, size, QT_MAX_EXPANDED_VIEW_BYTES);
    int64_t run = 0;
    bool as_stored = !view->big_endian && !view->negated && !view->conjugated;
    if (size == view->storage->size && as_stored && contiguous_axes(view, &run) == view->shape.rank) {
        *source = *view->storage;
        return QT_OK;
    }
    qt_view *kept = NULL;
    QT_TRY(QT_NEW(arena, kept, 1, err));
    *kept = *view;
    *source = qt_source_lazy(produce, kept, size);
    return QT_OK;
}
