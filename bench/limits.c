// Prints, as JSON, this processor's peak of float32 FMA and the rate at which it reads memory.
// Usage: bench_limits THREADS
#include "base/reporter.h"
#include "base/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHAINS = 12, // independent sums: more than FMA's latency times its ports, and fewer than the registers
    STEPS = 1 << 22,
    STREAMS = 4,
    TRIALS = 12,
};

static const size_t memory_bytes = (size_t)1 << 30; // far more than any cache

typedef struct probes {
    const char *name;
    int lanes;
    float (*multiply)(float factor);
    float (*read)(const void *memory, size_t bytes);
} probes;

#define UNROLLED _Pragma("GCC unroll 16")

// NOLINTBEGIN(bugprone-macro-parentheses): attributes take none
#define DEFINE_PROBES(set, label, width, attributes)                                           \
    typedef float set##_vector __attribute__((vector_size(4 * (width))));                      \
    attributes static float set##_multiply(float factor) {                                     \
        set##_vector sums[CHAINS], zero = {0}, factors = zero + factor;                        \
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = factors + (float)i;                \
        for (int step = 0; step < STEPS; step++) {                                             \
            UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factors + factors;   \
        }                                                                                      \
        UNROLLED for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];                          \
        return sums[0][0];                                                                     \
    }                                                                                          \
    attributes static float set##_read(const void *memory, size_t bytes) {                     \
        const set##_vector *vectors = memory;                                                  \
        set##_vector sums[STREAMS] = {{0}};                                                    \
        size_t length = bytes / sizeof *vectors / STREAMS;                                     \
        for (size_t at = 0; at < length; at++) {                                               \
            UNROLLED for (size_t i = 0; i < STREAMS; i++) sums[i] += vectors[i * length + at]; \
        }                                                                                      \
        UNROLLED for (int i = 1; i < STREAMS; i++) sums[0] += sums[i];                         \
        return sums[0][0];                                                                     \
    }                                                                                          \
    static const probes set = {label, width, set##_multiply, set##_read}
// NOLINTEND(bugprone-macro-parentheses)

#if defined(__x86_64__)
DEFINE_PROBES(avx512, "AVX-512", 16, __attribute__((target("avx512f"))));
DEFINE_PROBES(avx2, "AVX2", 8, __attribute__((target("avx2,fma"))));
#endif
DEFINE_PROBES(baseline, "128-bit vectors", 4, );

static const probes *widest(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2;
#endif
    return &baseline;
}

// Each thread has a share of `memory`.
typedef struct trial {
    const probes *set;
    char *memory;
    size_t share;
} trial;

static void fill(void *context, int64_t chunk, int thread) {
    (void)thread;
    const trial *t = context;
    memset(t->memory + (size_t)chunk * t->share, 0x3f, t->share);
}

// Reads a share or, without memory, multiplies.
static void probe(void *context, int64_t chunk, int thread) {
    (void)thread;
    const trial *t = context;
    volatile float kept =
        t->memory ? t->set->read(t->memory + (size_t)chunk * t->share, t->share) : t->set->multiply(0.5F);
    (void)kept;
}

static double least_seconds(const probes *set, int threads, char *memory, size_t share) {
    double least = 1e9;
    for (int i = 0; i < TRIALS; i++) {
        double start = qt_seconds();
        qt_parallel(threads, threads, probe, &(trial){set, memory, share});
        double seconds = qt_seconds() - start;
        least = seconds < least ? seconds : least;
    }
    return least;
}

int main(int argc, char **argv) {
    int threads = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (threads < 1) {
        fputs("usage: bench_limits THREADS\n", stderr);
        return 2;
    }
    size_t share = memory_bytes / (size_t)threads / 4096 * 4096;
    char *memory = aligned_alloc(4096, memory_bytes);
    if (!memory) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    qt_parallel(threads, threads, fill, &(trial){NULL, memory, share});

    const probes *set = widest();
    double flops = 2.0 * CHAINS * STEPS * set->lanes * threads / least_seconds(set, threads, NULL, 0);
    double bandwidth = (double)share * threads / least_seconds(set, threads, memory, share);
    printf("{\"instructions\": \"%s\", \"flops\": %.4g, \"bandwidth\": %.4g}\n", set->name, flops, bandwidth);
    free(memory);
    return 0;
}
