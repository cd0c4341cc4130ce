// Opens the tokenizer in the files of a model's folder, which a checkpoint carries as attachments.
#include "base/python_json.h"
#include "base/text_decoder.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

enum { MAX_FILE_BYTES = 256 << 20 };

static const char WHOLE[] = QT_FOLDER_PREFIX "tokenizer.json";
static const char PIECES[] = QT_FOLDER_PREFIX "vocab.txt";
static const char TOKENS[] = QT_FOLDER_PREFIX "vocab.json";
static const char MERGES[] = QT_FOLDER_PREFIX "merges.txt";
static const char SOURCE_MODEL[] = QT_FOLDER_PREFIX "source.spm";

static bool has(const qt_state_dict *dict, const char *name) {
    return qt_state_dict_attachment(dict, name) != NULL;
}

static const char *file_name(const char *name) {
    return name + strlen(QT_FOLDER_PREFIX);
}

bool qt_has_tokenizer(const qt_state_dict *dict) {
    return has(dict, WHOLE) || has(dict, PIECES) ||
           (has(dict, TOKENS) && (has(dict, MERGES) || has(dict, SOURCE_MODEL)));
}

qt_status qt_read_folder_text(const qt_attachment *file, qt_buffer *text, qt_error *err) {
    if (file->source.size > MAX_FILE_BYTES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "is larger than the limit of %d bytes", MAX_FILE_BYTES);
    QT_AUTO(qt_bytes) bytes = {0};
    QT_AUTO(qt_text_decoder) decoder = {0};
    QT_TRY(qt_attachment_open(file, &bytes, err));
    for (size_t at = 0, size = 1; size; at += size) {
        size = bytes.size - at < 65536 ? bytes.size - at : 65536;
        QT_TRY(qt_text_decoder_feed(&decoder, size ? bytes.data + at : NULL, size, text, err));
        if (text->size > MAX_FILE_BYTES)
            return QT_FAIL(err, QT_ERR_UNSUPPORTED, "holds more than the limit of %d bytes", MAX_FILE_BYTES);
    }
    QT_TRY(qt_buffer_check(text, err));
    if (text->size == 0)
        return QT_FAIL(err, QT_ERR_INPUT, "is empty; download it again");
    static const char LFS_OPENING[] = "version https://git-lfs";
    if (strncmp(text->data, LFS_OPENING, strlen(LFS_OPENING)) == 0)
        return QT_FAIL(err, QT_ERR_INPUT, "is a Git LFS pointer; run `git lfs pull`");
    return QT_OK;
}

static void hide_nul_in_keys(char *json) {
    static const char ESCAPE[] = "\\u0000";
    _Static_assert(sizeof ESCAPE == sizeof QT_NUL_IN_KEY, "it is replaced in place");
    for (char *start = strchr(json, '"'), *end = NULL; start; start = strchr(end + 1, '"')) {
        for (end = start + 1; *end && *end != '"'; end++)
            end += end[0] == '\\' && end[1];
        if (!*end)
            return;
        if (end[1 + strspn(end + 1, " \t\r\n")] != ':')
            continue;
        for (char *at = start; at < end; at += *at == '\\' ? 2 : 1)
            if (*at == '\\' && strncmp(at, ESCAPE, sizeof ESCAPE - 1) == 0)
                memcpy(at, QT_NUL_IN_KEY, sizeof ESCAPE - 1);
    }
}

// Leaves `*object` alone if there is no such file. `mentions_bytes` may be NULL.
static qt_status read_json(const qt_state_dict *dict, const char *name, json_t **object, bool *mentions_bytes,
                           qt_error *err) {
    if (!has(dict, name))
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY_AT(qt_read_folder_text(qt_state_dict_attachment(dict, name), &text, err), err, "%s",
              file_name(name));
    if (mentions_bytes)
        *mentions_bytes = strstr(text.data, "\"ByteLevel\"");
    hide_nul_in_keys(text.data);
    QT_TRY_AT(qt_python_json_parse(text.data, text.size, object, err), err, "%s", file_name(name));
    return QT_OK;
}

qt_status qt_read_folder_json(const qt_state_dict *dict, const char *name, json_t **object, qt_error *err) {
    return read_json(dict, name, object, NULL, err);
}

// Gives a list of strings.
static qt_status read_lines(const qt_state_dict *dict, const char *name, json_t *lines, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY_AT(qt_read_folder_text(qt_state_dict_attachment(dict, name), &text, err), err, "%s",
              file_name(name));
    size_t valid = qt_valid_text_prefix(text.data, text.size);
    for (size_t start = 0, end = 0; start < text.size; start = end + 1) {
        end = start + strcspn(text.data + start, "\r\n");
        if (end >= valid && valid < text.size)
            return QT_DAMAGED(err, "%s: line %zu: is not UTF-8 text", file_name(name),
                              json_array_size(lines) + 1);
        if (json_array_size(lines) == QT_MAX_TOKENS)
            return QT_DAMAGED(err, "%s: has more than the limit of %d lines", file_name(name), QT_MAX_TOKENS);
        QT_TRY(qt_json_append(lines, json_stringn(text.data + start, end - start), err));
        end += text.data[end] == '\r' && text.data[end + 1] == '\n';
    }
    return QT_OK;
}

// A piece is its line without the white space at the end. One that occurs again gets the later id.
static qt_status read_pieces(const qt_state_dict *dict, json_t **description, qt_error *err) {
    json_auto_t *lines = json_array();
    json_auto_t *vocabulary = json_object();
    QT_TRY(read_lines(dict, PIECES, lines, err));
    for (size_t id = 0; id < json_array_size(lines); id++) {
        qt_text line = qt_string_text(json_array_get(lines, id));
        size_t size = qt_skip_class_back(line, line.size, 0, qt_is_white_space);
        if (json_object_setn_new(vocabulary, line.data, size, json_integer((json_int_t)id)) != 0)
            return QT_FAIL_MEMORY(err);
    }
    *description = json_pack("{s{sssO}}", "model", "type", "WordPiece", "vocab", vocabulary);
    return *description ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status read_tokens_and_merges(const qt_state_dict *dict, json_t **description, qt_error *err) {
    json_auto_t *vocabulary = NULL;
    json_auto_t *lines = json_array();
    json_auto_t *merges = json_array();
    QT_TRY(qt_read_folder_json(dict, TOKENS, &vocabulary, err));
    QT_TRY(read_lines(dict, MERGES, lines, err));
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));
        if (*line && strncmp(line, "#version", strlen("#version")) != 0)
            QT_TRY(qt_json_append(merges, json_incref(json_array_get(lines, i)), err));
    }
    *description = json_pack("{s{sssOsO}}", "model", "type", "BPE", "vocab", vocabulary, "merges", merges);
    return *description ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status read_tokens_alone(const qt_state_dict *dict, json_t **description, qt_error *err) {
    json_auto_t *vocabulary = NULL;
    QT_TRY(qt_read_folder_json(dict, TOKENS, &vocabulary, err));
    json_decref(*description);
    *description = json_pack("{s{sssO}}", "model", "type", "WordLevel", "vocab", vocabulary);
    return *description ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status read_settings(const qt_state_dict *dict, qt_tokenizer_registry *registry,
                               bool mentions_bytes, qt_tokenizer_settings *settings, qt_error *err) {
    QT_TRY(qt_read_folder_json(dict, QT_FOLDER_PREFIX "tokenizer_config.json", &settings->config, err));
    QT_TRY(qt_read_folder_json(dict, QT_FOLDER_PREFIX "special_tokens_map.json", &settings->special_tokens,
                               err));
    QT_TRY(qt_read_folder_json(dict, QT_FOLDER_PREFIX "added_tokens.json", &settings->added_tokens, err));
    QT_TRY(qt_read_folder_json(dict, QT_FOLDER_PREFIX "config.json", &settings->model_config, err));
    settings->usual = registry(qt_json_get_string(settings->model_config, "model_type"));
    settings->has_whole_file = has(dict, WHOLE);
    return qt_choose_tokenizer_class(settings, mentions_bytes, err);
}

static bool reads_older(const qt_tokenizer_class *class, const char *model) {
    return class->reads_older_files && strcmp(class->model, model) == 0;
}

// `*source` is the name of the file, or files, that it comes from.
static qt_status describe(const qt_state_dict *dict, qt_tokenizer_registry *registry, json_t **description,
                          const char **source, bool *has_splitters, qt_error *err) {
    QT_AUTO(qt_tokenizer_settings) settings = {0};
    bool mentions_bytes = false;
    QT_TRY(read_json(dict, WHOLE, description, &mentions_bytes, err));
    QT_TRY(read_settings(dict, registry, mentions_bytes, &settings, err));
    *has_splitters = settings.class->has_splitters;
    settings.has_whole_file &= !*has_splitters;
    if (*has_splitters && has(dict, TOKENS)) {
        *source = file_name(TOKENS);
        QT_TRY(read_tokens_alone(dict, description, err));
    } else if (settings.has_whole_file) {
        *source = file_name(WHOLE);
    } else if (reads_older(settings.class, "WordPiece") && has(dict, PIECES)) {
        *source = file_name(PIECES);
        QT_TRY(read_pieces(dict, description, err));
    } else if (reads_older(settings.class, "BPE") && has(dict, TOKENS) && has(dict, MERGES)) {
        *source = "vocab.json and merges.txt";
        QT_TRY(read_tokens_and_merges(dict, description, err));
    } else {
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "the class of its tokenizer does not read the vocabulary files that it has; name their "
            "tokenizer_class in tokenizer_config.json, or have transformers save a tokenizer.json");
    }
    QT_TRY(qt_add_configured_tokens(&settings, *description, err));
    QT_TRY(qt_rebuild_parts(&settings, *description, err));
    return qt_add_common_settings(&settings, *description, err);
}

qt_status qt_tokenizer_open(const qt_state_dict *dict, qt_tokenizer_registry *registry, qt_arena *owner,
                            qt_tokenizer **tokenizer, qt_error *err) {
    const char *checkpoint = dict->path ? dict->path : "the checkpoint";
    if (!qt_has_tokenizer(dict))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: has no tokenizer; put tokenizer.json, vocab.txt, or vocab.json and merges.txt "
                       "into the model's folder",
                       checkpoint);
    json_auto_t *description = NULL;
    const char *source = NULL;
    bool has_splitters = false;
    QT_TRY_AT(describe(dict, registry, &description, &source, &has_splitters, err), err, "%s", checkpoint);
    const char *origin = qt_arena_format(owner, "%s: %s", checkpoint, source);
    if (!origin)
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_tokenizer_from_json(description, origin, owner, tokenizer, err));
    if (has_splitters)
        QT_TRY(qt_open_splitters(*tokenizer, dict, err));
    json_decref(description);
    description = NULL;
    qt_return_freed_memory(); // the parsed JSON took ten times what the tokenizer keeps
    return QT_OK;
}

qt_status qt_tokenizer_drop_twins(qt_state_dict *dict, qt_tokenizer_registry *registry, qt_error *err) {
    if (!has(dict, WHOLE))
        return QT_OK;
    QT_AUTO(qt_tokenizer_settings) settings = {0};
    qt_status status = read_settings(dict, registry, false, &settings, err);
    // With damaged settings, or a class that may read only the older files, all stay.
    if (status != QT_OK)
        return status == QT_ERR_INPUT || status == QT_ERR_UNSUPPORTED ? QT_OK : status;
    const char *name = qt_json_get_string(settings.config, "tokenizer_class");
    bool is_backend = name ? qt_is_among_words(qt_text_of(name), "TokenizersBackend PreTrainedTokenizerFast")
                           : !settings.model_config;
    if ((settings.class->build && !settings.class->has_splitters) || is_backend) {
        qt_state_dict_detach(dict, PIECES);
        qt_state_dict_detach(dict, TOKENS);
        qt_state_dict_detach(dict, MERGES);
    }
    return QT_OK;
}
