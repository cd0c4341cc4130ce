// Help, made from the tables of verbs and options.
#pragma once

#include "cli/verb.h"

#include <stdio.h>

void cli_print_overview(FILE *stream);
qt_status cli_print_verb_help(const cli_verb *verb, const cli_options *options, qt_error *err);
