// The start of a GGUF file: counts, then typed key-value pairs. Private to this folder.
#pragma once

#include "base/text_file.h"
#include "ckpt/cursor.h"
#include "ckpt/state_dict.h"

enum { QT_GGUF_DEFAULT_ALIGNMENT = 32 };
#define QT_GGUF_FILE_TYPE_KEY "general.file_type"

// ---- Writing

// The numbers of the value types that qtool writes.
typedef enum qt_gguf_value {
    QT_GGUF_U8 = 0,
    QT_GGUF_I8 = 1,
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

void qt_gguf_pairs_release(qt_gguf_pairs *pairs);
// A file's start, up to the end of its pairs.
void qt_gguf_append_header(qt_buffer *header, size_t tensor_count, const qt_gguf_pairs *pairs);
void qt_gguf_append_string(qt_buffer *bytes, qt_text text);

// The caller appends the items to `bytes`.
void qt_gguf_put_array(qt_gguf_pairs *pairs, const char *key, qt_gguf_value item_type, size_t count);

void qt_gguf_put_u32(qt_gguf_pairs *pairs, const char *key, int64_t value);
void qt_gguf_put_f32(qt_gguf_pairs *pairs, const char *key, double value);
void qt_gguf_put_bool(qt_gguf_pairs *pairs, const char *key, bool value);
void qt_gguf_put_text(qt_gguf_pairs *pairs, const char *key, const char *value);

// ---- Reading

typedef struct qt_gguf_reader {
    qt_state_dict *dict;
    const qt_mapped_file *file;
    qt_cursor cursor;
    bool big_endian;
    uint64_t tensor_count, alignment;
    qt_gguf_pairs *copy; // if not NULL, it gets the pairs in little-endian order, but for the file type and
                         // those of a split
    bool sums_arrays;    // with `copy`: an array becomes metadata too, as its size and checksum
    json_t *arrays;      // if not NULL, it gets the key of each array, and where the type of its items lies
} qt_gguf_reader;

#define QT_GGUF_FAIL_TRUNCATED(err) \
    QT_FAIL(err, QT_ERR_INPUT,      \
            "is truncated or damaged: its header runs past its end; copy or download it again")

// The number of a dense tensor type, or -1.
int qt_gguf_plain_type(qt_dtype dtype);

// In the file's byte order.
uint64_t qt_gguf_integer(qt_gguf_reader *in, int width);
// A key or a tensor's name, kept in the dict's arena.
qt_status qt_gguf_name(qt_gguf_reader *in, const char **name, qt_error *err);
// Leaves the cursor at the first tensor's description. Every pair but the arrays becomes metadata, as text.
qt_status qt_gguf_read_header(qt_gguf_reader *in, qt_error *err);
// A file by itself, even if it is one part of a model.
qt_status qt_gguf_read_part(qt_state_dict *dict, const qt_mapped_file *file, qt_error *err);
// Whether it only says where a part stands among the others.
bool qt_gguf_is_split_key(const char *key);
void qt_gguf_drop_split_keys(json_t *metadata);
