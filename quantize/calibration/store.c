#include "quantize/calibration/store.h"

#include "base/path.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

qt_status qt_store_add(qt_store *store, size_t count, qt_stored **places, qt_error *err) {
    QT_TRY(QT_NEW(&store->arena, *places, count, err));
    for (size_t i = 0; i < count; i++)
        QT_TRY(QT_PUSH(&store->arena, &store->places, *places + i, err));
    return QT_OK;
}

static void vacate(qt_store *store, qt_stored *place) {
    if (place->data) {
        QT_RUN(store->backend, deallocate, place->data);
        store->held -= place->capacity;
    }
    *place = (qt_stored){0};
}

void qt_store_release(qt_store *store) {
    for (size_t i = 0; i < store->places.count; i++)
        vacate(store, store->places.items[i]);
    if (store->file_bytes)
        close(store->descriptor);
    qt_arena_release(&store->arena);
    *store = (qt_store){0};
}

// It loses its name at once, so that a killed run leaves nothing.
static qt_status open_file(qt_store *store, qt_error *err) {
    QT_AUTO(qt_temporary) file = {0};
    QT_TRY(qt_temporary_make(&file, QT_TEMPORARY_FILE, store->folder, store->folder, err));
    fchmod(file.descriptor, S_IRUSR | S_IWUSR);
    store->descriptor = open(file.path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    return store->descriptor >= 0 ? QT_OK : QT_FAIL_ERRNO(err, store->folder, "keep activations");
}

static qt_status make_room(qt_store *store, qt_stored *place, size_t bytes, qt_error *err) {
    vacate(store, place);
    if (!store->folder || store->held + bytes <= store->room) {
        place->data = QT_RUN(store->backend, allocate, bytes);
        if (!place->data) {
            qt_backend_explain_shortage(store->backend, err);
            return QT_ERR_MEMORY;
        }
        store->held += bytes;
    } else {
        if (!store->file_bytes)
            QT_TRY(open_file(store, err));
        place->offset = store->file_bytes;
        store->file_bytes += bytes;
    }
    place->capacity = bytes;
    return QT_OK;
}

qt_status qt_store_put(qt_store *store, qt_stored *place, const qt_value *value, bool from_host,
                       qt_error *err) {
    qt_backend *backend = store->backend;
    size_t bytes = (size_t)(value->rows * value->width) * sizeof(float);
    if (bytes > place->capacity)
        QT_TRY(make_room(store, place, bytes, err));
    place->rows = value->rows;
    place->width = value->width;
    if (!bytes || place->data == value->data)
        return QT_OK;
    if (place->data) {
        (from_host ? backend->kernels->upload : backend->kernels->copy)(backend, place->data, value->data,
                                                                        bytes);
        return QT_OK;
    }
    QT_AUTO(qt_bytes) staged = {0};
    if (!from_host && !backend->kernels->host_memory) {
        QT_TRY(qt_bytes_allocate(&staged, bytes, err));
        QT_RUN(backend, download, staged.owned, value->data, bytes);
    }
    return qt_write_at(store->descriptor, place->offset, staged.owned ? staged.owned : value->data, bytes)
               ? QT_OK
               : QT_FAIL_ERRNO(err, store->folder, "keep activations");
}

qt_status qt_store_read(qt_store *store, const qt_stored *place, void *host, qt_error *err) {
    if (place->data)
        QT_RUN(store->backend, download, host, place->data, qt_stored_bytes(place));
    else if (!qt_read_at(store->descriptor, place->offset, host, qt_stored_bytes(place)))
        return QT_FAIL_ERRNO(err, store->folder, "read activations back");
    return QT_OK;
}

qt_status qt_store_get(qt_store *store, const qt_stored *place, qt_tape *tape, qt_value *value,
                       qt_error *err) {
    *value = (qt_value){.rows = place->rows, .width = place->width, .data = place->data};
    if (place->data || !qt_stored_bytes(place))
        return QT_OK;
    value->data = qt_tape_floats(tape, place->rows * place->width);
    if (!value->data)
        return QT_FAIL_MEMORY(err);
    if (store->backend->kernels->host_memory)
        return qt_store_read(store, place, value->data, err);
    QT_AUTO(qt_bytes) staged = {0};
    QT_TRY(qt_bytes_allocate(&staged, qt_stored_bytes(place), err));
    QT_TRY(qt_store_read(store, place, staged.owned, err));
    QT_RUN(store->backend, upload, value->data, staged.owned, staged.size);
    return QT_OK;
}
