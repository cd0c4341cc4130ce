// The little of MPI that a communicator needs.
#pragma once

#include "base/error.h"

typedef struct qt_mpi qt_mpi;

qt_status qt_mpi_check_built(qt_error *err);
qt_status qt_mpi_start(qt_mpi **mpi, qt_error *err);
void qt_mpi_end(qt_mpi *mpi);
void qt_mpi_broadcast(qt_mpi *mpi, int from, void *bytes, int size);
void qt_mpi_add(qt_mpi *mpi, double *values, int count);
void qt_mpi_start_sum(qt_mpi *mpi, float *values, int count);
void qt_mpi_poll(qt_mpi *mpi);
void qt_mpi_wait(qt_mpi *mpi);
