#include "cli/verb.h"

const cli_verb *const cli_verbs[] = {
    &cli_verb_train, &cli_verb_quantize, &cli_verb_inspect, &cli_verb_convert,  &cli_verb_diff,
    &cli_verb_eval,  &cli_verb_generate, &cli_verb_predict, &cli_verb_selftest, NULL,
};
