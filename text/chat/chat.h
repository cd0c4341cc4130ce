// Conversations as a model's ids. Templates differ in the form that they take for content and for a tool's
// arguments, so each conversation is put in the form that this one takes.
#pragma once

#include "base/reporter.h"
#include "text/chat/template.h"

typedef struct qt_chat {
    qt_chat_template template;
    const qt_reporter *reporter; // is warned, once for each, of what the template leaves out
    json_t *seen_roles;          // a set of those that were checked for that, or NULL
    unsigned seen_extras;        // likewise, a bit for each of tools, their calls and documents
} qt_chat;

void qt_chat_release(qt_chat *chat);

// Both append. The template is the whole frame, so the tokenizer adds none.
qt_status qt_chat_text(qt_chat *chat, const qt_conversation *conversation, qt_buffer *text, qt_error *err);
qt_status qt_chat_tokenize(qt_chat *chat, const qt_conversation *conversation, qt_ids *ids, qt_error *err);
