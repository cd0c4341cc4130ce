#include "kernels/cuda/card.h"

#include "kernels/cuda/cuda.h"

enum { LEAST_CHUNK_BYTES = 1 << 20, SLACK_DIVISOR = 8, WORK_ALIGNMENT = 256, BLOCKS_PER_PROCESSOR = 32 };

extern const char qt_cuda_image[];

#define KERNEL_NAME(name, type, together) "kernel_" #name,
static const char *const kernel_names[] = {QT_DEVICE_KERNELS(KERNEL_NAME)};

void qt_card_fail(qt_card *card, const char *call, const char *reason) {
    if (!card->failed)
        (void)QT_FAIL(
            &card->failure, QT_ERR_UNSUPPORTED,
            "%s: %s failed (%s); check the card with qtool selftest --device cuda, or use --device cpu",
            card->name, call, reason ? reason : "unknown error");
    card->failed = true;
}

static void run_out_of_memory(qt_card *card) {
    if (!card->failed)
        (void)QT_FAIL(&card->failure, QT_ERR_MEMORY,
                      "%s: out of memory; lower --max-tokens, --batch-size or --context, or use --device cpu",
                      card->name);
    card->failed = true;
}

bool qt_card_note(qt_card *card, const char *call, CUresult result) {
    const char *reason = NULL;
    if (result == CUDA_SUCCESS)
        return true;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        run_out_of_memory(card);
    qt_nvidia.cuGetErrorString(result, &reason);
    qt_card_fail(card, call, reason);
    return false;
}

static bool open_device(qt_card *card, int index) {
    return QT_DRIVE(card, cuDeviceGet, &card->device, index) &&
           QT_DRIVE(card, cuDeviceGetName, card->name, sizeof card->name, card->device) &&
           QT_DRIVE(card, cuDeviceGetAttribute, &card->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                    card->device) &&
           QT_DRIVE(card, cuDeviceGetAttribute, &card->generation,
                    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card->device) &&
           QT_DRIVE(card, cuDevicePrimaryCtxRetain, &card->context, card->device) &&
           QT_DRIVE(card, cuCtxSetCurrent, card->context) &&
           QT_DRIVE(card, cuModuleLoadData, &card->module, qt_cuda_image) &&
           QT_DRIVE(card, cuStreamCreate, &card->stream, CU_STREAM_NON_BLOCKING);
}

qt_status qt_card_open(qt_card *card, int index, qt_error *err) {
    int count = 0;
    QT_TRY(qt_cuda_count(&count, err));
    *card = (qt_card){.name = "the GPU"};
    bool opened = open_device(card, index % count);
    for (int i = 0; opened && i < QT_KERNEL_COUNT; i++)
        opened = QT_DRIVE(card, cuModuleGetFunction, &card->kernels[i], card->module, kernel_names[i]);
    cublasStatus_t status = opened ? qt_nvidia.cublasCreate(&card->blas) : CUBLAS_STATUS_SUCCESS;
    if (opened && status == CUBLAS_STATUS_SUCCESS)
        status = qt_nvidia.cublasSetStream(card->blas, card->stream);
    if (status != CUBLAS_STATUS_SUCCESS)
        qt_card_fail(card, "cublasCreate", qt_nvidia.cublasGetStatusString(status));
    if (card->failed)
        *err = card->failure;
    return card->failure.status;
}

static void free_chunks(qt_card *card) {
    for (int i = 0; i < QT_CARD_CHUNKS; i++) {
        qt_card_deallocate(card, card->chunks[i].memory);
        card->chunks[i].memory = NULL;
        card->chunks[i].bytes = 0;
    }
}

void qt_card_close(qt_card *card) {
    if (!card->context)
        return;
    qt_card_leave_team(card);
    free_chunks(card);
    if (card->blas)
        qt_nvidia.cublasDestroy(card->blas);
    if (card->stream)
        qt_nvidia.cuStreamDestroy(card->stream);
    if (card->module)
        qt_nvidia.cuModuleUnload(card->module);
    qt_nvidia.cuDevicePrimaryCtxRelease(card->device);
}

qt_card *qt_card_of(qt_backend *backend) {
    qt_card *card = backend->device;
    if (card->context)
        qt_nvidia.cuCtxSetCurrent(card->context);
    return card;
}

void *qt_card_allocate(qt_card *card, size_t bytes) {
    CUdeviceptr memory = 0;
    if (!QT_DRIVE(card, cuMemAlloc, &memory, bytes ? bytes : 1))
        return NULL;
    return (void *)memory; // NOLINT(performance-no-int-to-ptr)
}

void qt_card_deallocate(qt_card *card, void *memory) {
    if (!memory)
        return;
    qt_card_note(card, "a kernel", qt_nvidia.cuStreamSynchronize(card->stream));
    qt_nvidia.cuMemFree((CUdeviceptr)memory);
}

void qt_card_zero(qt_card *card, void *memory, size_t bytes) {
    (void)(bytes && QT_DRIVE(card, cuMemsetD8Async, (CUdeviceptr)memory, 0, bytes, card->stream));
}

qt_frame qt_frame_on(qt_card *card) {
    card->frames++;
    return (qt_frame){card, card->top};
}

void *qt_frame_take(qt_frame *frame, int64_t count, size_t item_bytes) {
    qt_card *card = frame->card;
    size_t bytes = (size_t)qt_round_up(qt_max(count, 1) * (int64_t)item_bytes, WORK_ALIGNMENT);
    for (qt_card_place *top = &card->top; !card->failed && top->chunk < QT_CARD_CHUNKS;
         *top = (qt_card_place){top->chunk + 1, 0, top->live}) {
        __typeof__(card->chunks[0]) *chunk = &card->chunks[top->chunk];
        if (!top->used && chunk->bytes < bytes) {
            qt_card_deallocate(card, chunk->memory);
            chunk->bytes = (size_t)qt_max((int64_t)(bytes + bytes / SLACK_DIVISOR), LEAST_CHUNK_BYTES);
            chunk->memory = qt_card_allocate(card, chunk->bytes);
        }
        if (chunk->memory && chunk->bytes - top->used >= bytes) {
            top->used += bytes;
            top->live += bytes;
            card->peak = top->live > card->peak ? top->live : card->peak;
            return chunk->memory + top->used - bytes;
        }
    }
    run_out_of_memory(card);
    return NULL;
}

void qt_frame_release(qt_frame *frame) {
    qt_card *card = frame->card;
    card->top = frame->start;
    if (--card->frames || !card->chunks[1].memory)
        return;
    free_chunks(card);
    size_t bytes = card->peak + card->peak / SLACK_DIVISOR;
    card->chunks[0].memory = qt_card_allocate(card, bytes);
    card->chunks[0].bytes = bytes;
}

int64_t qt_card_blocks_for(const qt_card *card, int64_t items) {
    return qt_min(qt_ceil_div(items, QT_BLOCK_THREADS), (int64_t)card->processors * BLOCKS_PER_PROCESSOR);
}

void qt_card_launch(qt_card *card, int kernel, int64_t blocks, const void *argument) {
    void *arguments[] = {(void *)argument};
    if (blocks && !card->failed)
        qt_card_note(card, kernel_names[kernel],
                     qt_nvidia.cuLaunchKernel(card->kernels[kernel], (unsigned)blocks, 1, 1, QT_BLOCK_THREADS,
                                              1, 1, 0, card->stream, arguments, NULL));
}
