// Open MPI, loaded on demand so that a single process runs without it.
#include "kernels/ranks/mpi.h"

#include "base/loading.h"

#include <mpi.h>
#include <stdlib.h>

#define LIBRARY "libmpi.so.40" // Open MPI 3 to 5
#define FUNCTIONS(X)   \
    X(MPI_Init_thread) \
    X(MPI_Finalize) X(MPI_Bcast) X(MPI_Allreduce) X(MPI_Iallreduce) X(MPI_Testall) X(MPI_Waitall)
#define POINTER(name) __typeof__(name) *(name);
#define LOAD(name) whole = whole && QT_LOAD_FUNCTION(library, *mpi, name);

enum { MOST_PENDING = 64 };

struct qt_mpi {
    FUNCTIONS(POINTER)
    // Open MPI's constants are the addresses of its variables.
    MPI_Comm world;
    MPI_Datatype bytes, floats, doubles;
    MPI_Op sum;
    MPI_Request pending[MOST_PENDING];
    int pending_count;
};

qt_status qt_mpi_check_built(qt_error *err) {
    (void)err;
    return QT_OK;
}

static bool load(qt_mpi *mpi, void *library) {
    bool whole = true;
    FUNCTIONS(LOAD)
    return whole && (mpi->world = dlsym(library, "ompi_mpi_comm_world")) &&
           (mpi->bytes = dlsym(library, "ompi_mpi_byte")) &&
           (mpi->floats = dlsym(library, "ompi_mpi_float")) &&
           (mpi->doubles = dlsym(library, "ompi_mpi_double")) &&
           (mpi->sum = dlsym(library, "ompi_mpi_op_sum"));
}

qt_status qt_mpi_start(qt_mpi **mpi, qt_error *err) {
    qt_mpi loaded = {0};
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL); // its plug-ins need its symbols
    if (!library || !load(&loaded, library))
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "Open MPI's " LIBRARY " cannot be loaded; put its folder on LD_LIBRARY_PATH");
    int granted = 0;
    if (loaded.MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted) != MPI_SUCCESS)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED, "Open MPI did not start; try mpirun on another program");
    *mpi = malloc(sizeof loaded);
    if (!*mpi)
        return QT_FAIL_MEMORY(err);
    **mpi = loaded;
    return QT_OK;
}

void qt_mpi_end(qt_mpi *mpi) {
    mpi->MPI_Finalize();
    free(mpi);
}

void qt_mpi_broadcast(qt_mpi *mpi, int from, void *bytes, int size) {
    mpi->MPI_Bcast(bytes, size, mpi->bytes, from, mpi->world);
}

void qt_mpi_add(qt_mpi *mpi, double *values, int count) {
    mpi->MPI_Allreduce(MPI_IN_PLACE, values, count, mpi->doubles, mpi->sum, mpi->world);
}

void qt_mpi_start_sum(qt_mpi *mpi, float *values, int count) {
    if (mpi->pending_count == MOST_PENDING)
        qt_mpi_wait(mpi);
    mpi->MPI_Iallreduce(MPI_IN_PLACE, values, count, mpi->floats, mpi->sum, mpi->world,
                        &mpi->pending[mpi->pending_count++]);
}

void qt_mpi_poll(qt_mpi *mpi) {
    int done = 0;
    if (mpi->pending_count)
        mpi->MPI_Testall(mpi->pending_count, mpi->pending, &done, MPI_STATUSES_IGNORE);
    if (done)
        mpi->pending_count = 0;
}

void qt_mpi_wait(qt_mpi *mpi) {
    mpi->MPI_Waitall(mpi->pending_count, mpi->pending, MPI_STATUSES_IGNORE);
    mpi->pending_count = 0;
}
