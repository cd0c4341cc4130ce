// The one way through a stranger's bytes. Running past the end is remembered and yields zeros, so a parser
// reads a whole record and checks once.
#pragma once

#include "base/buffer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they lie in the file");

typedef struct qt_cursor {
    const uint8_t *data;
    size_t size, at;
    bool overrun;
} qt_cursor;

// The next `count` bytes, or NULL.
static inline const uint8_t *qt_cursor_take(qt_cursor *cursor, uint64_t count) {
    if (cursor->overrun || cursor->at > cursor->size || count > cursor->size - cursor->at) {
        cursor->overrun = true;
        return NULL;
    }
    cursor->at += count;
    return cursor->data + cursor->at - count;
}

// A little-endian integer of up to 8 bytes.
static inline uint64_t qt_cursor_integer(qt_cursor *cursor, int width) {
    const uint8_t *bytes = qt_cursor_take(cursor, (uint64_t)width);
    uint64_t value = 0;
    for (int i = 0; bytes && i < width; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static inline void qt_append_integer(qt_buffer *buffer, uint64_t value, int width) {
    qt_buffer_append(buffer, &value, (size_t)width);
}

// Changes the byte order of one number.
static inline void qt_reverse_bytes(uint8_t *number, int width) {
    for (int low = 0, high = width - 1; low < high; low++, high--) {
        uint8_t kept = number[low];
        number[low] = number[high];
        number[high] = kept;
    }
}
