#include "model/architectures/table.h"

#include "base/buffer.h"
#include "model/architectures/recurrent/settings.h"

#include <string.h>
#include <strings.h>

static const qt_architecture *const architectures[] = {
    &qt_fairseq_transformer,
    &qt_fairseq_transformer_lm,
    &qt_gpt2,
    &qt_llama,
    &qt_mistral,
    &qt_qwen2,
    &qt_bert,
    &qt_roberta,
    &qt_xlm_roberta,
    &qt_distilbert,
    &qt_xlnet,
    &qt_series_lstm,
    &qt_quant_lstm,
    &qt_awd_lstm,
    &qt_bilstm,
};

qt_status qt_architecture_of(const qt_state_dict *dict, const qt_architecture **architecture, qt_error *err) {
    const char *name = json_string_value(json_object_get(dict->architecture, "name"));
    if (!name)
        return QT_FAIL(
            err, QT_ERR_UNSUPPORTED,
            "records no architecture, so it cannot be run; it can still be inspected, converted, and "
            "quantized without data");
    if (qt_is_recurrent_name(name) && !qt_is_recurrent(dict))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "its architecture '%s' is another library's of that name, which qtool cannot run; the "
                       "file can still be inspected, converted, and quantized without data",
                       name);
    QT_AUTO(qt_buffer) known = {0};
    for (size_t i = 0; i < QT_COUNT(architectures); i++) {
        *architecture = architectures[i];
        if (strcasecmp(name, architectures[i]->name) == 0)
            return QT_OK;
        qt_buffer_format(&known, "%s%s", i ? ", " : "", architectures[i]->name);
    }
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "qtool cannot run the architecture '%s' (it runs %s); the file can still be inspected, "
                   "converted, and quantized without data",
                   name, qt_buffer_text(&known));
}
