// The names of a model folder's files. Private to this folder.
#pragma once

#include "base/path.h"

#define QT_CONFIG_NAME "config.json"
#define QT_WEIGHTS_NAME "model.safetensors"
#define QT_INDEX_ENDING ".index.json"

// The files that travel with the weights, then NULL.
extern const char *const qt_companion_names[];

// The path of the folder's index, or of its one file of weights.
qt_status qt_folder_find_entry(qt_arena *arena, const char *folder, const char **entry, qt_error *err);
// Such as model-00001-of-00002.safetensors, for the stem "model".
bool qt_is_shard_name(const char *name, const char *stem, const char *ending);
