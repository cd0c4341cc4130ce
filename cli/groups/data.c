#include "cli/groups/data.h"

#include "model/architectures/binder.h"
#include "train/task.h"

#define FIELD(member) CLI_FIELD(qt_task_options, member)

static const cli_option languages[] = {
    {"source-lang", FIELD(dataset.source_language), "LANG",
     "the language to translate from; default: the model's, or the data's", .short_name = 's'},
    {"target-lang", FIELD(dataset.target_language), "LANG", "the language to translate into",
     .short_name = 't'},
    {"select", FIELD(select), "PATH", "one of several state dicts in the checkpoint; inspect lists them"},
    {"dict-dir", FIELD(dictionary_folder), "DIR", "the dict.*.txt of a checkpoint that has no vocabulary"},
};
const cli_option_group cli_language_group = CLI_GROUP("Checkpoint and languages", languages);

static const cli_option batches[] = {
    {"max-tokens", FIELD(max_tokens), "N",
     "the most tokens in a batch, counted as if padded; 4096 without --batch-size",
     CLI_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"batch-size", FIELD(batch_size), "N", "the most samples in a batch", .aliases = "max-sentences",
     CLI_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"required-batch-size-multiple", FIELD(batch_size_multiple), "N",
     "round batches down to a multiple of N samples; default 8", CLI_RANGE(1, QT_MAX_BATCH_TOKENS)},
    {"tokens-per-sample", FIELD(tokens_per_sample), "N",
     "the length of a language model's samples; default: the model's, or 1024",
     CLI_RANGE(1, QT_MAX_POSITIONS)},
    {"sample-break-mode", FIELD(break_mode), "MODE", "where a language model's samples may end",
     CLI_CHOICES("none", "complete", "eos")},
    {"skip-invalid-size-inputs-valid-test", FIELD(skip_overlong), NULL,
     "leave out scored samples that are too long for the model"},
};
const cli_option_group cli_batch_group = CLI_GROUP("Batches", batches);
