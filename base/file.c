#include "base/file.h"

#include "base/mappings.h"
#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PENDING_BYTES = 1 << 18, WRITE_BYTES = 8 << 20, AROUND_BYTES = 2 << 20 };

static qt_status map_descriptor(qt_mapped_file *file, int descriptor, const char *path, qt_error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return QT_FAIL_ERRNO(err, path, "read");
    if (!S_ISREG(status.st_mode))
        return QT_FAIL(err, QT_ERR_INPUT, "%s: is %s; give the path of a regular file", path,
                       S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    QT_TRY(qt_inputs_add(path, &status, err));
    size_t size = (size_t)status.st_size;
    const void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED)
        return QT_FAIL_ERRNO(err, path, "map into memory");
    *file = (qt_mapped_file){data, size};
    qt_status outcome = size ? qt_mappings_add(data, path, &status, err) : QT_OK;
    if (outcome != QT_OK)
        qt_mapped_file_release(file);
    return outcome;
}

qt_status qt_mapped_file_open(qt_mapped_file *file, const char *path, qt_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return QT_FAIL_ERRNO(err, path, "open");
    qt_status status = map_descriptor(file, descriptor, path, err);
    close(descriptor);
    return status;
}

qt_status qt_mapped_file_check(const qt_mapped_file *file, qt_error *err) {
    return qt_mappings_begin_read(file->data, err);
}

void qt_mapped_file_evict(const qt_mapped_file *file, const void *start, size_t size) {
    qt_mappings_end_read(file->data);
    size_t offset = (uintptr_t)start - (uintptr_t)file->data;
    if (size == 0 || offset >= file->size || size > file->size - offset)
        return;
    // Reading one byte may have mapped a huge page's worth around it.
    size_t first = offset > AROUND_BYTES ? (offset - AROUND_BYTES) / AROUND_BYTES * AROUND_BYTES : 0;
    size_t end = file->size - offset - size > AROUND_BYTES ? offset + size + AROUND_BYTES : file->size;
    madvise((void *)(file->data + first), end - first, MADV_DONTNEED);
}

void qt_mapped_file_release(qt_mapped_file *file) {
    if (file->size) {
        qt_mappings_remove(file->data);
        munmap((void *)file->data, file->size);
    }
    *file = (qt_mapped_file){0};
}

qt_status qt_check_target(const char *path, bool overwrite, qt_error *err) {
    struct stat status;
    if (!*path)
        return QT_FAIL(err, QT_ERR_IO, "the output's name is empty; name a file to write");
    if (strcmp(path, "-") == 0)
        return QT_FAIL(err, QT_ERR_USAGE, "-: this output cannot go to standard output; name a file");
    if (stat(path, &status) != 0)
        return errno == ENAMETOOLONG ? QT_FAIL_ERRNO(err, path, "create") : QT_OK;
    if (!S_ISREG(status.st_mode))
        return QT_FAIL(err, QT_ERR_IO, "%s: is %s; name a file to write", path,
                       S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    if (!overwrite)
        return QT_FAIL(err, QT_ERR_IO, "%s: already exists; choose another name or pass --force", path);
    return QT_OK;
}

qt_status qt_atomic_file_open(qt_atomic_file *file, const char *path, bool overwrite, qt_error *err) {
    QT_TRY(qt_check_target(path, overwrite, err));
    size_t folder_length = (size_t)(qt_path_name(path) - path);
    *file = (qt_atomic_file){.path = strdup(path),
                             .folder = folder_length ? strndup(path, folder_length) : strdup("."),
                             .overwrite = overwrite,
                             .pending = malloc(PENDING_BYTES)};
    if (!file->path || !file->folder || !file->pending)
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_temporary_make(&file->temporary, QT_TEMPORARY_FILE, file->folder, path, err));
    struct stat replaced;
    file->replaces = stat(path, &replaced) == 0;
    if (file->replaces)
        qt_access_take_over(file->temporary.descriptor, &replaced);
    return QT_OK;
}

static qt_status write_at(qt_atomic_file *file, uint64_t offset, const uint8_t *bytes, size_t size,
                          qt_error *err) {
    while (size) {
        ssize_t written =
            pwrite(file->temporary.descriptor, bytes, size < WRITE_BYTES ? size : WRITE_BYTES, (off_t)offset);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return QT_FAIL_ERRNO(err, file->path, "write");
#ifdef SYNC_FILE_RANGE_WRITE
        // Start the disk now, so that the final sync has little left to wait for.
        if (written >= PENDING_BYTES / 2)
            sync_file_range(file->temporary.descriptor, (off_t)offset, written, SYNC_FILE_RANGE_WRITE);
#endif
        bytes += written;
        offset += (uint64_t)written;
        size -= (size_t)written;
    }
    return QT_OK;
}

static qt_status flush(qt_atomic_file *file, qt_error *err) {
    // The job may have read more inputs since the file was opened.
    qt_access_apply(qt_inputs_access(), file->temporary.descriptor, file->replaces);
    QT_TRY(write_at(file, file->flushed, file->pending, file->size - file->flushed, err));
    file->flushed = file->size;
    return QT_OK;
}

qt_status qt_atomic_file_append(qt_atomic_file *file, const void *bytes, size_t size, qt_error *err) {
    if (file->size - file->flushed + size > PENDING_BYTES)
        QT_TRY(flush(file, err));
    if (size > PENDING_BYTES) {
        QT_TRY(write_at(file, file->size, bytes, size, err));
        file->flushed += size;
    } else if (size) {
        memcpy(file->pending + (file->size - file->flushed), bytes, size);
    }
    file->size += size;
    return QT_OK;
}

qt_status qt_atomic_file_patch(qt_atomic_file *file, uint64_t offset, const void *bytes, size_t size,
                               qt_error *err) {
    if (offset >= file->flushed) {
        memcpy(file->pending + (offset - file->flushed), bytes, size);
        return QT_OK;
    }
    QT_TRY(flush(file, err));
    return write_at(file, offset, bytes, size, err);
}

bool qt_read_at(int descriptor, uint64_t offset, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(descriptor, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0)
            errno = ENODATA;
        if (count <= 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool qt_write_at(int descriptor, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool qt_sync(int descriptor) {
    int result = fsync(descriptor);
    while (result != 0 && errno == EINTR)
        result = fsync(descriptor);
    return result == 0 || errno == EINVAL || errno == ENOTSUP || errno == ENOSYS;
}

bool qt_sync_folder(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == EACCES; // a drop box can be written but not opened
    bool synced = qt_sync(descriptor);
    int cause = errno;
    close(descriptor);
    errno = cause;
    return synced;
}

qt_status qt_atomic_file_commit(qt_atomic_file *file, qt_error *err) {
    QT_TRY(flush(file, err));
    QT_TRY(qt_inputs_check(err));
    if (!qt_sync(file->temporary.descriptor))
        return QT_FAIL_ERRNO(err, file->path, "write");
    QT_TRY(qt_check_target(file->path, file->overwrite, err));
    if (!qt_temporary_rename(&file->temporary, file->path))
        return qt_temporary_fail_to_rename(&file->temporary, file->path, err);
    return qt_sync_folder(file->folder) ? QT_OK : QT_FAIL_ERRNO(err, file->path, "sync its folder");
}

void qt_atomic_file_release(qt_atomic_file *file) {
    qt_temporary_release(&file->temporary);
    free(file->folder);
    free(file->path);
    free(file->pending);
    *file = (qt_atomic_file){0};
}

qt_status qt_write_file(const char *path, const void *bytes, size_t size, bool overwrite, qt_error *err) {
    QT_AUTO(qt_atomic_file) file = {0};
    QT_TRY(qt_atomic_file_open(&file, path, overwrite, err));
    QT_TRY(qt_atomic_file_append(&file, bytes, size, err));
    return qt_atomic_file_commit(&file, err);
}

qt_status qt_check_writable(const char *path, bool overwrite, qt_error *err) {
    QT_AUTO(qt_atomic_file) file = {0};
    QT_AUTO(qt_temporary) renamed = {0};
    QT_TRY(qt_atomic_file_open(&file, path, overwrite, err));
    QT_TRY(qt_temporary_make(&renamed, QT_TEMPORARY_FILE, file.folder, path, err));
    if (!qt_temporary_rename(&file.temporary, renamed.path))
        return QT_FAIL(err, QT_ERR_IO,
                       "%s: cannot rename a file there, as each save must: %s; write to another disk", path,
                       strerror(errno));
    return QT_OK;
}
