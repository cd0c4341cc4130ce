#include "convert/compare.h"

#include "base/path.h"
#include "base/python_json.h"
#include "convert/experts.h"
#include "convert/gguf/gguf.h"
#include "convert/gguf/import/import.h"
#include "convert/torch/torch.h"
#include "families/others.h"
#include "text/codec.h"
#include "text/pipeline/attached_pipeline.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

enum { MAX_SHOWN_BYTES = 60, MAX_DEPTH = 16 };

// Patterns of keys, at any depth. A tie is storage: where it changes the values, those differ.
static const char *const OF_STORAGE[] = {"_*",
                                         "dtype",
                                         "torch_dtype",
                                         "*transformers_version",
                                         "transformers_weights",
                                         "quantization_config",
                                         "tie_word_embeddings",
                                         "share_*embed*",
                                         "arch",
                                         "quant_noise_pq*",
                                         "use_cache",
                                         "*name_or_path",
                                         "*_file",
                                         "is_local",
                                         "local_files_only",
                                         "__version__",
                                         "split.*",
                                         "quantize.*",
                                         "general.*",
                                         NULL};
static const char *const OF_TRAINING[] = {"*dropout*",
                                          "*pdrop",
                                          "*layerdrop",
                                          "drop_mult",
                                          "label_smoothing",
                                          "initializer_*",
                                          "*_checkpointing",
                                          "ar_alpha",
                                          "tar_beta",
                                          "freeze_*",
                                          "collecting",
                                          "tokens_per_sample",
                                          "sample_break_mode",
                                          "max_source_positions",
                                          "max_target_positions",
                                          "tokenizer.chat_template*",
                                          NULL};

typedef struct comparison {
    const qt_state_dict *dicts[2];
    qt_arena *arena;
    qt_disagreements *found;
    qt_error *err;
} comparison;

static bool matches(const char *key, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, key, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

static qt_status note(const comparison *c, qt_disagreement_kind kind, const char *name, const char *detail) {
    qt_disagreement entry = {kind, qt_arena_string(c->arena, name), .detail = detail};
    return entry.name && detail ? QT_PUSH(c->arena, c->found, entry, c->err) : QT_FAIL_MEMORY(c->err);
}

// ---- Settings

// Python writes 1 for 1.0 and for True, and a rewritten config keeps 15 digits.
static bool are_equal(const json_t *a, const json_t *b) {
    if (json_is_array(a) && json_is_array(b) && json_array_size(a) == json_array_size(b)) {
        for (size_t i = 0; i < json_array_size(a); i++)
            if (!are_equal(json_array_get(a, i), json_array_get(b, i)))
                return false;
        return true;
    }
    if (!(json_is_number(a) || json_is_boolean(a)) || !(json_is_number(b) || json_is_boolean(b)))
        return json_equal(a, b);
    double x = json_is_true(a) ? 1 : json_number_value(a);
    double y = json_is_true(b) ? 1 : json_number_value(b);
    return fabs(x - y) <= 1e-14 * fabs(x);
}

static bool is_scalar(const json_t *value) {
    return !json_is_array(value) && !json_is_object(value);
}

static void release_value(void *value) {
    json_decref(value);
}

static qt_status append_value(qt_buffer *text, const json_t *value, qt_error *err) {
    size_t end = text->size + MAX_SHOWN_BYTES;
    QT_TRY(qt_json_format_as(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15), text, err));
    if (text->size > end) {
        qt_buffer_truncate(text, end);
        qt_buffer_append_text(text, "...");
    }
    return qt_buffer_check(text, err);
}

static qt_status compare_values(const comparison *c, qt_disagreement_kind kind, const char *name, json_t *a,
                                json_t *b, int depth);

static qt_status compare_objects(const comparison *c, qt_disagreement_kind kind, const char *name, json_t *a,
                                 json_t *b, int depth) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(a, key, value) {
        if (!json_object_get(b, key) || matches(key, OF_STORAGE))
            continue;
        const char *separator = depth ? "." : ": ";
        QT_AUTO(qt_buffer) path = {0};
        qt_buffer_format(&path, "%s%s%s", name, *name ? separator : "", key);
        QT_TRY(qt_buffer_check(&path, c->err));
        QT_TRY(compare_values(c, matches(key, OF_TRAINING) ? QT_IN_USAGE : kind, qt_buffer_text(&path), value,
                              json_object_get(b, key), depth + 1));
    }
    return QT_OK;
}

static qt_status compare_values(const comparison *c, qt_disagreement_kind kind, const char *name, json_t *a,
                                json_t *b, int depth) {
    if (json_is_object(a) && json_is_object(b) && depth < MAX_DEPTH)
        return compare_objects(c, kind, name, a, b, depth);
    if (!a || !b || are_equal(a, b))
        return QT_OK;
    QT_AUTO(qt_buffer) detail = {0};
    QT_TRY(append_value(&detail, a, c->err));
    qt_buffer_append_text(&detail, " -> ");
    QT_TRY(append_value(&detail, b, c->err));
    QT_TRY(note(c, kind, name, qt_arena_string(c->arena, detail.data)));
    json_t *const values[] = {a, b};
    for (size_t side = 0; side < QT_COUNT(values) && is_scalar(a) && is_scalar(b); side++) {
        QT_TRY(qt_arena_adopt(c->arena, release_value, json_incref(values[side]), c->err));
        c->found->items[c->found->count - 1].values[side] = values[side];
    }
    return QT_OK;
}

// An absent key of config.json means the class's default, which is not known here. But a flag of fairseq's or
// of a recurrent model is recorded only while it is on, and scaling is off unless it is given.
static qt_status fill_known_defaults(json_t *settings, const qt_state_dict *dict, json_t *other,
                                     qt_error *err) {
    bool is_config = json_object_get(dict->architecture, "model_type") != NULL;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(other, key, value) {
        if (!is_config && json_is_true(value) && !json_object_get(settings, key) &&
            !strstr(key, "normalize_before"))
            QT_TRY(qt_json_set(settings, key, json_false(), err));
    }
    json_t *rope = json_object_get(settings, "rope_parameters"); // transformers 5
    json_t *theta = json_object_get(rope, "rope_theta");
    if (theta)
        QT_TRY(qt_json_set(settings, "rope_theta", json_incref(theta), err));
    if (json_equal(rope, json_object_get(settings, "rope_scaling"))) // repeated for older loaders
        json_object_del(settings, "rope_scaling");
    if (is_config && !rope && !json_object_get(settings, "rope_scaling"))
        QT_TRY(qt_json_set(settings, "rope_scaling", json_null(), err));
    return QT_OK;
}

static qt_status compare_architectures(const comparison *c) {
    json_auto_t *a = NULL;
    json_auto_t *b = NULL;
    QT_TRY(qt_json_copy(c->dicts[0]->architecture, &a, c->err));
    QT_TRY(qt_json_copy(c->dicts[1]->architecture, &b, c->err));
    if (!json_is_object(a) || !json_is_object(b))
        return QT_OK;
    QT_TRY(fill_known_defaults(a, c->dicts[0], b, c->err));
    QT_TRY(fill_known_defaults(b, c->dicts[1], a, c->err));
    if (json_object_get(a, "rope_parameters") && json_object_get(b, "rope_parameters"))
        json_object_del(a, "rope_theta");
    return compare_values(c, QT_IN_MODEL, "", a, b, 0);
}

static qt_status compare_gguf_keys(const comparison *c) {
    json_auto_t *a = NULL;
    json_auto_t *b = NULL;
    QT_TRY(qt_gguf_settings(c->dicts[0], &a, c->err));
    QT_TRY(qt_gguf_settings(c->dicts[1], &b, c->err));
    static const char *const apart[] = {"general.architecture", "tokenizer.ggml.tokens"};
    for (size_t i = 0; i < QT_COUNT(apart); i++) {
        QT_TRY(compare_values(c, i ? QT_IN_VOCABULARY : QT_IN_MODEL, apart[i], json_object_get(a, apart[i]),
                              json_object_get(b, apart[i]), 0));
        json_object_del(a, apart[i]);
    }
    return compare_values(c, QT_IN_MODEL, "", a, b, 0);
}

// ---- Vocabularies

static qt_status compare_words(const comparison *c, const qt_codec *a, const qt_codec *b, qt_side side) {
    const char *name = a->kind->attachments[side];
    if (!name ||
        !(qt_state_dict_attachment(c->dicts[0], name) || qt_state_dict_attachment(c->dicts[1], name)))
        return QT_OK;
    int32_t size_of_a = qt_codec_size(a, side);
    int32_t size_of_b = qt_codec_size(b, side);
    int32_t id = size_of_a && size_of_b ? qt_codec_first_difference(a, b, side) : -1;
    if (id < 0)
        return QT_OK;
    if (id == size_of_a || id == size_of_b)
        return note(c, QT_IN_VOCABULARY, name,
                    qt_arena_format(c->arena, "%d -> %d symbols", size_of_a, size_of_b));
    return note(c, QT_IN_VOCABULARY, name,
                qt_arena_format(c->arena, "id %d is '%.60s' -> '%.60s'", id, qt_codec_token(a, side, id).data,
                                qt_codec_token(b, side, id).data));
}

// A tokenizer is compared file by file below, since it may be one that qtool cannot read.
static qt_status compare_vocabularies(const comparison *c, const qt_codec_kind *kind) {
    if (!kind->attachments[QT_TARGET])
        return QT_OK;
    QT_AUTO(qt_codec) a = {0};
    QT_AUTO(qt_codec) b = {0};
    bool has_source = kind->attachments[QT_SOURCE] != NULL;
    QT_TRY(qt_codec_open(&a, kind, c->dicts[0], qt_tokenizer_of_type, has_source, c->err));
    QT_TRY(qt_codec_open(&b, kind, c->dicts[1], qt_tokenizer_of_type, has_source, c->err));
    QT_TRY(compare_words(c, &a, &b, QT_SOURCE));
    return compare_words(c, &a, &b, QT_TARGET);
}

// Takes the tokens out of a tokenizer.json, as a map to their ids. Merges become texts, which they are in
// files from before tokenizers 0.20.
static qt_status take_tokens(json_t *tokenizer, json_t *ids, qt_error *err) {
    json_t *model = json_object_get(tokenizer, "model");
    json_t *vocab = json_object_get(model, "vocab");
    if (json_is_object(vocab) && json_object_update(ids, vocab) != 0)
        return QT_FAIL_MEMORY(err);
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach(vocab, index, item) { // Unigram's pairs of a piece and its score
        const char *piece = json_string_value(json_array_get(item, 0));
        if (piece)
            QT_TRY(qt_json_set(ids, piece, json_integer((json_int_t)index), err));
    }
    json_array_foreach(json_object_get(tokenizer, "added_tokens"), index, item) {
        if (qt_json_get_string(item, "content") && json_object_get(item, "id"))
            QT_TRY(qt_json_set(ids, qt_json_get_string(item, "content"),
                               json_incref(json_object_get(item, "id")), err));
    }
    json_t *merges = json_object_get(model, "merges");
    json_array_foreach(merges, index, item) {
        const char *left = json_string_value(json_array_get(item, 0));
        const char *right = json_string_value(json_array_get(item, 1));
        if (left && right && json_array_set_new(merges, index, json_sprintf("%s %s", left, right)) != 0)
            return QT_FAIL_MEMORY(err);
    }
    if (json_is_object(vocab))
        json_object_del(model, "vocab");
    return QT_OK;
}

static qt_status compare_ids(const comparison *c, const char *name, json_t *a, json_t *b) {
    const char *token = NULL;
    json_t *id = NULL;
    json_object_foreach(a, token, id) {
        if (!json_equal(id, json_object_get(b, token)))
            return note(c, QT_IN_VOCABULARY, name,
                        qt_arena_format(c->arena, "id %lld is '%.60s' in the first alone",
                                        (long long)json_integer_value(id), token));
    }
    if (json_object_size(a) == json_object_size(b))
        return QT_OK;
    return note(c, QT_IN_VOCABULARY, name,
                qt_arena_format(c->arena, "%zu -> %zu tokens", json_object_size(a), json_object_size(b)));
}

static qt_status compare_tokenizers(const comparison *c, const char *name, json_t *a, json_t *b) {
    json_auto_t *ids_of_a = json_object();
    json_auto_t *ids_of_b = json_object();
    QT_TRY(take_tokens(a, ids_of_a, c->err));
    QT_TRY(take_tokens(b, ids_of_b, c->err));
    QT_TRY(compare_ids(c, name, ids_of_a, ids_of_b));
    return compare_values(c, QT_IN_USAGE, name, a, b, 0);
}

// ---- Attached files

typedef enum reading { AS_BYTES, AS_SETTINGS, AS_IDS, AS_TOKENIZER } reading;

// The first row that fits counts. Files without one, such as a README, say nothing of the model.
static const struct {
    const char *pattern;
    qt_disagreement_kind kind;
    reading how;
} FILES[] = {
    {"tokenizer.json", QT_IN_VOCABULARY, AS_TOKENIZER},
    {"*vocab.json", QT_IN_VOCABULARY, AS_IDS},
    {"added_tokens.json", QT_IN_VOCABULARY, AS_IDS},
    {"vocab.txt", QT_IN_VOCABULARY, AS_BYTES},
    {"*.model", QT_IN_VOCABULARY, AS_BYTES},
    {"*.spm", QT_IN_VOCABULARY, AS_BYTES},
    {"*.tiktoken", QT_IN_VOCABULARY, AS_BYTES},
    {"merges.txt", QT_IN_USAGE, AS_BYTES},
    {"*.jinja", QT_IN_USAGE, AS_BYTES},
    {"config.json", QT_IN_MODEL, AS_SETTINGS},
    {"*config*.json", QT_IN_USAGE, AS_SETTINGS},
    {"special_tokens_map.json", QT_IN_USAGE, AS_SETTINGS},
    {"chat_template.json", QT_IN_USAGE, AS_SETTINGS},
    {"modules.json", QT_IN_MODEL, AS_BYTES},
    {"*.safetensors", QT_IN_SUBMODEL, AS_BYTES},
    {"pytorch_model*.bin", QT_IN_SUBMODEL, AS_BYTES},
    {QT_PIPELINE_PREFIX "json", QT_IN_USAGE, AS_SETTINGS},
    {QT_PIPELINE_PREFIX "*", QT_IN_USAGE, AS_BYTES},
};

qt_status qt_attachments_equal(const qt_attachment *a, const qt_attachment *b, bool *equal, qt_error *err) {
    *equal = a == b;
    if (!a || !b)
        return QT_OK;
    QT_AUTO(qt_bytes) first = {0};
    QT_AUTO(qt_bytes) second = {0};
    QT_TRY(qt_attachment_open(a, &first, err));
    QT_TRY(qt_attachment_open(b, &second, err));
    *equal = first.size == second.size && memcmp(first.data, second.data, first.size) == 0;
    return QT_OK;
}

// Leaves `*object` NULL if the text is no JSON object.
static qt_status parse(const qt_attachment *file, json_t **object, qt_error *err) {
    QT_AUTO(qt_bytes) text = {0};
    QT_TRY(qt_attachment_open(file, &text, err));
    json_auto_t *parsed = NULL;
    qt_status status = qt_python_json_parse((const char *)text.data, text.size, &parsed, err);
    *object = status == QT_OK ? json_incref(parsed) : NULL;
    return status == QT_ERR_MEMORY ? status : QT_OK;
}

static qt_status compare_files(const comparison *c, const qt_attachment *first, const qt_attachment *second,
                               qt_disagreement_kind kind, reading how) {
    bool equal = false;
    QT_TRY(qt_attachments_equal(first, second, &equal, c->err));
    if (equal)
        return QT_OK;
    json_auto_t *a = NULL;
    json_auto_t *b = NULL;
    if (how != AS_BYTES) {
        QT_TRY(parse(first, &a, c->err));
        QT_TRY(parse(second, &b, c->err));
    }
    if (!a || !b)
        return note(c, kind, first->name, "the files differ");
    if (how == AS_TOKENIZER)
        return compare_tokenizers(c, first->name, a, b);
    return how == AS_IDS ? compare_ids(c, first->name, a, b) : compare_values(c, kind, first->name, a, b, 0);
}

static qt_status compare_attachment(const comparison *c, const qt_attachment *first) {
    const qt_attachment *second = qt_state_dict_attachment(c->dicts[1], first->name);
    bool is_of_folder = qt_starts_with(first->name, QT_FOLDER_PREFIX);
    // Training changes the architecture, and leaves the config that it was read from as it was.
    bool is_superseded = strcmp(first->name, QT_FOLDER_PREFIX "config.json") == 0 &&
                         c->dicts[0]->architecture && c->dicts[1]->architecture;
    for (size_t row = 0; second && !is_superseded && row < QT_COUNT(FILES); row++)
        if (fnmatch(FILES[row].pattern, is_of_folder ? qt_path_name(first->name) : first->name,
                    FNM_PATHNAME) == 0)
            return compare_files(c, first, second, FILES[row].kind, FILES[row].how);
    return QT_OK;
}

// ---- A torch file's further weights

// The next attachment that holds a storage of the extras; or NULL.
static const qt_attachment *next_storage(const qt_state_dict *dict, size_t *at) {
    while (*at < dict->attachments.count) {
        const qt_attachment *attachment = dict->attachments.items[(*at)++];
        if (qt_starts_with(attachment->name, QT_TORCH_EXTRAS_STORAGES))
            return attachment;
    }
    return NULL;
}

// Storages are numbered anew in each file, but keep their order.
static qt_status compare_storages(const comparison *c, bool *same) {
    size_t at[2] = {0};
    const qt_attachment *first = NULL;
    do {
        first = next_storage(c->dicts[0], &at[0]);
        QT_TRY(qt_attachments_equal(first, next_storage(c->dicts[1], &at[1]), same, c->err));
    } while (*same && first);
    return QT_OK;
}

// Files with a second state dict are not the same for having the same first one.
static qt_status compare_other_weights(const comparison *c) {
    bool in_first = qt_state_dict_attachment(c->dicts[0], QT_TORCH_OTHER_WEIGHTS) != NULL;
    bool in_second = qt_state_dict_attachment(c->dicts[1], QT_TORCH_OTHER_WEIGHTS) != NULL;
    bool same = !in_first && !in_second;
    const char *detail = in_first ? "only the first has further weights; --select compares one state dict"
                                  : "only the second has further weights; --select compares one state dict";
    if (in_first && in_second) {
        QT_TRY(compare_storages(c, &same));
        detail = "both have further weights, and the tensors there differ; --select . compares them all";
    }
    return same ? QT_OK : note(c, QT_IN_SUBMODEL, "beside the state dict", detail);
}

qt_status qt_compare_descriptions(const qt_state_dict *first, const qt_state_dict *second, qt_arena *arena,
                                  qt_disagreements *found, qt_error *err) {
    const comparison c = {{first, second}, arena, found, err};
    for (size_t i = 0; qt_codec_kinds[i]; i++)
        QT_TRY(compare_vocabularies(&c, qt_codec_kinds[i]));
    QT_TRY(compare_architectures(&c));
    QT_TRY(compare_gguf_keys(&c));
    for (size_t i = 0; i < first->attachments.count; i++)
        QT_TRY(compare_attachment(&c, first->attachments.items[i]));
    return compare_other_weights(&c);
}

// ---- A GGUF file beside a folder

// GGUF leaves out special tokens that the embedding has no row for.
static qt_status compare_tokens(const comparison *c) {
    QT_AUTO(qt_codec) a = {0};
    QT_AUTO(qt_codec) b = {0};
    QT_TRY(qt_codec_open(&a, &qt_tokenizer_codec, c->dicts[0], qt_tokenizer_of_type, false, c->err));
    QT_TRY(qt_codec_open(&b, &qt_tokenizer_codec, c->dicts[1], qt_tokenizer_of_type, false, c->err));
    int32_t id = qt_codec_first_difference(&a, &b, QT_TARGET);
    int64_t rows = INT32_MAX;
    qt_json_get_integer(c->dicts[0]->architecture, "vocab_size", 0, INT32_MAX, &rows);
    if (id < 0 || id >= rows)
        return QT_OK;
    return note(c, QT_IN_VOCABULARY, "tokenizer", qt_arena_format(c->arena, "id %d is another token", id));
}

// A file that qtool cannot run keeps its stacks.
static qt_status split_experts(qt_state_dict *dict, qt_error *err) {
    qt_status status = qt_gguf_recognise(dict, err);
    if (status != QT_OK)
        return status == QT_ERR_MEMORY ? status : QT_OK;
    QT_TRY(qt_split_experts(dict, NULL, err));
    qt_gguf_forget(dict);
    return QT_OK;
}

qt_status qt_align_with_gguf(qt_state_dict *first, qt_state_dict *second, qt_arena *arena,
                             qt_disagreements *found, qt_error *err) {
    if (first->tensors.count != second->tensors.count) {
        QT_TRY(split_experts(first, err));
        QT_TRY(split_experts(second, err));
    }
    qt_state_dict *gguf = qt_gguf_could_be_of(first, second) ? first : second;
    qt_state_dict *other = gguf == first ? second : first;
    if (!qt_gguf_could_be_of(gguf, other))
        return QT_OK;
    QT_TRY(qt_gguf_restore(gguf, other, err));
    if (found && qt_has_tokenizer(first) && qt_has_tokenizer(second))
        QT_TRY(compare_tokens(&(comparison){{first, second}, arena, found, err}));
    qt_state_dict_detach(gguf, QT_FOLDER_PREFIX);
    json_object_del(gguf->architecture, "architectures"); // the file does not record the class
    return QT_OK;
}
