// The whole job of `qtool train`: a new model, one to fine-tune, or a run to resume.
#pragma once

#include "train/resume.h"
#include "train/save_folder.h"

typedef struct qt_train_job {
    const char *data;
    const char *preset;     // --arch; NULL follows the data
    const json_t *settings; // of the architecture, as far as flags gave them; or NULL
    const char *finetune_from, *restore_file;
    qt_resets resets;
    qt_head_options head;
    const qt_recipe *recipe; // says where the noise falls; or NULL
    bool overwrite;          // a best checkpoint that belongs to no run in the folder
    qt_task_options task;
    qt_train_options training;
    qt_save_options saving;
    qt_backend *backend;
} qt_train_job;

// The checkpoint that the job starts from, or NULL for a new model. The last one in the save folder comes
// first, so that repeating a command goes on where it stopped.
qt_status qt_train_start_point(const qt_train_job *job, qt_arena *arena, const char **path, bool *resumes,
                               qt_error *err);

qt_status qt_train(const qt_train_job *job, qt_error *err);
