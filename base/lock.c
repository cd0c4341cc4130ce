#include "base/lock.h"

#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { HOLDER_BYTES = 128, TRIES = 100 };

qt_lock_outcome qt_lock_try(int descriptor, int folder, const char *name) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? QT_LOCK_BUSY : QT_LOCK_UNAVAILABLE;
    // Its last holder may have removed it since it was opened.
    struct stat opened;
    struct stat named;
    bool same = fstat(descriptor, &opened) == 0 && fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
                opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
    return same ? QT_LOCK_TAKEN : QT_LOCK_GONE;
}

// A file, since NFS does not share the lock of a folder among its clients.
static int open_lock_file(const char *path) {
    int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int descriptor = open(path, O_RDWR | O_CREAT | flags, 0666);
    // One that another user's run left can still be locked.
    if (descriptor < 0 && errno == EACCES) {
        descriptor = open(path, O_RDONLY | flags);
        errno = EACCES;
    }
    return descriptor;
}

// The name only improves a message, so it is no failure if it cannot be written.
static bool name_holder(int descriptor) {
    struct utsname machine = {0};
    uname(&machine);
    char holder[HOLDER_BYTES];
    int length = snprintf(holder, sizeof holder, "process %ld on %s", (long)getpid(), machine.nodename);
    return ftruncate(descriptor, 0) == 0 && pwrite(descriptor, holder, (size_t)length, 0) == length;
}

static qt_status lock_file(qt_folder_lock *lock, const char *folder, const char *remedy, qt_error *err) {
    char holder[HOLDER_BYTES] = "";
    bool is_named = false;
    qt_lock_outcome outcome = QT_LOCK_GONE;
    for (int attempt = 0; attempt < TRIES && outcome == QT_LOCK_GONE; attempt++) {
        lock->descriptor = open_lock_file(lock->path);
        if (lock->descriptor < 0)
            return QT_FAIL_ERRNO(err, folder, "create a file");
        outcome = qt_lock_try(lock->descriptor, AT_FDCWD, lock->path);
        if (outcome == QT_LOCK_TAKEN || outcome == QT_LOCK_UNAVAILABLE) {
            name_holder(lock->descriptor);
            return QT_OK;
        }
        is_named = outcome == QT_LOCK_BUSY && pread(lock->descriptor, holder, sizeof holder - 1, 0) > 0;
        close(lock->descriptor);
    }
    return QT_FAIL(err, QT_ERR_IO, "%s: is in use by another run (%s); %s", folder,
                   is_named ? holder : "which has just started", remedy);
}

qt_status qt_folder_lock_take(qt_folder_lock *lock, const char *folder, const char *remedy, qt_error *err) {
    *lock = (qt_folder_lock){0};
    char *path = NULL;
    if (asprintf(&path, "%s/" QT_LOCK_NAME, *folder ? folder : ".") < 0)
        return QT_FAIL_MEMORY(err);
    lock->path = path;
    qt_status status = lock_file(lock, folder, remedy, err);
    if (status != QT_OK) {
        free(path);
        *lock = (qt_folder_lock){0};
    }
    return status;
}

void qt_folder_lock_release(qt_folder_lock *lock) {
    if (lock->path) {
        unlink(lock->path); // while it is still held, so that nobody locks a file that is about to go
        close(lock->descriptor);
    }
    free(lock->path);
    *lock = (qt_folder_lock){0};
}
