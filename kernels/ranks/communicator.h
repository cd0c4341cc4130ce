// The processes that mpirun started for one job. A NULL communicator is a process by itself. Every rank must
// make the same calls in the same order; if one dies, mpirun ends the rest.
#pragma once

#include "kernels/kernels.h"

typedef struct qt_communicator {
    int rank, size;
    int local_rank, local_size;                                     // on this machine
    enum { QT_ROUTE_UNDECIDED, QT_ROUTE_MPI, QT_ROUTE_NCCL } route; // of sums in back-end memory
    struct qt_mpi *mpi;
} qt_communicator;

// From mpirun's variables. The size is 1 without them.
qt_communicator qt_comm_of_this_process(void);
qt_status qt_comm_join(qt_communicator *comm, qt_error *err);
// Waits for the others, so a rank that has failed must exit without it.
void qt_comm_leave(qt_communicator *comm);

static inline int qt_comm_size(const qt_communicator *comm) {
    return comm ? comm->size : 1;
}

static inline int qt_comm_rank(const qt_communicator *comm) {
    return comm ? comm->rank : 0;
}

// In host memory: rank 0's bytes go to all, and all get the sums.
void qt_comm_broadcast(qt_communicator *comm, void *bytes, size_t size);
void qt_comm_broadcast_from(qt_communicator *comm, int rank, void *bytes, size_t size);
void qt_comm_sum(qt_communicator *comm, double *values, int count);
bool qt_comm_any(qt_communicator *comm, bool mine);

// In back-end memory, and in the background until they are finished. Polling helps them along.
void qt_comm_start_sum(qt_communicator *comm, qt_backend *backend, float *values, int64_t count);
void qt_comm_poll(qt_communicator *comm);
void qt_comm_finish_sums(qt_communicator *comm, qt_backend *backend);
// The same at once, for any count.
void qt_comm_sum_floats(qt_communicator *comm, qt_backend *backend, float *values, int64_t count);
