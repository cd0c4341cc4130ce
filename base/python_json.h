// JSON as Python writes it, which may hold NaN, Infinity, huge integers and a key twice.
#pragma once

#include "base/json.h"

// The text must be an object. NaN and the infinities become null, and an integer beyond 64 bits a real.
qt_status qt_python_json_parse(const char *text, size_t size, json_t **object, qt_error *err);
// The same for an object or a list, in the manner of qt_json_load.
qt_status qt_python_json_load(const char *text, size_t size, json_t **value, json_error_t *fault,
                              qt_error *err);
// Removes a key from such a text, and from the objects directly within it. Every other byte stays.
void qt_python_json_remove(qt_buffer *text, const char *key);
// Sets a top-level key of such a text to `value`, itself JSON. Every other byte stays.
qt_status qt_python_json_set(qt_buffer *text, const char *key, const char *value, qt_error *err);
