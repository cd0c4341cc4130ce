// The fuzzer of config.json: a text that parses must parse after an edit, and hold the new value.
#include "base/python_json.h"
#include "tests/fuzz/target.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_auto_t *before = NULL;
    json_auto_t *after = NULL;
    qt_error err;
    if (qt_python_json_parse((const char *)data, size, &before, &err) != QT_OK)
        return 0;
    QT_AUTO(qt_buffer) text = {0};
    qt_buffer_append(&text, data, size);
    // With an escape, the key might be there under another spelling.
    bool plain = !memchr(data, '\\', size);
    if (qt_python_json_set(&text, "key", "false", &err) != QT_OK ||
        qt_python_json_parse(text.data, text.size, &after, &err) != QT_OK ||
        (plain && !json_is_false(json_object_get(after, "key"))))
        abort();
    return 0;
}
