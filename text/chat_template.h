// What a chat model wants around one message of the user's. Its template is a Jinja program, which is not
// run: the common ones are recognised by their marks.
#pragma once

#include "ckpt/state_dict.h"
#include "text/words.h"

typedef struct qt_chat_template {
    bool starts_with_bos;
    const char *before, *after; // `after` ends where the model's reply begins
    bool trims;                 // the message loses the white space around it
} qt_chat_template;

// Fills an empty buffer from the checkpoint's chat_template.jinja or tokenizer_config.json, if either has a
// template.
qt_status qt_chat_template_source(const qt_state_dict *dict, qt_buffer *jinja, qt_error *err);
// Recognises that source. `arena` owns the texts.
qt_status qt_chat_template_open(const qt_state_dict *dict, qt_arena *arena, qt_chat_template *chat,
                                qt_error *err);
qt_status qt_chat_template_recognise(const char *jinja, qt_arena *arena, qt_chat_template *chat,
                                     qt_error *err);
