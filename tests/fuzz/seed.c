// Writes a target's first input: fuzz_seed TARGET PATH
#include "base/file.h"
#include "tests/support/samples.h"

#include <stdio.h>
#include <string.h>

static qt_status write_seed(const char *target, const char *path, qt_error *err) {
    QT_AUTO(qt_buffer) file = {0};
    if (strcmp(target, "config") == 0)
        qt_buffer_append_text(&file, "{\"a\": [NaN, -Infinity], \"key\": {\"b\": 100000000000000000000}}\n");
    for (size_t i = 0; i < SAMPLE_READER_COUNT; i++)
        if (strcmp(target, SAMPLE_READERS[i].name) == 0)
            QT_TRY(SAMPLE_READERS[i].make(path, &file, err));
    if (file.size == 0)
        return QT_FAIL(err, QT_ERR_USAGE, "there is no target %s", target);
    return qt_write_file(path, file.data, file.size, true, err);
}

int main(int count, char **arguments) {
    qt_error err = {.message = "usage: fuzz_seed TARGET PATH"};
    if (count == 3 && write_seed(arguments[1], arguments[2], &err) == QT_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
