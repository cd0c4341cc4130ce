#include "cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

// timeout(1) signals both its child and its group, and that must count as one request.
enum { SAME_REQUEST_MS = 250 };

static atomic_llong first_request_ms; // 0 until there is one

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1 + now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

// A read of standard input that the signal broke into starts again, and now finds the end.
static void end_standard_input(void) {
    int nothing = open("/dev/null", O_RDONLY);
    if (nothing > STDIN_FILENO) {
        dup2(nothing, STDIN_FILENO);
        close(nothing);
    }
}

static void request_stop(int signal_number) {
    int interrupted_errno = errno;
    long long first = 0;
    if (atomic_compare_exchange_strong(&first_request_ms, &first, now_ms())) {
        end_standard_input();
    } else if (now_ms() - first > SAME_REQUEST_MS) {
        signal(signal_number, SIG_DFL);
        raise(signal_number);
    }
    errno = interrupted_errno;
}

void cli_handle_signals(void) {
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGXFSZ, SIG_IGN); // a file size limit becomes an ordinary write error
}

bool cli_stop_was_requested(void) {
    return first_request_ms != 0;
}
