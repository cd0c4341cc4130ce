// A recipe's `tasks:`, which one encoder learns together.
#pragma once

#include "regexes/recipe.h"
#include "regexes/yaml.h"

// `list` may be NULL.
qt_status qt_recipe_read_tasks(qt_recipe *recipe, const qt_yaml *list, qt_error *err);

// The path under a field of a map, joined to the recipe's folder. An absent field leaves `*path` alone.
qt_status qt_recipe_read_path(qt_recipe *recipe, const qt_yaml *map, const char *field, const char **path,
                              qt_error *err);
// A scalar or a flat collection, as a command line would spell it.
qt_status qt_recipe_read_flag_value(qt_arena *arena, const qt_yaml *node, const char **value, qt_error *err);
