#include "ckpt/source.h"

#include "base/deflate.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 12 << 20 };

bool qt_bytes_next_piece(const qt_bytes *bytes, qt_byte_piece *piece) {
    size_t done = piece->data ? (size_t)(piece->data - bytes->data) + piece->size : 0;
    size_t left = bytes->size - done;
    if (left == 0) // qt_bytes_release() sees to the last piece
        return false;
    if (bytes->file && done)
        qt_mapped_file_evict(bytes->file, piece->data, piece->size);
    *piece = (qt_byte_piece){bytes->data + done, left < PIECE_BYTES ? left : PIECE_BYTES};
    return true;
}

uint32_t qt_bytes_crc32(uint32_t so_far, const qt_bytes *bytes) {
    for (qt_byte_piece piece = {0}; qt_bytes_next_piece(bytes, &piece);)
        so_far = qt_crc32(so_far, piece.data, piece.size);
    return so_far;
}

qt_status qt_bytes_write(const qt_bytes *bytes, qt_atomic_file *file, qt_error *err) {
    for (qt_byte_piece piece = {0}; qt_bytes_next_piece(bytes, &piece);)
        QT_TRY(qt_atomic_file_append(file, piece.data, piece.size, err));
    return QT_OK;
}

static qt_status check_crc(const qt_source *source, const qt_bytes *bytes, qt_error *err) {
    if (!source->has_crc || qt_bytes_crc32(0, bytes) == source->crc)
        return QT_OK;
    if (source->may_be_edited)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "its checksum does not match: the data is damaged, or was changed in place after "
            "torch.load(mmap=True); get a fresh copy of the file, or if it was changed on purpose, "
            "load it in PyTorch and save it again");
    return QT_FAIL(err, QT_ERR_INPUT,
                   "the data is damaged (its checksum does not match); get a fresh copy of the file");
}

static qt_status produce(const qt_source *source, void *out, qt_error *err) {
    QT_TRY(source->produce(source->user, out, source->size, err));
    return check_crc(source, &(qt_bytes){.data = out, .size = source->size}, err);
}

qt_status qt_source_open(const qt_source *source, qt_bytes *bytes, qt_error *err) {
    if (source->produce) {
        QT_TRY(qt_bytes_allocate(bytes, source->size, err));
        return produce(source, bytes->owned, err);
    }
    if (qt_source_is_planned(source))
        return QT_FAIL(err, QT_ERR_USAGE, "was only planned and has no values");
    qt_bytes_release(bytes);
    if (source->file)
        QT_TRY(qt_mapped_file_check(source->file, err));
    *bytes = (qt_bytes){.data = source->data ? source->data : "", .size = source->size, .file = source->file};
    return check_crc(source, bytes, err);
}

qt_status qt_source_read(const qt_source *source, void *out, qt_error *err) {
    if (source->produce)
        return produce(source, out, err);
    QT_AUTO(qt_bytes) bytes = {0};
    QT_TRY(qt_source_open(source, &bytes, err));
    for (qt_byte_piece piece = {0}; qt_bytes_next_piece(&bytes, &piece);)
        memcpy((uint8_t *)out + (piece.data - bytes.data), piece.data, piece.size);
    return QT_OK;
}

static qt_status produce_inflated(void *user, void *out, size_t size, qt_error *err) {
    QT_AUTO(qt_bytes) deflated = {0};
    QT_TRY(qt_source_open(user, &deflated, err));
    return qt_inflate(deflated.data, deflated.size, out, size, err);
}

qt_status qt_source_inflating(qt_arena *arena, const qt_source *deflated, size_t size, qt_source *source,
                              qt_error *err) {
    if (size / QT_DEFLATE_MAX_RATIO > deflated->size)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%zu compressed bytes cannot hold %zu; get a fresh copy of the file", deflated->size,
                       size);
    qt_source *kept = NULL;
    QT_TRY(QT_NEW(arena, kept, 1, err));
    *kept = *deflated;
    *source = qt_source_lazy(produce_inflated, kept, size);
    return QT_OK;
}

qt_status qt_bytes_allocate(qt_bytes *bytes, size_t size, qt_error *err) {
    qt_bytes_release(bytes);
    void *memory = malloc(size ? size : 1);
    if (!memory)
        return QT_FAIL(err, QT_ERR_MEMORY, "out of memory for %zu bytes", size);
    qt_prefer_huge_pages(memory, size);
    *bytes = (qt_bytes){.data = memory, .size = size, .owned = memory};
    return QT_OK;
}

void qt_bytes_release(qt_bytes *bytes) {
    if (bytes->file)
        qt_mapped_file_evict(bytes->file, bytes->data, bytes->size);
    free(bytes->owned);
    *bytes = (qt_bytes){0};
}
