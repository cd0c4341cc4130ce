// From a GGUF file's keys to a config.json. A family's tables give each key a hyperparameter, and each
// hyperparameter a key of the config. Biases and the tie show in the tensors alone.
#include "convert/gguf/import/keys.h"
#include "convert/gguf/t5.h"
#include "families/architecture.h"
#include "regexes/families.h"

typedef struct reading {
    qt_gguf_keys *keys;
    const qt_state_dict *dict;
    const qt_family *family;
    qt_hparams hp;
    json_t *config;
    qt_error *err;
} reading;

// The family's setting that the config may give for it, or NULL.
static const qt_setting *setting_for(const qt_family *family, qt_hparam hparam) {
    const qt_setting *const tables[] = {family->body.settings[0], family->body.settings[1],
                                        family->heads->settings};
    for (size_t i = 0; i < QT_COUNT(tables); i++)
        for (const qt_setting *row = tables[i]; row && row->hparam; row++)
            if (row->hparam == hparam && row->key)
                return row;
    return NULL;
}

// Takes over `value`. Where the family fixes the hyperparameter, the tensors must bear that out later.
static qt_status set(const reading *in, qt_hparam hparam, json_t *value) {
    const qt_setting *row = setting_for(in->family, hparam);
    if (row)
        return qt_json_set(in->config, row->key, value, in->err);
    json_decref(value);
    return QT_OK;
}

// What llama.cpp takes without the key, or -1 if it needs the key.
static int64_t usual_size(const qt_hparams *hp, qt_hparam hparam) {
    int64_t heads = qt_hp_int(hp, QT_HP_HEADS);
    if (hparam == QT_HP_KEY_HEADS)
        return heads;
    return hparam == QT_HP_HEAD_WIDTH && heads ? qt_hp_int(hp, QT_HP_WIDTH) / heads : -1;
}

// Likewise for a number. A cap is then the family's usual one, or none.
static double usual_number(const qt_family *family, qt_hparam hparam) {
    return hparam == QT_HP_EPSILON ? -1 : setting_for(family, hparam)->usual;
}

static json_t *number_json(qt_hparam hparam, double value) {
    return value == 0 && hparam != QT_HP_EPSILON ? json_null() : json_real(value);
}

static qt_status read_listed_keys(reading *in) {
    bool seen[QT_HP_COUNT] = {0};
    for (const qt_gguf_key *row = in->family->gguf.keys; row->key; row++) {
        bool is_size = row->value < QT_HP_EPSILON;
        double value = is_size
                           ? (double)qt_gguf_take_size(in->keys, row->key, usual_size(&in->hp, row->value))
                           : qt_gguf_take_number(in->keys, row->key, usual_number(in->family, row->value));
        QT_TRY(in->keys->settings.status);
        if (seen[row->value] && value != in->hp.of[row->value])
            return qt_gguf_refuse(in->keys, "a %s%s of its own (%g)", in->keys->section, row->key, value);
        seen[row->value] = true;
        in->hp.of[row->value] = value;
        QT_TRY(
            set(in, row->value, is_size ? json_integer((json_int_t)value) : number_json(row->value, value)));
    }
    return QT_OK;
}

static qt_status read_window(const reading *in) {
    const qt_gguf_form *form = &in->family->gguf;
    int64_t window = form->has_window ? qt_gguf_take_size(in->keys, ".attention.sliding_window",
                                                          form->window_period ? -1 : 0)
                                      : 0;
    int64_t period = form->window_period ? qt_gguf_take_size(in->keys, ".attention.sliding_window_pattern",
                                                             form->window_period)
                                         : 0;
    QT_TRY(in->keys->settings.status);
    if (window || in->family->window == QT_WINDOW_EVERY_LAYER) // which has one unless it says not
        QT_TRY(
            qt_json_set(in->config, "sliding_window", window ? json_integer(window) : json_null(), in->err));
    if (!form->window_period)
        return QT_OK;
    json_auto_t *types = json_array();
    for (int64_t i = 0; i < qt_hp_int(&in->hp, QT_HP_LAYERS) && i < QT_MAX_LAYERS; i++) {
        bool slides = window && (!period || qt_slides_periodically(i, period));
        QT_TRY(qt_json_append(types, json_string(slides ? "sliding_attention" : "full_attention"), in->err));
    }
    return qt_json_set(in->config, "layer_types", json_incref(types), in->err);
}

static qt_status has_tensor(const reading *in, const qt_layer_row *row, int64_t block, const char *part,
                            bool *has) {
    const char *name = qt_gguf_name_of(&in->keys->read.arena, row, block, part);
    *has = name && qt_state_dict_find(in->dict, name);
    return name ? QT_OK : QT_FAIL_MEMORY(in->err);
}

static qt_status read_tensors(const reading *in) {
    const qt_shape *table = &qt_state_dict_find(in->dict, QT_GGUF_TOKEN_TABLE)->shape;
    QT_TRY(set(in, QT_HP_VOCABULARY, json_integer(table->rank ? table->dims[0] : 0)));
    bool has = false;
    for (const qt_layer_row *row = in->family->body.layers; row->name; row++) {
        if (!row->gguf || !row->bias)
            continue;
        QT_TRY(has_tensor(in, row, 0, "bias", &has));
        QT_TRY(set(in, row->bias, json_boolean(has)));
    }
    const qt_tensor *types = qt_state_dict_find(in->dict, QT_GGUF_TOKEN_TYPES);
    if (in->family->gguf.only_embeds)
        return set(in, QT_HP_SEGMENTS, json_integer(types && types->shape.rank ? types->shape.dims[0] : 1));
    const qt_layer_row *output = in->family->heads->layers;
    QT_TRY(has_tensor(in, output, -1, "weight", &has));
    return set(in, output->tied, json_boolean(!has));
}

// transformers cannot load a model whose padding token, which is 32000 in Phi-3 by default, has no embedding.
static qt_status clear_missing_padding(const reading *in, const qt_hparams *hp) {
    for (const qt_head_form *head = in->family->heads; head->layers; head++)
        for (const qt_setting *row = head->settings; row && row->hparam; row++)
            if (row->hparam == QT_HP_PADDING_ID && row->usual >= hp->of[QT_HP_VOCABULARY])
                return qt_json_set(in->config, row->key, json_null(), in->err);
    return QT_OK;
}

static bool is_harmless(const char *key, const char *value) {
    qt_text name = qt_text_of(key);
    if (qt_is_among_words(name, "expert_count expert_used_count"))
        return strcmp(value, "0") == 0;
    if (qt_text_equals(name, "attention.causal"))
        return strcmp(value, "true") == 0;
    // Only YaRN and LongRoPE read the last two.
    return qt_is_among_words(name, "vocab_size tensor_data_layout rope.scaling.finetuned "
                                   "rope.scaling.original_context_length");
}

static qt_status read_hparams(const reading *in, qt_hparams *hp) {
    QT_AUTO(qt_architecture) arch = {in->family, .use = QT_TO_EXPORT};
    QT_TRY_AT(qt_architecture_make(&arch, in->config, in->err), in->err, "its keys, read as a config");
    *hp = arch.body;
    return QT_OK;
}

// As in the configs that transformers writes, where such a key is absent or null.
static void drop_derived_sizes(const reading *in, const qt_hparams *hp) {
    for (const qt_gguf_key *key = in->family->gguf.keys; key->key; key++) {
        const qt_setting *row = setting_for(in->family, key->value);
        bool follows = row && row->same_as && row->usual == 0 && hp->of[row->hparam] == hp->of[row->same_as];
        if (follows && row->hparam != QT_HP_KEY_HEADS) // other loaders want that one
            json_object_del(in->config, row->key);
    }
}

qt_status qt_gguf_read_config(qt_gguf_keys *keys, const qt_state_dict *dict, const qt_family *family,
                              json_t **config) {
    qt_error *err = keys->settings.err;
    keys->section = family->gguf.name;
    *config = json_pack("{ss s[s+] ss}", "model_type", family->name, "architectures", family->class_stem,
                        family->gguf.only_embeds ? "Model" : family->heads->class_ending, "dtype", "float32");
    if (!*config)
        return QT_FAIL_MEMORY(err);
    reading in = {keys, dict, family, .config = *config, .err = err};
    QT_TRY(read_listed_keys(&in));
    QT_TRY(read_tensors(&in));
    if (family->encoder.layers)
        QT_TRY(qt_gguf_read_t5_keys(keys, dict, *config));
    QT_TRY(read_window(&in));
    QT_TRY(set(&in, QT_HP_NORMALISES_CHOSEN, json_true())); // as llama.cpp always does
    qt_hparams hp = {0};
    QT_TRY(read_hparams(&in, &hp));
    if (qt_hp_float(&hp, QT_HP_EPSILON) != qt_hp_float(&in.hp, QT_HP_EPSILON))
        return qt_gguf_refuse(keys, "a norm's epsilon of %g, where %s has no other than %g",
                              in.hp.of[QT_HP_EPSILON], family->name, hp.of[QT_HP_EPSILON]);
    drop_derived_sizes(&in, &hp);
    QT_TRY(clear_missing_padding(&in, &hp));
    if (family->gguf.query_scalar)
        QT_TRY(set(&in, QT_HP_QUERY_SCALAR, json_integer((json_int_t)family->gguf.query_scalar(&hp))));
    if (qt_hp_is(&hp, QT_HP_ROTARY))
        QT_TRY(qt_gguf_read_rope(keys, dict, family, &hp, *config));
    return qt_gguf_check_section(keys, is_harmless);
}
