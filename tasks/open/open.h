// What each convention does to open a task; see qt_convention.
#pragma once

#include "tasks/task.h"

typedef qt_status qt_task_opener(qt_task *task, const char *path, const qt_model *model, qt_error *err);
qt_task_opener qt_open_fairseq_task, qt_open_transformers_task, qt_open_recurrent_task;

// A part of the second, for a model with an encoder. Its codec is open.
qt_task_opener qt_open_translator_task;

// Only finds a recurrent task's files and its pipeline, for a dict that may have no tensors yet. The kind
// becomes language modelling for an AWD-LSTM's plain text, and else stays what --task says.
qt_status qt_task_open_data(qt_task *task, const char *path, const qt_state_dict *dict, qt_error *err);

// The options of one of a recipe's tasks.
qt_task_options qt_options_of_part(const qt_task_options *whole, const qt_recipe_task *part);
