// Key-value pairs on their way into a file. Private to this folder.
#pragma once

#include "base/buffer.h"
#include "base/text_file.h"

// The numbers of the value types that qtool writes.
typedef enum qt_gguf_value {
    QT_GGUF_U32 = 4,
    QT_GGUF_I32 = 5,
    QT_GGUF_F32 = 6,
    QT_GGUF_BOOL = 7,
    QT_GGUF_STRING = 8,
    QT_GGUF_ARRAY = 9,
} qt_gguf_value;

typedef struct qt_gguf_pairs {
    qt_buffer bytes;
    uint64_t count;
    const char *section; // what stands for the start of a key that begins with a dot
} qt_gguf_pairs;

void qt_gguf_append_string(qt_buffer *bytes, qt_text text);

// The caller appends the items to `bytes`.
void qt_gguf_put_array(qt_gguf_pairs *pairs, const char *key, qt_gguf_value item_type, size_t count);

void qt_gguf_put_u32(qt_gguf_pairs *pairs, const char *key, int64_t value);
void qt_gguf_put_f32(qt_gguf_pairs *pairs, const char *key, double value);
void qt_gguf_put_bool(qt_gguf_pairs *pairs, const char *key, bool value);
void qt_gguf_put_text(qt_gguf_pairs *pairs, const char *key, const char *value);
