// Threads are OpenMP's. Work is cut into tasks whose results do not depend on who runs them.
#pragma once

#include <omp.h>
#include <stdint.h>

#define QT_PRAGMA(text) _Pragma(#text)

// Shares the iterations of the loop that follows among `threads` threads.
#define QT_PARALLEL_FOR(threads) QT_PRAGMA(omp parallel for schedule(dynamic) num_threads(threads))

// The same in one run of iterations for each thread, for small work or work that streams through memory.
#define QT_PARALLEL_RUNS(threads) QT_PRAGMA(omp parallel for schedule(static) num_threads(threads))
// The same in runs that get shorter, so that a thread which is held up takes fewer.
#define QT_PARALLEL_SHARES(threads) QT_PRAGMA(omp parallel for schedule(guided) num_threads(threads))

enum { QT_MAX_THREADS = 1024 };

// Inside QT_PARALLEL_FOR, which of its threads this is.
static inline int qt_thread_index(void) {
    return omp_get_thread_num();
}

// 0 asks for every core that this process may use, or for OMP_NUM_THREADS.
static inline int qt_thread_count(int requested) {
    int count = requested > 0 ? requested : omp_get_max_threads();
    return count < QT_MAX_THREADS ? count : QT_MAX_THREADS;
}

// One piece of work. `thread` is below the number of threads that was asked for, and picks a work space.
typedef void qt_chunk_work(void *context, int64_t chunk, int thread);

// Does chunks 0 to count - 1 on up to `threads` threads, and returns when all are done.
static inline void qt_parallel(int threads, int64_t count, qt_chunk_work *work, void *context) {
    QT_PARALLEL_FOR(threads)
    for (int64_t chunk = 0; chunk < count; chunk++)
        work(context, chunk, qt_thread_index());
}
