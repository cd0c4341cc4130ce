// The processor's table, with its heavy entries sent to a GPU. The search for codes works on it, since it
// alternates its products with steps that are serial.
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/gpu.h"
#include "kernels/reference/reference.h"

#include <stdlib.h>

// Less work than this is done before the bus has carried it.
enum { LEAST_PRODUCTS_PER_FLOAT = 32, LEAST_COMPARISONS = 1 << 20, LEAST_RINGS = 32 };

typedef struct staging {
    qt_kernels table;
    const qt_kernels *host;
    qt_backend gpu;
} staging;

static qt_status check(const qt_backend *backend, qt_error *err) {
    return qt_backend_check(&((const staging *)backend->device)->gpu, err);
}

static void close_staging(qt_backend *backend) {
    qt_backend_release(&((staging *)backend->device)->gpu);
    free(backend->device);
}

// All arrays have items of four bytes.
static void *send(staging *s, qt_frame *frame, const void *host, int64_t count) {
    void *copy = host ? qt_frame_floats(frame, count) : NULL;
    if (copy)
        QT_RUN(&s->gpu, upload, copy, host, (size_t)count * sizeof(float));
    return copy;
}

static void fetch(staging *s, void *host, const void *copy, int64_t count) {
    if (host)
        QT_RUN(&s->gpu, download, host, copy, (size_t)count * sizeof(float));
}

static void gemm(qt_backend *backend, const qt_gemm *given) {
    staging *s = backend->device;
    qt_gemm g = *given;
    g.b = g.packed_b ? qt_transposed(g.packed_b, g.k) : g.b;
    g.packed_b = NULL;
    int64_t c_floats = qt_matrix_extent(qt_rows(g.c, g.c_stride), g.m, g.n);
    int64_t moved = qt_matrix_extent(g.a, g.m, g.k) + qt_matrix_extent(g.b, g.k, g.n) + 2 * c_floats;
    bool has_halves = g.a.type != QT_FLOAT32 || g.b.type != QT_FLOAT32;
    if (has_halves || !g.m || !g.n || g.m * g.n * g.k < LEAST_PRODUCTS_PER_FLOAT * moved) {
        s->host->gemm(backend, &g);
        return;
    }
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(&s->gpu));
    g.a.data = send(s, &frame, g.a.data, qt_matrix_extent(g.a, g.m, g.k));
    g.b.data = send(s, &frame, g.b.data, qt_matrix_extent(g.b, g.k, g.n));
    g.bias = send(s, &frame, g.bias, g.n);
    g.c = g.accumulate || g.c_stride != g.n ? send(s, &frame, g.c, c_floats)
                                            : qt_frame_floats(&frame, c_floats);
    g.epilogue = NULL;
    QT_RUN(&s->gpu, gemm, &g);
    fetch(s, given->c, g.c, c_floats);
    if (given->epilogue)
        s->host->activation(backend, given->epilogue);
}

static void pack(qt_backend *backend, qt_matrix b, int64_t k, int64_t n, void *packed) {
    qt_reference_pack(backend, qt_flipped(b), n, k, packed);
}

// The processor's LSTM wants its own packed form of the [k, n] matrix.
static void run_lstm(qt_backend *backend, qt_lstm lstm, int64_t k, int64_t n,
                     void (*kernel)(qt_backend *, const qt_lstm *)) {
    const qt_kernels *host = ((staging *)backend->device)->host;
    void *packed = host->allocate(backend, host->packed_bytes(k, n));
    backend->out_of_memory |= !packed;
    if (!packed)
        return;
    host->pack(backend, qt_transposed(lstm.packed, k), k, n, packed);
    lstm.packed = packed;
    const qt_kernels *staged = backend->kernels;
    backend->kernels = host;
    kernel(backend, &lstm);
    backend->kernels = staged;
    host->deallocate(backend, packed);
}

static void lstm_forward(qt_backend *backend, const qt_lstm *lstm) {
    run_lstm(backend, *lstm, lstm->hidden, QT_GATES * lstm->hidden, ((staging *)backend->device)->host->lstm);
}

static void lstm_backward(qt_backend *backend, const qt_lstm *lstm) {
    run_lstm(backend, *lstm, QT_GATES * lstm->hidden, lstm->hidden,
             ((staging *)backend->device)->host->lstm_backward);
}

static void nearest(qt_backend *backend, const qt_nearest *given) {
    staging *s = backend->device;
    if (given->count * given->centroid_count < LEAST_COMPARISONS) {
        s->host->nearest(backend, given);
        return;
    }
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(&s->gpu));
    qt_nearest search = *given;
    search.points = send(s, &frame, given->points, given->count * given->dimensions);
    search.centroids = send(s, &frame, given->centroids, given->centroid_count * given->dimensions);
    search.codes = qt_frame_take(&frame, given->count, sizeof *search.codes);
    search.distances = qt_frame_floats(&frame, given->count);
    QT_RUN(&s->gpu, nearest, &search);
    fetch(s, given->codes, search.codes, given->count);
    fetch(s, given->distances, search.distances, given->count);
}

static void viterbi(qt_backend *backend, const qt_viterbi *given) {
    staging *s = backend->device;
    if (given->rings < LEAST_RINGS) {
        s->host->viterbi(backend, given);
        return;
    }
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(&s->gpu));
    int64_t count = given->offsets[given->rings];
    qt_viterbi search = *given;
    search.offsets = send(s, &frame, given->offsets, given->rings + 1);
    search.weights = send(s, &frame, given->weights, count * (int64_t)(sizeof *given->weights / 4));
    search.codes = send(s, &frame, given->codes, given->code_count * (int64_t)(sizeof *given->codes / 4));
    search.windows = send(s, &frame, given->windows, count);
    QT_RUN(&s->gpu, viterbi, &search);
    fetch(s, given->windows, search.windows, count);
}

qt_status qt_cuda_open_staged(qt_backend *backend, int index, qt_error *err) {
    staging *s = malloc(sizeof *s);
    if (!s)
        return QT_FAIL_MEMORY(err);
    *s = (staging){*backend->kernels, backend->kernels, *backend};
    s->table.name = "staged";
    s->table.check = check;
    s->table.close = close_staging;
    s->table.gemm = gemm;
    s->table.linear_backward = qt_linear_backward_in_steps;
    s->table.packed_bytes = qt_reference_packed_bytes;
    s->table.pack = pack;
    s->table.lstm = lstm_forward;
    s->table.lstm_backward = lstm_backward;
    s->table.nearest = nearest;
    s->table.viterbi = viterbi;
    backend->kernels = &s->table;
    backend->device = s;
    return qt_cuda_open(&s->gpu, index, err);
}

qt_backend *qt_cuda_unstaged(qt_backend *backend) {
    return backend->kernels->close == close_staging ? &((staging *)backend->device)->gpu : backend;
}
