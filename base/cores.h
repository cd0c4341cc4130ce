// How many processors this process may use, and how much memory.
#pragma once

#include <stdint.h>

// Those of the calling thread's affinity mask.
int qt_allowed_cores(void);

// The tightest quota of processor time on this process's control groups (v1 or v2), in cores and rounded up;
// 0 if there is none, or it cannot be read. `root` is put before every path, and is "" except in tests.
int qt_quota_cores(const char *root);
// The machine's memory in bytes, or the tightest limit of those groups if that is less.
uint64_t qt_allowed_memory(const char *root);
