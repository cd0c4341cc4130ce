#include "cli/output/csv.h"

#include <string.h>

void cli_append_csv_cell(qt_buffer *line, const char *text) {
    bool is_number = (*text == '-' || *text == '+') && text[1] && !text[1 + strspn(text + 1, "0123456789.")];
    bool quoted = strpbrk(text, ",;\"\t\r\n") != NULL;
    qt_buffer_append_text(line, quoted ? "\"" : "");
    qt_buffer_append_text(line, *text && strchr("=+-@\t\r", *text) && !is_number ? "'" : "");
    for (; *text; text++)
        qt_buffer_append(line, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    qt_buffer_append_text(line, quoted ? "\"" : "");
}
