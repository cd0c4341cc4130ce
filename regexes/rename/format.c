// From rules to YAML.
#include "regexes/rename/rules.h"

#include <string.h>
#include <utf8proc.h>

static bool is_printable_ascii(const char *text) {
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

// Always ASCII, so that escaping for a terminal leaves it as it is.
static void put_text(qt_buffer *out, const char *text) {
    bool plain = is_printable_ascii(text);
    qt_buffer_append_text(out, plain ? "'" : "\"");
    while (*text) {
        utf8proc_int32_t code = 0;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        if (plain && code == '\'')
            qt_buffer_append_text(out, "''");
        else if (plain || (code >= ' ' && code <= '~' && code != '"' && code != '\\'))
            qt_buffer_append(out, text, 1);
        else
            qt_buffer_format(out, "\\U%08x", (unsigned)code);
        text += length > 0 ? length : 1;
    }
    qt_buffer_append_text(out, plain ? "'" : "\"");
}

static void put_field(qt_buffer *out, bool opens_rule, const char *field, const char *first,
                      const qt_names *more) {
    size_t count = (first != NULL) + more->count;
    if (!count)
        return;
    qt_buffer_format(out, "  %s %s: %s", opens_rule ? "-" : " ", field, count > 1 ? "[" : "");
    if (first)
        put_text(out, first);
    for (size_t i = 0; i < more->count; i++) {
        qt_buffer_append_text(out, first || i ? ", " : "");
        put_text(out, more->items[i]);
    }
    qt_buffer_append_text(out, count > 1 ? "]\n" : "\n");
}

static void put_rule(qt_buffer *out, const qt_rename_rule *rule) {
    const qt_rename_syntax *syntax = &qt_rename_syntaxes[rule->kind];
    bool match_is_first = strcmp(syntax->match, syntax->name) == 0;
    if (match_is_first)
        put_field(out, true, syntax->match, rule->match, &rule->partners);
    put_field(out, !match_is_first, syntax->outputs, NULL, &rule->outputs);
    if (!match_is_first)
        put_field(out, false, syntax->match, rule->match, &rule->partners);
    if (rule->numbers.count || rule->kind == QT_RENAME_RESHAPE || rule->kind == QT_RENAME_ADD) {
        qt_buffer_format(out, "    %s: [", syntax->numbers);
        for (size_t i = 0; i < rule->numbers.count; i++)
            qt_buffer_format(out, "%s%d", i ? ", " : "", rule->numbers.items[i]);
        qt_buffer_append_text(out, "]\n");
    }
    if (rule->axis)
        qt_buffer_format(out, "    axis: %d\n", rule->axis);
    if (rule->kind == QT_RENAME_ADD)
        qt_buffer_format(out, "    dtype: %s\n    value: %.17g\n", qt_dtype_name(rule->dtype), rule->value);
    put_field(out, false, "except", NULL, &rule->except);
    qt_buffer_append_text(out, rule->repeat ? "    repeat: true\n" : "");
    qt_buffer_append_text(out, rule->optional ? "    optional: true\n" : "");
}

qt_status qt_renaming_format(const qt_renaming *renaming, qt_buffer *text, qt_error *err) {
    qt_buffer_append_text(text, renaming->rules.count ? "rules:\n" : "rules: []\n");
    for (size_t i = 0; i < renaming->rules.count; i++)
        put_rule(text, &renaming->rules.items[i]);
    return qt_buffer_check(text, err);
}
