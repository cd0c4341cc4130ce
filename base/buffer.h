// Bytes that grow. Running out of memory is remembered, so a writer appends freely and checks once.
#pragma once

#include "base/error.h"

typedef struct qt_buffer {
    char *data; // NUL-terminated once anything was appended
    size_t size, capacity;
    bool failed;
} qt_buffer;

// Adds `size` bytes for the caller to fill; NULL when memory runs out.
void *qt_buffer_extend(qt_buffer *buffer, size_t size);
void qt_buffer_append(qt_buffer *buffer, const void *bytes, size_t size);
void qt_buffer_append_text(qt_buffer *buffer, const char *text);
void qt_buffer_format(qt_buffer *buffer, const char *format, ...) QT_PRINTF(2);
void qt_buffer_truncate(qt_buffer *buffer, size_t size);

// Never NULL.
const char *qt_buffer_text(const qt_buffer *buffer);
qt_status qt_buffer_check(const qt_buffer *buffer, qt_error *err);
void qt_buffer_release(qt_buffer *buffer);
