// fairseq's form of a recipe: a pattern per stage, and tables of block sizes and centroid counts.
#pragma once

#include "ckpt/dtype.h"
#include "regexes/recipe.h"
#include "regexes/yaml.h"

// The first of fairseq's three fields that `root` has, or NULL.
const char *qt_fairseq_recipe_field(const qt_yaml *root);
qt_status qt_fairseq_recipe_read(qt_recipe *recipe, const qt_yaml *root, const qt_reporter *reporter,
                                 qt_error *err);

// Whether fairseq would select this parameter with the rule's pattern.
qt_status qt_fairseq_matches(const qt_rule *rule, const char *name, bool *matched, qt_error *err);

// Sets the block size and the number of centroids for a parameter of two or more dimensions.
qt_status qt_fairseq_look_up(const qt_recipe *recipe, const qt_rule *rule, const char *name,
                             const qt_shape *shape, qt_pq_parameters *pq, qt_error *err);
