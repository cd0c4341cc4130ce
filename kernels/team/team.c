#include "kernels/team/team.h"

#include "base/numbers.h"
#include "kernels/cuda/cuda.h"
#include "kernels/team/mpi.h"

#include <stdlib.h>

enum { STAGED_FLOATS = 1 << 15 };

static int variable(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)qt_max(otherwise, qt_min(strtol(text, NULL, 10), INT32_MAX)) : otherwise;
}

qt_team qt_team_of_this_process(void) {
    return (qt_team){.rank = variable("OMPI_COMM_WORLD_RANK", 0),
                     .size = variable("OMPI_COMM_WORLD_SIZE", 1),
                     .local_rank = variable("OMPI_COMM_WORLD_LOCAL_RANK", 0),
                     .local_size = variable("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
}

qt_status qt_team_join(qt_team *team, qt_error *err) {
    return qt_mpi_start(&team->mpi, err);
}

void qt_team_leave(qt_team *team) {
    if (team->mpi)
        qt_mpi_end(team->mpi);
    team->mpi = NULL;
}

void qt_team_share(qt_team *team, void *bytes, size_t size) {
    if (team)
        qt_mpi_broadcast(team->mpi, bytes, (int)size);
}

void qt_team_add(qt_team *team, double *values, int count) {
    if (team)
        qt_mpi_add(team->mpi, values, count);
}

bool qt_team_any(qt_team *team, bool mine) {
    double count = mine;
    qt_team_add(team, &count, 1);
    return count > 0;
}

// NCCL needs a card for each rank.
static void choose_route(qt_team *team, qt_backend *backend) {
    qt_cuda_key key = {0};
    qt_error ignored;
    int cards = 0;
    bool able = qt_cuda_name(backend) && qt_cuda_count(&cards, &ignored) == QT_OK &&
                cards >= team->local_size && qt_cuda_make_key(&key);
    team->route = qt_team_any(team, !able) ? QT_ROUTE_MPI : QT_ROUTE_NCCL;
    qt_team_share(team, &key, sizeof key);
    if (team->route == QT_ROUTE_NCCL)
        qt_cuda_join(backend, &key, team->rank, team->size);
}

static void sum_through_host(qt_team *team, qt_backend *backend, float *values, int64_t count) {
    float host[STAGED_FLOATS];
    for (int64_t first = 0; first < count; first += STAGED_FLOATS) {
        int64_t here = qt_min(STAGED_FLOATS, count - first);
        QT_RUN(backend, download, host, values + first, (size_t)here * sizeof *host);
        qt_mpi_start_sum(team->mpi, host, (int)here);
        qt_mpi_wait(team->mpi);
        QT_RUN(backend, upload, values + first, host, (size_t)here * sizeof *host);
    }
}

void qt_team_start_sum(qt_team *team, qt_backend *backend, float *values, int64_t count) {
    if (team->route == QT_ROUTE_UNDECIDED)
        choose_route(team, backend);
    if (team->route == QT_ROUTE_NCCL)
        qt_cuda_start_sum(backend, values, count);
    else if (backend->kernels->host_memory)
        qt_mpi_start_sum(team->mpi, values, (int)count);
    else
        sum_through_host(team, backend, values, count);
}

void qt_team_poll(qt_team *team) {
    qt_mpi_poll(team->mpi);
}

void qt_team_finish_sums(qt_team *team, qt_backend *backend) {
    if (team->route == QT_ROUTE_NCCL)
        qt_cuda_finish_sums(backend);
    else
        qt_mpi_wait(team->mpi);
}
