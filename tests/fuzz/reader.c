// The fuzzer of the reader that FUZZED_READER names.
#include "tests/fuzz/target.h"
#include "tests/support/samples.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

static qt_mapped_file input;

// The linker puts these in place of base/file.c's. In a real mapping, ASan could not see a read past the end.
qt_status __wrap_qt_mapped_file_open(qt_mapped_file *file, const char *path, qt_error *err);
void __wrap_qt_mapped_file_evict(const qt_mapped_file *file, const void *start, size_t size);
void __wrap_qt_mapped_file_release(qt_mapped_file *file);

qt_status __wrap_qt_mapped_file_open(qt_mapped_file *file, const char *path, qt_error *err) {
    (void)path, (void)err;
    *file = input;
    return QT_OK;
}

void __wrap_qt_mapped_file_evict(const qt_mapped_file *file, const void *start, size_t size) {
    (void)file, (void)start, (void)size;
}

void __wrap_qt_mapped_file_release(qt_mapped_file *file) {
    *file = (qt_mapped_file){0};
}

static const char *opening(void) {
    for (size_t i = 0; i < SAMPLE_READER_COUNT; i++)
        if (strcmp(SAMPLE_READERS[i].name, FUZZED_READER) == 0)
            return SAMPLE_READERS[i].opening;
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t length = strlen(opening());
    if (size == 0 || size < length || memcmp(data, opening(), length) != 0)
        return 0;
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return 0;
    memcpy(bytes, data, size);
    reseal(bytes, size);
    input = (qt_mapped_file){bytes, size};
    qt_error err = {0};
    // A refusal must name the file.
    if (read_untrusted("fuzzed", &err) != QT_OK && strncmp(err.message, "fuzzed: ", strlen("fuzzed: ")) != 0)
        abort();
    free(bytes);
    return 0;
}
