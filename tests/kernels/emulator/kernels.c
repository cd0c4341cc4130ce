// The kernels' own source, over the emulator's versions of CUDA's words.
#include "base/half.h"
#include "kernels/cuda/launches.h"
#include "tests/kernels/emulator/emulator.h"

#include <string.h>

#define KERNEL(name, type) static void kernel_##name(const type a)
#define DEVICE static inline
#define TO_F16 qt_f32_to_f16
#define TO_BF16 qt_f32_to_bf16
#define __shared__ static
#define __syncthreads wait_for_block
#define __ffs __builtin_ffs

static uint32_t __float_as_uint(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float __uint_as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float __shfl_xor_sync(uint32_t lanes, float value, int distance) {
    (void)lanes;
    const uint32_t *offers = exchange_in_warp(__float_as_uint(value));
    return __uint_as_float(offers[threadIdx.x % QT_WARP_LANES ^ (unsigned)distance]);
}

static uint32_t __ballot_sync(uint32_t lanes, bool vote) {
    const uint32_t *votes = exchange_in_warp(vote);
    uint32_t ballot = 0;
    for (int lane = 0; lane < QT_WARP_LANES; lane++)
        ballot |= votes[lane] << lane;
    return ballot & lanes;
}

static void atomicMax(uint32_t *place, uint32_t value) {
    *place = value > *place ? value : *place;
}

#include "kernels/cuda/device/all.h"

#define ADAPTER(name, type, together)                                       \
    static __attribute__((flatten)) void run_##name(const void *argument) { \
        kernel_##name(*(const type *)argument);                             \
    }
QT_DEVICE_KERNELS(ADAPTER)

#define ROW(name, type, together) {"kernel_" #name, run_##name, together},
static const emulated_kernel kernels[] = {QT_DEVICE_KERNELS(ROW){NULL, NULL, false}};

const emulated_kernel *find_kernel(const char *name) {
    for (const emulated_kernel *kernel = kernels; kernel->name; kernel++)
        if (strcmp(kernel->name, name) == 0)
            return kernel;
    return NULL;
}
