// fairseq's named architectures, and the flags of `train` that describe a model.
#include "families/presets.h"

#include "base/json.h"
#include "base/path.h"
#include "families/recurrent/settings.h"

#include <stdio.h>
#include <string.h>

typedef struct preset_row {
    const char *name;
    bool has_encoder;
    int layers, width, feed_forward_width, heads;
    double dropout, attention_dropout, activation_dropout;
    bool pre_norm;
    const char *activation;
} preset_row;

static const preset_row presets[] = {
    {"transformer", true, 6, 512, 2048, 8, 0.1, 0, 0, false, "relu"},
    {"transformer_tiny", true, 2, 64, 64, 2, 0.1, 0, 0, false, "relu"},
    {"transformer_iwslt_de_en", true, 6, 512, 1024, 4, 0.1, 0, 0, false, "relu"},
    {"transformer_wmt_en_de", true, 6, 512, 2048, 8, 0.1, 0, 0, false, "relu"},
    {"transformer_vaswani_wmt_en_de_big", true, 6, 1024, 4096, 16, 0.3, 0, 0, false, "relu"},
    {"transformer_vaswani_wmt_en_fr_big", true, 6, 1024, 4096, 16, 0.1, 0, 0, false, "relu"},
    {"transformer_wmt_en_de_big", true, 6, 1024, 4096, 16, 0.3, 0.1, 0, false, "relu"},
    {"transformer_wmt_en_de_big_t2t", true, 6, 1024, 4096, 16, 0.3, 0.1, 0.1, true, "relu"},
    {"transformer_lm", false, 6, 512, 2048, 8, 0.1, 0, 0, true, "relu"},
    {"transformer_lm_big", false, 12, 1024, 4096, 16, 0.1, 0, 0, true, "relu"},
    {"transformer_lm_gpt", false, 12, 768, 3072, 12, 0.1, 0.1, 0, true, "gelu"},
    {"transformer_lm_gpt2_tiny", false, 2, 64, 64, 1, 0.1, 0.1, 0, true, "gelu"},
    {"transformer_lm_gpt2_small", false, 24, 1024, 4096, 16, 0.1, 0.1, 0, true, "gelu"},
    {"transformer_lm_gpt2_medium", false, 36, 1280, 5120, 20, 0.1, 0.1, 0, true, "gelu"},
    {"transformer_lm_gpt2_big", false, 48, 1600, 6400, 25, 0.1, 0.1, 0, true, "gelu"},
};

// In these, as in fairseq, the decoder's widths follow the encoder's unless they are given.
static bool decoder_follows_encoder(const preset_row *row) {
    return strcmp(row->name, "transformer") == 0 || strcmp(row->name, "transformer_tiny") == 0 ||
           strcmp(row->name, "transformer_wmt_en_de") == 0;
}

static qt_status find_preset(const char *name, const preset_row **row, qt_error *err) {
    QT_AUTO(qt_buffer) known = {0};
    for (size_t i = 0; i < QT_COUNT(presets); i++) {
        *row = &presets[i];
        if (strcmp(name, presets[i].name) == 0)
            return QT_OK;
        qt_buffer_format(&known, "%s%s", i ? ", " : "", presets[i].name);
    }
    return QT_FAIL(err, QT_ERR_USAGE,
                   "--arch: there is no '%s'; name a Hugging Face folder with --finetune-from-model, or "
                   "choose among " QT_RECURRENT_NAMES ", %s",
                   name, qt_buffer_text(&known));
}

qt_status qt_preset_has_encoder(const char *preset, bool *has_encoder, qt_error *err) {
    const preset_row *row = NULL;
    QT_TRY(find_preset(preset, &row, err));
    *has_encoder = row->has_encoder;
    return QT_OK;
}

static qt_status describe_side(json_t *architecture, const char *side, const preset_row *row, qt_error *err) {
    json_auto_t *fields =
        json_pack("{s+:i, s+:i, s+:i, s+:i, s+:b}", side, "_layers", row->layers, side, "_embed_dim",
                  row->width, side, "_ffn_embed_dim", row->feed_forward_width, side, "_attention_heads",
                  row->heads, side, "_normalize_before", row->pre_norm);
    return json_object_update(architecture, fields) == 0 ? QT_OK : QT_FAIL_MEMORY(err);
}

typedef struct flag_text {
    char text[128];
} flag_text;

static flag_text flag_of(const char *setting) {
    flag_text flag;
    snprintf(flag.text, sizeof flag.text, "--%s", setting);
    for (char *c = strchr(flag.text, '_'); c; c = strchr(c, '_'))
        *c = '-';
    return flag;
}

static qt_status fail_inapplicable(const char *setting, const char *preset, qt_error *err) {
    return QT_FAIL(err, QT_ERR_USAGE, "%s does not apply to --arch %s; leave it out", flag_of(setting).text,
                   preset);
}

static qt_status check_family(const char *preset, const json_t *given, qt_error *err) {
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)given, setting, value) {
        if (qt_is_recurrent_name(preset)
                ? !qt_recurrent_takes(preset, setting)
                : qt_recurrent_takes(NULL, setting) && strcmp(setting, "dropout") != 0)
            return fail_inapplicable(setting, preset, err);
    }
    return QT_OK;
}

static qt_status check_applies(const preset_row *row, const char *setting, qt_error *err) {
    bool of_encoder = qt_starts_with(setting, "encoder_") || strcmp(setting, "share_all_embeddings") == 0 ||
                      strcmp(setting, "max_source_positions") == 0;
    if (row->has_encoder ? strcmp(setting, "decoder_input_dim") == 0 : of_encoder)
        return fail_inapplicable(setting, row->name, err);
    return QT_OK;
}

qt_status qt_architecture_from_preset(const char *preset, const json_t *given, json_t **architecture,
                                      qt_error *err) {
    QT_TRY(check_family(preset, given, err));
    if (qt_is_recurrent_name(preset)) {
        *architecture = qt_recurrent_defaults(preset);
        return *architecture && (!given || json_object_update(*architecture, (json_t *)given) == 0)
                   ? QT_OK
                   : QT_FAIL_MEMORY(err);
    }
    const preset_row *row = NULL;
    QT_TRY(find_preset(preset, &row, err));
    json_auto_t *made = json_pack(
        "{s:s, s:s, s:f, s:f, s:f, s:s}", "name", row->has_encoder ? "transformer" : "transformer_lm", "arch",
        row->name, "dropout", row->dropout, "attention_dropout", row->attention_dropout, "activation_dropout",
        row->activation_dropout, "activation_fn", row->activation);
    if (row->has_encoder)
        QT_TRY(describe_side(made, "encoder", row, err));
    QT_TRY(describe_side(made, "decoder", row, err));
    static const char *const widths[][2] = {{"encoder_embed_dim", "decoder_embed_dim"},
                                            {"encoder_ffn_embed_dim", "decoder_ffn_embed_dim"}};
    for (size_t i = 0; i < QT_COUNT(widths) && decoder_follows_encoder(row); i++)
        if (json_object_get(given, widths[i][0]))
            QT_TRY(qt_json_set(made, widths[i][1], json_copy(json_object_get(given, widths[i][0])), err));
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)given, setting, value) {
        QT_TRY(check_applies(row, setting, err));
        QT_TRY(qt_json_set(made, setting, json_copy(value), err));
    }
    *architecture = json_incref(made);
    return QT_OK;
}

static void append_value(qt_buffer *text, const json_t *value) {
    if (json_is_string(value))
        qt_buffer_append_text(text, json_string_value(value));
    else
        qt_buffer_format(text, "%.15g", json_number_value(value));
}

static qt_status check_same(const qt_state_dict *dict, const char *setting, const json_t *given,
                            qt_error *err) {
    const json_t *recorded = json_object_get(dict->architecture, setting);
    bool default_positions = qt_ends_with(setting, "_positions") && json_integer_value(given) == 1024;
    if (recorded ? json_equal(recorded, given) : json_is_false(given) || default_positions)
        return QT_OK;
    flag_text flag = flag_of(setting);
    QT_AUTO(qt_buffer) how = {0};
    if (!recorded || json_is_boolean(recorded)) {
        qt_buffer_format(&how, "%s %s", json_is_true(recorded) ? "with" : "without", flag.text);
    } else {
        qt_buffer_format(&how, "with %s ", flag.text);
        append_value(&how, recorded);
        qt_buffer_append_text(&how, ", not ");
        append_value(&how, given);
    }
    return QT_FAIL(
        err, QT_ERR_USAGE,
        "%s: its model was made %s; leave the flag out, or train a new model in another --save-dir",
        dict->path, qt_buffer_text(&how));
}

// Gives the value to each key that the flag stands for in the family.
static qt_status set_by_flag(qt_state_dict *dict, const qt_family *family, const char *flag, json_t *value,
                             qt_error *err) {
    bool applies = false;
    for (size_t i = 0; i < QT_COUNT(family->body.settings); i++)
        for (const qt_setting *row = family->body.settings[i]; row && row->hparam; row++)
            if (row->flag && strcmp(row->flag, flag) == 0) {
                applies = true;
                QT_TRY(
                    qt_json_set(qt_body_config(family, dict->architecture), row->key, json_copy(value), err));
            }
    if (applies)
        return QT_OK;
    return QT_FAIL(err, QT_ERR_USAGE, "%s: %s does not apply to a %s model; leave it out", dict->path,
                   flag_of(flag).text, family->name);
}

// Its shape is fixed, and its dropout rates go by its family's names.
static qt_status apply_to_pretrained(qt_state_dict *dict, const qt_family *family, const char *preset,
                                     const json_t *given, qt_error *err) {
    if (preset && strcmp(preset, family->name) != 0)
        return QT_FAIL(err, QT_ERR_USAGE, "%s: is a %s model; leave out --arch", dict->path, family->name);
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)given, setting, value) {
        QT_TRY(set_by_flag(dict, family, setting, value, err));
    }
    return QT_OK;
}

static bool is_regulariser(const char *setting) {
    return qt_ends_with(setting, "dropout") || strcmp(setting, "drop_mult") == 0 ||
           strcmp(setting, "ar_alpha") == 0 || strcmp(setting, "tar_beta") == 0;
}

qt_status qt_architecture_retune(qt_state_dict *dict, const json_t *given, qt_error *err) {
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)given, setting, value) {
        if (qt_recurrent_can_retune(setting))
            QT_TRY(qt_json_set(dict->architecture, setting, json_copy(value), err));
    }
    return QT_OK;
}

qt_status qt_architecture_apply_flags(qt_state_dict *dict, const char *preset, const json_t *given,
                                      qt_error *err) {
    if (!dict->architecture)
        return QT_OK; // running it says so
    const qt_family *family = NULL;
    QT_TRY_AT(qt_family_of(dict, &family, err), err, "%s", qt_dict_path(dict));
    if (family->class_stem)
        return apply_to_pretrained(dict, family, preset, given, err);
    if (preset && (qt_is_recurrent(dict) || qt_is_recurrent_name(preset)) &&
        (!qt_is_recurrent(dict) || strcmp(family->name, preset) != 0))
        return QT_FAIL(
            err, QT_ERR_USAGE,
            "%s: its model was made with --arch %s; leave the flag out, or train a new model in another "
            "--save-dir",
            dict->path, family->name);
    QT_TRY(check_family(family->name, given, err));
    if (preset && json_object_get(dict->architecture, "arch")) {
        json_auto_t *name = qt_json_text(preset);
        QT_TRY(name ? check_same(dict, "arch", name, err) : QT_FAIL_MEMORY(err));
    }
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)given, setting, value) {
        QT_TRY(is_regulariser(setting) ? qt_json_set(dict->architecture, setting, json_copy(value), err)
                                       : check_same(dict, setting, value, err));
    }
    return QT_OK;
}
