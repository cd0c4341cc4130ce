// Jansson's parser, made safe against running out of memory.
#pragma once

#include "base/error.h"

#include <jansson.h>

// As json_loadb(): text that is not JSON leaves `*value` NULL and fills `fault`, which may be NULL. It fails
// only for want of memory.
qt_status qt_json_load(const char *text, size_t size, size_t flags, json_t **value, json_error_t *fault,
                       qt_error *err);
