// Help, made from the tables of verbs and options.
#pragma once

#include "base/buffer.h"
#include "cli/verb.h"

#include <stdio.h>

void cli_print_overview(FILE *stream);
qt_status cli_print_verb_help(const cli_verb *verb, const cli_options *options, qt_error *err);

bool cli_option_is_listed(const cli_option *option);
// Appends the option's help, with its choices, its other names and the default that `field` holds.
void cli_describe_option(qt_buffer *text, const cli_option *option, const void *field);
