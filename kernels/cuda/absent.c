// Stands in for this folder in a build without the CUDA toolkit.
#include "kernels/cuda/cuda.h"

bool qt_cuda_is_built(void) {
    return false;
}

qt_status qt_cuda_count(int *count, qt_error *err) {
    *count = 0;
    return QT_FAIL(err, QT_ERR_UNSUPPORTED, "this build has no CUDA kernels");
}

qt_status qt_cuda_open(qt_backend *backend, int index, qt_error *err) {
    (void)backend;
    return qt_cuda_count(&index, err);
}

qt_status qt_cuda_open_staged(qt_backend *backend, int index, qt_error *err) {
    return qt_cuda_open(backend, index, err);
}

qt_backend *qt_cuda_unstaged(qt_backend *backend) {
    return backend;
}

const char *qt_cuda_name(qt_backend *backend) {
    (void)backend;
    return NULL;
}

bool qt_cuda_make_key(qt_cuda_key *key) {
    (void)key;
    return false;
}

void qt_cuda_join(qt_backend *backend, const qt_cuda_key *key, int rank, int ranks) {
    (void)backend, (void)key, (void)rank, (void)ranks;
}

void qt_cuda_start_sum(qt_backend *backend, float *values, int64_t count) {
    (void)backend, (void)values, (void)count;
}

void qt_cuda_finish_sums(qt_backend *backend) {
    (void)backend;
}
