// A template spells a name from a pattern's groups: $1, ${1} and \1 are the first. Any other character after
// a backslash stands for itself.
#pragma once

#include "base/buffer.h"
#include "regexes/pattern.h"

enum { QT_TEMPLATE_MAX_GROUP = 9 };

// Steps over the next item of a template that has not ended. Returns its group, or -1 and its character.
int qt_template_next(const char **at, char *literal);

// After `pattern` has matched `name`.
void qt_template_expand(qt_buffer *out, const char *template, const qt_pattern *pattern, const char *name);

// Text that stands for itself.
void qt_template_quote(qt_buffer *template, const char *text, size_t length);
void qt_pattern_quote(qt_buffer *pattern, const char *text, size_t length);
