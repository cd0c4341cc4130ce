#include "model/architectures/recurrent/settings.h"

#include "base/json.h"
#include "model/model.h"

#include <string.h>

#define SERIES                                                                                   \
    "\"hidden_size\": 32, \"lstm_layers\": 1, \"bidirectional\": false, \"readout\": \"ends\", " \
    "\"head_dims\": \"64,32\", \"no_batch_norm\": false"

// A setting that is null here follows from others.
static const struct {
    const char *name, *settings;
} architectures[] = {
    {"lstm", "{" SERIES "}"},
    {"quant_lstm",
     "{" SERIES ", \"weight_bits\": 8, \"act_bits\": 8, \"relu_bits\": null, \"unsigned_io\": false}"},
    {"awd_lstm",
     "{\"embed_dim\": 400, \"hidden_size\": 1152, \"lstm_layers\": 3, \"head_dims\": \"50\", "
     "\"drop_mult\": null, \"embed_dropout\": null, \"input_dropout\": null, \"weight_dropout\": null, "
     "\"hidden_dropout\": null, \"output_dropout\": null, \"ar_alpha\": 2.0, \"tar_beta\": 1.0}"},
    {"bilstm",
     "{\"embed_dim\": 300, \"hidden_size\": 1024, \"lstm_layers\": 2, \"char_dim\": 100, "
     "\"char_filters\": \"2:100,3:100,4:100,5:100\", \"highway_layers\": 2, \"char_output_dim\": 100, "
     "\"freeze_char_cnn\": false, \"freeze_word_vectors\": false, \"head_dims\": \"512,512\", "
     "\"no_pair_attention\": false, \"dropout\": 0.2}"},
};

static const char *settings_of(const char *name) {
    for (size_t i = 0; name && i < QT_COUNT(architectures); i++)
        if (strcmp(name, architectures[i].name) == 0)
            return architectures[i].settings;
    return NULL;
}

bool qt_is_recurrent_name(const char *name) {
    return settings_of(name) != NULL;
}

// fairseq has an `lstm` too. Its descriptions, like those of transformers, have none of our settings.
static const char *own_name(const qt_state_dict *dict) {
    return json_object_get(dict->architecture, "lstm_layers") ? qt_json_get_string(dict->architecture, "name")
                                                              : NULL;
}

bool qt_is_architecture(const qt_state_dict *dict, const char *name) {
    const char *own = own_name(dict);
    return own && strcmp(own, name) == 0;
}

bool qt_is_recurrent(const qt_state_dict *dict) {
    return qt_is_recurrent_name(own_name(dict));
}

bool qt_reads_series(const qt_state_dict *dict) {
    return qt_is_architecture(dict, "lstm") || qt_is_architecture(dict, "quant_lstm");
}

bool qt_recurrent_takes(const char *name, const char *setting) {
    bool takes = false;
    for (size_t i = 0; i < QT_COUNT(architectures); i++) {
        if (name && strcmp(name, architectures[i].name) != 0)
            continue;
        // Searched as text, since parsing could fail for want of memory.
        for (const char *at = strstr(architectures[i].settings, setting); at && *at;
             at = strstr(at + 1, setting))
            takes |= at > architectures[i].settings && at[-1] == '"' &&
                     strncmp(at + strlen(setting), "\":", 2) == 0;
    }
    return takes;
}

bool qt_recurrent_can_retune(const char *setting) {
    static const char *const settings[] = {"weight_bits",         "act_bits",         "relu_bits",
                                           "unsigned_io",         "readout",          "freeze_char_cnn",
                                           "freeze_word_vectors", "no_pair_attention"};
    for (size_t i = 0; i < QT_COUNT(settings); i++)
        if (strcmp(setting, settings[i]) == 0)
            return true;
    return false;
}

json_t *qt_recurrent_defaults(const char *name) {
    const char *settings = settings_of(name);
    json_auto_t *all = NULL;
    qt_error ignored;
    if (!settings || qt_json_parse(settings, strlen(settings), &all, &ignored) != QT_OK)
        return NULL;
    json_auto_t *made = json_pack("{s:s}", "name", name);
    const char *setting = NULL;
    json_t *value = NULL;
    json_object_foreach(all, setting, value) {
        if (!json_is_null(value) && json_object_set(made, setting, value) != 0)
            return NULL;
    }
    return json_incref(made);
}

int qt_find_task(const json_t *architecture, const char *name) {
    const json_t *tasks = json_object_get(architecture, "tasks");
    for (size_t i = 0; name && i < json_array_size(tasks); i++) {
        const char *own = qt_json_get_string(json_array_get(tasks, i), "name");
        if (own && strcmp(own, name) == 0)
            return (int)i;
    }
    return -1;
}

void qt_list_tasks(const json_t *architecture, qt_buffer *text) {
    const json_t *tasks = json_object_get(architecture, "tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const char *name = qt_json_get_string(json_array_get(tasks, i), "name");
        qt_buffer_format(text, "%s%.40s", i ? ", " : "", name ? name : "");
    }
}

qt_status qt_choose_head(qt_state_dict *dict, const char *name, qt_error *err) {
    const char *path = qt_dict_path(dict);
    if (!name)
        return QT_OK;
    if (!qt_is_architecture(dict, "bilstm"))
        return QT_FAIL(err, QT_ERR_USAGE, "%s: only a bilstm has named heads; leave out --head", path);
    if (qt_find_task(dict->architecture, name) >= 0)
        return qt_json_set(dict->architecture, "chosen_task", qt_json_text(name), err);
    QT_AUTO(qt_buffer) known = {0};
    qt_list_tasks(dict->architecture, &known);
    return QT_FAIL(err, QT_ERR_USAGE, "%s: has no head '%s'; choose among %s", path, name,
                   qt_buffer_text(&known));
}
