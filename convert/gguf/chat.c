// The chat template, from wherever transformers would take it.
#include "convert/gguf/export.h"
#include "text/chat_template.h"

qt_status qt_gguf_describe_chat(qt_gguf_export *out, qt_error *err) {
    QT_AUTO(qt_buffer) jinja = {0};
    QT_TRY(qt_chat_template_source(out->dict, &jinja, err));
    if (jinja.size)
        qt_gguf_put_text(&out->pairs, "tokenizer.chat_template", qt_buffer_text(&jinja));
    return QT_OK;
}
