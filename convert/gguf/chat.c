// The chat template, from wherever transformers would take it.
#include "base/python_json.h"
#include "base/text_decoder.h"
#include "convert/folder/folder.h"
#include "convert/gguf/export.h"

#include <string.h>

static qt_status read_text(const qt_attachment *file, qt_buffer *text, qt_error *err) {
    QT_AUTO(qt_bytes) bytes = {0};
    QT_AUTO(qt_text_decoder) decoder = {0};
    QT_TRY(qt_attachment_open(file, &bytes, err));
    if (bytes.size)
        QT_TRY(qt_text_decoder_feed(&decoder, bytes.data, bytes.size, text, err));
    return qt_text_decoder_feed(&decoder, NULL, 0, text, err);
}

// A string, or a list of named ones.
static const char *default_template(const json_t *templates) {
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const char *name = qt_json_get_string(json_array_get(templates, i), "name");
        if (name && strcmp(name, "default") == 0)
            return qt_json_get_string(json_array_get(templates, i), "template");
    }
    return json_string_value(templates);
}

qt_status qt_gguf_describe_chat(qt_gguf_export *out, qt_error *err) {
    const qt_attachment *jinja = qt_state_dict_attachment(out->dict, QT_FOLDER_PREFIX "chat_template.jinja");
    const qt_attachment *file =
        jinja ? jinja : qt_state_dict_attachment(out->dict, QT_FOLDER_PREFIX "tokenizer_config.json");
    if (!file)
        return QT_OK;
    QT_AUTO(qt_buffer) text = {0};
    json_auto_t *config = NULL;
    QT_TRY_AT(read_text(file, &text, err), err, "%s", file->name);
    if (!jinja)
        QT_TRY_AT(qt_python_json_parse(qt_buffer_text(&text), text.size, &config, err), err, "%s",
                  file->name);
    const char *template =
        jinja ? qt_buffer_text(&text) : default_template(json_object_get(config, "chat_template"));
    if (template && *template)
        qt_gguf_put_text(&out->pairs, "tokenizer.chat_template", template);
    return QT_OK;
}
