#include "regexes/rename/template.h"

#include <ctype.h>
#include <string.h>

int qt_template_next(const char **at, char *literal) {
    const char *text = *at;
    if ((text[0] == '$' || text[0] == '\\') && isdigit((unsigned char)text[1])) {
        *at += 2;
        return text[1] - '0';
    }
    if (text[0] == '$' && text[1] == '{' && isdigit((unsigned char)text[2]) && text[3] == '}') {
        *at += 4;
        return text[2] - '0';
    }
    text += text[0] == '\\' && text[1];
    *literal = *text;
    *at = text + 1;
    return -1;
}

void qt_template_expand(qt_buffer *out, const char *template, const qt_pattern *pattern, const char *name) {
    while (*template) {
        char literal = 0;
        size_t length = 1;
        int group = qt_template_next(&template, &literal);
        const char *text = group < 0 ? &literal : qt_pattern_group(pattern, name, group, &length);
        qt_buffer_append(out, text, length);
    }
}

static void quote(qt_buffer *out, const char *text, size_t length, const char *special) {
    for (size_t i = 0; i < length; i++) {
        if (strchr(special, text[i]))
            qt_buffer_append_text(out, "\\");
        qt_buffer_append(out, &text[i], 1);
    }
}

void qt_template_quote(qt_buffer *template, const char *text, size_t length) {
    quote(template, text, length, "\\$");
}

void qt_pattern_quote(qt_buffer *pattern, const char *text, size_t length) {
    quote(pattern, text, length, "\\^$.|?*+()[]{}");
}
