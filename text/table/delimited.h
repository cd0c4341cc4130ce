// TSV and CSV, for table.c.
#pragma once

#include "text/table/table.h"

// `text` ends with LF and lives as long as the table.
qt_status qt_table_read_delimited(qt_table *table, qt_text text, const char *const *likely_names,
                                  const qt_reporter *reporter, qt_error *err);
