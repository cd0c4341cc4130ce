// One GPU, with one stream of work. The first failure is remembered, and nothing runs after it.
#pragma once

#include "base/numbers.h"
#include "kernels/cuda/launches.h"
#include "kernels/cuda/libraries.h"
#include "kernels/kernels.h"

#define QT_KERNEL_INDEX(name, type, together) QT_KERNEL_##name,
enum { QT_DEVICE_KERNELS(QT_KERNEL_INDEX) QT_KERNEL_COUNT };
// So that a launch with the wrong argument does not compile.
#define QT_KERNEL_ARGUMENT(name, type, together) typedef type qt_argument_of_##name;
QT_DEVICE_KERNELS(QT_KERNEL_ARGUMENT)

enum { QT_CARD_CHUNKS = 64 };

typedef struct qt_card_place {
    int chunk;
    size_t used, live; // in that chunk, and in all
} qt_card_place;

typedef struct qt_card {
    char name[128];
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUstream stream;
    CUfunction kernels[QT_KERNEL_COUNT];
    cublasHandle_t blas;
    int processors, generation;
    qt_error failure;
    bool failed;

    // Work space is a stack. When it is empty, its chunks are merged.
    struct {
        char *memory;
        size_t bytes;
    } chunks[QT_CARD_CHUNKS];
    qt_card_place top;
    size_t peak;
    int frames;

    void *communicator; // NCCL's, with a stream of its own
    CUstream sum_stream;
    CUevent handover;
} qt_card;

qt_status qt_card_open(qt_card *card, int index, qt_error *err);
void qt_card_close(qt_card *card);
void qt_card_leave_team(qt_card *card);

// Also makes the card the calling thread's.
qt_card *qt_card_of(qt_backend *backend);
void qt_card_fail(qt_card *card, const char *call, const char *reason);
bool qt_card_note(qt_card *card, const char *call, CUresult result);
// Calls the driver unless the card has failed, and is true if all is well.
#define QT_DRIVE(card, function, ...) \
    (!(card)->failed && qt_card_note(card, #function, qt_nvidia.function(__VA_ARGS__)))

void *qt_card_allocate(qt_card *card, size_t bytes); // NULL when memory runs out
void qt_card_deallocate(qt_card *card, void *memory);
void qt_card_zero(qt_card *card, void *memory, size_t bytes);

// Work space until the end of the scope: `QT_AUTO(qt_frame) frame = qt_frame_on(card);`.
typedef struct qt_frame {
    qt_card *card;
    qt_card_place start;
} qt_frame;

qt_frame qt_frame_on(qt_card *card);
void *qt_frame_take(qt_frame *frame, int64_t count, size_t item_bytes); // fails the card if there is no room
void qt_frame_release(qt_frame *frame);

static inline float *qt_frame_floats(qt_frame *frame, int64_t count) {
    return qt_frame_take(frame, count, sizeof(float));
}

void qt_card_launch(qt_card *card, int kernel, int64_t blocks, const void *argument);
int64_t qt_card_blocks_for(const qt_card *card, int64_t items);

#define QT_LAUNCH_BLOCKS(card, name, blocks, ...) \
    qt_card_launch(card, QT_KERNEL_##name, blocks, (const qt_argument_of_##name *){__VA_ARGS__})
#define QT_LAUNCH_WARPS(card, name, warps, ...) \
    QT_LAUNCH_BLOCKS(card, name, qt_ceil_div(warps, QT_BLOCK_THREADS / QT_WARP_LANES), __VA_ARGS__)
// For a kernel that loops IN_GRID.
#define QT_LAUNCH(card, name, items, ...) \
    QT_LAUNCH_BLOCKS(card, name, qt_card_blocks_for(card, items), __VA_ARGS__)
