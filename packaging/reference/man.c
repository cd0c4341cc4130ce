// Writes the man page.
#include "packaging/reference/reference.h"

static const char opening[] =
    ".TH QTOOL 1 \"\" \"qtool " QTOOL_VERSION "\" \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\nqtool \\- train, quantize, convert and run model checkpoints\n"
    ".SH SYNOPSIS\n.B qtool\n.I VERB\n[arguments] [options]\n"
    ".br\n.B qtool \\-\\-version\n"
    ".SH DESCRIPTION\n"
    "Options go anywhere, as \\fB\\-\\-name value\\fR or \\fB\\-\\-name=value\\fR,\n"
    "and \\fB\\-\\-\\fR ends them.\n"
    "Results go to standard output, and all else to standard error.\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B QTOOL_CPU\ncaps the kernels; \\fBqtool \\-\\-version\\fR lists them\n"
    ".TP\n.B OMP_NUM_THREADS\nthe default of \\fB\\-\\-threads\\fR\n"
    ".TP\n.B QTOOL_PYTHON\nthe Python that runs models which only transformers knows\n"
    ".TP\n.B NO_COLOR\nturns colour off\n"
    ".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage, 3 a check said no.\n";

// Dashes and quotes stay ASCII, so that commands can be copied from the page.
static void print_text(const char *text) {
    fputs("\\&", stdout); // a full stop at the start of a line would begin a request
    for (; *text; text++) {
        const char *escape = *text == '\\'   ? "\\e"
                             : *text == '-'  ? "\\-"
                             : *text == '\'' ? "\\(aq"
                             : *text == '^'  ? "\\(ha"
                             : *text == '\n' ? "\n.br\n\\&"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
}

static void print_line(const char *markup, const char *text) {
    fputs(markup, stdout);
    print_text(text);
    putchar('\n');
}

static void print_option(const listed_option *listed) {
    const qt_option *option = listed->option;
    puts(".TP");
    if (option->short_name)
        printf("\\fB\\-%c\\fR, ", option->short_name);
    fputs("\\fB\\-\\-", stdout);
    print_text(option->name);
    if (option->value_name) {
        fputs(option->bare_value ? "\\fR [\\fI" : " \\fI", stdout);
        print_text(option->value_name);
    }
    puts(option->bare_value ? "\\fR]" : "\\fR");
    print_line("", listed->description);
}

static void print_verb(const listed_verb *listed) {
    const qt_job *verb = listed->verb;
    printf(".SH \"qtool %s\"\n\\fBqtool %s\\fR %s%s[options]\n", verb->name, verb->name,
           verb->max_operands ? verb->operands : "", verb->max_operands ? " " : "");
    if (verb->description)
        print_line(".PP\n", verb->description);
    puts(".SS Examples");
    for (size_t i = 0; i < QT_MAX_JOB_EXAMPLES && verb->examples[i].command; i++) {
        print_line(".TP\n", verb->examples[i].purpose);
        print_line("", verb->examples[i].command);
    }
    const char *section = NULL;
    for (size_t i = 0; i < listed->options.count; i++) {
        const listed_option *option = &listed->options.items[i];
        if (option->section != section)
            print_line(".SS ", option->section);
        section = option->section;
        print_option(option);
    }
}

void write_man(const listed_verb *verbs, size_t count) {
    fputs(opening, stdout);
    for (size_t i = 0; i < count; i++) {
        printf(".TP\n.B %s\n", verbs[i].verb->name);
        print_line("", verbs[i].verb->summary);
    }
    for (size_t i = 0; i < count; i++)
        print_verb(&verbs[i]);
    fputs(closing, stdout);
}
