// cuBLAS: each call is held to the documented layout, then served by OpenBLAS.
#include "base/half.h"
#include "tests/kernels/emulator/emulator.h"

#include <cblas.h>
#include <cublas_v2.h>
#include <stdlib.h>

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    static char only;
    *handle = (void *)&only;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return "an emulated error";
}

// Column-major, as it is stored.
typedef struct stored {
    const char *name;
    const void *data;
    cudaDataType type;
    int rows, columns, stride;
    long long step;
} stored;

static size_t extent(stored matrix) {
    return (size_t)(matrix.columns - 1) * (size_t)matrix.stride + (size_t)matrix.rows;
}

static void check(stored matrix, int count, bool on_tensor_cores) {
    size_t item = matrix.type == CUDA_R_32F ? 4 : 2;
    if (matrix.stride < matrix.rows)
        emulator_abort("%s has %d rows and a leading dimension of %d", matrix.name, matrix.rows,
                       matrix.stride);
    if (on_tensor_cores &&
        ((uintptr_t)matrix.data | (size_t)matrix.stride * item | (size_t)matrix.step * item) % 16)
        emulator_abort("%s is not aligned to 16 bytes, as tensor cores want", matrix.name);
    require_device_memory(matrix.name, matrix.data,
                          ((size_t)matrix.step * (size_t)(count - 1) + extent(matrix)) * item);
}

static const float *as_floats(stored matrix, int index, float *room) {
    if (matrix.type == CUDA_R_32F)
        return (const float *)matrix.data + index * matrix.step;
    const uint16_t *halves = (const uint16_t *)matrix.data + index * matrix.step;
    for (size_t i = 0; i < extent(matrix); i++)
        room[i] = matrix.type == CUDA_R_16F ? qt_f16_to_f32(halves[i]) : qt_bf16_to_f32(halves[i]);
    return room;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void *alpha,
                                          const void *A, cudaDataType Atype, int lda, long long strideA,
                                          const void *B, cudaDataType Btype, int ldb, long long strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount, cublasComputeType_t computeType,
                                          cublasGemmAlgo_t algo) {
    if (m < 1 || n < 1 || k < 1 || batchCount < 1 || Atype != Btype || Ctype != CUDA_R_32F ||
        computeType != CUBLAS_COMPUTE_32F)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    stored a = {"A", A, Atype, transa ? k : m, transa ? m : k, lda, strideA};
    stored b = {"B", B, Btype, transb ? n : k, transb ? k : n, ldb, strideB};
    check(a, batchCount, Atype != CUDA_R_32F);
    check(b, batchCount, Atype != CUDA_R_32F);
    check((stored){"C", C, Ctype, m, n, ldc, strideC}, batchCount, Atype != CUDA_R_32F);
    float *room = malloc((extent(a) + extent(b)) * sizeof *room);
    if (!room)
        return CUBLAS_STATUS_ALLOC_FAILED;
    open_device_memory();
    for (int i = 0; i < batchCount; i++)
        cblas_sgemm(CblasColMajor, transa ? CblasTrans : CblasNoTrans, transb ? CblasTrans : CblasNoTrans, m,
                    n, k, *(const float *)alpha, as_floats(a, i, room), lda,
                    as_floats(b, i, room + extent(a)), ldb, *(const float *)beta, (float *)C + i * strideC,
                    ldc);
    close_device_memory();
    free(room);
    return CUBLAS_STATUS_SUCCESS;
}
