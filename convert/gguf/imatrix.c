#include "convert/gguf/imatrix.h"

#include "base/json.h"
#include "convert/gguf/header.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define COUNTS ".counts"
#define TYPE_KEY "general.type"
#define TYPE "imatrix"
#define REMEDY "; make the importance matrix again"

enum { MAX_NAME_BYTES = 255 };

// An expert's means count as if it had also met this many of its stack's average tokens.
static const double POOLED_TOKENS = 16;

bool qt_is_imatrix(const qt_state_dict *dict) {
    const char *type = qt_json_get_string(dict->metadata, TYPE_KEY);
    return type && strcmp(type, TYPE) == 0;
}

static qt_status read_part(const qt_state_dict *dict, const char *weight, const char *ending, qt_arena *owner,
                           float **values, int64_t *count, qt_error *err) {
    const char *name = qt_arena_format(owner, "%s%s", weight, ending);
    if (!name)
        return QT_FAIL_MEMORY(err);
    const qt_tensor *tensor = qt_state_dict_find(dict, name);
    *count = tensor ? qt_tensor_elements(tensor) : 0;
    if (!*count)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: %s: is missing" REMEDY, dict->path, name);
    QT_TRY(QT_NEW(owner, *values, *count, err));
    QT_TRY(qt_tensor_read_f32(tensor, *values, err));
    for (int64_t i = 0; i < *count; i++)
        if (!isfinite((*values)[i]) || (*values)[i] < 0)
            return QT_FAIL(err, QT_ERR_NUMERIC, "%s: %s: holds NaN, infinity or a negative number" REMEDY,
                           dict->path, name);
    return QT_OK;
}

qt_status qt_imatrix_means(const qt_state_dict *dict, const char *weight, float *means, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    float *sums = NULL;
    float *counts = NULL;
    int64_t values = 0;
    int64_t matrices = 0;
    QT_TRY(read_part(dict, weight, QT_IMATRIX_SUMS, &scratch, &sums, &values, err));
    QT_TRY(read_part(dict, weight, COUNTS, &scratch, &counts, &matrices, err));
    if (values % matrices)
        return QT_FAIL(err, QT_ERR_INPUT, "%s: %s: has %" PRId64 " counts for %" PRId64 " sums" REMEDY,
                       dict->path, weight, matrices, values);
    int64_t inputs = values / matrices;
    double tokens = 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++)
        tokens += counts[matrix];
    double *pooled = NULL;
    QT_TRY(QT_NEW(&scratch, pooled, inputs, err));
    for (int64_t i = 0; tokens >= 1 && i < values; i++)
        pooled[i % inputs] += sums[i] / tokens;
    double prior = matrices > 1 ? POOLED_TOKENS : 0;
    for (int64_t i = 0; i < values; i++)
        means[i] =
            tokens >= 1 ? (float)((sums[i] + prior * pooled[i % inputs]) / (counts[i / inputs] + prior)) : 1;
    return QT_OK;
}

qt_status qt_imatrix_add(qt_state_dict *dict, const char *weight, qt_source sums, const int64_t *counts,
                         int64_t matrices, qt_error *err) {
    const char *sums_name = qt_arena_format(&dict->arena, "%s" QT_IMATRIX_SUMS, weight);
    const char *counts_name = qt_arena_format(&dict->arena, "%s" COUNTS, weight);
    float *stored = qt_arena_alloc(&dict->arena, (size_t)matrices, sizeof *stored);
    if (!sums_name || !counts_name || !stored)
        return QT_FAIL_MEMORY(err);
    for (int64_t i = 0; i < matrices; i++)
        stored[i] = (float)counts[i];
    int64_t inputs = (int64_t)(sums.size / sizeof(float)) / matrices;
    bool is_stack = matrices > 1;
    QT_TRY(qt_state_dict_add_dense(dict, sums_name, is_stack ? QT_SHAPE(matrices, inputs) : QT_SHAPE(inputs),
                                   QT_F32, sums, err));
    return qt_state_dict_add_f32(dict, counts_name, is_stack ? QT_SHAPE(matrices, 1) : QT_SHAPE(1), stored,
                                 err);
}

qt_status qt_imatrix_describe(qt_state_dict *dict, const char *data, int64_t chunks, int64_t chunk_tokens,
                              qt_error *err) {
    QT_AUTO(qt_gguf_pairs) pairs = {0};
    qt_gguf_put_text(&pairs, TYPE_KEY, TYPE);
    qt_gguf_put_array(&pairs, "imatrix.datasets", QT_GGUF_STRING, 1);
    qt_gguf_append_string(&pairs.bytes, (qt_text){data, strlen(data)});
    qt_gguf_put_u32(&pairs, "imatrix.chunk_count", chunks);
    qt_gguf_put_u32(&pairs, "imatrix.chunk_size", chunk_tokens);
    QT_AUTO(qt_buffer) header = {0};
    qt_gguf_append_header(&header, 0, &pairs);
    QT_TRY(qt_buffer_check(&header, err));
    const uint8_t *kept = (const uint8_t *)qt_arena_copy(&dict->arena, header.data, header.size);
    if (!kept)
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_gguf_read_header(&(qt_gguf_reader){dict, .cursor = {.data = kept, .size = header.size}}, err));
    return qt_state_dict_attach(dict, QT_GGUF_HEADER_ATTACHMENT, qt_source_borrowed(kept, header.size), true,
                                err);
}

// ---- The old form. All integers have 32 bits, and a text has its length before it.
//
//     entries, and for each: its name, calls, n, and n floats that are mean squares times calls
//     then, in all but the first files: chunks, and the name of the data

static qt_text take_text(qt_cursor *cursor) {
    size_t size = qt_cursor_integer(cursor, 4);
    const char *text = (const char *)qt_cursor_take(cursor, size);
    return (qt_text){text, text ? size : 0};
}

static bool is_name(qt_text name) {
    return name.size > 0 && name.size <= MAX_NAME_BYTES && qt_json_can_hold(name.data, name.size);
}

// It has no magic number, so the first name must be a weight's.
bool qt_old_imatrix_detect(const qt_mapped_file *file) {
    const size_t ending = strlen(".weight");
    qt_cursor cursor = {.data = file->data, .size = file->size};
    uint64_t entries = qt_cursor_integer(&cursor, 4);
    qt_text name = take_text(&cursor);
    return entries > 0 && entries <= QT_MAX_TENSORS / 2 && is_name(name) && name.size > ending &&
           memcmp(name.data + name.size - ending, ".weight", ending) == 0;
}

#define FAIL_TRUNCATED(err) \
    QT_FAIL(err, QT_ERR_INPUT, "is a truncated importance matrix; copy or download it again")

static qt_status read_entry(qt_state_dict *dict, const qt_mapped_file *file, qt_cursor *cursor,
                            qt_error *err) {
    size_t start = cursor->at;
    qt_text name = take_text(cursor);
    int32_t calls = (int32_t)qt_cursor_integer(cursor, 4);
    qt_source sums = {.size = qt_cursor_integer(cursor, 4) * sizeof(float), .file = file};
    sums.data = qt_cursor_take(cursor, sums.size);
    if (cursor->overrun)
        return FAIL_TRUNCATED(err);
    if (!is_name(name) || calls < 0 || !sums.size)
        return QT_FAIL(err, QT_ERR_INPUT, "byte %zu: an entry is damaged" REMEDY, start);
    const char *weight = qt_arena_copy(&dict->arena, name.data, name.size);
    // Without calls, the floats are the means themselves.
    return weight ? qt_imatrix_add(dict, weight, sums, &(int64_t){calls ? calls : 1}, 1, err)
                  : QT_FAIL_MEMORY(err);
}

qt_status qt_old_imatrix_read(qt_state_dict *dict, const qt_mapped_file *file, const qt_open_options *options,
                              qt_error *err) {
    (void)options;
    qt_cursor cursor = {.data = file->data, .size = file->size};
    for (uint64_t left = qt_cursor_integer(&cursor, 4); left > 0; left--)
        QT_TRY(read_entry(dict, file, &cursor, err));
    bool has_ending = cursor.at < cursor.size;
    int64_t chunks = has_ending ? (int64_t)qt_cursor_integer(&cursor, 4) : 0;
    qt_text data = has_ending ? take_text(&cursor) : (qt_text){0};
    if (cursor.overrun)
        return FAIL_TRUNCATED(err);
    const char *name = data.size ? qt_arena_copy(&dict->arena, data.data, data.size) : "";
    // Its counts are of chunks, whose length it does not give.
    return name ? qt_imatrix_describe(dict, name, chunks, 1, err) : QT_FAIL_MEMORY(err);
}
