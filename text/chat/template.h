// A conversation as the text that a chat model was tuned on, as transformers' apply_chat_template gives it.
#pragma once

#include "text/chat/conversation.h"
#include "text/jinja/jinja.h"
#include "text/tokenizer/tokenizer.h"

// Gives an object from names to the sources of the checkpoint's templates. One without a name is "default".
qt_status qt_chat_templates(const qt_state_dict *dict, json_t **templates, qt_error *err);

typedef struct qt_chat_template {
    qt_tokenizer *tokenizer;
    const qt_jinja *usual;
    qt_text with_tools; // the source of the template for conversations with tools, if there is one
} qt_chat_template;

// A NULL `name` means "default", and "tool_use" for tools. The result borrows from `arena` and the tokenizer.
qt_status qt_chat_template_open(const qt_state_dict *dict, const char *name, qt_tokenizer *tokenizer,
                                qt_arena *arena, qt_chat_template *template, qt_error *err);

// Appends the text of the conversation as it is.
qt_status qt_chat_render(const qt_chat_template *template, const qt_conversation *conversation,
                         qt_buffer *text, qt_error *err);
