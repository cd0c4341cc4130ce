// Sums across cards. NCCL is optional even to build, so the little that we use of nccl.h is declared here.
#include "base/loading.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/cuda.h"

enum { NCCL_FLOAT32 = 7, NCCL_SUM = 0 };

static struct {
    int (*ncclGetUniqueId)(qt_cuda_key *);
    int (*ncclCommInitRank)(void **communicator, int ranks, qt_cuda_key, int rank);
    int (*ncclAllReduce)(const void *from, void *to, size_t count, int type, int operation,
                         void *communicator, CUstream);
    int (*ncclCommAbort)(void *communicator);
    const char *(*ncclGetErrorString)(int);
} nccl;

bool qt_cuda_make_key(qt_cuda_key *key) {
    void *library = qt_cuda_library("libnccl.so.2");
    return library && QT_LOAD_FUNCTION(library, nccl, ncclGetUniqueId) &&
           QT_LOAD_FUNCTION(library, nccl, ncclCommInitRank) &&
           QT_LOAD_FUNCTION(library, nccl, ncclAllReduce) && QT_LOAD_FUNCTION(library, nccl, ncclCommAbort) &&
           QT_LOAD_FUNCTION(library, nccl, ncclGetErrorString) && nccl.ncclGetUniqueId(key) == 0;
}

static void note(qt_card *card, const char *call, int result) {
    if (result)
        qt_card_fail(card, call, nccl.ncclGetErrorString(result));
}

void qt_cuda_join(qt_backend *backend, const qt_cuda_key *key, int rank, int ranks) {
    qt_card *card = qt_card_of(backend);
    if (card->communicator)
        return;
    if (QT_DRIVE(card, cuStreamCreate, &card->sum_stream, CU_STREAM_NON_BLOCKING) &&
        QT_DRIVE(card, cuEventCreate, &card->handover, CU_EVENT_DISABLE_TIMING))
        note(card, "ncclCommInitRank", nccl.ncclCommInitRank(&card->communicator, ranks, *key, rank));
}

static bool hand_over(qt_card *card, CUstream from, CUstream to) {
    return QT_DRIVE(card, cuEventRecord, card->handover, from) &&
           QT_DRIVE(card, cuStreamWaitEvent, to, card->handover, 0);
}

void qt_cuda_start_sum(qt_backend *backend, float *values, int64_t count) {
    qt_card *card = qt_card_of(backend);
    if (hand_over(card, card->stream, card->sum_stream))
        note(card, "ncclAllReduce",
             nccl.ncclAllReduce(values, values, (size_t)count, NCCL_FLOAT32, NCCL_SUM, card->communicator,
                                card->sum_stream));
}

void qt_cuda_finish_sums(qt_backend *backend) {
    qt_card *card = qt_card_of(backend);
    hand_over(card, card->sum_stream, card->stream);
}

// Unlike an orderly end, this does not wait for ranks that may be gone.
void qt_card_leave_team(qt_card *card) {
    if (card->communicator)
        nccl.ncclCommAbort(card->communicator);
    if (card->handover)
        qt_nvidia.cuEventDestroy(card->handover);
    if (card->sum_stream)
        qt_nvidia.cuStreamDestroy(card->sum_stream);
}
