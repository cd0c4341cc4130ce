// Host memory with one owner: many allocations, one release.
#pragma once

#include "base/error.h"

typedef struct qt_arena {
    struct qt_arena_block *blocks;
    struct qt_arena_cleanup *cleanups;
} qt_arena;

// Zeroed and aligned for any scalar. NULL when memory runs out or the size overflows; never for a count of 0.
void *qt_arena_alloc(qt_arena *arena, size_t count, size_t item_bytes) __attribute__((malloc));

// Points `pointer` at `count` zeroed items and yields a status: QT_TRY(QT_NEW(arena, rows, count, err)).
#define QT_NEW(arena, pointer, count, err)                                                  \
    (((pointer) = qt_arena_alloc((arena), (size_t)(count), sizeof(__typeof__(*(pointer))))) \
         ? QT_OK                                                                            \
         : QT_FAIL_MEMORY(err))

// NUL-terminated copies; NULL when memory runs out.
char *qt_arena_copy(qt_arena *arena, const void *bytes, size_t size);
char *qt_arena_string(qt_arena *arena, const char *text);
char *qt_arena_format(qt_arena *arena, const char *format, ...) QT_PRINTF(2);

// Has `release(resource)` called with the arena, last adopted first. On failure it is called at once.
qt_status qt_arena_adopt(qt_arena *arena, void (*release)(void *), void *resource, qt_error *err);

void qt_arena_release(qt_arena *arena);

// A growing array whose memory an arena owns. Pushing may move `items`.
#define QT_VECTOR(type)          \
    struct {                     \
        __typeof__(type) *items; \
        size_t count, capacity;  \
    }

#define QT_PUSH(arena, vector, item, err)                                                        \
    (qt_arena_make_room((arena), (void *)&(vector)->items, (vector)->count, &(vector)->capacity, \
                        sizeof(__typeof__(*(vector)->items)))                                    \
         ? ((vector)->items[(vector)->count] = (item), (vector)->count++, QT_OK)                 \
         : QT_FAIL_MEMORY(err))

// Gives an empty vector room for `wanted` items, since the arena would keep each array that it outgrows.
#define QT_RESERVE(arena, vector, wanted, err) \
    ((vector)->capacity = (size_t)(wanted), QT_NEW(arena, (vector)->items, (vector)->capacity, err))

// For QT_PUSH. `items` is the address of the array's pointer.
bool qt_arena_make_room(qt_arena *arena, void *items, size_t count, size_t *capacity, size_t item_bytes);

// Hands the heap's free pages back to the system.
void qt_return_freed_memory(void);

// For memory that is about to be filled: one huge page saves 511 faults.
enum { QT_HUGE_PAGE_BYTES = 2 << 20 };
void qt_prefer_huge_pages(void *memory, size_t bytes);
