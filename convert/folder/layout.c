#include "convert/folder/layout.h"

#include "base/text_file.h"
#include "convert/folder/folder.h"

#include <string.h>

const char *const qt_companion_names[] = {QT_CONFIG_NAME,
                                          "generation_config.json",
                                          "preprocessor_config.json",
                                          "processor_config.json",
                                          "tokenizer.json",
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "added_tokens.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "vocab.json",
                                          "vocab.txt",
                                          "merges.txt",
                                          "tokenizer.model",
                                          "spiece.model",
                                          "sentencepiece.bpe.model",
                                          "spm.model",
                                          "source.spm",
                                          "target.spm",
                                          NULL};

// In the order in which transformers looks for them.
static const char *const ENTRY_NAMES[] = {QT_WEIGHTS_NAME, QT_WEIGHTS_NAME QT_INDEX_ENDING,
                                          "pytorch_model.bin", "pytorch_model.bin" QT_INDEX_ENDING};

static bool skip(const char **text, const char *start) {
    bool matches = strncmp(*text, start, strlen(start)) == 0;
    *text += matches ? strlen(start) : 0;
    return matches;
}

static bool skip_number(const char **text) {
    size_t digits = strspn(*text, "0123456789");
    *text += digits;
    return digits > 0;
}

bool qt_is_shard_name(const char *name, const char *stem, const char *ending) {
    return skip(&name, stem) && skip(&name, "-") && skip_number(&name) && skip(&name, "-of-") &&
           skip_number(&name) && strcmp(name, ending) == 0;
}

static bool lists(const qt_names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0)
            return true;
    return false;
}

// A usual name, or else the only index; or NULL.
static const char *entry_among(const qt_names *names) {
    for (size_t i = 0; i < QT_COUNT(ENTRY_NAMES); i++)
        if (lists(names, ENTRY_NAMES[i]))
            return ENTRY_NAMES[i];
    const char *index = NULL;
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!qt_ends_with(name, ".safetensors" QT_INDEX_ENDING) &&
            !qt_ends_with(name, ".bin" QT_INDEX_ENDING))
            continue;
        if (index)
            return NULL;
        index = name;
    }
    return index;
}

// The index that the folder's shards call for; or NULL.
static const char *index_for_shards(const qt_names *names) {
    for (size_t i = 0; i < names->count; i++) {
        if (qt_is_shard_name(names->items[i], "model", ".safetensors"))
            return ENTRY_NAMES[1];
        if (qt_is_shard_name(names->items[i], "pytorch_model", ".bin"))
            return ENTRY_NAMES[3];
    }
    return NULL;
}

qt_status qt_folder_find_entry(qt_arena *arena, const char *folder, const char **entry, qt_error *err) {
    qt_names names = {0};
    QT_TRY(qt_list_folder(arena, folder, &names, err));
    const char *name = entry_among(&names);
    if (qt_missing_index(&names))
        return QT_FAIL(err, QT_ERR_INPUT, "%s: has shards, but their index %s is missing; download it too",
                       folder, qt_missing_index(&names));
    if (!name)
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: is a folder without %s, %s or one index of shards; name a file in it", folder,
                       ENTRY_NAMES[0], ENTRY_NAMES[2]);
    *entry = qt_path_join(arena, folder, name);
    return *entry ? QT_OK : QT_FAIL_MEMORY(err);
}

// A model.safetensors among other checkpoints is only one of them, unless a config.json says otherwise.
bool qt_is_model_folder(const char *path) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_names names = {0};
    qt_error ignored;
    if (qt_list_folder(&scratch, path, &names, &ignored) != QT_OK)
        return false;
    const char *entry = entry_among(&names);
    return entry &&
           (qt_ends_with(entry, QT_INDEX_ENDING) || lists(&names, QT_CONFIG_NAME) || names.count == 1);
}

// Such as tf_model-00001-of-00002.h5, but not best-of-5.pt.
static bool is_numbered_like_a_shard(const char *name) {
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
        const char *at = dash + 1;
        if (skip_number(&at) && skip(&at, "-of-") && skip_number(&at))
            return true;
    }
    return false;
}

static bool is_usual_name_of_weights(const char *name) {
    for (size_t i = 0; i < QT_COUNT(ENTRY_NAMES); i++)
        if (strcmp(name, ENTRY_NAMES[i]) == 0)
            return true;
    return qt_ends_with(name, QT_INDEX_ENDING) || is_numbered_like_a_shard(name);
}

// An index may name its shards freely. One that cannot be read is reported when the folder is opened.
qt_status qt_list_beside_weights(qt_arena *arena, const char *folder, qt_names *others, qt_error *err) {
    QT_AUTO(qt_arena) scratch = {0};
    qt_names names = {0};
    QT_TRY(qt_list_folder(arena, folder, &names, err));
    const char *entry = entry_among(&names);
    const char *path =
        entry && qt_ends_with(entry, QT_INDEX_ENDING) ? qt_path_join(&scratch, folder, entry) : NULL;
    qt_text index = {0};
    qt_error ignored;
    bool has_index = path && qt_read_text_file(&scratch, path, &index, &ignored) == QT_OK;
    for (size_t i = 0; i < names.count; i++) {
        const char *quoted = qt_arena_format(&scratch, "\"%s\"", names.items[i]);
        if (!quoted)
            return QT_FAIL_MEMORY(err);
        if (!is_usual_name_of_weights(names.items[i]) && !(has_index && strstr(index.data, quoted)))
            QT_TRY(QT_PUSH(arena, others, names.items[i], err));
    }
    return QT_OK;
}

const char *qt_missing_index(const qt_names *names) {
    return entry_among(names) ? NULL : index_for_shards(names);
}

bool qt_folder_claims(const char *path) {
    return qt_ends_with(path, QT_INDEX_ENDING) || qt_path_is_folder(path);
}
