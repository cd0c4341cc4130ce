// One pool of threads for all arithmetic. Work is cut into chunks whose results do not depend on who does
// them. Any thread may call at any time, and so may a forked child.
#pragma once

#include <stdint.h>

enum { QT_MAX_THREADS = 1024 };

// 0 asks for OMP_NUM_THREADS or, without it, for every core that the affinity mask and the quota allow.
int qt_thread_count(int requested);

// One piece of work. `thread` is below the number of threads that was asked for, and picks a work space.
typedef void qt_chunk_work(void *context, int64_t chunk, int thread);

// Does chunks 0 to count - 1 on up to `threads` threads, and returns when all are done. Each thread starts on
// its own run of neighbouring chunks and then helps the others, so several chunks for each thread even out
// delays. One thread may end up doing them all, so a chunk must never wait for another. A call from within a
// shared chunk stays on its thread.
void qt_parallel(int threads, int64_t count, qt_chunk_work *work, void *context);

typedef void qt_range_work(const void *context, int64_t first, int64_t end, int thread);

// The same for items 0 to count - 1, in ranges of `size` items. Only the last range may be shorter.
void qt_parallel_ranges(int threads, int64_t count, int64_t size, qt_range_work *work, const void *context);
