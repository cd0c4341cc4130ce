// Back-end memory for one pass. Resetting keeps the chunks, so after warm-up nothing is allocated,
// whatever the shapes.
#pragma once

#include "base/arena.h"
#include "kernels/kernels.h"

typedef struct qt_pool_chunk {
    char *memory;
    size_t used, capacity;
} qt_pool_chunk;

typedef struct qt_pool_block {
    void *memory;
    size_t bytes;
    int64_t serial; // when it was last taken; 0 while it is free
} qt_pool_block;

// Start from `qt_pool pool = {.backend = backend};`.
typedef struct qt_pool {
    qt_backend *backend;
    QT_VECTOR(qt_pool_chunk) chunks;
    QT_VECTOR(qt_pool_block) blocks;
    int64_t serial; // of the last block taken
    qt_arena arena;
} qt_pool;

// Uninitialised; NULL when memory runs out.
void *qt_pool_take(qt_pool *pool, size_t bytes);
void qt_pool_give_back(qt_pool *pool, const void *memory);
// Gives back all that was taken after the pool's serial was `mark`, except `kept`.
void qt_pool_give_back_since(qt_pool *pool, int64_t mark, const void *kept);
void qt_pool_reset(qt_pool *pool);
void qt_pool_release(qt_pool *pool);

// Zeroed back-end memory that lives as long as `owner`; used like QT_NEW.
#define QT_NEW_ON(backend, owner, pointer, count, err)                                      \
    (((pointer) = qt_backend_array((backend), (owner), (size_t)(count), sizeof *(pointer))) \
         ? QT_OK                                                                            \
         : (qt_backend_explain_shortage((backend), (err)), QT_ERR_MEMORY))
void *qt_backend_array(qt_backend *backend, qt_arena *owner, size_t count, size_t item_bytes);
