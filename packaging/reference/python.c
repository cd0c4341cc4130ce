// Writes python/qtool/_keywords.py: a TypedDict for each function of the module that takes options.
#include "jobs/functions.h"
#include "packaging/reference/reference.h"

#include <string.h>

static const char opening[] =
    "\"\"\"The keywords of the module's functions, made from the tables of options in jobs/.\n\n"
    "Do not edit it: `cmake --build build --target python_keywords` writes it anew.\n\"\"\"\n\n"
    "# fmt: off\n# ruff: noqa: E501\n"
    "from collections.abc import Sequence\n"
    "from typing import Literal, TypedDict\n\n"
    "from qtool._types import Path, Recipe, Source\n";

static void print_literals(const char *const *choices) {
    for (size_t i = 0; choices[i]; i++)
        printf(!choices[i][strspn(choices[i], "0123456789")] ? "%s%s" : "%s\"%s\"", i ? ", " : "Literal[",
               choices[i]);
    putchar(']');
}

static const char *type_of(const listed_option *listed) {
    static const char *const types[] = {[QT_OPTION_INT] = "int",
                                        [QT_OPTION_INT64] = "int",
                                        [QT_OPTION_UINT64] = "int",
                                        [QT_OPTION_FLOAT] = "float",
                                        [QT_OPTION_DOUBLE] = "float",
                                        [QT_OPTION_STRING] = "str",
                                        [QT_OPTION_STRINGS] = "str | Sequence[str]",
                                        [QT_OPTION_SIZE] = "float | str",
                                        [QT_OPTION_CUSTOM] =
                                            "str | Sequence[float | str] | dict[str, float]"};
    const qt_option *option = listed->option;
    if (!option->value_name)
        return "bool";
    if (option->bare_value || option->json_true)
        return "bool | str";
    if (qt_option_takes_recipe(option))
        return "Recipe";
    if (strcmp(option->value_name, "JSON") == 0)
        return "str | dict[str, object]";
    if (option->kind == QT_OPTION_STRINGS && (listed->names_file || strstr(option->value_name, "FILE")))
        return "Path | Sequence[Path]";
    if (strcmp(option->value_name, "CKPT") == 0)
        return "Source";
    return listed->names_file ? "Path" : types[option->kind];
}

static void print_keywords(const listed_option *listed, const char *names) {
    for (const char *at = names; at && *at; at += strspn(at, " ")) {
        fputs("    ", stdout);
        for (; *at && *at != ' '; at++)
            putchar(*at == '-' ? '_' : *at);
        fputs(": ", stdout);
        if (listed->option->choices)
            print_literals(listed->option->choices);
        else
            fputs(type_of(listed), stdout);
        puts(" | None");
    }
}

static void print_type(const qt_function *function, const listed_verb *verb) {
    printf("\n\nclass %s(TypedDict, total=False):\n", function->python_type);
    for (size_t i = 0; i < verb->options.count; i++) {
        const listed_option *listed = &verb->options.items[i];
        if (!qt_json_takes(listed->option, function->filter) ||
            qt_option_name_is_among(listed->option->name, function->python_own))
            continue;
        print_keywords(listed, listed->option->name);
        print_keywords(listed, listed->option->aliases);
    }
}

void write_python(const listed_verb *verbs, size_t count) {
    fputs(opening, stdout);
    for (const qt_function *function = qt_functions; function < qt_functions + QT_FUNCTIONS; function++)
        for (size_t i = 0; function->python_type && i < count; i++)
            if (verbs[i].verb == function->job)
                print_type(function, &verbs[i]);
}
