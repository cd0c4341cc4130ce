// What llama.cpp would know of a model: the names of its tensors, and a few of its settings.
#include "base/json.h"
#include "convert/gguf/export.h"
#include "convert/gguf/gguf.h"

#include <stdlib.h>

static qt_status read_setting(qt_state_dict *settings, const char *section, const char *key, int64_t *value,
                              qt_error *err) {
    const char *whole = qt_arena_format(&settings->arena, "%s.%s", section, key);
    if (!whole)
        return QT_FAIL_MEMORY(err);
    const char *text = qt_json_get_string(settings->metadata, whole);
    *value = text ? strtoll(text, NULL, 10) : 0;
    return QT_OK;
}

static qt_status read_settings(const qt_gguf_pairs *pairs, qt_llama_cpp_model *model, qt_error *err) {
    QT_AUTO(qt_buffer) header = {0};
    qt_gguf_append_header(&header, 0, pairs);
    QT_TRY(qt_buffer_check(&header, err));
    QT_AUTO(qt_state_dict) read = {0};
    qt_cursor cursor = {.data = (const uint8_t *)header.data, .size = header.size};
    QT_TRY(qt_gguf_read_header(&(qt_gguf_reader){&read, .cursor = cursor}, err));
    const char *section = qt_json_get_string(read.metadata, "general.architecture");
    section = section ? section : "";
    QT_TRY(read_setting(&read, section, "block_count", &model->blocks, err));
    QT_TRY(read_setting(&read, section, "attention.head_count", &model->heads, err));
    QT_TRY(read_setting(&read, section, "attention.head_count_kv", &model->key_heads, err));
    return read_setting(&read, section, "expert_count", &model->experts, err);
}

qt_status qt_gguf_llama_cpp_model(const qt_state_dict *dict, qt_arena *owner, qt_llama_cpp_model *model,
                                  qt_error *err) {
    QT_AUTO(qt_gguf_export) out = {.dict = dict, .path = dict->path};
    QT_TRY(qt_gguf_describe(&out, &(int64_t){0}, err));
    model->count = dict->tensors.count;
    QT_TRY(QT_NEW(owner, model->names, model->count, err));
    QT_TRY(QT_NEW(owner, model->transposed, model->count, err));
    QT_TRY(QT_NEW(owner, model->stacked, model->count, err));
    for (size_t i = 0; i < out.tensors.count; i++) {
        const qt_gguf_tensor *tensor = &out.tensors.items[i];
        int64_t index = qt_state_dict_index(dict, qt_tensor_owner(tensor->source)->name);
        if (index < 0)
            continue;
        model->transposed[index] = tensor->transposes;
        const qt_tensor *first = qt_tensor_owner((tensor - tensor->matrix)->source);
        model->stacked[index] = (struct qt_stacked){tensor->matrix, tensor->matrices,
                                                    (size_t)qt_state_dict_index(dict, first->name)};
        model->names[index] = qt_arena_string(owner, tensor->name);
        if (!model->names[index])
            return QT_FAIL_MEMORY(err);
    }
    return read_settings(&out.pairs, model, err);
}
