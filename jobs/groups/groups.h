// The groups of options that several jobs share, and the checks that go with them.
#pragma once

#include "jobs/job.h"
#include "model/decoding/search.h"
#include "regexes/recipe.h"
#include "train/options.h"

#define QT_TASK_FIELD(member) QT_FIELD_IN(QT_PART_TASK, qt_task_options, member)
#define QT_TRAINING_FIELD(member) QT_FIELD_IN(QT_PART_TRAINING, qt_train_options, member)

// ---- Tasks and their data: data.c

extern const qt_option_group qt_task_group, qt_series_group, qt_batch_group, qt_state_dict_group,
    qt_recurrent_data_group, qt_pipeline_group;
// One section of the help, which has the rows of qt_pipeline_group in its middle.
extern const qt_option_group qt_language_group, qt_raw_text_group, qt_raw_input_group;
#define QT_LANGUAGE_GROUPS &qt_language_group, &qt_raw_text_group, &qt_raw_input_group

// ---- Many inputs at once: trees.c

// The second is for verbs that write, and the third for those without a --dry-run of their own. Both continue
// the section of the first.
extern const qt_option_group qt_tree_group, qt_mirror_group, qt_dry_run_group;

// ---- The settings of an architecture: model.c

extern const qt_option_group qt_shape_group, qt_dropout_group, qt_recurrent_group;

// Adds to the object `settings` those of a group's flags that were given.
qt_status qt_collect_settings(const qt_options *options, const qt_option_group *group, json_t *settings,
                              qt_error *err);

// ---- Generating text: search.c

extern const qt_option_group qt_search_group, qt_sampling_group, qt_detokenizer_group;

// Takes the seed, and refuses options that contradict each other.
qt_status qt_settle_search(const qt_request *request, qt_search_options *search, qt_error *err);
// Those of qt_search_group.
qt_search_flags qt_given_search_flags(const qt_options *options);

// ---- What `train` shares with the fine-tuning in `quantize`: training.c

extern const qt_option_group qt_optimization_group, qt_schedule_group, qt_noise_group, qt_validation_group,
    qt_finetune_group, qt_fairseq_leftovers_group;
#define QT_TRAINING_GROUPS                                                                   \
    &qt_task_group, &qt_series_group, &qt_noise_group, QT_LANGUAGE_GROUPS, &qt_batch_group,  \
        &qt_dropout_group, &qt_optimization_group, &qt_schedule_group, &qt_validation_group, \
        &qt_fairseq_leftovers_group

// Checks the flags against each other, and completes `options` with the seed, the reporter and what was left
// open. The callbacks in `options` get the request as their `user`.
qt_status qt_settle_training(qt_request *request, qt_train_options *options, const qt_task_options *task,
                             qt_error *err);

// ---- Flags from files: recipe_flags.c and kept_flags.c

// Sets the options of the recipe's `train:` that this job has and that no flag gave. The others are only
// checked.
qt_status qt_apply_recipe_flags(qt_request *request, const qt_recipe *recipe, qt_error *err);

struct qt_train_job;
// Sets the flags of the run that this job resumes, if it resumes one.
qt_status qt_restore_kept_flags(qt_request *request, const struct qt_train_job *job, qt_error *err);
// Fills an object with the flags to keep: their names, and their values as text.
qt_status qt_list_kept_flags(const qt_options *options, json_t *flags, qt_error *err);
