// Stands in for mpi.c in a build without MPI. No communicator can form, so only the first two
// functions are ever called.
#include "kernels/ranks/mpi.h"

qt_status qt_mpi_check_built(qt_error *err) {
    return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                   "this build has no MPI; install Open MPI (libopenmpi-dev) and build again, or run one "
                   "process with --update-freq");
}

qt_status qt_mpi_start(qt_mpi **mpi, qt_error *err) {
    *mpi = NULL;
    return qt_mpi_check_built(err);
}

void qt_mpi_end(qt_mpi *mpi) {
    (void)mpi;
}

void qt_mpi_broadcast(qt_mpi *mpi, int from, void *bytes, int size) {
    (void)from;
    (void)mpi, (void)bytes, (void)size;
}

void qt_mpi_add(qt_mpi *mpi, double *values, int count) {
    (void)mpi, (void)values, (void)count;
}

void qt_mpi_start_sum(qt_mpi *mpi, float *values, int count) {
    (void)mpi, (void)values, (void)count;
}

void qt_mpi_poll(qt_mpi *mpi) {
    (void)mpi;
}

void qt_mpi_wait(qt_mpi *mpi) {
    (void)mpi;
}
