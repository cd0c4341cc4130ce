// Hands out blocks of back-end memory from chunks that are kept from pass to pass.
#include "model/engine/pool.h"

#include "base/numbers.h"

enum { ALIGNMENT = 64, FIRST_CHUNK_BYTES = 1 << 20, LARGEST_CHUNK_BYTES = 64 << 20, MOST_WASTE = 8 };

// A chunk above the usual size was made for one block, such as the logits. A later pass may need that block
// a little larger, so small blocks stay out of it, and it makes way for its successor.
static bool has_room(const qt_pool_chunk *chunk, size_t bytes) {
    return chunk->capacity - chunk->used >= bytes &&
           (chunk->capacity <= LARGEST_CHUNK_BYTES || chunk->capacity / MOST_WASTE <= bytes);
}

static void drop_outgrown_chunks(qt_pool *pool, size_t bytes) {
    size_t kept = 0;
    for (size_t i = 0; i < pool->chunks.count; i++) {
        qt_pool_chunk chunk = pool->chunks.items[i];
        if (!chunk.used && chunk.capacity > LARGEST_CHUNK_BYTES && chunk.capacity < bytes)
            QT_RUN(pool->backend, deallocate, chunk.memory);
        else
            pool->chunks.items[kept++] = chunk;
    }
    pool->chunks.count = kept;
}

static qt_pool_chunk *chunk_with_room(qt_pool *pool, size_t bytes) {
    size_t held = FIRST_CHUNK_BYTES;
    for (size_t i = 0; i < pool->chunks.count; i++) {
        qt_pool_chunk *chunk = &pool->chunks.items[i];
        if (has_room(chunk, bytes))
            return chunk;
        held += chunk->capacity;
    }
    drop_outgrown_chunks(pool, bytes);
    qt_pool_chunk fresh = {.capacity =
                               (size_t)qt_max((int64_t)bytes, qt_min((int64_t)held, LARGEST_CHUNK_BYTES))};
    fresh.memory = QT_RUN(pool->backend, allocate, fresh.capacity);
    if (!fresh.memory)
        return NULL;
    qt_error ignored;
    if (QT_PUSH(&pool->arena, &pool->chunks, fresh, &ignored) != QT_OK) {
        QT_RUN(pool->backend, deallocate, fresh.memory);
        return NULL;
    }
    return &pool->chunks.items[pool->chunks.count - 1];
}

// The smallest that fits without wasting most of it.
static qt_pool_block *free_block(const qt_pool *pool, size_t bytes) {
    qt_pool_block *best = NULL;
    for (size_t i = 0; i < pool->blocks.count; i++) {
        qt_pool_block *block = &pool->blocks.items[i];
        if (!block->serial && block->bytes >= bytes && block->bytes / MOST_WASTE <= bytes &&
            (!best || block->bytes < best->bytes))
            best = block;
    }
    return best;
}

void *qt_pool_take(qt_pool *pool, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2)
        return NULL;
    bytes = (size_t)qt_round_up(qt_max((int64_t)bytes, 1), ALIGNMENT);
    qt_pool_block *reused = free_block(pool, bytes);
    if (reused) {
        reused->serial = ++pool->serial;
        return reused->memory;
    }
    qt_pool_chunk *chunk = chunk_with_room(pool, bytes);
    if (!chunk)
        return NULL;
    qt_pool_block block = {chunk->memory + chunk->used, bytes, ++pool->serial};
    chunk->used += bytes;
    qt_error ignored;
    return QT_PUSH(&pool->arena, &pool->blocks, block, &ignored) == QT_OK ? block.memory : NULL;
}

void qt_pool_give_back(qt_pool *pool, const void *memory) {
    for (size_t i = pool->blocks.count; i-- > 0;)
        if (pool->blocks.items[i].memory == memory) {
            pool->blocks.items[i].serial = 0;
            return;
        }
}

void qt_pool_give_back_since(qt_pool *pool, int64_t mark, const void *kept) {
    for (size_t i = 0; i < pool->blocks.count; i++)
        if (pool->blocks.items[i].serial > mark && pool->blocks.items[i].memory != kept)
            pool->blocks.items[i].serial = 0;
}

void qt_pool_reset(qt_pool *pool) {
    pool->blocks.count = 0;
    for (size_t i = 0; i < pool->chunks.count; i++)
        pool->chunks.items[i].used = 0;
}

void qt_pool_release(qt_pool *pool) {
    for (size_t i = 0; i < pool->chunks.count; i++)
        QT_RUN(pool->backend, deallocate, pool->chunks.items[i].memory);
    qt_arena_release(&pool->arena);
    *pool = (qt_pool){0};
}

typedef struct owned_array {
    qt_backend *backend;
    void *memory;
} owned_array;

static void release_array(void *resource) {
    owned_array *array = resource;
    QT_RUN(array->backend, deallocate, array->memory);
}

void *qt_backend_array(qt_backend *backend, qt_arena *owner, size_t count, size_t item_bytes) {
    size_t bytes = 0;
    owned_array *array = qt_arena_alloc(owner, 1, sizeof *array);
    if (!array || !qt_checked_mul(count, item_bytes, &bytes))
        return NULL;
    *array = (owned_array){backend, QT_RUN(backend, allocate, bytes)};
    qt_error ignored;
    if (!array->memory || qt_arena_adopt(owner, release_array, array, &ignored) != QT_OK)
        return NULL;
    QT_RUN(backend, zero, array->memory, bytes);
    return array->memory;
}
