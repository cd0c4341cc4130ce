// Device memory is one mapping that is unreadable while the host runs. QTOOL_EMULATED_KILOBYTES sets its
// size.
#include "tests/kernels/emulator/emulator.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST_ALLOCATIONS = 4096, ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

static char *memory;
static size_t capacity, touched;
static struct { size_t start, end; } allocations[MOST_ALLOCATIONS]; // in order
static int allocation_count;

void open_device_memory(void) {
    mprotect(memory, touched, PROT_READ | PROT_WRITE);
}

void close_device_memory(void) {
    mprotect(memory, touched, PROT_NONE);
}

static char *pointer_to(CUdeviceptr address) {
    return memory + (address - (uintptr_t)memory);
}

void require_device_memory(const char *what, const void *start, size_t bytes) {
    size_t offset = (uintptr_t)start - (uintptr_t)memory;
    for (int i = 0; i < allocation_count; i++)
        if (offset >= allocations[i].start && offset < allocations[i].end &&
            bytes <= allocations[i].end - offset)
            return;
    emulator_abort("%s: %zu bytes at %p are not within one allocation", what, bytes, start);
}

static void map_memory(void) {
    const char *kilobytes = getenv("QTOOL_EMULATED_KILOBYTES");
    capacity = (size_t)(kilobytes ? strtol(kilobytes, NULL, 10) : 4 << 20) << 10;
    memory = mmap(NULL, capacity + 2 * (size_t)HUGE_PAGE, PROT_NONE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        emulator_abort("no room for device memory");
    memory += -(uintptr_t)memory % HUGE_PAGE;
    madvise(memory, capacity + HUGE_PAGE, MADV_HUGEPAGE); // which are quick to protect
}

// Fresh memory holds NaN.
CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    if (!memory)
        map_memory();
    int place = 0;
    size_t start = 0;
    for (; place < allocation_count && allocations[place].start - start < bytesize; place++)
        start = (allocations[place].end + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!bytesize)
        return CUDA_ERROR_INVALID_VALUE;
    if (allocation_count == MOST_ALLOCATIONS || bytesize > capacity || start + bytesize > capacity)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memmove(allocations + place + 1, allocations + place,
            (size_t)(allocation_count++ - place) * sizeof *allocations);
    allocations[place].start = start;
    allocations[place].end = start + bytesize;
    while (touched < start + bytesize)
        touched += HUGE_PAGE;
    *dptr = (uintptr_t)(memory + start);
    return cuMemsetD8Async(*dptr, 0xff, bytesize, NULL);
}

CUresult cuMemFree(CUdeviceptr dptr) {
    for (int i = 0; i < allocation_count; i++)
        if (pointer_to(dptr) == memory + allocations[i].start) {
            memmove(allocations + i, allocations + i + 1,
                    (size_t)(--allocation_count - i) * sizeof *allocations);
            return CUDA_SUCCESS;
        }
    emulator_abort("cuMemFree of what is not allocated");
}

static char *checked(const char *what, CUdeviceptr address, size_t bytes) {
    require_device_memory(what, pointer_to(address), bytes);
    return pointer_to(address);
}

static CUresult transfer(void *to, const void *from, size_t bytes) {
    open_device_memory();
    memmove(to, from, bytes);
    close_device_memory();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
    return transfer(checked("an upload", dstDevice, ByteCount), srcHost, ByteCount);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return transfer(dstHost, checked("a download", srcDevice, ByteCount), ByteCount);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return transfer(checked("a copy", dstDevice, ByteCount), checked("a copy", srcDevice, ByteCount),
                    ByteCount);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    open_device_memory();
    memset(checked("a fill", dstDevice, N), uc, N);
    close_device_memory();
    return CUDA_SUCCESS;
}
