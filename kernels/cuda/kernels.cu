// The kernels as nvcc sees them. They are plain C over these few macros, so the emulator compiles them too.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name, type)                                                        \
    extern "C" __global__ __launch_bounds__(QT_BLOCK_THREADS) void kernel_##name( \
        const __grid_constant__ type a)
#define DEVICE static __device__ __forceinline__
#define TO_F16(value) __half_as_ushort(__float2half_rn(value))
#define TO_BF16(value) __bfloat16_as_ushort(__float2bfloat16_rn(value))

#include "kernels/cuda/device/all.h"
