#include "families/embedder.h"

#include "base/numbers.h"
#include "base/path.h"
#include "base/settings.h"
#include "ckpt/container.h"
#include "ckpt/json_attachment.h"
#include "families/limits.h"
#include "text/tokenizer/tokenizer.h"
#include "text/words.h"

#include <inttypes.h>

#define MODULES "modules.json"
#define MODEL_CONFIG "config_sentence_transformers.json"
#define LIBRARY "sentence_transformers."

enum { MOST_MODULES = 16 };

static const struct {
    const char *name, *flag; // the second is that of older configs
} modes[QT_POOLING_MODES] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"},
};

// The first that is there counts.
static const char *const transformer_configs[] = {
    "sentence_bert_config.json",      "sentence_roberta_config.json", "sentence_distilbert_config.json",
    "sentence_camembert_config.json", "sentence_albert_config.json",  "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json"};

typedef struct reading {
    qt_embedder *embedder;
    const qt_state_dict *dict;
    qt_arena *arena;
    json_t *config;       // of the module that is being read
    qt_settings settings; // in it
    qt_error *err;
} reading;

static void reading_release(reading *r) {
    json_decref(r->config);
}

const char *qt_pooling_mode_name(qt_pooling_mode mode) {
    return modes[mode].name;
}

const char *qt_embedder_prompt(const qt_embedder *embedder, const char *name) {
    for (size_t i = 0; i < embedder->prompts.count; i++)
        if (strcmp(embedder->prompts.items[i].name, name) == 0)
            return embedder->prompts.items[i].text;
    return NULL;
}

qt_status qt_is_embedder(const qt_state_dict *dict, bool *embeds, qt_error *err) {
    *embeds = qt_state_dict_attachment(dict, QT_FOLDER_PREFIX MODULES) != NULL;
    json_auto_t *config = NULL;
    if (*embeds)
        QT_TRY(qt_read_folder_json(dict, QT_FOLDER_PREFIX MODEL_CONFIG, &config, err));
    const char *type = qt_json_get_string(config, "model_type");
    *embeds &= !type || !qt_is_among_words(qt_text_of(type), "CrossEncoder SparseEncoder");
    return QT_OK;
}

// ---- The modules' configs

static qt_status refuse(const reading *r, const char *what, const char *name) {
    return QT_FAIL(r->err, QT_ERR_UNSUPPORTED,
                   "%s: the model uses %s '%.200s', which qtool cannot run; it can still be inspected, "
                   "converted, and quantized without data, and without " MODULES " it is a bare encoder",
                   r->settings.file, what, name);
}

// One that is missing reads as empty. A key that is not `known` may only be null, false or empty.
static qt_status open_config(reading *r, const char *folder, const char *name, const char *known) {
    const char *attachment =
        qt_arena_format(r->arena, QT_FOLDER_PREFIX "%s%s%s", folder, *folder ? "/" : "", name);
    if (!attachment)
        return QT_FAIL_MEMORY(r->err);
    json_decref(r->config);
    r->config = NULL;
    QT_TRY(qt_read_folder_json(r->dict, attachment, &r->config, r->err));
    r->settings = (qt_settings){r->config, attachment + strlen(QT_FOLDER_PREFIX), "correct it",
                                .python_types = true, .err = r->err};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(r->config, key, value) {
        if (qt_json_is_truthy(value) && !qt_is_among_words(qt_text_of(key), known))
            return refuse(r, "the setting", key);
    }
    return QT_OK;
}

static qt_status open_module(reading *r, const char *folder, const char *known) {
    QT_TRY(open_config(r, folder, "config.json", known));
    if (*folder && r->config)
        return QT_OK;
    return QT_FAIL(r->err, QT_ERR_INPUT,
                   "%s is missing, and " MODULES " asks for it; download the whole folder", r->settings.file);
}

static qt_status require(reading *r, const char *key, const char *text) {
    const char *given = qt_settings_string(&r->settings, key, text);
    QT_TRY(r->settings.status);
    return strcmp(given, text) == 0 ? QT_OK : refuse(r, key, given);
}

// A module may work on each token's state instead.
static qt_status require_pooled_input(reading *r) {
    QT_TRY(require(r, "module_input_name", "sentence_embedding"));
    return require(r, "module_output_name", "sentence_embedding");
}

static qt_status check_width(reading *r, const char *key) {
    int64_t width = r->embedder->whole_width;
    if (qt_settings_int(&r->settings, key, width, 1, INT32_MAX) != width)
        qt_settings_expect(&r->settings, key, "%" PRId64 ", the width of what the module reads", width);
    return r->settings.status;
}

// A chat template would come between the text and the tokenizer.
static qt_status check_modalities(reading *r) {
    const char *modality = NULL;
    json_t *use = NULL;
    json_object_foreach(qt_json_get(r->config, "modality_config"), modality, use) {
        if (strcmp(modality, "text") != 0)
            return refuse(r, "the modality", modality);
        r->settings.object = use;
        QT_TRY(require(r, "method", "forward"));
        QT_TRY(require(r, "method_output_name", "last_hidden_state"));
    }
    return QT_OK;
}

static qt_status read_transformer(reading *r) {
    for (size_t i = 0; i < QT_COUNT(transformer_configs) && !json_object_size(r->config); i++)
        QT_TRY(open_config(r, "", transformer_configs[i],
                           "max_seq_length do_lower_case transformer_task modality_config module_output_name "
                           "unpad_inputs"));
    r->embedder->max_length = qt_settings_int(&r->settings, "max_seq_length", 0, 0, INT32_MAX);
    r->embedder->lowers_case = qt_settings_bool(&r->settings, "do_lower_case", false);
    QT_TRY(require(r, "transformer_task", "feature-extraction"));
    QT_TRY(require(r, "module_output_name", "token_embeddings"));
    return check_modalities(r);
}

static qt_status add_named_mode(reading *r, const json_t *name) {
    for (qt_pooling_mode mode = 0; json_is_string(name) && mode < QT_POOLING_MODES; mode++)
        if (strcmp(json_string_value(name), modes[mode].name) == 0)
            return QT_PUSH(r->arena, &r->embedder->modes, mode, r->err);
    return refuse(r, "pooling_mode", json_is_string(name) ? json_string_value(name) : "that is no name");
}

static qt_status read_pooling(reading *r, const char *folder) {
    qt_embedder *embedder = r->embedder;
    QT_AUTO(qt_buffer) known = {0};
    qt_buffer_append_text(&known, "embedding_dimension word_embedding_dimension pooling_mode include_prompt");
    for (qt_pooling_mode mode = 0; mode < QT_POOLING_MODES; mode++)
        qt_buffer_format(&known, " %s", modes[mode].flag);
    QT_TRY(qt_buffer_check(&known, r->err));
    QT_TRY(open_module(r, folder, known.data));
    QT_TRY(check_width(r, "embedding_dimension"));
    QT_TRY(check_width(r, "word_embedding_dimension"));
    embedder->pools_prompt = qt_settings_bool(&r->settings, "include_prompt", true);
    const json_t *named = qt_json_get(r->config, "pooling_mode");
    if (json_array_size(named) > QT_POOLING_MODES)
        qt_settings_expect(&r->settings, "pooling_mode", "a list of at most %d modes", QT_POOLING_MODES);
    QT_TRY(r->settings.status);
    for (size_t i = 0; i < json_array_size(named); i++)
        QT_TRY(add_named_mode(r, json_array_get(named, i)));
    if (named && !json_array_size(named))
        QT_TRY(add_named_mode(r, named));
    for (qt_pooling_mode mode = 0; !named && mode < QT_POOLING_MODES; mode++)
        if (qt_settings_bool(&r->settings, modes[mode].flag, false))
            QT_TRY(QT_PUSH(r->arena, &embedder->modes, mode, r->err));
    if (!embedder->modes.count)
        QT_TRY(QT_PUSH(r->arena, &embedder->modes, QT_MODE_MEAN, r->err));
    embedder->whole_width *= (int64_t)embedder->modes.count;
    return r->settings.status;
}

// The name of a class within that library, or "".
static const char *class_within(const char *library, const char *path) {
    return qt_starts_with(path, library) ? strrchr(path, '.') + 1 : "";
}

static qt_status read_activation(reading *r, qt_activation_kind *kind) {
    static const struct {
        const char *class;
        qt_activation_kind kind;
    } activations[] = {{"Identity", QT_IDENTITY}, {"Tanh", QT_TANH}, {"ReLU", QT_RELU},
                       {"GELU", QT_GELU},         {"SiLU", QT_SILU}, {"Sigmoid", QT_SIGMOID}};
    const char *path = qt_settings_string(&r->settings, "activation_function", "torch.nn.Tanh");
    QT_TRY(r->settings.status);
    for (size_t i = 0; i < QT_COUNT(activations); i++) {
        *kind = activations[i].kind;
        if (strcmp(class_within("torch.nn.", path), activations[i].class) == 0)
            return QT_OK;
    }
    return refuse(r, "activation_function", path);
}

static qt_status read_dense(reading *r, const char *folder) {
    QT_TRY(open_module(
        r, folder, "in_features out_features bias activation_function module_input_name module_output_name"));
    QT_TRY(require_pooled_input(r));
    QT_TRY(check_width(r, "in_features"));
    qt_embedder_module dense = {qt_arena_string(r->arena, folder), .inputs = r->embedder->whole_width};
    dense.outputs = r->embedder->whole_width =
        qt_settings_int(&r->settings, "out_features", 0, 1, QT_MAX_WIDTH);
    dense.has_bias = qt_settings_bool(&r->settings, "bias", true);
    QT_TRY(read_activation(r, &dense.activation));
    return dense.folder ? QT_PUSH(r->arena, &r->embedder->modules, dense, r->err) : QT_FAIL_MEMORY(r->err);
}

static qt_status read_normalize(reading *r, const char *folder) {
    if (*folder) {
        QT_TRY(open_config(r, folder, "config.json", "module_input_name module_output_name"));
        QT_TRY(require_pooled_input(r));
    }
    int64_t width = r->embedder->whole_width;
    return QT_PUSH(r->arena, &r->embedder->modules, ((qt_embedder_module){.inputs = width, .outputs = width}),
                   r->err);
}

static qt_status read_module(reading *r, const json_t *entry, size_t index) {
    r->settings = (qt_settings){entry, MODULES, "download it again", .err = r->err};
    const char *type = qt_settings_string(&r->settings, "type", NULL);
    const char *folder = qt_settings_string(&r->settings, "path", NULL);
    QT_TRY(r->settings.status);
    qt_text class = qt_text_of(class_within(LIBRARY, type));
    if (index == 0 && qt_text_equals(class, "Transformer"))
        return *folder ? refuse(r, "a transformer in the subfolder", folder) : read_transformer(r);
    if (index == 1 && qt_text_equals(class, "Pooling"))
        return read_pooling(r, folder);
    if (index > 1 && qt_text_equals(class, "Dense"))
        return read_dense(r, folder);
    if (index > 1 && qt_text_equals(class, "Normalize"))
        return read_normalize(r, folder);
    return refuse(r,
                  index == 0   ? "as its first module"
                  : index == 1 ? "as its second module"
                               : "the module",
                  type);
}

static qt_status read_prompts(reading *r) {
    qt_embedder *embedder = r->embedder;
    const char *name = NULL;
    json_t *text = NULL;
    json_t *prompts = qt_json_get(r->config, "prompts");
    if (prompts && !json_is_object(prompts))
        qt_settings_expect(&r->settings, "prompts", "an object");
    json_object_foreach(prompts, name, text) {
        if (!json_is_string(text) && !json_is_null(text))
            qt_settings_expect(&r->settings, "prompts", "an object of texts");
        qt_named_prompt prompt = {
            qt_arena_string(r->arena, name),
            qt_arena_string(r->arena, json_is_string(text) ? json_string_value(text) : "")};
        QT_TRY(prompt.name && prompt.text ? QT_PUSH(r->arena, &embedder->prompts, prompt, r->err)
                                          : QT_FAIL_MEMORY(r->err));
    }
    const char *usual = qt_settings_string(&r->settings, "default_prompt_name", "");
    embedder->default_prompt = *usual ? qt_embedder_prompt(embedder, usual) : "";
    if (!embedder->default_prompt)
        qt_settings_expect(&r->settings, "default_prompt_name", "the name of one of the prompts");
    return r->settings.status;
}

static qt_status read_model_config(reading *r) {
    static const char *const similarities[] = {
        [QT_COSINE] = "cosine", [QT_DOT] = "dot", [QT_EUCLIDEAN] = "euclidean", [QT_MANHATTAN] = "manhattan"};
    qt_embedder *embedder = r->embedder;
    QT_TRY(open_config(r, "", MODEL_CONFIG,
                       "__version__ model_type prompts default_prompt_name similarity_fn_name truncate_dim"));
    QT_TRY(require(r, "model_type", "SentenceTransformer"));
    embedder->width =
        qt_min(embedder->whole_width, qt_settings_int(&r->settings, "truncate_dim", INT32_MAX, 1, INT32_MAX));
    const char *similarity = qt_settings_string(&r->settings, "similarity_fn_name", "cosine");
    QT_TRY(read_prompts(r));
    for (embedder->similarity = 0; embedder->similarity < QT_COUNT(similarities); embedder->similarity++)
        if (strcmp(similarity, similarities[embedder->similarity]) == 0)
            return QT_OK;
    return refuse(r, "similarity_fn_name", similarity);
}

static qt_status read_list(const qt_state_dict *dict, json_t **list, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY(qt_read_folder_text(qt_state_dict_attachment(dict, QT_FOLDER_PREFIX MODULES), &text, err));
    QT_TRY_AT(qt_json_parse(text.data, text.size, list, err), err, MODULES);
    return QT_OK;
}

qt_status qt_embedder_read(qt_embedder *embedder, const qt_state_dict *dict, int64_t width, qt_arena *owner,
                           qt_error *err) {
    QT_AUTO(reading) r = {embedder, dict, owner, .err = err};
    json_auto_t *list = NULL;
    QT_TRY(read_list(dict, &list, err));
    embedder->whole_width = width;
    if (json_array_size(list) > MOST_MODULES)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, MODULES ": lists more than the limit of %d modules",
                       MOST_MODULES);
    for (size_t i = 0; i < json_array_size(list); i++)
        QT_TRY(read_module(&r, json_array_get(list, i), i));
    if (!embedder->modes.count)
        return QT_FAIL(err, QT_ERR_INPUT,
                       MODULES
                       ": must list a Transformer and then a Pooling module; correct it, or remove it "
                       "for a bare encoder");
    return read_model_config(&r);
}

// ---- A Dense module's weights

static qt_status read_array(const qt_container *container, const char *name, qt_shape shape, qt_arena *owner,
                            float **values, qt_error *err) {
    const qt_stored_array *array = qt_container_find(container, name);
    if (!array || !qt_shapes_equal(&array->shape, &shape) || !qt_dtype_is_wide_float(array->dtype))
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "has no tensor %s with floats of shape %s, as its config.json asks; download both again", name,
            qt_shape_format(&shape).text);
    QT_TRY(QT_NEW(owner, *values, qt_shape_elements(&shape), err));
    qt_dtype_to_f32(array->dtype, qt_container_source(container, array).data, 0,
                    (size_t)qt_shape_elements(&shape), *values);
    return QT_OK;
}

static qt_status read_arrays(const qt_attachment *file, const qt_embedder_module *dense, qt_arena *owner,
                             float **weight, float **bias, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    QT_AUTO(qt_container) container = {0};
    QT_TRY(qt_attachment_open(file, &bytes, err));
    const qt_mapped_file view = {bytes.data, bytes.size};
    QT_TRY(qt_container_read_header(&container, &view, err));
    QT_TRY(qt_container_read_arrays(&container, err));
    QT_TRY(
        read_array(&container, "linear.weight", QT_SHAPE(dense->outputs, dense->inputs), owner, weight, err));
    if (dense->has_bias)
        QT_TRY(read_array(&container, "linear.bias", QT_SHAPE(dense->outputs), owner, bias, err));
    if (container.count > (dense->has_bias ? 2U : 1U))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "has tensors that its config.json has no place for; download both again");
    return QT_OK;
}

qt_status qt_embedder_read_dense(const qt_state_dict *dict, const qt_embedder_module *dense, qt_arena *owner,
                                 float **weight, float **bias, qt_error *err) {
    QT_AUTO(qt_buffer) name = {0};
    qt_buffer_format(&name, QT_FOLDER_PREFIX "%s/model.safetensors", dense->folder);
    QT_TRY(qt_buffer_check(&name, err));
    const char *path = name.data + strlen(QT_FOLDER_PREFIX);
    const qt_attachment *file = qt_state_dict_attachment(dict, name.data);
    if (!file)
        return QT_FAIL(
            err, QT_ERR_INPUT,
            "%s is missing; download it, or make it from the pytorch_model.bin beside it with `qtool "
            "convert`",
            path);
    QT_TRY_AT(read_arrays(file, dense, owner, weight, bias, err), err, "%s", path);
    return QT_OK;
}

// ---- Gaining and losing the modules

static qt_status attach(qt_state_dict *dict, const char *name, json_t *made, qt_error *err) {
    json_auto_t *value = made;
    return value ? qt_state_dict_attach_json(dict, name, value, err) : QT_FAIL_MEMORY(err);
}

static json_t *entry_json(int index, const char *folder, const char *class) {
    const char name[] = {(char)('0' + index), 0};
    return json_pack("{si ss ss ss+}", "idx", index, "name", name, "path", folder, "type", LIBRARY "models.",
                     class);
}

// In the older form, which every version of the library reads.
qt_status qt_embedder_attach(qt_state_dict *dict, qt_pooling_mode mode, int64_t width, qt_error *err) {
    json_auto_t *pooling = json_pack("{sI}", "word_embedding_dimension", (json_int_t)width);
    for (qt_pooling_mode each = 0; each < QT_POOLING_MODES; each++)
        QT_TRY(qt_json_set(pooling, modes[each].flag, json_boolean(each == mode), err));
    QT_TRY(attach(dict, QT_FOLDER_PREFIX "1_Pooling/config.json", json_incref(pooling), err));
    QT_TRY(attach(dict, QT_FOLDER_PREFIX "sentence_bert_config.json",
                  json_pack("{sb}", "do_lower_case", false), err));
    return attach(dict, QT_FOLDER_PREFIX MODULES,
                  json_pack("[ooo]", entry_json(0, "", "Transformer"), entry_json(1, "1_Pooling", "Pooling"),
                            entry_json(2, "2_Normalize", "Normalize")),
                  err);
}

qt_status qt_embedder_detach(qt_state_dict *dict, qt_error *err) {
    json_auto_t *list = NULL;
    if (!qt_state_dict_attachment(dict, QT_FOLDER_PREFIX MODULES))
        return QT_OK;
    QT_TRY(read_list(dict, &list, err));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *folder = qt_json_get_string(json_array_get(list, i), "path");
        QT_AUTO(qt_buffer) prefix = {0};
        qt_buffer_format(&prefix, QT_FOLDER_PREFIX "%s/", folder ? folder : "");
        QT_TRY(qt_buffer_check(&prefix, err));
        qt_state_dict_detach(dict, prefix.data);
    }
    for (size_t i = 0; i < QT_COUNT(transformer_configs); i++) {
        QT_AUTO(qt_buffer) name = {0};
        qt_buffer_format(&name, QT_FOLDER_PREFIX "%s", transformer_configs[i]);
        QT_TRY(qt_buffer_check(&name, err));
        qt_state_dict_detach(dict, name.data);
    }
    qt_state_dict_detach(dict, QT_FOLDER_PREFIX MODULES);
    qt_state_dict_detach(dict, QT_FOLDER_PREFIX MODEL_CONFIG);
    return QT_OK;
}
