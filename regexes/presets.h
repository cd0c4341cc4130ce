// YAML files that are compiled in, a folder at a time, by cmake/presets.cmake.
#pragma once

#include "base/error.h"

typedef struct qt_preset {
    const char *name; // the file's, without .yaml
    const char *text; // its first line is a comment that sums it up
} qt_preset;

// The files of regexes/presets/. Like every such table, it ends with a NULL name.
extern const qt_preset qt_recipe_presets[];

// An unknown name is a usage error that lists the real ones.
qt_status qt_preset_find(const qt_preset *table, const char *name, const qt_preset **preset, qt_error *err);
