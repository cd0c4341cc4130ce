// Opens the tokenizer in the files of a model's folder, which a checkpoint carries as attachments.
#include "base/python_json.h"
#include "base/text_decoder.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

enum { MAX_FILE_BYTES = 256 << 20 };

static const char WHOLE[] = QT_FOLDER_PREFIX "tokenizer.json";
static const char PIECES[] = QT_FOLDER_PREFIX "vocab.txt";
static const char TOKENS[] = QT_FOLDER_PREFIX "vocab.json";
static const char MERGES[] = QT_FOLDER_PREFIX "merges.txt";

static bool has(const qt_state_dict *dict, const char *name) {
    return qt_state_dict_attachment(dict, name) != NULL;
}

static const char *file_name(const char *name) {
    return name + strlen(QT_FOLDER_PREFIX);
}

bool qt_has_tokenizer(const qt_state_dict *dict) {
    return has(dict, WHOLE) || has(dict, PIECES) || (has(dict, TOKENS) && has(dict, MERGES));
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

// Leaves `*object` alone if there is no such file.
static qt_status read_json(const qt_state_dict *dict, const char *name, json_t **object, qt_error *err) {
    if (!has(dict, name))
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY_AT(qt_read_folder_text(qt_state_dict_attachment(dict, name), &text, err), err, "%s",
              file_name(name));
    hide_nul_in_keys(text.data);
    QT_TRY_AT(qt_python_json_parse(text.data, text.size, object, err), err, "%s", file_name(name));
    return QT_OK;
}

// Maps each line to its number, from 0. If a line occurs again, it keeps its place and gets the later number.
static qt_status read_lines(const qt_state_dict *dict, const char *name, json_t *lines, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY_AT(qt_read_folder_text(qt_state_dict_attachment(dict, name), &text, err), err, "%s",
              file_name(name));
    size_t valid = qt_valid_text_prefix(text.data, text.size);
    json_int_t number = 0;
    for (size_t start = 0, end = 0; start < text.size; start = end + 1, number++) {
        end = start + strcspn(text.data + start, "\r\n");
        if (end >= valid && valid < text.size)
            return QT_DAMAGED(err, "%s: line %lld: is not UTF-8 text", file_name(name), number + 1);
        if (number == QT_MAX_TOKENS)
            return QT_DAMAGED(err, "%s: has more than the limit of %d lines", file_name(name), QT_MAX_TOKENS);
        bool is_crlf = text.data[end] == '\r' && text.data[end + 1] == '\n';
        text.data[end] = '\0';
        QT_TRY(qt_json_set(lines, text.data + start, json_integer(number), err));
        end += is_crlf;
    }
    return QT_OK;
}

static qt_status read_pieces(const qt_state_dict *dict, json_t **description, qt_error *err) {
    json_auto_t *vocabulary = json_object();
    QT_TRY(read_lines(dict, PIECES, vocabulary, err));
    *description = json_pack("{s{sssO}}", "model", "type", "WordPiece", "vocab", vocabulary);
    return *description ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status read_tokens_and_merges(const qt_state_dict *dict, json_t **description, qt_error *err) {
    json_auto_t *vocabulary = NULL;
    json_auto_t *lines = json_object();
    json_auto_t *merges = json_array();
    QT_TRY(read_json(dict, TOKENS, &vocabulary, err));
    QT_TRY(read_lines(dict, MERGES, lines, err));
    const char *line = NULL;
    json_t *number = NULL;
    json_object_foreach(lines, line, number) {
        if (*line && strncmp(line, "#version", strlen("#version")) != 0)
            QT_TRY(qt_json_append(merges, json_string(line), err));
    }
    *description = json_pack("{s{sssOsO}}", "model", "type", "BPE", "vocab", vocabulary, "merges", merges);
    return *description ? QT_OK : QT_FAIL_MEMORY(err);
}

static qt_status read_settings(const qt_state_dict *dict, qt_tokenizer_settings *settings, qt_error *err) {
    QT_TRY(read_json(dict, QT_FOLDER_PREFIX "tokenizer_config.json", &settings->config, err));
    QT_TRY(read_json(dict, QT_FOLDER_PREFIX "special_tokens_map.json", &settings->special_tokens, err));
    QT_TRY(read_json(dict, QT_FOLDER_PREFIX "added_tokens.json", &settings->added_tokens, err));
    QT_TRY(read_json(dict, QT_FOLDER_PREFIX "config.json", &settings->model_config, err));
    const char *name = qt_tokenizer_family_name(settings);
    settings->family = qt_find_tokenizer_family(name                ? name
                                                : has(dict, WHOLE)  ? ""
                                                : has(dict, PIECES) ? "bert"
                                                                    : "gpt2");
    return QT_OK;
}

// `*source` is the name of the file, or files, that it comes from.
static qt_status describe(const qt_state_dict *dict, json_t **description, const char **source,
                          qt_error *err) {
    QT_AUTO(qt_tokenizer_settings) settings = {0};
    QT_TRY(read_settings(dict, &settings, err));
    qt_family_kind kind = settings.family->kind;
    bool has_merges = kind == QT_FAMILY_GPT2 || kind == QT_FAMILY_ROBERTA || kind == QT_FAMILY_QWEN2;
    if (has(dict, WHOLE)) {
        *source = file_name(WHOLE);
        QT_TRY(read_json(dict, WHOLE, description, err));
    } else if (kind == QT_FAMILY_BERT && has(dict, PIECES)) {
        *source = file_name(PIECES);
        QT_TRY(read_pieces(dict, description, err));
    } else if (has_merges && has(dict, TOKENS) && has(dict, MERGES)) {
        *source = "vocab.json and merges.txt";
        QT_TRY(read_tokens_and_merges(dict, description, err));
    } else {
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "the tokenizer of %.100s can be read only from tokenizer.json; have transformers save "
                       "one into the folder",
                       qt_tokenizer_family_name(&settings));
    }
    QT_TRY(qt_add_configured_tokens(&settings, *description, err));
    if (!has(dict, WHOLE))
        QT_TRY(qt_add_family_parts(&settings, *description, err));
    return qt_override_parts(&settings, *description, err);
}

qt_status qt_tokenizer_open(const qt_state_dict *dict, qt_arena *owner, qt_tokenizer **tokenizer,
                            qt_error *err) {
    const char *checkpoint = dict->path ? dict->path : "the checkpoint";
    if (!qt_has_tokenizer(dict))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: has no tokenizer; put tokenizer.json, vocab.txt, or vocab.json and merges.txt "
                       "into the model's folder",
                       checkpoint);
    json_auto_t *description = NULL;
    const char *source = NULL;
    QT_TRY_AT(describe(dict, &description, &source, err), err, "%s", checkpoint);
    const char *origin = qt_arena_format(owner, "%s: %s", checkpoint, source);
    if (!origin)
        return QT_FAIL_MEMORY(err);
    QT_TRY(qt_tokenizer_from_json(description, origin, owner, tokenizer, err));
    json_decref(description);
    description = NULL;
    qt_return_freed_memory(); // the parsed JSON took ten times what the tokenizer keeps
    return QT_OK;
}

qt_status qt_tokenizer_drop_twins(qt_state_dict *dict, qt_error *err) {
    if (!has(dict, WHOLE))
        return QT_OK;
    QT_AUTO(qt_tokenizer_settings) settings = {0};
    qt_status status = read_settings(dict, &settings, err);
    // With damaged settings, or a class that may read only the older files, all stay.
    if (status != QT_OK)
        return status == QT_ERR_INPUT || status == QT_ERR_UNSUPPORTED ? QT_OK : status;
    if (settings.family->names || !qt_tokenizer_family_name(&settings)) {
        qt_state_dict_detach(dict, PIECES);
        qt_state_dict_detach(dict, TOKENS);
        qt_state_dict_detach(dict, MERGES);
    }
    return QT_OK;
}
