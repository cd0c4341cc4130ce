// A block's threads are fibers. Each runs until it waits, so one that lacks a barrier reads stale values.
#include "kernels/cuda/launches.h"
#include "tests/kernels/emulator/emulator.h"

#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 32 << 10, WARPS = QT_BLOCK_THREADS / QT_WARP_LANES };

// GCC would otherwise keep values in the registers that it believes these functions to leave alone.
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

typedef enum state { ENDED, WAITS_FOR_WARP, WAITS_FOR_BLOCK } state;

coordinate threadIdx, blockIdx, gridDim;

static struct {
    void *place[5];
    state state;
    uint32_t offered;
} fibers[QT_BLOCK_THREADS];
static void *scheduler[5];
static uint32_t exchanged[QT_WARP_LANES];
static const emulated_kernel *running;
static const void *running_argument;

// swapcontext would make a system call each time.
static OPAQUE void jump(void **to) {
    __builtin_longjmp(to, 1);
}

static OPAQUE void switch_to(void **to, void **from) {
    if (!__builtin_setjmp(from))
        jump(to);
}

static void pause_as(state why) {
    if (!running->together)
        emulator_abort("%s waits for other threads, and launches.h says that it does not", running->name);
    fibers[threadIdx.x].state = why;
    switch_to(scheduler, fibers[threadIdx.x].place);
}

static void live(void) {
    for (;;) {
        pause_as(ENDED);
        running->run(running_argument);
    }
}

static OPAQUE void start_fiber(void) {
    static char stacks[QT_BLOCK_THREADS][STACK_BYTES + 64]; // staggered over the sets of the cache
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[threadIdx.x], .ss_size = sizeof stacks[0]};
    makecontext(&context, live, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

void wait_for_block(void) {
    pause_as(WAITS_FOR_BLOCK);
}

const uint32_t *exchange_in_warp(uint32_t offered) {
    fibers[threadIdx.x].offered = offered;
    pause_as(WAITS_FOR_WARP);
    return exchanged;
}

static state run_warp(unsigned first, unsigned order) {
    do {
        for (unsigned lane = 0; lane < QT_WARP_LANES; lane++) {
            threadIdx.x = first + (lane ^ order % QT_WARP_LANES);
            switch_to(fibers[threadIdx.x].place, scheduler);
        }
        for (unsigned lane = 0; lane < QT_WARP_LANES; lane++) {
            if (fibers[first + lane].state != fibers[first].state)
                emulator_abort("%s: the lanes of a warp wait for different things", running->name);
            exchanged[lane] = fibers[first + lane].offered;
        }
    } while (fibers[first].state == WAITS_FOR_WARP);
    return fibers[first].state;
}

static void run_block(unsigned order) {
    for (int waiting = 1; waiting;) {
        waiting = 0;
        for (unsigned warp = 0; warp < WARPS; warp++)
            waiting += run_warp((warp ^ order % WARPS) * QT_WARP_LANES, order) == WAITS_FOR_BLOCK;
        if (waiting && waiting < WARPS)
            emulator_abort("%s: some warps ended while others wait at a barrier", running->name);
    }
}

// Every other launch goes through its blocks and threads backwards.
void run_grid(const emulated_kernel *kernel, unsigned blocks, const void *argument) {
    static bool started;
    static unsigned order;
    running = kernel;
    running_argument = argument;
    for (threadIdx.x = 0; kernel->together && !started && threadIdx.x < QT_BLOCK_THREADS; threadIdx.x++)
        start_fiber();
    started |= kernel->together;
    order = ~order;
    gridDim.x = blocks;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = order ? blocks - 1 - block : block;
        if (kernel->together)
            run_block(order);
        for (unsigned thread = 0; !kernel->together && thread < QT_BLOCK_THREADS; thread++) {
            threadIdx.x = thread ^ order % QT_BLOCK_THREADS;
            kernel->run(argument);
        }
    }
}
