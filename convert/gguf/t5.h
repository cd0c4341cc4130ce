// Private to this folder.
#pragma once

#include "convert/gguf/export.h"
#include "convert/gguf/import/keys.h"
#include "families/architecture.h"

qt_status qt_gguf_put_t5_keys(qt_gguf_export *out, const qt_architecture *arch, qt_error *err);
qt_status qt_gguf_read_t5_keys(qt_gguf_keys *keys, const qt_state_dict *dict, json_t *config);
