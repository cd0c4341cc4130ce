// Writes a GGUF file: the pairs, the tensors' descriptions, then their aligned data.
#include "base/json.h"
#include "base/numbers.h"
#include "convert/description.h"
#include "convert/gguf/export.h"
#include "convert/gguf/gguf.h"

#include <stdlib.h>
#include <string.h>

// general.file_type names the main tensor type, in a numbering of its own. Some have a number for each mix.
static const struct {
    const char *type;
    int64_t number;
} FILE_TYPES[] = {{"F32", 0},    {"F16", 1},      {"BF16", 32},    {"Q4_0", 2},    {"Q4_1", 3},
                  {"Q5_0", 8},   {"Q5_1", 9},     {"Q8_0", 7},     {"Q2_K", 10},   {"Q2_K", 21},
                  {"Q3_K", 11},  {"Q3_K", 12},    {"Q3_K", 13},    {"Q4_K", 14},   {"Q4_K", 15},
                  {"Q5_K", 16},  {"Q5_K", 17},    {"Q6_K", 18},    {"IQ4_NL", 25}, {"IQ4_XS", 30},
                  {"IQ1_S", 24}, {"IQ1_M", 31},   {"IQ2_XXS", 19}, {"IQ2_XS", 20}, {"IQ2_XS", 28},
                  {"IQ2_S", 29}, {"IQ3_XXS", 23}, {"IQ3_S", 26},   {"IQ3_S", 22},  {"IQ3_S", 27},
                  {"TQ1_0", 36}, {"TQ2_0", 37},   {"MXFP4", 38},   {"NVFP4", 39},  {"Q1_0", 40},
                  {"Q2_0", 41},  {"F8_E4M3", 42}};

void qt_gguf_export_release(qt_gguf_export *out) {
    qt_buffer_release(&out->pairs.bytes);
    qt_state_dict_release(&out->made);
}

// Whether it is in the blocks that stand in for `type` where rows are not whole blocks of that.
static bool has_fallen_back(const qt_gguf_tensor *tensor, const char *type) {
    const qt_ggml_type *asked = qt_ggml_type_named(type);
    return tensor->blocks && asked && asked->grid && asked->grid->fallback &&
           tensor->shape.dims[tensor->shape.rank - 1] % asked->block_values &&
           strcmp(tensor->blocks->name, asked->grid->fallback) == 0;
}

// That of most weights, unless the earlier one still names blocks that are there.
static int64_t choose_file_type(const qt_gguf_export *out, int64_t earlier) {
    int64_t chosen = 0;
    int64_t most = 0;
    for (size_t row = 0; row < QT_COUNT(FILE_TYPES); row++) {
        int64_t weights = 0;
        for (size_t i = 0; i < out->tensors.count; i++) {
            const qt_gguf_tensor *tensor = &out->tensors.items[i];
            if (FILE_TYPES[row].number == earlier && has_fallen_back(tensor, FILE_TYPES[row].type))
                return earlier;
            if (strcmp(qt_gguf_type_name(tensor), FILE_TYPES[row].type) != 0)
                continue;
            if (tensor->blocks && FILE_TYPES[row].number == earlier)
                return earlier;
            weights += qt_tensor_elements(tensor->source);
        }
        chosen = weights > most ? FILE_TYPES[row].number : chosen;
        most = qt_max(weights, most);
    }
    return chosen;
}

qt_status qt_gguf_describe(qt_gguf_export *out, int64_t *file_type, qt_error *err) {
    const qt_attachment *header = qt_state_dict_attachment(out->dict, QT_GGUF_HEADER_ATTACHMENT);
    *file_type = -1;
    QT_TRY(header ? qt_gguf_describe_from_header(out, header, file_type, err)
                  : qt_gguf_describe_model(out, err));
    QT_TRY(qt_gguf_find_stacks(out, err));
    const char *of_mix = qt_json_get_string(out->dict->metadata, QT_GGUF_FILE_TYPE_KEY);
    *file_type = of_mix ? strtoll(of_mix, NULL, 10) : *file_type;
    return qt_buffer_check(&out->pairs.bytes, err);
}

qt_status qt_gguf_name_mix(qt_state_dict *dict, const qt_mix *mix, qt_error *err) {
    if (!dict->metadata)
        dict->metadata = json_object();
    return qt_json_set(dict->metadata, QT_GGUF_FILE_TYPE_KEY, json_sprintf("%d", (int)mix->file_type), err);
}

static qt_status plan_export(qt_gguf_export *out, qt_error *err) {
    int64_t file_type = -1;
    QT_TRY(qt_gguf_describe(out, &file_type, err));
    for (size_t i = 0; i < out->tensors.count; i++) {
        qt_gguf_tensor *tensor = &out->tensors.items[i];
        QT_TRY_AT(qt_gguf_choose_type(tensor, err), err, "tensor %s", tensor->source->name);
        QT_TRY_AT(qt_gguf_check_stack(tensor, err), err, "tensor %s", tensor->source->name);
    }
    qt_gguf_put_u32(&out->pairs, QT_GGUF_FILE_TYPE_KEY, choose_file_type(out, file_type));
    return qt_buffer_check(&out->pairs.bytes, err);
}

static uint64_t padded(const qt_gguf_export *out, size_t size) {
    return (uint64_t)qt_round_up((int64_t)size, (int64_t)out->alignment);
}

// Gives the size of the whole file too.
static qt_status make_header(const qt_gguf_export *out, qt_buffer *header, uint64_t *file_bytes,
                             qt_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < out->tensors.count; i++)
        count += out->tensors.items[i].matrix == 0;
    qt_gguf_append_header(header, count, &out->pairs);
    uint64_t offset = 0;
    for (size_t i = 0; i < out->tensors.count; i++) {
        const qt_gguf_tensor *tensor = &out->tensors.items[i];
        if (tensor->matrix)
            continue;
        qt_gguf_append_string(header, (qt_text){tensor->name, strlen(tensor->name)});
        qt_append_integer(header, (uint64_t)tensor->shape.rank + (tensor->matrices > 0), 4);
        for (int axis = tensor->shape.rank - 1; axis >= 0; axis--)
            qt_append_integer(header, (uint64_t)tensor->shape.dims[axis], 8);
        if (tensor->matrices)
            qt_append_integer(header, (uint64_t)tensor->matrices, 8);
        qt_append_integer(
            header, tensor->blocks ? tensor->blocks->id : (uint32_t)qt_gguf_plain_type(tensor->dtype), 4);
        qt_append_integer(header, offset, 8);
        offset += padded(out, tensor->bytes * (size_t)qt_max(tensor->matrices, 1));
    }
    *file_bytes = padded(out, header->size) + offset;
    return qt_buffer_check(header, err);
}

// The first of the tensors whose codes GGUF cannot hold, or NULL.
static const qt_gguf_tensor *find_decoded(const qt_gguf_export *out, size_t *count) {
    const qt_gguf_tensor *first = NULL;
    *count = 0;
    for (size_t i = 0; i < out->tensors.count; i++) {
        const qt_gguf_tensor *tensor = &out->tensors.items[i];
        if (!tensor->blocks && !qt_is_dense(&qt_tensor_owner(tensor->source)->encoding)) {
            first = first ? first : tensor;
            ++*count;
        }
    }
    return first;
}

qt_status qt_gguf_measure(const qt_state_dict *dict, const char *path, uint64_t *file_bytes, qt_error *err) {
    QT_AUTO(qt_gguf_export) out = {.dict = dict, .path = path};
    QT_TRY_AT(plan_export(&out, err), err, "%s", path);
    const qt_gguf_tensor *decoded = find_decoded(&out, &(size_t){0});
    if (decoded)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "%s: %s: the gguf format cannot hold the encoding %s for this tensor; use a block type along the "
            "input axis, as --preset q4_k or q8_0 does, or name the output model.bin",
            path, decoded->source->name,
            qt_encoding_format(&qt_tensor_owner(decoded->source)->encoding).text);
    QT_AUTO(qt_buffer) header = {0};
    return make_header(&out, &header, file_bytes, err);
}

static qt_status append_padded(const qt_gguf_export *out, qt_atomic_file *file, const qt_bytes *bytes,
                               qt_error *err) {
    static const uint8_t zeros[4096];
    QT_TRY(qt_bytes_write(bytes, file, err));
    for (uint64_t end = padded(out, file->size); file->size < end;)
        QT_TRY(qt_atomic_file_append(file, zeros, (size_t)qt_min(sizeof zeros, (int64_t)(end - file->size)),
                                     err));
    return QT_OK;
}

static void report_losses(const qt_gguf_export *out) {
    size_t count = 0;
    const qt_gguf_tensor *first = find_decoded(out, &count);
    if (first)
        qt_report(out->reporter, QT_LEVEL_NOTICE,
                  "%s: GGUF has no block type for the codes of %zu %s, such as %s (%s); written decoded, at "
                  "full size",
                  out->path, count, count == 1 ? "tensor" : "tensors", first->source->name,
                  qt_encoding_format(&qt_tensor_owner(first->source)->encoding).text);
    qt_description_report_foreign_losses(out->dict, out->path, out->reporter);
    if (qt_state_dict_attachment(out->dict, QT_TRAINING_PREFIX "state"))
        qt_report(out->reporter, QT_LEVEL_NOTICE,
                  "%s: the optimizer's state was left out, so training cannot resume from this file",
                  out->path);
}

qt_status qt_gguf_write(const qt_state_dict *dict, const char *path, const qt_write_options *options,
                        qt_error *err) {
    QT_AUTO(qt_gguf_export) out = {.dict = dict, .path = path, .reporter = options->reporter};
    QT_TRY_AT(plan_export(&out, err), err, "%s", path);
    QT_AUTO(qt_buffer) header = {0};
    QT_TRY(make_header(&out, &header, &(uint64_t){0}, err));
    QT_AUTO(qt_atomic_file) file = {0};
    QT_TRY(qt_atomic_file_open(&file, path, options->overwrite, err));
    QT_TRY(append_padded(&out, &file, &(qt_bytes){.data = (const uint8_t *)header.data, .size = header.size},
                         err));
    for (size_t i = 0; i < out.tensors.count; i++) {
        QT_TRY(qt_check_stop(options->reporter, err));
        QT_AUTO(qt_bytes) bytes = {0};
        const qt_gguf_tensor *tensor = &out.tensors.items[i];
        QT_TRY(qt_gguf_open_tensor(tensor, &bytes, err));
        QT_TRY(tensor->matrix + 1 < tensor->matrices ? qt_bytes_write(&bytes, &file, err)
                                                     : append_padded(&out, &file, &bytes, err));
        qt_report_progress(options->reporter, "writing", (int64_t)i + 1, (int64_t)out.tensors.count,
                           "tensors");
    }
    QT_TRY(qt_atomic_file_commit(&file, err));
    report_losses(&out);
    return QT_OK;
}
