// The table for a GPU: its memory, and the entries that are one launch.
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/operations.h"
#include "kernels/reference/reference.h"
#include "kernels/shared/viterbi.h"

#include <stdlib.h>
#include <string.h>

static qt_status check(const qt_backend *backend, qt_error *err) {
    const qt_gpu *gpu = backend->device;
    if (gpu->failed)
        *err = gpu->failure;
    return gpu->failure.status;
}

static void close_gpu(qt_backend *backend) {
    qt_gpu_close(qt_gpu_of(backend));
    free(backend->device);
}

static void *allocate(qt_backend *backend, size_t bytes) {
    return qt_gpu_allocate(qt_gpu_of(backend), bytes);
}

static void deallocate(qt_backend *backend, void *memory) {
    qt_gpu_deallocate(qt_gpu_of(backend), memory);
}

// The driver has copied pageable memory by the time that it returns.
static void upload(qt_backend *backend, void *to, const void *host, size_t bytes) {
    qt_gpu *gpu = qt_gpu_of(backend);
    if (bytes)
        (void)QT_DRIVE(gpu, cuMemcpyHtoDAsync, (CUdeviceptr)to, host, bytes, gpu->stream);
}

// After a failure it gives zeros, which are safe even as indices.
static void download(qt_backend *backend, void *host, const void *from, size_t bytes) {
    qt_gpu *gpu = qt_gpu_of(backend);
    if (bytes && !(QT_DRIVE(gpu, cuMemcpyDtoHAsync, host, (CUdeviceptr)from, bytes, gpu->stream) &&
                   QT_DRIVE(gpu, cuStreamSynchronize, gpu->stream)))
        memset(host, 0, bytes);
}

static void copy(qt_backend *backend, void *to, const void *from, size_t bytes) {
    qt_gpu *gpu = qt_gpu_of(backend);
    if (bytes)
        (void)QT_DRIVE(gpu, cuMemcpyDtoDAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, gpu->stream);
}

static void zero(qt_backend *backend, void *memory, size_t bytes) {
    qt_gpu_zero(qt_gpu_of(backend), memory, bytes);
}

#define ENTRY(launch, name, count)                                                \
    static void run_##name(qt_backend *backend, const qt_argument_of_##name *a) { \
        qt_gpu *gpu = qt_gpu_of(backend);                                         \
        launch(gpu, name, (count), a);                                            \
    }

// clang-format off
ENTRY(QT_LAUNCH, coded_gather, a->count * a->table.columns)
ENTRY(QT_LAUNCH, gather, a->count * a->width)
ENTRY(QT_LAUNCH_WARPS, norm, a->rows)
ENTRY(QT_LAUNCH, activation, a->count)
ENTRY(QT_LAUNCH, activation_backward, a->count)
ENTRY(QT_LAUNCH, sinusoids, a->rows * a->frequency_count)
ENTRY(QT_LAUNCH, rotate, a->rows * a->heads * a->pairs)
ENTRY(QT_LAUNCH, cache_rows, a->rows * a->width)
ENTRY(QT_LAUNCH_BLOCKS, cross_entropy, a->rows)
ENTRY(QT_LAUNCH, sequence_loss, a->sequences)
ENTRY(QT_LAUNCH_BLOCKS, top_k, a->rows)
ENTRY(QT_LAUNCH, block_noise, a->rows * a->width)
ENTRY(QT_LAUNCH, adam, a->count)
ENTRY(QT_LAUNCH, sgd, a->count)
ENTRY(QT_LAUNCH, nearest, a->count)
ENTRY(QT_LAUNCH, copy_block, a->rows * a->width)
ENTRY(QT_LAUNCH, pool, a->sets * a->width)
ENTRY(QT_LAUNCH, pool_backward, a->sets * a->width)
ENTRY(QT_LAUNCH, batch_norm, a->width)
ENTRY(QT_LAUNCH, batch_norm_backward, a->width)
// clang-format on

static void add_scaled(qt_backend *backend, int64_t count, float scale, const float *x, float *y) {
    qt_gpu *gpu = qt_gpu_of(backend);
    QT_LAUNCH(gpu, add_scaled, count, &(qt_scaled_sum){count, scale, x, y});
}

static void sum_squares(qt_backend *backend, int64_t count, const float *x, float *sum) {
    qt_cuda_total(qt_gpu_of(backend), (qt_totalling){count, x, sum, true});
}

static void log_softmax(qt_backend *backend, int64_t rows, int64_t width, float scale, float *x) {
    QT_LAUNCH_BLOCKS(qt_gpu_of(backend), log_softmax, rows, &(qt_softmax_rows){width, scale, x});
}

static void divergence(qt_backend *backend, int64_t rows, int64_t width, const float *log_p,
                       const float *log_q, float *out) {
    QT_LAUNCH_BLOCKS(qt_gpu_of(backend), divergence, rows, &(qt_divergence_rows){width, log_p, log_q, out});
}

static void scalar_noise(qt_backend *backend, const qt_weight_noise *noise) {
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(backend));
    int64_t bounds = 2 * noise->rows * qt_ceil_div(noise->width, noise->block);
    qt_ranged_noise ranged = {*noise, qt_frame_take(&frame, bounds, sizeof(uint32_t))};
    qt_gpu_zero(frame.gpu, ranged.ranges, (size_t)bounds * sizeof(uint32_t));
    QT_LAUNCH(frame.gpu, find_ranges, noise->rows * noise->width, &ranged);
    QT_LAUNCH(frame.gpu, scalar_noise, noise->rows * noise->width, &ranged);
}

static void viterbi(qt_backend *backend, const qt_viterbi *search) {
    QT_AUTO(qt_frame) frame = qt_frame_on(qt_gpu_of(backend));
    int64_t blocks = qt_min(search->rings, frame.gpu->processors);
    int64_t count = QT_VITERBI_SPACE(search->longest);
    uint16_t *costs = qt_frame_take(&frame, blocks * count, sizeof *costs);
    QT_LAUNCH_BLOCKS(frame.gpu, viterbi, blocks, &(qt_ring_search){*search, costs, count});
}

static const qt_kernels table = {
    .name = "cuda",
    .operand_type = qt_cuda_operand_type,
    .check = check,
    .close = close_gpu,
    .allocate = allocate,
    .deallocate = deallocate,
    .upload = upload,
    .download = download,
    .copy = copy,
    .zero = zero,
    .cast = qt_cuda_cast,
    .gemm = qt_cuda_gemm,
    .linear_backward = qt_linear_backward_in_steps,
    .batched_gemm = qt_cuda_batched_gemm,
    .packed_bytes = qt_reference_packed_bytes,
    .pack = qt_cuda_pack,
    .coded_product = qt_cuda_coded_product,
    .coded_gather = run_coded_gather,
    .gather = run_gather,
    .scatter = qt_cuda_scatter,
    .norm = run_norm,
    .norm_backward = qt_cuda_norm_backward,
    .activation = run_activation,
    .activation_backward = run_activation_backward,
    .sinusoids = run_sinusoids,
    .rotate = run_rotate,
    .cache_rows = run_cache_rows,
    .attention = qt_cuda_attention,
    .attention_backward = qt_cuda_attention_backward,
    .add_scaled = add_scaled,
    .add_rows = qt_cuda_add_rows,
    .sum_squares = sum_squares,
    .cross_entropy = run_cross_entropy,
    .sequence_loss = run_sequence_loss,
    .log_softmax = log_softmax,
    .divergence = divergence,
    .top_k = run_top_k,
    .block_noise = run_block_noise,
    .scalar_noise = scalar_noise,
    .adam = run_adam,
    .sgd = run_sgd,
    .nearest = run_nearest,
    .viterbi = viterbi,
    .copy_block = run_copy_block,
    .unfold = qt_cuda_unfold,
    .pool = run_pool,
    .pool_backward = run_pool_backward,
    .batch_norm = run_batch_norm,
    .batch_norm_backward = run_batch_norm_backward,
    .round = qt_cuda_round,
    .round_backward = qt_cuda_round_backward,
    .lstm = qt_cuda_lstm,
    .lstm_backward = qt_cuda_lstm_backward,
};

qt_status qt_cuda_open(qt_backend *backend, int index, qt_error *err) {
    backend->device = calloc(1, sizeof(qt_gpu));
    if (!backend->device)
        return QT_FAIL_MEMORY(err);
    backend->kernels = &table;
    return qt_gpu_open(backend->device, index, err);
}

const char *qt_cuda_name(qt_backend *backend) {
    backend = qt_cuda_unstaged(backend);
    return backend->kernels == &table ? ((const qt_gpu *)backend->device)->name : NULL;
}
