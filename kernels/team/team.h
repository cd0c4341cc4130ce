// The processes that mpirun started for one job. A NULL team is a process by itself. Every rank must make the
// same calls in the same order; if one dies, mpirun ends the rest.
#pragma once

#include "kernels/kernels.h"

typedef struct qt_team {
    int rank, size;
    int local_rank, local_size;                                     // on this machine
    enum { QT_ROUTE_UNDECIDED, QT_ROUTE_MPI, QT_ROUTE_NCCL } route; // of sums in back-end memory
    struct qt_mpi *mpi;
} qt_team;

// From mpirun's variables. The size is 1 without them.
qt_team qt_team_of_this_process(void);
qt_status qt_team_join(qt_team *team, qt_error *err);
// Waits for the others, so a rank that has failed must exit without it.
void qt_team_leave(qt_team *team);

static inline int qt_team_size(const qt_team *team) {
    return team ? team->size : 1;
}

static inline int qt_team_rank(const qt_team *team) {
    return team ? team->rank : 0;
}

// In host memory: rank 0's bytes go to all, and all get the sums.
void qt_team_share(qt_team *team, void *bytes, size_t size);
void qt_team_add(qt_team *team, double *values, int count);
bool qt_team_any(qt_team *team, bool mine);

// In back-end memory, and in the background until they are finished. Polling helps them along.
void qt_team_start_sum(qt_team *team, qt_backend *backend, float *values, int64_t count);
void qt_team_poll(qt_team *team);
void qt_team_finish_sums(qt_team *team, qt_backend *backend);
