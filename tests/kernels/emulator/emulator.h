// A GPU on the processor: one library that poses as NVIDIA's driver, cuBLAS and NCCL. A test puts its folder
// on LD_LIBRARY_PATH. Work is done as it is asked for, so it cannot show a fault in the order of streams.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Noreturn void emulator_abort(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Device memory can be touched only between these two.
void open_device_memory(void);
void close_device_memory(void);
void require_device_memory(const char *what, const void *start, size_t bytes);

typedef struct emulated_kernel {
    const char *name;
    void (*run)(const void *argument);
    bool together;
} emulated_kernel;

const emulated_kernel *find_kernel(const char *name);
void run_grid(const emulated_kernel *kernel, unsigned blocks, const void *argument);

typedef struct coordinate {
    unsigned x;
} coordinate;

extern coordinate threadIdx, blockIdx, gridDim;

void wait_for_block(void);
// Gives what all 32 lanes have offered.
const uint32_t *exchange_in_warp(uint32_t offered);
