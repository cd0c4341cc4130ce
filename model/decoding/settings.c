// Finds a model's settings for generation, and reads the ids of tokens in them.
#include "model/decoding/settings.h"

#include "base/json.h"
#include "base/python_json.h"
#include "text/tokenizer/tokenizer.h"

#define OWN_FILE "generation_config.json"

qt_status qt_generation_settings(const qt_state_dict *dict, json_t **settings, const char **file,
                                 qt_error *err) {
    const qt_attachment *own = qt_state_dict_attachment(dict, QT_FOLDER_PREFIX OWN_FILE);
    *file = own ? OWN_FILE : "config.json";
    if (!own) {
        *settings = json_incref(dict->architecture);
        return QT_OK;
    }
    QT_AUTO(qt_buffer) text = {0};
    QT_TRY_AT(qt_read_folder_text(own, &text, err), err, "%s: " OWN_FILE, qt_dict_path(dict));
    QT_TRY_AT(qt_python_json_parse(qt_buffer_text(&text), text.size, settings, err), err, "%s: " OWN_FILE,
              qt_dict_path(dict));
    if (json_is_object(*settings))
        return QT_OK;
    return QT_FAIL(err, QT_ERR_INPUT, "%s: " OWN_FILE ": is not a JSON object; correct or remove it",
                   qt_dict_path(dict));
}

qt_status qt_generation_id(const json_t *value, const char *name, const qt_model *model, int32_t *id,
                           qt_error *err) {
    if (!json_is_integer(value))
        return QT_FAIL(err, QT_ERR_INPUT, "%s is not the number of a token; correct it", name);
    json_int_t number = json_integer_value(value);
    *id = number >= 0 && number < model->body.tokens->rows ? (int32_t)number : QT_NO_ID;
    return QT_OK;
}

qt_status qt_decoder_start(const qt_model *model, int32_t *id, qt_error *err) {
    int64_t start = 0;
    if (!qt_json_get_integer(model->dict->architecture, "decoder_start_token_id", 0,
                             model->body.tokens->rows - 1, &start))
        return QT_FAIL(err, QT_ERR_INPUT,
                       "%s: config.json: decoder_start_token_id is missing or names no token; set it",
                       qt_model_path(model));
    *id = (int32_t)start;
    return QT_OK;
}

qt_status qt_generation_ends(const json_t *settings, const qt_model *model, qt_special_ids *special,
                             qt_error *err) {
    *special = (qt_special_ids){.start = QT_NO_ID, .end = QT_NO_ID, .pad = QT_NO_ID, .unknown = QT_NO_ID};
    const json_t *ends = qt_json_get(settings, "eos_token_id");
    if (!ends)
        return QT_OK;
    size_t count = json_is_array(ends) ? json_array_size(ends) : 1;
    if (count > 1 + QT_MAX_OTHER_ENDS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "eos_token_id lists more than the limit of %d ids; shorten it", 1 + QT_MAX_OTHER_ENDS);
    for (size_t i = 0; i < count; i++) {
        int32_t id = QT_NO_ID;
        QT_TRY(qt_generation_id(json_is_array(ends) ? json_array_get(ends, i) : ends, "eos_token_id", model,
                                &id, err));
        if (special->end == QT_NO_ID)
            special->end = id;
        else if (id != QT_NO_ID)
            special->other_ends[special->other_end_count++] = id;
    }
    return QT_OK;
}
