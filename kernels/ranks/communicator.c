// Sums across ranks: by NCCL where each has a GPU of its own, and else by MPI.
#include "kernels/ranks/communicator.h"

#include "base/numbers.h"
#include "kernels/cuda/cuda.h"
#include "kernels/ranks/mpi.h"

#include <stdlib.h>

enum { STAGED_FLOATS = 1 << 15, MESSAGE_BYTES = 16 << 20 };

static int variable(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)qt_max(otherwise, qt_min(strtol(text, NULL, 10), INT32_MAX)) : otherwise;
}

qt_communicator qt_comm_of_this_process(void) {
    return (qt_communicator){.rank = variable("OMPI_COMM_WORLD_RANK", 0),
                             .size = variable("OMPI_COMM_WORLD_SIZE", 1),
                             .local_rank = variable("OMPI_COMM_WORLD_LOCAL_RANK", 0),
                             .local_size = variable("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
}

qt_status qt_comm_join(qt_communicator *comm, qt_error *err) {
    return qt_mpi_start(&comm->mpi, err);
}

void qt_comm_leave(qt_communicator *comm) {
    if (comm->mpi)
        qt_mpi_end(comm->mpi);
    comm->mpi = NULL;
}

void qt_comm_broadcast_from(qt_communicator *comm, int rank, void *bytes, size_t size) {
    for (size_t done = 0; comm && done < size; done += MESSAGE_BYTES)
        qt_mpi_broadcast(comm->mpi, rank, (char *)bytes + done,
                         (int)qt_min(MESSAGE_BYTES, (int64_t)(size - done)));
}

void qt_comm_broadcast(qt_communicator *comm, void *bytes, size_t size) {
    qt_comm_broadcast_from(comm, 0, bytes, size);
}

void qt_comm_sum(qt_communicator *comm, double *values, int count) {
    if (comm)
        qt_mpi_add(comm->mpi, values, count);
}

bool qt_comm_any(qt_communicator *comm, bool mine) {
    double count = mine ? 1 : 0;
    qt_comm_sum(comm, &count, 1);
    return count > 0;
}

// NCCL needs a GPU for each rank.
static void choose_route(qt_communicator *comm, qt_backend *backend) {
    qt_cuda_key key = {0};
    qt_error ignored;
    int gpus = 0;
    bool able = qt_cuda_name(backend) && qt_cuda_count(&gpus, &ignored) == QT_OK &&
                gpus >= comm->local_size && qt_cuda_make_key(&key);
    comm->route = qt_comm_any(comm, !able) ? QT_ROUTE_MPI : QT_ROUTE_NCCL;
    qt_comm_broadcast(comm, &key, sizeof key);
    if (comm->route == QT_ROUTE_NCCL)
        qt_cuda_join(backend, &key, comm->rank, comm->size);
}

static void sum_through_host(qt_communicator *comm, qt_backend *backend, float *values, int64_t count) {
    float host[STAGED_FLOATS];
    for (int64_t first = 0; first < count; first += STAGED_FLOATS) {
        int64_t here = qt_min(STAGED_FLOATS, count - first);
        QT_RUN(backend, download, host, values + first, (size_t)here * sizeof *host);
        qt_mpi_start_sum(comm->mpi, host, (int)here);
        qt_mpi_wait(comm->mpi);
        QT_RUN(backend, upload, values + first, host, (size_t)here * sizeof *host);
    }
}

void qt_comm_start_sum(qt_communicator *comm, qt_backend *backend, float *values, int64_t count) {
    if (comm->route == QT_ROUTE_UNDECIDED)
        choose_route(comm, backend);
    if (comm->route == QT_ROUTE_NCCL)
        qt_cuda_start_sum(backend, values, count);
    else if (backend->kernels->host_memory)
        qt_mpi_start_sum(comm->mpi, values, (int)count);
    else
        sum_through_host(comm, backend, values, count);
}

void qt_comm_poll(qt_communicator *comm) {
    qt_mpi_poll(comm->mpi);
}

void qt_comm_finish_sums(qt_communicator *comm, qt_backend *backend) {
    if (comm->route == QT_ROUTE_NCCL)
        qt_cuda_finish_sums(backend);
    else
        qt_mpi_wait(comm->mpi);
}

void qt_comm_sum_floats(qt_communicator *comm, qt_backend *backend, float *values, int64_t count) {
    const int64_t most = MESSAGE_BYTES / sizeof(float);
    for (int64_t first = 0; comm && first < count; first += most) {
        qt_comm_start_sum(comm, backend, values + first, qt_min(most, count - first));
        qt_comm_finish_sums(comm, backend);
    }
}
