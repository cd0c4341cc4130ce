// A pattern made of plain text and groups can trade places with a template that uses each group once:
//
//     (.*)\.weight_g  ->  $1.original0      becomes      (.*)\.original0  ->  $1.weight_g
#include "base/text_file.h"
#include "regexes/rename/rules.h"
#include "regexes/rename/template.h"

#include <ctype.h>
#include <string.h>

typedef struct group_table {
    int count;
    qt_text sources[QT_TEMPLATE_MAX_GROUP + 1]; // with their brackets
    int new_numbers[QT_TEMPLATE_MAX_GROUP + 1];
} group_table;

static qt_status refuse(const char *cause, qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "cannot be reversed exactly, as %s; write rules for the other direction, or use --like",
                   cause);
}

// Past the bracket that closes the one at `at`.
static const char *skip_group(const char *at) {
    int depth = 0;
    bool in_class = false;
    do {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '[' || *at == ']')
            in_class = *at == '[';
        else if (!in_class)
            depth += (*at == '(') - (*at == ')');
        at++;
    } while (*at && depth);
    return at;
}

// False if anything outside the groups can match more than one text. A bare dot is taken for a dot.
static bool spell_as_template(const char *at, group_table *groups, qt_buffer *template) {
    at += *at == '^';
    while (*at && strcmp(at, "$") != 0) {
        if (*at == '(' && at[1] != '?' && at[1] != '*' && groups->count < QT_TEMPLATE_MAX_GROUP) {
            const char *end = skip_group(at);
            groups->sources[++groups->count] = (qt_text){at, (size_t)(end - at)};
            qt_buffer_format(template, "$%d", groups->count);
            at = end;
            continue;
        }
        if (*at == '\\' ? isalnum((unsigned char)*++at) || !*at : strchr("^$|?*+()[{", *at) != NULL)
            return false;
        qt_template_quote(template, at++, 1);
    }
    return true;
}

// False unless each group is used once.
static bool spell_as_pattern(const char *template, group_table *groups, qt_buffer *pattern) {
    int used = 0;
    while (*template) {
        char literal = 0;
        int group = qt_template_next(&template, &literal);
        if (group < 0) {
            qt_pattern_quote(pattern, &literal, 1);
            continue;
        }
        if (group == 0 || groups->new_numbers[group])
            return false;
        groups->new_numbers[group] = ++used;
        qt_buffer_append(pattern, groups->sources[group].data, groups->sources[group].size);
    }
    return used == groups->count;
}

static qt_status push_renumbered(qt_arena *arena, const char *template, const group_table *groups,
                                 qt_names *templates, qt_error *err) {
    QT_AUTO(qt_buffer) text = {0};
    while (*template) {
        char literal = 0;
        int group = qt_template_next(&template, &literal);
        if (group == 0)
            return refuse("it uses $0", err);
        if (group < 0)
            qt_template_quote(&text, &literal, 1);
        else
            qt_buffer_format(&text, "$%d", groups->new_numbers[group]);
    }
    const char *kept = text.failed ? NULL : qt_arena_string(arena, qt_buffer_text(&text));
    return kept ? QT_PUSH(arena, templates, kept, err) : QT_FAIL_MEMORY(err);
}

static qt_status trade_names(qt_arena *arena, const qt_rename_rule *forward, qt_rename_rule *backward,
                             qt_error *err) {
    group_table groups = {0};
    QT_AUTO(qt_buffer) template = {0};
    QT_AUTO(qt_buffer) pattern = {0};
    if (!spell_as_template(forward->match, &groups, &template) ||
        groups.count != qt_pattern_group_count(forward->pattern))
        return refuse("its pattern is more than plain text and unnested groups", err);
    if (!spell_as_pattern(forward->outputs.items[0], &groups, &pattern))
        return refuse("the new name does not use each group once", err);
    backward->match = qt_arena_string(arena, qt_buffer_text(&pattern));
    if (template.failed || pattern.failed || !backward->match)
        return QT_FAIL_MEMORY(err);
    backward->outputs = backward->partners = (qt_names){0};
    QT_TRY(push_renumbered(arena, qt_buffer_text(&template), &groups, &backward->outputs, err));
    for (size_t i = 0; i < forward->partners.count; i++)
        QT_TRY(push_renumbered(arena, forward->partners.items[i], &groups, &backward->outputs, err));
    for (size_t i = 1; i < forward->outputs.count; i++)
        QT_TRY(push_renumbered(arena, forward->outputs.items[i], &groups, &backward->partners, err));
    return QT_OK;
}

qt_status qt_rename_rule_reverse(qt_arena *arena, const qt_rename_rule *forward, qt_rename_rule *backward,
                                 qt_error *err) {
    *backward = *forward;
    switch (forward->kind) {
    case QT_RENAME:
        if (forward->repeat)
            return refuse("it forgets how often it was repeated", err);
        break;
    case QT_RENAME_TRANSPOSE:
        QT_TRY(QT_NEW(arena, backward->numbers.items, forward->numbers.count, err));
        for (size_t i = 0; i < forward->numbers.count; i++)
            backward->numbers.items[forward->numbers.items[i]] = (int)i;
        break;
    case QT_RENAME_SPLIT:
        backward->kind = QT_RENAME_CONCATENATE;
        break;
    case QT_RENAME_CONCATENATE:
        if (!forward->numbers.count)
            return refuse("it does not give the 'sizes' of its parts", err);
        backward->kind = QT_RENAME_SPLIT;
        break;
    default:
        return refuse("its result does not tell what was there before", err);
    }
    if (forward->outputs.count)
        QT_TRY(trade_names(arena, forward, backward, err));
    return qt_rename_rule_compile(arena, backward, err);
}

qt_status qt_renaming_reverse(const qt_renaming *forward, qt_renaming *backward, qt_error *err) {
    *backward = (qt_renaming){.name = forward->name, .is_preset = forward->is_preset};
    for (size_t i = forward->rules.count; i-- > 0;) {
        const qt_rename_rule *rule = &forward->rules.items[i];
        qt_rename_rule reversed = {0};
        QT_TRY_AT(qt_rename_rule_reverse(&backward->arena, rule, &reversed, err), err, "%s", rule->place);
        QT_TRY(QT_PUSH(&backward->arena, &backward->rules, reversed, err));
    }
    return QT_OK;
}
