// The driver, cuBLAS and NCCL, as tables of the functions that we call.
#pragma once

#include "base/error.h"

#include <cublas_v2.h>
#include <cuda.h>

// clang-format off
#define QT_DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel) X(cuStreamCreate) \
    X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuEventCreate) X(cuEventDestroy) \
    X(cuEventRecord) X(cuMemAlloc) X(cuMemFree) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) \
    X(cuMemcpyDtoDAsync) X(cuMemsetD8Async)

#define QT_BLAS_FUNCTIONS(X) \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasGetStatusString) \
    X(cublasGemmStridedBatchedEx)
// clang-format on

#define QT_FUNCTION_POINTER(name) __typeof__(name) *(name);

typedef struct qt_cuda_libraries {
    QT_DRIVER_FUNCTIONS(QT_FUNCTION_POINTER)
    QT_BLAS_FUNCTIONS(QT_FUNCTION_POINTER)
} qt_cuda_libraries;

// Valid once qt_cuda_count has succeeded.
extern qt_cuda_libraries qt_nvidia;

// The library by its name, or else from the toolkit that the build used. NULL if it is in neither place.
void *qt_cuda_library(const char *name);
