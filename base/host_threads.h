// A program that has a pool of its own, such as PyTorch's, can lend it. Two pools that take turns at short
// calls would each spin on the cores that the other needs.
#pragma once

// Runs body(argument) once on each of up to `threads` threads, or on all for 0, and then returns. It is the
// form of GOMP_parallel, which the OpenMP libraries of GNU, LLVM and Intel all export.
typedef void qt_host_pool(void (*body)(void *), void *argument, unsigned threads, unsigned flags);

// This thread's calls of qt_parallel use it from now on. NULL ends that.
void qt_use_host_pool(qt_host_pool *pool);
