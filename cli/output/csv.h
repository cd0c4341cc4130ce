#pragma once

#include "base/buffer.h"

// Quoted where need be. Text that a spreadsheet would run as a formula gets an apostrophe in front.
void cli_append_csv_cell(qt_buffer *line, const char *text);
