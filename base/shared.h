// For the few inline functions that both the processor and a GPU run.
#pragma once

#ifdef __CUDACC__
#define QT_SHARED static inline __host__ __device__
#else
#define QT_SHARED static inline
#endif
