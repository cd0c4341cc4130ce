// Signals and the reporter change a whole process, so this program runs itself with the name of a scene.
#include "cli/output/reporter.h"
#include "cli/signals.h"
#include "tests/support/run.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void wait_for_input(bool hang_after_it) {
    cli_handle_signals();
    fputs("waiting\n", stderr);
    while (getchar() != EOF)
        continue;
    fputs(qt_stop_requested(cli_stderr_reporter()) ? "asked to stop\n" : "input ended\n", stderr);
    if (hang_after_it)
        for (;;)
            pause();
}

static void report(qt_level least) {
    const qt_reporter *reporter = cli_stderr_reporter();
    cli_show_from_level(least);
    qt_report_progress(reporter, "sorting", 0, 2000, "lines");
    usleep(150000); // the bar waits a tenth of a second, so that quick tasks do not flicker
    qt_report_progress(reporter, "sorting", 1000, 2000, "lines");
    qt_report(reporter, QT_LEVEL_DETAIL, "a detail");
    qt_report(reporter, QT_LEVEL_INFO, "some news");
    qt_report(reporter, QT_LEVEL_WARNING, "a\033b");
}

// Reports to a pseudo-terminal, and copies what it showed to stdout.
static void report_on_a_terminal(void) {
    int screen = posix_openpt(O_RDWR | O_NOCTTY);
    if (screen < 0 || grantpt(screen) != 0 || unlockpt(screen) != 0)
        return;
    int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
    dup2(terminal, STDERR_FILENO);
    report(QT_LEVEL_INFO);
    fputc('$', stderr);
    for (char byte = 0; read(screen, &byte, 1) == 1 && byte != '$';)
        putchar(byte);
}

static int play(const char *scene) {
    if (strcmp(scene, "terminal") == 0)
        report_on_a_terminal();
    else if (strcmp(scene, "quiet") == 0 || strcmp(scene, "plain") == 0)
        report(strcmp(scene, "quiet") == 0 ? QT_LEVEL_NOTICE : QT_LEVEL_INFO);
    else
        wait_for_input(strcmp(scene, "hang") == 0);
    return 0;
}

static test_process *start_scene(const char *scene, const char *setting) {
    run_options options = {.program = "/proc/self/exe",
                           .input_stays_open = true,
                           .environment = RUN_ARGUMENTS("TERM=xterm", setting)};
    return start_process(options, RUN_ARGUMENTS(scene));
}

static void a_signal_wakes_a_reader_and_asks_for_a_stop(void **state) {
    (void)state;
    const int signals[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < QT_COUNT(signals); i++) {
        test_process *process = start_scene("wait", NULL);
        await_output(process, "waiting");
        send_signal(process, signals[i]);
        run_result result = finish_process(process);
        assert_exit(result, 0);
        assert_contains(result.err, "asked to stop");
    }
}

static void a_second_signal_ends_the_program(void **state) {
    (void)state;
    test_process *process = start_scene("hang", NULL);
    await_output(process, "waiting");
    send_signal(process, SIGINT);
    await_output(process, "asked to stop");
    usleep(300000); // any sooner counts as the same request
    send_signal(process, SIGINT);
    assert_exit(finish_process(process), 128 + SIGINT);
}

static void a_log_gets_plain_lines_from_its_level_up(void **state) {
    (void)state;
    const char *log = finish_process(start_scene("plain", NULL)).err;
    assert_contains(log, "some news\nqtool: warning: a\\x1bb\n");
    assert_lacks(log, "detail");
    assert_lacks(log, "\033");
    assert_string_equal(finish_process(start_scene("quiet", NULL)).err, "qtool: warning: a\\x1bb\n");
}

static void a_terminal_gets_a_bar_and_colour_unless_declined(void **state) {
    (void)state;
    assert_contains(finish_process(start_scene("terminal", "NO_COLOR=")).out,
                    "[##########          ] sorting: 1,000/2,000 lines, ", "/s, ", " left",
                    "\r\033[Ksome news", "\033[1;33mwarning:");
    assert_contains(finish_process(start_scene("terminal", "NO_COLOR=1")).out, "qtool: warning: ");
}

int main(int argc, char **argv) {
    if (argc > 1)
        return play(argv[1]);
    const struct CMUnitTest tests[] = {
        TEST(a_signal_wakes_a_reader_and_asks_for_a_stop),
        TEST(a_second_signal_ends_the_program),
        TEST(a_log_gets_plain_lines_from_its_level_up),
        TEST(a_terminal_gets_a_bar_and_colour_unless_declined),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
