// The tasks that a translator of transformers' lists under task_specific_params in its config.json. Each has
// settings for the search, and in T5 a prefix that tells the model what to do with the source.
#pragma once

#include "model/model.h"

// What the flags say. Each may be NULL.
typedef struct qt_task_choice {
    const char *name, *prefix;
    const char *source_language, *target_language;
} qt_task_choice;

// Both are borrowed, and may be NULL.
typedef struct qt_model_task {
    const json_t *settings;
    const char *prefix;
} qt_model_task;

// The settings of translation_SOURCE_to_TARGET, or NULL.
const json_t *qt_translation_task(const qt_model *model, const char *source, const char *target);

// The task of that name, or else without a prefix the one between those languages. A notice says so if the
// languages choose none of the model's prefixes.
qt_status qt_choose_model_task(const qt_model *model, qt_task_choice choice, const qt_reporter *reporter,
                               qt_model_task *task, qt_error *err);
