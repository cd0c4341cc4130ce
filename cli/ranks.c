#include "cli/ranks.h"

#include "base/cores.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "cli/output/reporter.h"
#include "kernels/ranks/mpi.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SECONDS_FOR_RANK_0 = 3 };

// Open MPI binds each of one or two ranks to a core, unless it is told otherwise.
static void notice_binding(const qt_request *request) {
    long share = sysconf(_SC_NPROCESSORS_ONLN) / request->ranks.local_size;
    int usable = qt_allowed_cores();
    bool wants_more = request->common.threads ? request->common.threads > usable : share > usable;
    if (getenv("OMPI_COMM_WORLD_SIZE") && wants_more && !request->ranks.rank)
        qt_report(
            request->reporter, QT_LEVEL_NOTICE,
            "under mpirun this process may use %d of the machine's %ld processors; mpirun --bind-to none "
            "lifts its binding",
            usable, sysconf(_SC_NPROCESSORS_ONLN));
}

qt_status cli_join_ranks(qt_request *request, qt_error *err) {
    request->ranks = qt_comm_of_this_process();
    qt_communicator *comm = &request->ranks;
    notice_binding(request);
    if (comm->size == 1)
        return QT_OK;
    QT_TRY(qt_comm_join(comm, err));
    request->comm = comm;
    if (!request->common.threads)
        request->common.threads =
            (int)qt_max(1, qt_min(qt_thread_count(0), sysconf(_SC_NPROCESSORS_ONLN) / comm->local_size));
    if (!comm->rank)
        return QT_OK;
    cli_show_from_level(QT_LEVEL_WARNING + 1);
    return freopen("/dev/null", "w", stdout) ? QT_OK : QT_FAIL_ERRNO(err, "/dev/null", "open");
}

qt_status cli_start_ranks(const qt_request *request, const qt_names *command, int count, qt_error *err) {
    if (request->comm && count && count != request->comm->size)
        return QT_FAIL(err, QT_ERR_USAGE,
                       "--distributed-world-size is %d, but mpirun started %d ranks; leave it out", count,
                       request->comm->size);
    if (request->comm || count <= 1)
        return QT_OK;
    QT_TRY_AT(qt_mpi_check_built(err), err, "--distributed-world-size");
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return QT_FAIL_ERRNO(err, "/proc/self/exe", "read");
    QT_AUTO(qt_arena) scratch = {0};
    const char *ranks = qt_arena_format(&scratch, "%d", count);
    // Containers run as root, and the ranks are this same program.
    const char *const head[] = {
        "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", ranks, program};
    const char **words = NULL;
    QT_TRY(QT_NEW(&scratch, words, QT_COUNT(head) + command->count + 1, err));
    if (!ranks)
        return QT_FAIL_MEMORY(err);
    memcpy((void *)words, (const void *)head, sizeof head);
    memcpy((void *)(words + QT_COUNT(head)), (const void *)command->items, command->count * sizeof *words);
    execvp(words[0], (char *const *)words);
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "--distributed-world-size: mpirun was not found; install Open MPI (openmpi-bin), or use "
                   "--update-freq %d",
                   count);
}

void cli_leave_ranks(qt_request *request, qt_status status, qt_error *err) {
    if (status == QT_OK) {
        qt_comm_leave(&request->ranks);
        return;
    }
    int rank = qt_comm_of_this_process().rank;
    if (!rank)
        return;
    signal(SIGTERM, SIG_DFL);
    sleep(SECONDS_FOR_RANK_0);
    qt_error_locate(err, "rank %d", rank);
}
