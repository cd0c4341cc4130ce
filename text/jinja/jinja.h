// Jinja for chat templates, with the options and functions that transformers gives it. Whatever is not
// supported is an error, so a text that comes out is the one that Jinja would give. A template reaches
// nothing but its variables and the clock.
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "text/words.h"

typedef struct qt_jinja_node qt_jinja;

// `arena` owns the result.
qt_status qt_jinja_parse(qt_text source, qt_arena *arena, const qt_jinja **program, qt_error *err);
// Appends the text. `variables` is an object. QT_ERR_INPUT means that the template called raise_exception.
qt_status qt_jinja_render(const qt_jinja *program, const json_t *variables, qt_buffer *text, qt_error *err);
