// The file is a checkpoint without tensors. Its attachments are a `heading`, the tensors that were still
// wanted, and each batch's matrices with their sizes.
#include "quantize/calibration/bookmark.h"

#include "base/path.h"
#include "base/random.h"
#include "ckpt/checkpoint.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

// Writing takes at most this part of the time.
static const double MOST_SHARE = 0.02;

typedef struct heading {
    uint64_t key;
    int64_t step;
} heading;

static const char *path_of(const qt_bookmark *bookmark, int rank, qt_arena *arena) {
    return qt_arena_format(arena, "%s.%d", bookmark->spool->path, rank);
}

static uint64_t key_of(const qt_bookmark *bookmark) {
    const qt_spool_options *options = &bookmark->spool->options;
    uint64_t key = qt_random_key_named(options->fingerprint, bookmark->task);
    return qt_random_key(qt_random_key(key, (uint64_t)qt_comm_size(options->comm)),
                         bookmark->streams[0]->count);
}

typedef struct matrix {
    qt_store *store;
    qt_stored *place;
    char name[32], size_name[40];
} matrix;

typedef QT_VECTOR(matrix) matrices;

static qt_status list_matrices(const qt_bookmark *bookmark, qt_arena *arena, matrices *list, qt_error *err) {
    for (size_t i = 0; i < 2 * QT_COUNT(bookmark->streams); i++) {
        const qt_stream *stream = bookmark->streams[i / 2];
        for (size_t batch = stream->count ? qt_stream_first(stream) : 0; batch < stream->count;
             batch = qt_stream_next(stream, batch)) {
            matrix m = {stream->store, .place = (i % 2 ? stream->memory : stream->x) + batch};
            snprintf(m.name, sizeof m.name, "%zu/%zu", i, batch);
            snprintf(m.size_name, sizeof m.size_name, "%s/size", m.name);
            QT_TRY(QT_PUSH(arena, list, m, err));
        }
    }
    return QT_OK;
}

static qt_status open_note(const qt_state_dict *file, const char *name, qt_bytes *bytes, qt_error *err) {
    const qt_attachment *note = qt_state_dict_attachment(file, name);
    return note ? qt_attachment_open(note, bytes, err) : QT_ERR_INPUT;
}

static qt_status read_note(const qt_state_dict *file, const char *name, void *out, size_t size,
                           qt_error *err) {
    const qt_attachment *note = qt_state_dict_attachment(file, name);
    return note ? qt_attachment_read(note, out, size, err) : QT_ERR_INPUT;
}

static qt_status restore(const qt_bookmark *bookmark, const matrices *list, int64_t *step, qt_error *err) {
    QT_AUTO(qt_state_dict) file = {0};
    QT_AUTO(qt_bytes) bytes = {0};
    heading head;
    const char *path = path_of(bookmark, qt_comm_rank(bookmark->spool->options.comm), &file.arena);
    if (!path || !qt_path_exists(path))
        return path ? QT_ERR_INPUT : QT_FAIL_MEMORY(err);
    QT_TRY(qt_checkpoint_read(&file, path, err));
    QT_TRY(read_note(&file, "heading", &head, sizeof head, err));
    QT_TRY(open_note(&file, "wanted", &bytes, err));
    bool fits = head.key == key_of(bookmark) && bytes.size == bookmark->tensors && head.step > 0;
    for (size_t i = 0; fits && i < bookmark->tensors; i++)
        fits = bytes.data[i] || !bookmark->wanted[i];
    for (const matrix *m = list->items; fits && m < list->items + list->count; m++) {
        uint32_t size[2];
        QT_TRY(read_note(&file, m->size_name, size, sizeof size, err));
        QT_TRY(open_note(&file, m->name, &bytes, err));
        fits = bytes.size % sizeof(float) == 0 && (uint64_t)size[0] * size[1] == bytes.size / sizeof(float);
        if (fits)
            QT_TRY(qt_store_put(m->store, m->place, &(qt_value){size[0], size[1], .data = (void *)bytes.data},
                                true, err));
    }
    *step = fits ? head.step : 0;
    return QT_OK;
}

qt_status qt_bookmark_open(qt_bookmark *bookmark, int64_t *step, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    matrices list = {0};
    *step = 0;
    bookmark->due = INFINITY;
    if (!bookmark->spool)
        return QT_OK;
    bookmark->due = qt_seconds() + bookmark->spool->options.keep_after;
    QT_TRY(list_matrices(bookmark, &scratch, &list, err));
    if (restore(bookmark, &list, step, err) == QT_ERR_MEMORY)
        return QT_ERR_MEMORY;
    for (size_t i = 0; !*step && i < list.count; i++)
        list.items[i].place->rows = 0;
    return QT_OK;
}

static qt_status produce(void *user, void *out, size_t size, qt_error *err) {
    (void)size;
    const matrix *m = user;
    return qt_store_read(m->store, m->place, out, err);
}

qt_status qt_bookmark_move(qt_bookmark *bookmark, int64_t step, qt_error *err) {
    double start = qt_seconds();
    if (start < bookmark->due)
        return QT_OK;
    const qt_spool_options *options = &bookmark->spool->options;
    QT_AUTO(qt_state_dict) file = {0};
    matrices list = {0};
    uint8_t *wanted = NULL;
    QT_TRY(list_matrices(bookmark, &file.arena, &list, err));
    QT_TRY(QT_NEW(&file.arena, wanted, bookmark->tensors, err));
    for (size_t i = 0; i < bookmark->tensors; i++)
        wanted[i] = bookmark->wanted[i] != NULL;
    QT_TRY(qt_state_dict_attach_copy(&file, "heading", &(heading){key_of(bookmark), step}, sizeof(heading),
                                     err));
    QT_TRY(qt_state_dict_attach_copy(&file, "wanted", wanted, bookmark->tensors, err));
    for (matrix *m = list.items; m < list.items + list.count; m++) {
        uint32_t size[2] = {(uint32_t)m->place->rows, (uint32_t)m->place->width};
        QT_TRY(qt_state_dict_attach_copy(&file, m->size_name, size, sizeof size, err));
        QT_TRY(qt_state_dict_attach(&file, m->name, qt_source_lazy(produce, m, qt_stored_bytes(m->place)),
                                    false, err));
    }
    const char *path = path_of(bookmark, qt_comm_rank(options->comm), &file.arena);
    QT_TRY(path ? qt_checkpoint_write(&file, path, &(qt_write_options){.overwrite = true}, err)
                : QT_FAIL_MEMORY(err));
    double end = qt_seconds();
    bookmark->due =
        end + (options->keep_after > 0 ? fmax(options->keep_after, (end - start) / MOST_SHARE) : 0);
    return QT_OK;
}

// An earlier run may have had more ranks.
void qt_bookmark_remove(const qt_bookmark *bookmark) {
    QT_AUTO(qt_arena) scratch = {0};
    const qt_communicator *comm = bookmark->spool ? bookmark->spool->options.comm : NULL;
    for (int rank = qt_comm_rank(comm); bookmark->spool; rank += qt_comm_size(comm)) {
        const char *path = path_of(bookmark, rank, &scratch);
        if (!path || unlink(path) != 0)
            return;
    }
}
