// Ctrl-C and SIGTERM ask for an orderly stop and end standard input; a second one ends the program at once.
#pragma once

#include <stdbool.h>

void cli_handle_signals(void);
bool cli_stop_was_requested(void);
