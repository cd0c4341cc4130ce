// The settings that a bare state dict shows by its names and shapes.
#pragma once

#include "ckpt/state_dict.h"

// Adds them to the object `settings`, for the architecture `name`. A single output is taken for a number if
// `predicts_numbers`, and else for the logit of two classes where the architecture has such a head.
qt_status qt_settings_from_shapes(json_t *settings, const qt_state_dict *bare, const char *name,
                                  bool predicts_numbers, qt_error *err);
