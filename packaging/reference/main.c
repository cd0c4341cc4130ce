// Usage: write_reference man|bash|zsh|fish FILE
#include "cli/output/print.h"
#include "packaging/reference/reference.h"

#include <string.h>

static const struct {
    const char *name;
    reference_writer *write;
} forms[] = {{"man", write_man}, {"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};

static bool names_file(const cli_option *option) {
    const char *value = option->value_name;
    return value && (cli_option_takes_path(option) || strcmp(value, "OUT") == 0 || strstr(value, "|FILE"));
}

static qt_status list_group(cli_context *context, const cli_bound_group *bound, listed_verb *listed,
                            qt_error *err) {
    for (size_t i = 0; i < bound->group->count; i++) {
        const cli_option *option = &bound->group->options[i];
        bool is_shadowed = cli_find_option(&context->options, option->name) != option;
        if (!cli_option_is_listed(option) || is_shadowed)
            continue;
        QT_AUTO(qt_buffer) text = {0};
        cli_describe_option(&text, option, bound->target + option->offset);
        QT_TRY(qt_buffer_check(&text, err));
        const char *description = qt_arena_copy(&context->arena, qt_buffer_text(&text), text.size);
        if (!description)
            return QT_FAIL_MEMORY(err);
        listed_option row = {option, bound->group, description, names_file(option)};
        QT_TRY(QT_PUSH(&context->arena, &listed->options, row, err));
    }
    return QT_OK;
}

static qt_status write_file(cli_context *context, reference_writer *write, const char *path, qt_error *err) {
    QT_VECTOR(listed_verb) verbs = {0};
    for (const cli_verb *const *verb = cli_verbs; *verb; verb++) {
        listed_verb listed = {.verb = *verb};
        void *defaults = NULL;
        QT_TRY(cli_prepare_verb(context, *verb, &defaults, err));
        for (size_t i = 0; i < context->options.groups.count; i++)
            QT_TRY(list_group(context, &context->options.groups.items[i], &listed, err));
        QT_TRY(QT_PUSH(&context->arena, &verbs, listed, err));
    }
    if (!freopen(path, "w", stdout))
        return QT_FAIL_ERRNO(err, path, "write");
    write(verbs.items, verbs.count);
    return cli_flush_stdout(err);
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < QT_COUNT(forms); i++) {
        if (strcmp(argv[1], forms[i].name) != 0)
            continue;
        cli_context context = {0};
        qt_error err = {0};
        qt_status status = write_file(&context, forms[i].write, argv[2], &err);
        qt_arena_release(&context.arena);
        if (status == QT_OK)
            return CLI_EXIT_DONE;
        fprintf(stderr, "%s\n", err.message);
        return CLI_EXIT_FAILED;
    }
    fputs("usage: write_reference man|bash|zsh|fish FILE\n", stderr);
    return CLI_EXIT_USAGE;
}
