// The commands that are swept. Each writes under OUTPUT_FOLDER, mostly over what an earlier run left there.
#pragma once

#include "tests/support/toy_run.h"

#define OUTPUT_FOLDER "out"

typedef struct swept_job {
    const char *name;
    const char *earlier; // the command that ran before it; or NULL
    const char *command;
    const char *model_folder; // that it writes; or NULL
    bool saves_as_it_goes;    // so that a file may be neither the earlier nor the final one
} swept_job;

// Writes their inputs, among them the checkpoint dense.bin. The list ends with a NULL name.
const swept_job *write_swept_jobs(void);
