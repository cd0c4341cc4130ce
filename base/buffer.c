#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *qt_buffer_extend(qt_buffer *buffer, size_t size) {
    if (buffer->failed || size > PTRDIFF_MAX / 2 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = needed > 2 * buffer->capacity ? needed + 63 : 2 * buffer->capacity;
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void qt_buffer_append(qt_buffer *buffer, const void *bytes, size_t size) {
    void *end = qt_buffer_extend(buffer, size);
    if (end && size)
        memcpy(end, bytes, size);
}

void qt_buffer_append_text(qt_buffer *buffer, const char *text) {
    qt_buffer_append(buffer, text, strlen(text));
}

void qt_buffer_format(qt_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = qt_buffer_extend(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (end) {
        va_start(arguments, format);
        vsnprintf(end, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
}

void qt_buffer_truncate(qt_buffer *buffer, size_t size) {
    if (size < buffer->size) {
        buffer->size = size;
        buffer->data[size] = '\0';
    }
}

const char *qt_buffer_text(const qt_buffer *buffer) {
    return buffer->data ? buffer->data : "";
}

qt_status qt_buffer_check(const qt_buffer *buffer, qt_error *err) {
    return buffer->failed ? QT_FAIL_MEMORY(err) : QT_OK;
}

void qt_buffer_release(qt_buffer *buffer) {
    free(buffer->data);
    *buffer = (qt_buffer){0};
}
