// NCCL, by the MPI that the program has loaded. It includes the real header, so it checks our copy of it.
#include "tests/kernels/emulator/emulator.h"

#if __has_include(<nccl.h>)
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int (*all_reduce)(const void *from, void *to, int count, void *type, void *operation, void *world);

static void add_across_ranks(void *values, int count) {
    *(void **)&all_reduce = dlsym(RTLD_DEFAULT, "MPI_Allreduce");
    const void *in_place = (const void *)1;
    all_reduce(in_place, values, count, dlsym(RTLD_DEFAULT, "ompi_mpi_float"),
               dlsym(RTLD_DEFAULT, "ompi_mpi_op_sum"), dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world"));
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    memset(uniqueId, getpid() % 100 + 1, sizeof *uniqueId);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    float last = commId.internal[sizeof commId.internal - 1];
    float sum = last;
    add_across_ranks(&sum, 1);
    *comm = (void *)&all_reduce;
    fputs("emulator: joined by NCCL\n", stderr);
    return rank < nranks && last > 0 && sum == last * (float)nranks ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    if (sendbuff != recvbuff || datatype != ncclFloat32 || op != ncclSum)
        return ncclInvalidArgument;
    require_device_memory("a sum", recvbuff, count * sizeof(float));
    open_device_memory();
    add_across_ranks(recvbuff, (int)count);
    close_device_memory();
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return "an emulated error";
}
#endif
