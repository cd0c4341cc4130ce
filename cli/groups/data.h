// Options that several verbs share. The first two groups fill a qt_task_options.
#pragma once

#include "cli/options/options.h"

// Languages, --dict-dir, --select and the pipeline for raw text.
extern const cli_option_group cli_language_group;
// Samples and batches.
extern const cli_option_group cli_batch_group;
// The pipeline alone; it fills a qt_pipeline_options.
extern const cli_option_group cli_pipeline_group;
