// Single weights that stay in their codes, for a program that runs the rest of the model itself.
#include "api/call.h"
#include "base/host_threads.h"
#include "base/numbers.h"
#include "base/threads.h"
#include "ckpt/coded.h"

#include <pthread.h>
#include <stdlib.h>

struct qtool_matrix {
    qt_coded codes;
    const qt_kernels *kernels;
    qtool_pool *pool;
};

static qt_status load_matrix(const qtool_checkpoint *checkpoint, const char *name, int transposed,
                             int activation_bits, qtool_pool *pool, qtool_matrix **matrix, qt_error *err) {
    QT_REQUIRE(matrix);
    *matrix = NULL;
    qt_tensor *tensor = NULL;
    QT_TRY(qt_find_owner(checkpoint, name, &tensor, err));
    if (activation_bits != 8 && activation_bits != 16)
        return QT_FAIL(err, QT_ERR_USAGE, "activations have 8 or 16 bits, not %d", activation_bits);
    const qt_kernels *kernels = NULL;
    QT_TRY(qt_kernels_choose(&kernels, err));
    QT_AUTO(qt_coded) codes = {0};
    if (tensor->shape.rank == 2 && qt_tensor_elements(tensor))
        QT_TRY(qt_tensor_read_coded(tensor, &(qt_coding){transposed != 0, activation_bits == 8, 1}, &codes,
                                    err));
    if (!codes.kind)
        return QT_FAIL(err, QT_ERR_UNSUPPORTED,
                       "%s: the kernels have no layout for it with its inputs along axis %d; decode it with "
                       "qtool_read_floats",
                       name, !transposed);
    *matrix = malloc(sizeof **matrix);
    if (!*matrix)
        return QT_FAIL_MEMORY(err);
    **matrix = (qtool_matrix){codes, kernels, pool};
    codes = (qt_coded){0};
    return QT_OK;
}

qtool_status qtool_load_matrix(const qtool_checkpoint *checkpoint, const char *name, int transposed,
                               int activation_bits, qtool_pool *pool, qtool_matrix **matrix,
                               qtool_report *report) {
    QT_PUBLIC_CALL(report, load_matrix(checkpoint, name, transposed, activation_bits, pool, matrix, err));
}

void qtool_close_matrix(qtool_matrix *matrix) {
    if (matrix)
        qt_coded_release(&matrix->codes);
    free(matrix);
}

size_t qtool_matrix_bytes(const qtool_matrix *matrix) {
    return matrix ? matrix->codes.bytes : 0;
}

// Each calling thread keeps one back end, and with it one work space, for all matrices.
static pthread_key_t backend_key;
static bool has_backend_key;

static void drop_backend(void *backend) {
    qt_backend_release(backend);
    free(backend);
}

static void make_backend_key(void) {
    has_backend_key = pthread_key_create(&backend_key, drop_backend) == 0;
}

// NULL when memory runs out.
static qt_backend *begin(const qtool_matrix *matrix, int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_backend_key);
    if (!has_backend_key)
        return NULL;
    qt_backend *backend = pthread_getspecific(backend_key);
    if (!backend) {
        backend = calloc(1, sizeof *backend);
        if (!backend || pthread_setspecific(backend_key, backend) != 0) {
            free(backend);
            return NULL;
        }
    }
    backend->kernels = matrix->kernels;
    backend->threads = (int)qt_min(threads, QT_MAX_THREADS);
    backend->out_of_memory = false;
    qt_use_host_pool(matrix->pool);
    return backend;
}

static qtool_status end(const qt_backend *backend) {
    qt_use_host_pool(NULL);
    return backend->out_of_memory ? QTOOL_MEMORY : QTOOL_OK;
}

qtool_status qtool_multiply(const qtool_matrix *matrix, const float *x, int64_t count, const float *bias,
                            float *y, int threads) {
    if (!matrix || count < 0 || threads < 1 || (count && (!x || !y)))
        return QTOOL_USAGE;
    qt_backend *backend = begin(matrix, threads);
    if (!backend)
        return QTOOL_MEMORY;
    qt_coded_product product = {count, x, 1, .activation = QT_IDENTITY};
    product.outputs[0].weights = matrix->codes;
    product.outputs[0].bias = bias;
    product.outputs[0].y = y;
    QT_RUN(backend, coded_product, &product);
    return end(backend);
}

qtool_status qtool_look_up(const qtool_matrix *matrix, const int64_t *ids, int64_t count, float *rows,
                           int threads) {
    enum { IDS_AT_A_TIME = 1024 };
    if (!matrix || count < 0 || threads < 1 || (count && (!ids || !rows)))
        return QTOOL_USAGE;
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= qt_min(matrix->codes.rows, INT32_MAX))
            return QTOOL_INPUT;
    qt_backend *backend = begin(matrix, threads);
    if (!backend)
        return QTOOL_MEMORY;
    int32_t narrow[IDS_AT_A_TIME];
    for (int64_t first = 0; first < count; first += IDS_AT_A_TIME) {
        qt_coded_lookup lookup = {matrix->codes, qt_min(IDS_AT_A_TIME, count - first), narrow, .scale = 1};
        lookup.rows = rows + first * matrix->codes.columns;
        for (int64_t i = 0; i < lookup.count; i++)
            narrow[i] = (int32_t)ids[first + i];
        QT_RUN(backend, coded_gather, &lookup);
    }
    return end(backend);
}
