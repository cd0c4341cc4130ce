// Options that several verbs share. Both groups fill a qt_task_options.
#pragma once

#include "cli/options/options.h"

// Languages, --dict-dir and --select.
extern const cli_option_group cli_language_group;
// Samples and batches.
extern const cli_option_group cli_batch_group;
