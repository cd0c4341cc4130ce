// Products by OpenBLAS.
#include "base/numbers.h"
#include "base/threads.h"
#include "kernels/host.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>

enum { BLOCK_ROWS = 256, BLOCK_COLUMNS = 512 };

// OpenBLAS is loaded on demand. Linked, it would cost every command 7 ms, more than all of `inspect`.
static struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(openblas_get_num_threads) *get_threads;
    __typeof__(openblas_set_num_threads) *set_threads;
    // Only where it was built on OpenMP, which keeps a count for each calling thread.
    int (*get_openmp_threads)(void);
    void (*set_openmp_threads)(int);
} blas;

static const char *const places[] = {
#ifdef QT_OPENBLAS_STUB
    "$ORIGIN/" QT_OPENBLAS_STUB, // see cmake/wheel.cmake
#endif
    "libopenblas.so.0",
    QT_OPENBLAS_FOLDER "/libopenblas.so.0",
};

// OpenBLAS has locks of its own, which a forked child must not find taken. So a fork waits for its callers.
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void before_fork(void) {
    pthread_rwlock_wrlock(&in_use);
}

static void after_fork_in_parent(void) {
    pthread_rwlock_unlock(&in_use);
}

static void after_fork_in_child(void) {
    in_use = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void load(void) {
    void *library = NULL;
    for (size_t i = 0; i < QT_COUNT(places) && !library; i++)
        library = dlopen(places[i], RTLD_LAZY);
    if (!library)
        return;
    *(void **)&blas.sgemm = dlsym(library, "cblas_sgemm");
    *(void **)&blas.get_threads = dlsym(library, "openblas_get_num_threads");
    *(void **)&blas.set_threads = dlsym(library, "openblas_set_num_threads");
    *(void **)&blas.get_openmp_threads = dlsym(library, "omp_get_max_threads");
    *(void **)&blas.set_openmp_threads = dlsym(library, "omp_set_num_threads");
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

bool qt_blas_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return blas.sgemm && blas.get_threads && blas.set_threads;
}

// OpenBLAS has one thread count for the whole process. The first caller saves it, and the last puts it back.
static pthread_mutex_t count_lock = PTHREAD_MUTEX_INITIALIZER;
static int callers, hosts_count;

// Each thread enters for itself, and keeps OpenBLAS's own threads from fighting ours for the cores. Returns
// its OpenMP count, for leave().
static int enter(void) {
    int openmp_count = blas.get_openmp_threads ? blas.get_openmp_threads() : 0;
    pthread_rwlock_rdlock(&in_use);
    pthread_mutex_lock(&count_lock);
    if (callers++ == 0)
        hosts_count = blas.get_threads();
    blas.set_threads(1);
    pthread_mutex_unlock(&count_lock);
    if (openmp_count)
        blas.set_openmp_threads(1);
    return openmp_count;
}

static void leave(int openmp_count) {
    pthread_mutex_lock(&count_lock);
    if (--callers == 0)
        blas.set_threads(hosts_count);
    pthread_mutex_unlock(&count_lock);
    pthread_rwlock_unlock(&in_use);
    if (openmp_count)
        blas.set_openmp_threads(openmp_count);
}

typedef struct blas_operand {
    enum CBLAS_TRANSPOSE transpose;
    int stride;
} blas_operand;

// Where both strides are 1 the matrix is a vector, and BLAS wants the reading whose stride spans a row.
static blas_operand describe(qt_matrix matrix, int64_t columns) {
    if (matrix.column_stride == 1 && matrix.row_stride >= columns)
        return (blas_operand){CblasNoTrans, (int)matrix.row_stride};
    return (blas_operand){CblasTrans, (int)matrix.column_stride};
}

static void multiply_block(void *context, int64_t block, int thread) {
    (void)thread;
    const qt_gemm *gemm = context;
    int64_t row = block / qt_ceil_div(gemm->n, BLOCK_COLUMNS) * BLOCK_ROWS;
    int64_t column = block % qt_ceil_div(gemm->n, BLOCK_COLUMNS) * BLOCK_COLUMNS;
    int64_t rows = qt_min(BLOCK_ROWS, gemm->m - row);
    int64_t columns = qt_min(BLOCK_COLUMNS, gemm->n - column);
    qt_matrix b = gemm->packed_b ? qt_rows(gemm->packed_b, gemm->n) : gemm->b;
    blas_operand left = describe(gemm->a, gemm->k);
    blas_operand right = describe(b, gemm->n);
    float *c = gemm->c + row * gemm->c_stride + column;
    int before = enter();
    blas.sgemm(CblasRowMajor, left.transpose, right.transpose, (int)rows, (int)columns, (int)gemm->k, 1,
               qt_corner(gemm->a, row, 0).data, left.stride, qt_corner(b, 0, column).data, right.stride,
               gemm->accumulate ? 1 : 0, c, (int)gemm->c_stride);
    leave(before);
    for (int64_t i = 0; i < rows && (gemm->bias || gemm->relu); i++)
        for (int64_t j = 0; j < columns; j++) {
            float value = c[i * gemm->c_stride + j] + (gemm->bias ? gemm->bias[column + j] : 0);
            c[i * gemm->c_stride + j] = gemm->relu && value < 0 ? 0 : value;
        }
}

void qt_blas_gemm(qt_backend *backend, const qt_gemm *gemm) {
    int64_t blocks = qt_ceil_div(gemm->m, BLOCK_ROWS) * qt_ceil_div(gemm->n, BLOCK_COLUMNS);
    qt_parallel(backend->threads, blocks, multiply_block, (void *)gemm);
}
