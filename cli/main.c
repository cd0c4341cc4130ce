// The qtool command: finds the verb, runs its job, and turns the outcome into an exit status.
#include "base/inputs.h"
#include "base/nearest_name.h"
#include "cli/failure.h"
#include "cli/help.h"
#include "cli/output/print.h"
#include "cli/output/reporter.h"
#include "cli/piped_output.h"
#include "cli/printers/printers.h"
#include "cli/ranks.h"
#include "cli/signals.h"
#include "kernels/cuda/cuda.h"
#include "kernels/kernels.h"
#include "kernels/ranks/mpi.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

typedef enum cli_exit { CLI_EXIT_DONE, CLI_EXIT_FAILED, CLI_EXIT_USAGE, CLI_EXIT_CHECK_SAID_NO } cli_exit;

static qt_status find_verb(const char *name, const qt_job **found, qt_error *err) {
    qt_nearest_name nearest = {.wanted = name};
    for (const qt_job *const *verb = qt_jobs; *verb; verb++) {
        *found = *verb;
        if (strcmp((*verb)->name, name) == 0)
            return QT_OK;
        qt_nearest_name_offer(&nearest, (*verb)->name);
    }
    const char *suggestion = qt_nearest_name_typo(&nearest);
    if (suggestion)
        return QT_FAIL(err, QT_ERR_USAGE, "unknown verb '%s'; did you mean %s?", name, suggestion);
    return QT_FAIL(err, QT_ERR_USAGE, "unknown verb '%s'; qtool --help lists the verbs", name);
}

static qt_status print_version(qt_error *err) {
    cli_print_line("qtool %s", QTOOL_VERSION);
    const qt_kernels *kernels = NULL;
    QT_TRY(qt_kernels_choose(&kernels, err));
    QT_AUTO(qt_buffer) available = {0};
    for (size_t i = 0; qt_kernels_available(i); i++)
        qt_buffer_format(&available, "%s%s", i ? ", " : "", qt_kernels_available(i)->name);
    cli_print_line("kernels: %s (QTOOL_CPU chooses among %s)", kernels->name, qt_buffer_text(&available));
    qt_error ignored;
    cli_print_line("built %s CUDA, %s MPI", qt_cuda_is_built() ? "with" : "without",
                   qt_mpi_check_built(&ignored) == QT_OK ? "with" : "without");
    return QT_OK;
}

static bool is_verb(const char *word) {
    qt_error ignored;
    const qt_job *verb = NULL;
    return find_verb(word, &verb, &ignored) == QT_OK;
}

// Options go anywhere, even before the verb. If one comes first, the verb is moved to the front.
static void put_verb_first(int count, const char **words) {
    for (int at = 1; at < count && words[0][0] == '-'; at++) {
        const char *word = words[at];
        if (is_verb(word)) {
            memmove(words + 1, words, (size_t)at * sizeof *words);
            words[0] = word;
        }
    }
}

// A recipe or --log-format may have asked for quiet by now.
static qt_status before_training(qt_request *request, int ranks, qt_error *err) {
    QT_TRY(cli_start_ranks(request, request->user, ranks, err));
    if (request->common.quiet && !request->ranks.rank)
        cli_show_from_level(QT_LEVEL_NOTICE);
    return QT_OK;
}

static void tell_failure(const qt_request *request, const qt_error *failure) {
    (void)request;
    cli_print_error(failure);
}

// Looked for before parsing, so that help is given however wrong the rest is, and shows the true defaults.
static bool asks_for_help(int count, const char *const *words) {
    for (int i = 0; i < count && strcmp(words[i], "--") != 0; i++)
        if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0)
            return true;
    return false;
}

static qt_level level_to_show(const qt_common_options *common) {
    if (common->quiet)
        return QT_LEVEL_NOTICE;
    return common->verbose ? QT_LEVEL_DETAIL : QT_LEVEL_INFO;
}

// `words` are those after the verb's name.
static qt_status run_verb(qt_request *request, const qt_job *job, int count, const char *const *words,
                          qt_error *err) {
    const qt_common_options *common = &request->common;
    QT_TRY(qt_request_open(request, job, err));
    bool help = asks_for_help(count, words);
    if (!help)
        QT_TRY(qt_parse_options(&request->options, count, words, &request->operands, err));
    if (help || common->help)
        return cli_print_verb_help(job, &request->options, err);
    cli_show_from_level(level_to_show(common));
    QT_TRY(qt_request_take_operands(request, err));
    if (job->trains) {
        QT_TRY(cli_join_ranks(request, err));
        cli_stop_at_broken_pipe();
    }
    QT_TRY(qt_request_choose_device(request, err));
    if (job == &qt_job_convert && qt_value_of(&request->options, "list-presets").on) {
        cli_list_rename_presets(common->verbose);
        return QT_OK;
    }
    return cli_run_with_output(request, err);
}

static qt_status run(qt_request *request, int count, const char **words, qt_error *err) {
    if (strcmp(words[0], "help") == 0)
        words[0] = "--help";
    put_verb_first(count, words);
    if (strcmp(words[0], "--version") == 0)
        return print_version(err);
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0) {
        cli_print_overview(stdout);
        return QT_OK;
    }
    const qt_job *verb = NULL;
    QT_TRY(find_verb(words[0], &verb, err));
    QT_AUTO(qt_inputs) inputs = {0};
    qt_inputs_begin(&inputs);
    return qt_inputs_conclude(run_verb(request, verb, count - 1, words + 1, err), err);
}

// Otherwise the next file to be opened would become stdout or stderr, and have lines written into it.
static void fill_closed_descriptors(void) {
    int descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO)
        descriptor = open("/dev/null", O_RDONLY);
    if (descriptor >= 0)
        close(descriptor);
}

static const cli_exit exits[] = {[QT_DONE] = CLI_EXIT_DONE,
                                 [QT_SOME_FAILED] = CLI_EXIT_FAILED,
                                 [QT_CHECK_SAID_NO] = CLI_EXIT_CHECK_SAID_NO};

int main(int argc, char **argv) {
    fill_closed_descriptors();
    cli_handle_signals();
    qt_names command = {.items = (const char **)argv + 1, .count = (size_t)argc - 1};
    static const qt_front front = {cli_print_answer, cli_flush_stdout, tell_failure, before_training};
    QT_AUTO(qt_request) request = {&front, &command, .reporter = cli_stderr_reporter()};
    if (argc <= 1) {
        cli_print_overview(stderr);
        return CLI_EXIT_USAGE;
    }
    if (cli_asks_for_json(&command))
        cli_show_as_json();
    qt_error err = {0};
    qt_status status = run(&request, argc - 1, (const char **)argv + 1, &err);
    if ((status == QT_OK || status == QT_ERR_INTERRUPTED) && cli_flush_stdout(&err) != QT_OK)
        status = err.status;
    cli_clear_progress();
    cli_leave_ranks(&request, status, &err);
    if (status == QT_OK)
        return (int)exits[request.outcome];
    err.status = status;
    cli_tell_fatal_error(&request, &command, &err);
    if (status == QT_ERR_COLLAPSED)
        return CLI_EXIT_CHECK_SAID_NO;
    return status == QT_ERR_USAGE ? CLI_EXIT_USAGE : CLI_EXIT_FAILED;
}
